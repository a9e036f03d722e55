"""MultiHeadAttention and GroupQueryAttention, as ONNX Runtime defines them. No pass stores the scores."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tuner.kernel import (
    FLOAT_BYTES,
    SUBGROUP_SIZES,
    Array,
    Arrays,
    Capabilities,
    Case,
    Config,
    ImportHints,
    Kernel,
    Plan,
    Shape,
    Tolerance,
    Unsupported,
    Value,
    matrix_legal,
    matrix_offers,
    matrix_shape,
    matrix_variant,
)

from .calls import Attrs, Shapes, group_query, multi_head
from .fused import product_and_attention
from .hard import hard_sets
from .layouts import TUNABLES, fits
from .passes import plan_of
from .problem import Problem
from .reference import Operands, attend, cache_bound, output_bound
from .shortlist import default_config, shortlist

INTEGERS = ("key_padding_mask", "seqlens_k", "total_sequence_length")
PAST, PRESENT = ("past_key", "past_value"), ("present_key", "present_value")


def _caches(case: Case) -> dict[str, str]:
    """Whether each output of the cache holds the keys or the values."""
    return {name: name.partition("_")[2] for name in case.outputs if name != "output"}


class Attention(Kernel):
    tunables = TUNABLES
    default_hard_inputs = False
    refused: tuple[str, ...]
    """Inputs of the op that no shader here handles."""
    fixed: Mapping[str, Any] = {}
    """Attributes that only have one value here."""

    def __init__(self) -> None:
        self._last: tuple[Case, Problem] | None = None

    @abstractmethod
    def read(self, shapes: Shapes, attrs: Attrs, outputs: Iterable[str] = ()) -> Problem: ...

    def problem(self, case: Case) -> Problem:
        # `legal` asks for it thousands of times in a row.
        if (last := self._last) is None or last[0] is not case:
            shapes = {name: tensor.shape for name, tensor in case.inputs.items()}
            outputs = case.outputs or self.renamed_outputs(case, None).values()
            last = self._last = case, self.read(shapes, self.with_defaults(case.attrs), outputs)
        return last[1]

    def output_dtypes(self, inputs: Mapping[str, str], attrs: Attrs) -> Mapping[str, str]:
        for name, value in self.fixed.items():
            if attrs.get(name, value) != value:
                raise Unsupported(f"{name}={attrs[name]} is not supported")
        if (dtype := inputs["query"]) not in FLOAT_BYTES:
            raise Unsupported(f"query is {dtype}; it must be float32 or float16")
        for name, own in inputs.items():
            if name in self.refused:
                raise Unsupported(f"the input {name} is not supported")
            if own != (wanted := "int32" if name in INTEGERS else dtype):
                raise Unsupported(f"{name} is {own}; it must be {wanted}")
        return dict.fromkeys(self.outputs, dtype)

    def output_shape(self, shapes: Shapes, attrs: Attrs) -> Mapping[str, Shape]:
        problem = self.read(shapes, self.with_defaults(attrs), PRESENT if "past_key" in shapes else ())
        output = (problem.batch, problem.queries, problem.heads * problem.value.size)
        in_place = {name: shapes[name] for name in self.outputs if name in shapes}
        return {"output": output, **in_place, **{view.tensor: view.shape for view in problem.present or ()}}

    def offers(self, knob: str, value: Value, capabilities: Capabilities) -> bool:
        return matrix_offers(knob, value, capabilities)

    def legal(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        return (
            (case.dtype == "float16" or not matrix_shape(config))
            and matrix_legal(config, capabilities, config["WORKGROUP_SIZE"])
            and config["WORKGROUP_SIZE"] <= capabilities.limits["maxComputeInvocationsPerWorkgroup"]
            and fits(self.problem(case), config, capabilities.limits["maxComputeWorkgroupStorageSize"])
        )

    def shortlisted(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        matrices = matrix_variant(capabilities) if case.dtype == "float16" else None
        least, most = capabilities.subgroup_sizes
        lanes = next((size for size in SUBGROUP_SIZES if least <= size <= most), most)
        shared_bytes = capabilities.limits["maxComputeWorkgroupStorageSize"]
        return config in shortlist(self.problem(case), matrices, lanes, shared_bytes)

    def default(self, case: Case) -> Config:
        return default_config(self.problem(case))

    def plan(self, case: Case, config: Config) -> Plan:
        return plan_of(case, self.problem(case), config)

    def geometry(self, case: Case) -> tuple[int, ...]:
        problem = self.problem(case)
        return problem.batch * problem.kv_heads, problem.rows, problem.capacity, problem.key.size

    def _stated_lengths(self, case: Case) -> Array:
        """As far as the case's recipe tells. Otherwise the cache counts as full."""
        recipe = case.inputs["seqlens_k"].data if "seqlens_k" in case.inputs else {}
        values = recipe.get("values", recipe.get("value"))
        problem = self.problem(case)
        return problem.lengths(None if values is None else np.resize(values, problem.batch))

    def operations(self, case: Case) -> int:
        problem = self.problem(case)
        lengths = self._stated_lengths(case)[:, None]
        seen = lengths - np.arange(problem.queries) * problem.causal
        pairs = int(np.minimum(seen, problem.window or problem.capacity).sum())
        return 2 * pairs * problem.heads * (problem.key.size + problem.value.size)

    def reference(self, case: Case, inputs: Arrays) -> Arrays:
        operands = Operands.of(self.problem(case), inputs, case.dtype)
        caches = {name: getattr(operands, part) for name, part in _caches(case).items()}
        return {"output": attend(operands), **caches}

    def tolerance(self, case: Case, inputs: Arrays, expected: Any) -> Mapping[str, Tolerance]:
        operands = Operands.of(self.problem(case), inputs, case.dtype)
        caches = {name: cache_bound(operands, part, case.dtype) for name, part in _caches(case).items()}
        bounds = {"output": output_bound(operands, case.dtype), **caches}
        return {name: Tolerance(bound) for name, bound in bounds.items()}

    def hard_inputs(self, case: Case, inputs: Arrays) -> Iterable[tuple[str, Arrays]]:
        return hard_sets(self.problem(case), inputs)


