"""Attention's shaders against its reference, and that against ONNX Runtime."""

import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from benchmarks.one_node import on_the_cpu
from tests.kernels.checking import assert_right, outputs, space_of
from tuner.device.runs import Check
from tuner.errors import Unsupported, UsageError
from tuner.kernel.space import Space
from tuner.measure.verify.answers import answer
from tuner.measure.verify.buffers import as_bytes
from tuner.measure.verify.host_check import check_on_host
from tuner.measure.verify.oracle import Oracle, arranged
from tuner.model.case import Case, Tensor
from tuner.model.plan import Capabilities
from tuner.run.call import prepare
from tuner.spec.data import generate_inputs

MHA, GQA = "MultiHeadAttention", "GroupQueryAttention"
LOWEST = float(np.finfo(np.float32).min)


def tensors(dtype, shapes):
    whole = ("key_padding_mask", "seqlens_k", "total_sequence_length")
    return {
        name: shape if isinstance(shape, Tensor) else Tensor(shape, "int32" if name in whole else dtype)
        for name, shape in shapes.items()
        if shape is not None
    }


def mha(queries=5, keys=7, size=8, dtype="float32", *, value_size=None, past=0, attrs=None, **more):
    """With three batches and two heads."""
    value_size = value_size or size
    shapes = {"query": (3, queries, 2 * size), "key": (3, keys, 2 * size), "value": (3, keys, 2 * value_size)}
    if past:
        shapes |= {"past_key": (3, 2, past, size), "past_value": (3, 2, past, value_size)}
    return MHA, tensors(dtype, shapes | more), {"num_heads": 2, **(attrs or {})}


