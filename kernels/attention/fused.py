"""com.microsoft.Attention, which projects its input and then attends, as those two calls."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.kernel import Case, Tensor, Unsupported

from .calls import Attrs

INPUTS = ("input", "weights", "bias", "mask_index", "past", "attention_bias", "past_sequence_length")
# What MultiHeadAttention calls the inputs that it takes over.
PASSED_ON = {"bias": "bias", "mask_index": "key_padding_mask", "attention_bias": "attention_bias"}
SHARED_ATTRIBUTES = ("num_heads", "scale", "unidirectional", "mask_filter_value")


def product_and_attention(tensors: Sequence[Tensor | None], attrs: Attrs) -> list[Case]:
    """With the columns of the weights ordered by head, the product is a packed query."""
    inputs = {name: tensor for name, tensor in zip(INPUTS, tensors, strict=False) if tensor}
    if attrs.get("past_present_share_buffer") or attrs.get("do_rotary"):
        raise Unsupported("past_present_share_buffer and do_rotary are not supported")
    x, weights, heads = inputs.get("input"), inputs.get("weights"), attrs.get("num_heads")
    if not x or not weights or (len(x.shape), len(weights.shape)) != (3, 2):
        raise Unsupported("its input must have rank 3, and its weights rank 2")
    columns = weights.shape[1]
    if attrs.get("qkv_hidden_sizes") not in (None, [], [columns // 3] * 3):
        raise Unsupported("qkv_hidden_sizes that differ are not supported")
    if not isinstance(heads, int) or heads < 1 or columns % (3 * heads):
        raise Unsupported(f"the {columns} columns of its weights do not divide into 3 times {heads} heads")
    query = Tensor((*x.shape[:2], heads, 3, columns // (3 * heads)), x.dtype)
    others = {own: replace(inputs[name], data={}) for name, own in PASSED_ON.items() if name in inputs}
    if past := inputs.get("past"):
        others |= dict.fromkeys(("past_key", "past_value"), Tensor(past.shape[1:], past.dtype))
    shared = {name: attrs[name] for name in SHARED_ATTRIBUTES if name in attrs}
    return [
        Case("MatMul", {"a": x, "b": weights}, {}),
        Case("MultiHeadAttention", {"query": query, **others}, {}, shared),
    ]
