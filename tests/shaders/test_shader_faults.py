"""Bugs that only integers, several outputs and tensors in place can have. None may win."""

import pytest

ONE = 'tunables={"WG": [64]}, dispatch=lambda case, c: ceil_div(%d, c["WG"]), '


def shader(body, **variables):
    declared = (
        f"@group(0) @binding({index}) var<storage, read_write> {name}: array<{element}>;\n"
        for index, (name, element) in enumerate(variables.items())
    )
    return (
        "".join(declared)
        + "@compute @workgroup_size(WG) fn main(@builtin(global_invocation_id) id: vec3u) {\n"
        f"  let i = id.x;\n  {body}\n}}"
    )


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("histogram", "min(params.n,", "min(params.n - 1u,", "1 elements are off"),
        (
            "histogram",
            "atomicAdd(&bins[keys[i]], 1u)",
            "atomicStore(&bins[keys[i]], atomicLoad(&bins[keys[i]]) + 1u)",
            "elements are off",
        ),
        ("histogram", "&bins[keys[i]]", "&bins[min(keys[i], 254u)]", "at index 254"),
        (
            "quantize",
            "scales[group.x] = scale;",
            "scales[group.x] = tops[0];",
            "77 elements of scales are off",
        ),
        ("quantize", "if (lane == 0u)", "if (lane == 0u && group.x > 0u)", "It was never written"),
        ("quantize", "round(", "floor(0.49 + ", "elements of q are off"),
        (
            "q4_matvec",
            "  let row = group.x;",
            "  let row = group.x; weights[row] |= 0u;",
            "data race on weights",
        ),
        (
            "q4_matvec",
            "= sums[0] * scales[row];",
            "= sums[0] * scales[row]; scales[row] = 1;",
            "input scales is",
        ),
        ("scan", "id.x >= RUN &&", "id.x > RUN &&", "1 elements are off; the first, at index 256"),
        ("scan", "totals[id.x] = sum", "totals[id.x] += sum", "old contents"),
        ("particles", "if (id.x >= arrayLength(&particles)) { return; }", "", "store to particles is out of"),
    ],
)
def test_a_bug_in_an_example_is_found(example, name, old, new, message):
    assert message in example(name).edit("*.wgsl", old, new).study()