def gqa(
    queries=1,
    capacity=20,
    size=16,
    dtype="float32",
    *,
    batch=1,
    group=2,
    packed=False,
    rotary=0,
    attrs=None,
    **more,
):
    """With two heads of keys and values."""
    shapes = {"query": (batch, queries, 2 * size * (group + 2 * packed))}
    if not packed:
        shapes |= dict.fromkeys(("key", "value"), (batch, queries, 2 * size))
    if capacity:
        shapes |= dict.fromkeys(("past_key", "past_value"), (batch, 2, capacity, size))
    if rotary:
        shapes |= dict.fromkeys(("cos_cache", "sin_cache"), (capacity or queries, rotary // 2))
    shapes |= {"seqlens_k": (batch,), "total_sequence_length": (1,)}
    heads = {"num_heads": 2 * group, "kv_num_heads": 2, "do_rotary": int(bool(rotary))}
    return GQA, tensors(dtype, shapes | more), heads | (attrs or {})


def growing(queries, past, size=16, dtype="float32", *, batch=1, **more):
    total = Tensor((1,), "int32", {"kind": "values", "values": [past + queries]})
    cache = dict.fromkeys(("past_key", "past_value"), (batch, 2, past, size))
    return gqa(
        queries, past + queries, size, dtype, batch=batch, total_sequence_length=total, **cache, **more
    )


def lengths(*values):
    return Tensor((len(values),), "int32", {"kind": "values", "values": list(values)})


def small_configs(device, catalog, case, variants, seed=0, limits="portable", keep=lambda config: True):
    """One of each variant, drawn from those that a software adapter compiles soonest."""
    loaded, chosen = catalog.ops[case.op], []
    # With a knob of the user's own, the shortlist does not apply.
    knobs = {**loaded.kernel.tunables, "WORKGROUP_SIZE": (32, 64), "SPLITS": (1, 2, 3, 16)}
    space = Space(loaded, case, device.adapter.capabilities(limits), knobs)
    for variant in variants:
        fitting = [c for c in space.configs if c["VARIANT"] == variant and keep(c) and space.plan(c)]
        least = min(config["ROWS"] * config["KEYS"] for config in fitting)
        fitting = [c for c in fitting if c["ROWS"] * c["KEYS"] == least]
        chosen.append(random.Random(seed).choice(fitting))
    return chosen


CAUSAL = {"unidirectional": 1}
CALLS = {
    "cross attention": mha(3, 9, value_size=16, attrs={"scale": 0.7}),
    "an odd head size": mha(size=5, value_size=3, bias=(26,)),
    "bias": mha(dtype="float16", bias=(48,)),
    "keys by head": mha(key=(3, 2, 7, 8), value=(3, 2, 7, 8), bias=(48,)),
    "lengths": mha(key_padding_mask=(3,)),
    "lengths and offsets": mha(key_padding_mask=(11,)),
    "a mask of keys": mha(key_padding_mask=(3, 7), attrs={"mask_filter_value": -2.0}),
    "a mask of pairs": mha(key_padding_mask=(3, 5, 7), attention_bias=(1, 2, 5, 7)),
    "a causal mask": mha(7, 7, key_padding_mask=(3, 7), attention_bias=(3, 1, 7, 7), attrs=CAUSAL),
    "a past": mha(3, 3, past=6, bias=(48,), key_padding_mask=(3, 9), attrs=CAUSAL),
    "decoding": gqa(batch=3, seqlens_k=lengths(19, 0, 7)),
    "decoding in f16": gqa(dtype="float16", group=3),
    "a prompt": gqa(9, 20, seqlens_k=lengths(8)),
    "no cache": gqa(9, 0, packed=True),
    "a later chunk": gqa(5, attrs={"local_window_size": 4, "softcap": 1.5, "scale": 0.5}),
    "a shared cache": gqa(3, key=(1, 0, 32), value=(1, 0, 32), seqlens_k=lengths(11)),
    "rotary": gqa(4, size=32, rotary=32, packed=True),
    "partly rotary": gqa(1, size=32, batch=2, rotary=16, seqlens_k=lengths(3, 11)),
    "interleaved": gqa(6, 6, size=32, dtype="float16", rotary=32, attrs={"rotary_interleaved": 1}),
    "a cache that grows": growing(1, 9, batch=3, rotary=16, seqlens_k=lengths(9, 0, 4)),
    "a cache that grows by a chunk": growing(3, 5, dtype="float16", attrs={"local_window_size": 6}),
    "an empty past": growing(4, 0),
}


@pytest.mark.parametrize("name", CALLS)
def test_onnx_runtime_agrees_with_the_reference(catalog, name):
    case = catalog.call(*CALLS[name])
    loaded = catalog.ops[case.op]
    data = arranged(loaded, case, generate_inputs(case))
    sets = [("data", data), *loaded.kernel.hard_inputs(case, data)]
    for label, inputs in sets:
        theirs = on_the_cpu(loaded.kernel, case, inputs)
        if case.in_place:
            # It was not given one buffer for both, so it has zeros where ours keeps what was there.
            for batch, last in enumerate(inputs["seqlens_k"]):
                for side in ("past_key", "past_value"):
                    theirs[side][batch, :, last + 1 :] = inputs[side][batch, :, last + 1 :]
        stored = {key: as_bytes(x, case.dtype) for key, x in theirs.items()}
        found = check_on_host(stored, answer(loaded, case, label, inputs))
        assert found.bad_count == 0, (label, found)


@pytest.mark.parametrize("name", CALLS)
def test_every_form_of_a_call_runs(device, catalog, name):
    case = catalog.call(*CALLS[name])
    assert_right(device, catalog, case, [space_of(device, catalog, case).default])


@settings(max_examples=3, phases=[Phase.generate])
@given(
    queries=st.sampled_from([1, 3, 37]),
    past=st.integers(130, 300),
    size=st.sampled_from([8, 16, 24]),
    group=st.integers(1, 5),
    window=st.sampled_from([-1, 1, 70]),
    dtype=st.sampled_from(["float32", "float16"]),
    seed=st.integers(0, 1000),
)
def test_any_cache_with_any_config(device, catalog, queries, past, size, group, window, dtype, seed):
    call = gqa(
        queries, past + queries, size, dtype, batch=2, group=group, attrs={"local_window_size": window}
    )
    case = catalog.call(*call)
    variant = "tiled" if queries > 30 else "stream"
    assert_right(device, catalog, case, small_configs(device, catalog, case, [variant], seed))


@pytest.mark.parametrize("lanes", [1, 2, 4])
def test_teams_of_each_size_with_split_keys(device, catalog, lanes):
    case = catalog.call(*mha(70, 150, 24, key_padding_mask=(3, 150)))
    keep = lambda config: config["LANES"] == lanes and config["SPLITS"] > 1  # noqa: E731
    assert_right(device, catalog, case, small_configs(device, catalog, case, ["tiled"], keep=keep))


@pytest.mark.parametrize(
    "call",
    [
        mha(37, 150, 40, "float16", value_size=16, key_padding_mask=(3,)),
        gqa(19, 90, 16, "float16", batch=2, rotary=16, attrs={"local_window_size": 50}),
    ],
    ids=[MHA, GQA],
)
def test_matrix_units(dawn, catalog, call):
    case = catalog.call(*call)
    variants = {c["VARIANT"] for c in space_of(dawn, catalog, case, "adapter").configs} - {"stream", "tiled"}
    if not dawn.adapter.capabilities("adapter").matrices:
        pytest.skip("the adapter has no matrix units")
    assert variants
    assert_right(
        dawn, catalog, case, small_configs(dawn, catalog, case, variants, limits="adapter"), "adapter"
    )


@pytest.mark.parametrize("subgroups", ["more", "fewer"])
def test_matrix_layouts_are_right_at_another_subgroup_size(dawn, catalog, subgroups):
    """An adapter has one size, so the layout or the shader's view of the subgroups is changed instead."""
    case = catalog.call(*mha(21, 40, 8, "float16"))
    capabilities, loaded = dawn.adapter.capabilities("adapter"), catalog.ops[MHA]
    if (8, 8, 8) not in capabilities.matrices:
        pytest.skip("the adapter has no 8x8x8 matrices")
    lanes = capabilities.subgroup_sizes[1] * (2 if subgroups == "more" else 1)
    layout = {
        "VARIANT": "matrix8x8x8",
        "WORKGROUP_SIZE": 2 * lanes,
        "SUBGROUP_SIZE": lanes,
        "KEYS": 2 * lanes,
    }
    plan = loaded.kernel.plan(case, {**loaded.kernel.default(case), **layout})
    if subgroups == "fewer":
        (step,) = plan.passes
        wgsl = step.wgsl.replace("first_part + subgroup;", "first_part;").replace("< subgroups", "< 1u")
        plan = replace(plan, passes=(replace(step, wgsl=wgsl.replace("+= subgroups", "+= 1u")),))
        assert plan.passes[0].wgsl.count("subgroups") < step.wgsl.count("subgroups")
    for right in Oracle(loaded, case, dawn).hard():
        dawn.load("hard", right.contents)
        assert dawn.verify([Check(plan)], "hard")[0].bad_count == 0, right.name


@pytest.mark.parametrize(
    ("masks", "attrs", "weights"),
    [
        ({"key_padding_mask": np.zeros((1, 4), np.int32)}, {}, [0.25] * 4),
        ({"key_padding_mask": np.array([[2, -1, 0, 1]], np.int32)}, {}, [0.5, 0, 0, 0.5]),
        ({"key_padding_mask": np.zeros(5, np.int32)}, {"mask_filter_value": LOWEST}, [0.25] * 4),
        ({"attention_bias": np.full((1, 1, 1, 4), LOWEST, np.float32)}, {}, [0.25] * 4),
        ({"attention_bias": np.float32([[[[-np.inf, -np.inf, LOWEST, -np.inf]]]])}, {}, [0, 0, 1, 0]),
        ({"attention_bias": np.full((1, 1, 1, 4), -np.inf, np.float32)}, {}, [np.nan] * 4),
    ],
)
def test_masked_rows_are_as_in_onnx_runtime(device, catalog, masks, attrs, weights):
    query, key = np.zeros((1, 1, 8), np.float32), np.zeros((1, 4, 8), np.float32)
    inputs = {"query": query, "key": key, "value": np.eye(4, 8, dtype=np.float32)[None], **masks}
    attrs = {"num_heads": 1, **attrs}
    case = catalog.call(MHA, {name: Tensor(x.shape, x.dtype.name) for name, x in inputs.items()}, attrs)
    theirs = on_the_cpu(catalog.ops[MHA].kernel, case, inputs)["output"]
    for result in [
        theirs,
        *outputs(device, catalog, MHA, inputs, attrs, [space_of(device, catalog, case).default]),
    ]:
        np.testing.assert_allclose(result[0, 0, :4], weights, atol=1e-6)


def test_a_padded_prompt_gives_its_real_rows_as_onnx_runtime_does(device, catalog):
    case = catalog.call(*gqa(6, 6, batch=2, seqlens_k=lengths(5, 2)))
    inputs = arranged(catalog.ops[GQA], case, generate_inputs(case))
    theirs = on_the_cpu(catalog.ops[GQA].kernel, case, inputs)["output"]
    (ours,) = outputs(device, catalog, GQA, inputs, case.attrs, [space_of(device, catalog, case).default])
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-5)
    np.testing.assert_allclose(ours[1, :3], theirs[1, :3], atol=1e-5)
    assert np.isfinite(ours).all()


def test_without_causal_a_group_attends_as_its_heads_would_alone(device, catalog):
    keys = dict.fromkeys(("key", "value"), (3, 7, 16))
    case = catalog.call(
        *gqa(5, 0, 8, batch=3, group=1, seqlens_k=lengths(6, 0, 3), attrs={"causal": 0}, **keys)
    )
    default = [space_of(device, catalog, case).default]
    assert_right(device, catalog, case, default)
    inputs = generate_inputs(case)
    plain = {name: inputs[name] for name in ("query", "key", "value")}
    plain["key_padding_mask"] = inputs["seqlens_k"] + 1
    theirs = on_the_cpu(catalog.ops[MHA].kernel, catalog.call(*mha(key_padding_mask=(3,))), plain)["output"]
    np.testing.assert_allclose(
        outputs(device, catalog, GQA, inputs, case.attrs, default)[0], theirs, atol=1e-5
    )


@pytest.mark.parametrize("past", [0, 4])
def test_a_case_chooses_which_presents_it_gets(device, catalog, past):
    op, inputs, attrs = mha(past=past, bias=(48,))
    listed = tensors("float32", {"output": (3, 5, 16), "present_value": (3, 2, past + 7, 8)})
    case = catalog.checked(Case(op, inputs, listed, attrs))
    assert_right(device, catalog, case, [space_of(device, catalog, case).default])


def test_the_hard_inputs_show_one_lost_key_among_thousands(catalog):
    case = catalog.call(*gqa(1, 3000, dtype="float16"))
    loaded = catalog.ops[GQA]
    label, inputs = next(iter(loaded.kernel.hard_inputs(case, arranged(loaded, case, generate_inputs(case)))))
    right = answer(loaded, case, label, inputs)

    def faults(given):
        results = loaded.kernel.reference(case, {name: x.astype(np.float64) for name, x in given.items()})
        stored = {name: as_bytes(x, "float16") for name, x in results.items()}
        return check_on_host(stored, replace(right, outputs={"output": right.outputs["output"]})).bad_count

    assert faults(inputs) == 0
    for lost in (0, 127, 1000, int(inputs["seqlens_k"][0]) - 1):
        values = inputs["past_value"].copy()
        values[:, :, lost] = 0
        assert faults({**inputs, "past_value": values}) > 0, lost


@pytest.mark.parametrize("size", [8, 40, 80, 160, 256])
@pytest.mark.parametrize("queries", [1, 7, 700])
def test_a_study_has_a_few_configs_and_a_default_without_subgroups(catalog, size, queries):
    case = catalog.call(*gqa(queries, 1000, size, group=4))
    space = Space(catalog.ops[GQA], case, Capabilities(frozenset({"subgroups"})))
    assert 2 < len(space.configs) <= 48
    default = space.plan(space.default)
    assert (default.features, default.limits) == ((), {})


@pytest.mark.parametrize("keys", [2047, 2049])
def test_the_hard_inputs_show_a_long_window_that_is_off_by_one(device, catalog, keys):
    case = catalog.call(*gqa(1, 2100, 64, "float16", attrs={"local_window_size": 2048}))
    loaded, wrong = catalog.ops[GQA], replace(case, attrs={**case.attrs, "local_window_size": keys})
    plan, bad = loaded.kernel.plan(wrong, loaded.kernel.default(wrong)), 0
    for right in Oracle(loaded, case, device).hard():
        device.load("hard", right.contents)
        bad += device.verify([Check(plan)], "hard")[0].bad_count
    assert bad


@pytest.mark.parametrize(
    ("last", "error", "message"), [(20, Unsupported, "only 20 positions"), (8, UsageError, "has 8 rows")]
)
def test_run_refuses_a_length_that_the_shader_would_clamp(catalog, last, error, message):
    op, given, attrs = gqa(rotary=16, cos_cache=(8, 8), sin_cache=(8, 8))
    arrays = {name: np.zeros(one.shape, one.dtype) for name, one in given.items()}
    prepare(catalog, op, arrays | {"seqlens_k": np.int32([7])}, attrs)
    with pytest.raises(error, match=message):
        prepare(catalog, op, arrays | {"seqlens_k": np.int32([last])}, attrs)


@pytest.mark.parametrize("prefix", ["past", "present"])
def test_the_length_of_a_present_tells_whether_the_cache_is_in_place(catalog, prefix):
    case = catalog.call(*gqa())

    def with_present(positions):
        cache = dict.fromkeys((f"{prefix}_key", f"{prefix}_value"), Tensor((1, 2, positions, 16), "float32"))
        return catalog.checked(replace(case, outputs={"output": case.output, **cache}))

    assert with_present(20).id == case.id and case.in_place == ["past_key", "past_value"]
    assert list(with_present(21).outputs) == ["output", "present_key", "present_value"]
    with pytest.raises(Unsupported, match="present_key has 22 positions"):
        with_present(22)


def test_run_lets_the_cache_grow_where_the_total_length_exceeds_it(catalog):
    op, given, attrs = gqa()
    arrays = {name: np.zeros(one.shape, one.dtype) for name, one in given.items()}
    arrays |= {"seqlens_k": np.int32([20]), "total_sequence_length": np.int32([21])}
    assert prepare(catalog, op, arrays, attrs)[0].outputs["present_key"].shape == (1, 2, 21, 16)


@pytest.mark.parametrize("packed", ["query", "key"])
def test_packed_tensors_give_what_their_parts_do(device, catalog, packed):
    case = catalog.call(*mha(7, 7, bias=(48,), key_padding_mask=(3,)))
    inputs = arranged(catalog.ops[MHA], case, generate_inputs(case))
    theirs = on_the_cpu(catalog.ops[MHA].kernel, case, inputs)["output"]
    parts = ["query", "key", "value"][packed == "key" :]
    inputs[packed] = np.stack([inputs.pop(part).reshape(3, 7, 2, 8) for part in parts], axis=3)
    default = [space_of(device, catalog, case).default]
    np.testing.assert_allclose(
        outputs(device, catalog, MHA, inputs, case.attrs, default)[0], theirs, atol=1e-5
    )
    assert_right(device, catalog, prepare(catalog, MHA, inputs, case.attrs)[0], default)


@pytest.mark.parametrize("past", [{}, {"past": (2, 3, 2, 4, 8)}], ids=["alone", "with a past"])
def test_a_fused_attention_is_a_product_and_a_packed_attention(catalog, past):
    shapes = {"input": (3, 7, 10), "weights": (10, 48), "bias": (48,), "key_padding_mask": (3,), **past}
    given, attrs = tensors("float32", shapes), {"num_heads": 2, "unidirectional": 1}
    split = catalog.ops[MHA].kernel.import_hints.splits["com.microsoft.Attention"]
    product, attention = map(catalog.checked, split(list(given.values()), attrs))
    data = generate_inputs(Case("Attention", given, {})) | {"key_padding_mask": np.int32([7, 2, 5])}
    results = {"output": attention.outputs["output"]}
    if past:
        results["present"] = Tensor((2, *attention.outputs["present_key"].shape), "float32")
    fused = SimpleNamespace(inputs=tuple(given), host_inputs=(), outputs=tuple(results), aliases={})
    theirs = on_the_cpu(fused, Case("Attention", given, results, attrs), data, "com.microsoft")
    data |= dict(zip(("past_key", "past_value"), data.pop("past", ()), strict=False))
    by_head = data["weights"].reshape(10, 3, 2, 8).swapaxes(1, 2).reshape(product.inputs["b"].shape)
    query = (data["input"] @ by_head).reshape(attention.inputs["query"].shape)
    ours = catalog.ops[MHA].kernel.reference(attention, {**data, "query": query})
    np.testing.assert_allclose(ours["output"], theirs["output"], atol=1e-4)


def test_the_floor_counts_only_the_keys_in_use(catalog):
    case = catalog.call(*gqa(2, 100, seqlens_k=lengths(9)))
    kernel = catalog.ops[GQA].kernel
    assert kernel.touched_bytes(case)["past_key"] == 10 * 2 * 16 * 4
    assert kernel.operations(case) == (9 + 10) * 4 * 16 * 4


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (mha(cache_indirection=(3, 1, 7)), Unsupported, "cache_indirection"),
        (mha(query=(3, 5, 2, 3, 8)), UsageError, "holds the key and the value too"),
        (mha(attrs=CAUSAL), Unsupported, "unidirectional"),
        (mha(value=Tensor((3, 7, 16), "float16")), Unsupported, "value is float16"),
        (gqa(head_sink=(4,)), Unsupported, "head_sink"),
        (gqa(attrs={"smooth_softmax": 1}), Unsupported, "smooth_softmax=1"),
        (gqa(attrs={"causal": 0}), Unsupported, "causal=0"),
        (gqa(attrs={"softcap": 1e8}), Unsupported, "softcap is"),
        (gqa(attrs={"softcap": 1e-40}), Unsupported, "softcap is"),
        (mha(attrs={"scale": 3e38}), Unsupported, "a scale beyond"),
        (gqa(30, 20, key=(1, 0, 32), value=(1, 0, 32)), Unsupported, "too few for 30 queries"),
        (mha(key_padding_mask=(6,)), UsageError, "key_padding_mask must be"),
        (mha(attention_bias=(2, 2, 5, 7)), UsageError, "attention_bias must start"),
        (mha(attrs={"num_heads": 3}), UsageError, "does not divide into 3 heads"),
        (mha(value=None), UsageError, "key and value must come together"),
        (gqa(attrs={"kv_num_heads": 3}), UsageError, "multiple of kv_num_heads"),
        (gqa(attrs={"do_rotary": 1}), UsageError, "needs cos_cache"),
        (gqa(attrs={"local_window_size": 0}), UsageError, "local_window_size must be a positive"),
        (gqa(seqlens_k=(2,)), UsageError, "seqlens_k must have 1 element"),
    ],
)
def test_other_calls_are_refused_by_name(catalog, call, error, message):
    with pytest.raises(error, match=message):
        catalog.call(*call)