class MultiHeadAttention(Attention):
    op = "MultiHeadAttention"
    refused = ("past_sequence_length", "cache_indirection")
    inputs = (
        *("query", "key", "value", "bias", "key_padding_mask", "attention_bias", "past_key", "past_value"),
        *refused,
    )
    outputs = ("output", *PRESENT)
    optional = (*inputs[1:], *outputs[1:])
    defaults: Mapping[str, Any] = {"scale": 0.0, "unidirectional": 0, "mask_filter_value": -10000.0}
    attributes = ("num_heads", *defaults)
    import_hints = ImportHints(splits={"com.microsoft.Attention": product_and_attention})

    def read(self, shapes: Shapes, attrs: Attrs, outputs: Iterable[str] = ()) -> Problem:
        return multi_head(shapes, attrs, keeps_present=any(name != "output" for name in outputs))

    def arrange(self, case: Case, inputs: Arrays) -> Arrays:
        """A mask without a recipe pads each batch by another amount, up to half."""
        problem = self.problem(case)
        if not problem.mask or case.inputs["key_padding_mask"].data:
            return {}
        mask = inputs["key_padding_mask"]
        lengths = problem.capacity - np.arange(problem.batch) * problem.capacity // (2 * problem.batch)
        if problem.mask == "lengths":
            mask[: problem.batch] = lengths
        else:
            mask[...] = np.arange(problem.capacity) < lengths.reshape(-1, *[1] * (mask.ndim - 1))
        return {"key_padding_mask": mask}