@pytest.mark.parametrize("dtype", ["uint4", "uint8", "uint32", "int64"])
def test_an_unwritten_integer_shows_even_where_the_poison_is_right(written, dtype):
    bits = int(dtype.strip("uint"))
    right = f"np.full(8, 0x7FF57FF57FF57FF5, '<u8').view('u{max(bits, 8) // 8}')[:{256 // max(bits, 8)}]"
    right = f"np.stack([{right} & 15, {right} >> 4], -1).ravel()" if bits == 4 else right
    tensors = {"x": ("uint32", [1])}, {"y": (dtype, [256 // bits])}
    arguments = ONE % 8 + f"reference=lambda x: {right}"
    assert (
        written(shader("if (i < 8) { y[i] = 0x7FF57FF5u; }", y="u32"), arguments, *tensors).study().verified
    )
    assert (
        "old contents"
        in written(shader("if (i < 7) { y[i] = 0x7FF57FF5u; }", y="u32"), arguments, *tensors).study()
    )


def test_a_changed_input_does_not_spoil_the_next_config(written):
    body = "if (i < 100) { y[i] = x[i] + 1; if (SPOIL) { x[i] = 0; } }"
    arguments = 'tunables={"WG": [64], "SPOIL": [True, False]}, dispatch=2, reference=lambda x: x + 1'
    folder = written(
        shader(body, x="i32", y="i32"), arguments, {"x": ("int32", [100])}, {"y": ("int32", [100])}
    )
    assert folder.study().config["SPOIL"] is False
    (wrong,) = (trial for trial in folder.open().trials("mine") if trial.status == "wrong")
    assert "the input x is changed" in wrong.detail["message"]


SCATTER = {
    "x": ("float32", [100]),
    "to": ("uint32", [100], {"dist": "linearMod", "step": 7, "mod": 301}),
    "y": ("float32", [301]),
}
PUT = "reference=lambda x, to, y: (y.__setitem__(to, x), y)[1]"


def test_the_targets_of_a_scatter_stay_distinct_and_within_range(written):
    sound = shader("if (i < 100) { y[to[i]] = x[i]; }", x="f32", to="u32", y="f32")
    inputs = {**SCATTER, "to": ("uint32", [100], {"dist": "linearMod", "step": 11, "mod": 301})}
    assert written(sound, ONE % 100 + PUT, inputs, {"y": SCATTER["y"]}).study().verified
    # Right on the case's data only.
    blind = sound.replace("y[to[i]]", "y[i * 11u % 301u + 0u * to[i]]")
    assert "integers" in written(blind, ONE % 100 + PUT, inputs, {"y": SCATTER["y"]}).study()


def test_a_domain_widens_the_range_of_an_integer(written):
    wgsl = shader("if (i < 100) { y[i] = (x[i] + x[i]) / 2; }", x="i32", y="i32")
    arguments, tensors = (
        ONE % 100 + "reference=lambda x: x",
        ({"x": ("int32", [100])}, {"y": ("int32", [100])}),
    )
    assert written(wgsl, arguments, *tensors).study().verified
    wide = written(wgsl, arguments + ', domain={"x": (0, np.inf)}', *tensors).study()
    assert "the highest integers" in wide and "should be 2147483647" in wide


def test_an_index_must_break_ties_as_the_reference_does(written):
    body = """if (i >= 50) { return; }
    var best = 0u;
    for (var k = 1u; k < 30; k++) { if (x[30 * i + k] > x[30 * i + best]) { best = k; } }
    y[i] = best;"""
    arguments, tensors = (
        ONE % 50 + "reference=lambda x: x.argmax(1)",
        ({"x": ("float32", [50, 30])}, {"y": ("uint32", [50])}),
    )
    assert written(shader(body, x="f32", y="u32"), arguments, *tensors).study().max_abs_error == 0
    assert (
        "are off"
        in written(shader(body.replace("] > x", "] >= x"), x="f32", y="u32"), arguments, *tensors).study()
    )


def test_sorted_offsets_stay_sorted_and_arrange_builds_any_other_structure(written):
    body = """if (i >= 40) { return; }
    var sum = 0.0;
    for (var k = starts[i]; k != starts[i + 1]; k++) { sum += x[k]; }
    y[i] = sum;"""
    wgsl = shader(body, x="f32", starts="u32", y="f32")
    sums = ONE % 40 + "reference=lambda x, starts: [x[a:b].sum() for a, b in zip(starts, starts[1:])]"
    x, y = ("float32", [200]), {"y": ("float32", [40])}
    listed = ("uint32", [41], {"values": [k // 2 * 10 for k in range(41)]})
    assert written(wgsl, sums, {"x": x, "starts": listed}, y).study().verified
    arranged = sums + ', arrange=lambda case, inputs: {"starts": np.sort(inputs["starts"])}'
    assert (
        written(wgsl, arranged, {"x": x, "starts": ("uint32", [41], {"dist": "randint", "max": 201})}, y)
        .study()
        .verified
    )


def test_a_position_in_an_angle_gets_room_for_its_rounding(written):
    wgsl = shader("if (i < 100) { y[i] = fract(f32(at[i]) * 0.123456789 / 1e3) + 4.0; }", at="i32", y="f32")
    tensors = {"at": ("int32", [100], {"dist": "randint", "max": 10**7})}, {"y": ("float32", [100])}
    arguments = ONE % 100 + "reference=lambda at: at * 0.123456789 / 1e3 % 1 + 4"
    assert written(wgsl, arguments, *tensors).study().verified
    assert "are off" in written(wgsl.replace("0.123456789", "0.12346"), arguments, *tensors).study()


def test_a_tolerance_by_output_reaches_an_integer(example):
    folder = example("quantize").edit("*.wgsl", "round(", "floor(")
    assert "elements of q are off" in folder.study()
    folder.edit("*.py", "reference=reference,", 'reference=reference, tolerance={"q": Tolerance(1)},')
    assert folder.edit("*.py", "Array, OnePass", "Array, OnePass, Tolerance").study().max_abs_error == 1


@pytest.mark.parametrize(
    ("name", "pattern", "old", "new", "message"),
    [
        ("histogram", "*.py", '{"n":', '{"m":', "params has no member 'm'"),
        (
            "histogram",
            "*.py",
            '{"params":',
            '{"parms":',
            "binds 'params'; the buffers are keys, bins. Give its",
        ),
        ("histogram", "*.py", ', "BINS": case.output.count', "", "histogram.wgsl, line 3: #error BINS must"),
        ("histogram", "*.py", '"count"', '"cuont"', "must be one of count, clear"),
        ("histogram", "*.py", '{"bins": bins', '{"counts": bins', "gives counts, but the outputs are bins"),
        ("histogram", "*.py", '"bins": bins +', '"bins": 0.5 +', "for bins, which is uint32"),
        ("histogram", "*.json", "[256]}}", "[255]}}", "it is updated in place, so it is uint32[256]"),
        ("histogram", "*.json", '"uint32", "shape": [100003]', '"int16", "shape": [9]', "keys is int16"),
        ("quantize", "*.py", '"packed": "q"', '"packed": "x"', "'x' is bound twice"),
        ("quantize", "*.py", '"activations": "x", ', "", "binds 'activations'"),
        ("quantize", "*.py", "{2:", "{3:", "the override words_a_row has no value"),
        ("quantize", "*.wgsl", "scales[group.x] = scale;", "", "the output 'scales' is bound to no"),
        ("q4_matvec", "*.wgsl", "nibbles.inc", "nibles.inc", "line 2: Include file 'nibles.inc' not found"),
        ("q4_matvec", "*.py", "q4_matvec.wgsl", "q4.wgsl", "q4.wgsl: No such file"),
        ("scan", "*.py", '{"totals"', '{"x"', "needs a name of its own"),
        ("particles", "*.py", 'size="WG"', 'size="WGS"', "did you mean 'WG'"),
        (
            "particles",
            "*.wgsl",
            "one.age +=",
            "one.agee +=",
            "no reference, and its default config (WG=64) does not",
        ),
        (
            "particles",
            "*.wgsl",
            "var<uniform> world: World",
            "var world: texture_2d<f32>",
            "world is a texture_2d, which is not supported",
        ),
    ],
)
def test_a_mistake_in_a_kernel_is_named(example, name, pattern, old, new, message):
    assert message in example(name).edit(pattern, old, new).study()


def test_only_a_template_may_count_on_the_padding(written):
    wgsl, tensor = shader("y[i] = x[i];", x="f32", y="f32"), ("float32", [63])
    rest = ONE % 63 + "reference=lambda x: x", {"x": tensor}, {"y": tensor}
    assert "a store to y is out of bounds (index 63, length 63)" in written(wgsl, *rest).study()
    assert written(wgsl.replace("f32", "{{ T }}"), *rest).study().verified


def test_counters_must_be_added_to_even_where_their_data_is_zeros(written):
    wgsl = shader("if (i < 4) { bins[i] = u32(x[i] > 9); }", x="i32", bins="u32")
    bins = ("uint32", [4], {"value": 0})
    rest = (
        ONE % 4 + "reference=lambda x, bins: bins + (x > 9)",
        {"x": ("int32", [4]), "bins": bins},
        {"bins": bins},
    )
    assert "integers" in written(wgsl, *rest).study()
    assert written(wgsl.replace("] = u32", "] += u32"), *rest).study().verified


def test_counting_data_is_varied_too(written):
    counting, y = ("uint32", [100], {"dist": "linearMod", "mod": 100}), {"y": ("uint32", [100])}
    wgsl = shader("if (i < 100) { y[i] = u32(f32(x[i])) % 7; }", x="u32", y="u32")
    arguments = ONE % 100 + 'reference=lambda x: x % 7, domain={"x": (0, 2**31)}'
    assert "integers" in written(wgsl, arguments, {"x": counting}, y).study()
    assert (
        "integers"
        in written(
            wgsl.replace("u32(f32(x[i]))", "(i + 0 * x[i])"),
            ONE % 100 + "reference=lambda x: x % 7",
            {"x": counting},
            y,
        ).study()
    )


def test_a_long_sum_of_integers_in_floats_may_be_in_any_order(written):
    body = """if (i >= 8) { return; }
    var sum = 0.0;
    for (var k = 0u; k < 4096; k++) { sum += f32(a[4096 * i + k]) * scale[i]; }
    y[i] = sum;"""
    inputs = {"a": ("int32", [8, 4096]), "scale": ("float32", [8])}
    arguments = ONE % 8 + "reference=lambda a, scale: a.sum(1) * scale"
    assert (
        written(shader(body, a="i32", scale="f32", y="f32"), arguments, inputs, {"y": ("float32", [8])})
        .study()
        .verified
    )


def test_optional_inputs_that_a_flag_turns_off_need_no_tensor(written):
    body = "if (i < 9) { y[i] = x[i]; if (HAS) { y[i] += a[i] * b[i]; } }"
    arguments = (
        ONE % 9 + 'defines=lambda case, c: {"HAS": "a" in case.inputs}, reference=lambda x, a=None, b=None: x'
    )
    tensor = ("float32", [9])
    assert (
        written(shader(body, x="f32", a="f32", b="f32", y="f32"), arguments, {"x": tensor}, {"y": tensor})
        .study()
        .verified
    )


@pytest.mark.parametrize("value", ["x[i]", "f32(f16(x[i]))"])
def test_f32_inputs_get_large_values_beside_f16_ones(written, value):
    wgsl = "enable f16;\n" + shader(f"y[i] = {value} * f32(w[i]);", x="f32", w="f16", y="f32")
    tensors = {"x": ("float32", [64]), "w": ("float16", [64])}, {"y": ("float32", [64])}
    stated = "tolerance=Tolerance(absolute=1e-3, relative=1e-2)"
    found = written(wgsl, ONE % 64 + f"reference=lambda x, w: x * w, {stated}", *tensors).study()
    assert found.verified if value == "x[i]" else "in the float32 inputs" in found


@pytest.mark.parametrize(("values", "hinted"), [(2, False), (100, True)])
def test_no_tolerance_is_suggested_that_would_pass_any_mask(written, values, hinted):
    wgsl = shader(f"y[i] = i % {values} + u32(i == 0);", y="u32")
    arguments = ONE % 256 + f"reference=lambda x: np.arange(256) % {values}"
    found = written(wgsl, arguments, {"x": ("uint32", [1])}, {"y": ("uint32", [256])}).study()
    assert "1 elements are off" in found and ("Tolerance(absolute=1)" in found) == hinted


def test_a_default_beyond_the_portable_limits_names_the_option(written):
    arguments = 'tunables={"WG": [512]}, dispatch=1, reference=lambda x: x'
    tensors = {"x": ("uint32", [512])}, {"y": ("uint32", [512])}
    folder = written(shader("y[i] = x[i];", x="u32", y="u32"), arguments, *tensors)
    assert "over the limit of 256 that every adapter has; --limits adapter" in folder.study()


@pytest.mark.parametrize("store", ["let p = &own[AT]; *p = 5;", "put(&own, AT);"])
def test_a_store_through_a_pointer_must_keep_within_a_local_array(written, store):
    helper = "alias Own = ptr<function, array<u32, 8>>;\nfn put(p: Own, i: u32) { (*p)[i] = 5; }\n"
    tensors = {"x": ("uint32", [8])}, {"y": ("uint32", [8])}

    def study(index):
        body = f"var own: array<u32, 8>; {store.replace('AT', index)} if (i < 8) {{ y[i] = x[i] + own[3]; }}"
        return written(
            helper + shader(body, x="u32", y="u32"), ONE % 8 + "reference=lambda x: x", *tensors
        ).study()

    assert study("i % 2").verified
    assert "a store to" in study("8 + i % 2")