class GroupQueryAttention(Attention):
    op = "GroupQueryAttention"
    refused = (
        "position_ids",
        "attention_bias",
        "head_sink",
        "k_scale",
        "v_scale",
        "q_norm_weight",
        "k_norm_weight",
    )
    inputs = (
        *("query", "key", "value", "past_key", "past_value", "seqlens_k", "total_sequence_length"),
        *("cos_cache", "sin_cache", *refused),
    )
    outputs = ("output", *PAST, *PRESENT)
    on_request = PRESENT
    optional = ("key", "value", *PAST, *PRESENT, "cos_cache", "sin_cache", *refused)
    fixed: Mapping[str, Any] = {
        "sliding_window_cache": 0,
        "qk_output": 0,
        "k_quant_type": "NONE",
        "v_quant_type": "NONE",
        "kv_cache_bit_width": 0,
    }
    defaults: Mapping[str, Any] = {
        "scale": 0.0,
        "causal": 1,
        "smooth_softmax": -1,
        "softcap": 0.0,
        "local_window_size": -1,
        "do_rotary": 0,
        "rotary_interleaved": 0,
        **fixed,
    }
    attributes = ("num_heads", "kv_num_heads", "qk_norm_epsilon", *defaults)
    import_hints = ImportHints(ranges={"cos_cache": (-1, 1), "sin_cache": (-1, 1)})

    def read(self, shapes: Shapes, attrs: Attrs, outputs: Iterable[str] = ()) -> Problem:
        return group_query(shapes, attrs, grows=any(name in PRESENT for name in outputs))

    def renamed_outputs(self, case: Case, data: Arrays | None) -> Mapping[str, str]:
        """A cache is in place, and goes by the past's names, unless it outgrows the past."""
        past, query = case.inputs.get("past_key"), case.inputs["query"]
        if not past or (len(past.shape), len(query.shape)) != (4, 3):
            grows = False
        elif listed := [case.outputs[name].shape for name in _caches(case)]:
            grows = listed[0][2:3] != past.shape[2:3]
        else:
            total = int(data["total_sequence_length"].max(initial=0)) if data else self._stated_total(case)
            grows = past.shape[2] < query.shape[1] or past.shape[2] < total
        return dict(zip(PAST, PRESENT, strict=True) if grows else zip(PRESENT, PAST, strict=True))

    def _stated_total(self, case: Case) -> int:
        return int(max(case.inputs["total_sequence_length"].data.get("values", ()), default=0))

    def _require_room(self, case: Case, source: str, length: int) -> None:
        if length > (capacity := self.problem(case).capacity):
            raise Unsupported(f"{source} is {length}, and the cache has only {capacity} positions")

    def check(self, case: Case) -> None:
        self._require_room(case, "total_sequence_length", self._stated_total(case))
        present, capacity = case.outputs.get("present_key"), self.problem(case).capacity
        if present and len(present.shape) == 4 and present.shape[2] != capacity:
            raise Unsupported(
                f"present_key has {present.shape[2]} positions; it may have those of past_key, or those and "
                f"the new ones, which is {capacity}"
            )

    def check_values(self, case: Case, inputs: Arrays) -> None:
        length = int(inputs["seqlens_k"].max(initial=0)) + 1
        self._require_room(case, "seqlens_k + 1", length)
        if self.problem(case).rotary and length > (rows := len(inputs["cos_cache"])):
            raise ValueError(f"cos_cache has {rows} rows, and seqlens_k asks for {length} positions")

    def arrange(self, case: Case, inputs: Arrays) -> Arrays:
        """Lengths without a recipe fill the cache. Others are brought into its range."""
        problem = self.problem(case)
        lengths = np.clip(inputs["seqlens_k"], 0, problem.capacity - 1)
        if not case.inputs["seqlens_k"].data:
            lengths[...] = problem.capacity - 1
        total = problem.total_length(problem.lengths(lengths))
        return {"seqlens_k": lengths, "total_sequence_length": np.array(total)}

    def touched_bytes(self, case: Case) -> Mapping[str, int]:
        problem, lengths = self.problem(case), self._stated_lengths(case).tolist()
        element = FLOAT_BYTES[case.dtype]
        ranges = (problem.key_range(length - problem.queries, length - 1, length) for length in lengths)
        cache = sum(end - start for start, end in ranges) * problem.kv_heads * problem.key.size * element
        angles = len(set(lengths)) * problem.queries * problem.rotary // 2 * element
        sizes = {"cos_cache": angles, "sin_cache": angles}
        if "present_key" not in case.outputs:
            sizes |= dict.fromkeys(PAST, cache)
        return {
            name: min(size, case.tensors[name].size_bytes)
            for name, size in sizes.items()
            if name in case.tensors
        }


KERNELS = [MultiHeadAttention(), GroupQueryAttention()]
