"""What a user's shader means over a range is what it means at each plain size."""

import numpy as np
import pytest

from tests.kernels.checking import ranged, space_of
from tuner.errors import Unsupported
from tuner.kernel.catalog import Catalog
from tuner.measure.verify.buffers import contents_of

KERNEL = """
from tuner.kernel import OnePass

KERNELS = [
    OnePass(op="Probe", shader="probe.wgsl.jinja", tunables={"N": [3]}, dispatch=1, workgroup_size=%s,
            defines=lambda case, config: {"HALF": f"{case.inputs['x'].count // 2}u"})
]
"""
SHADER = """
{% set n = shapes.x[0] %}
DECLARATIONS
const PLACE = 1;
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(PLACE) var<storage, read_write> y: array<atomic<i32>>;
@compute @workgroup_size(1)
fn main() {
  STATEMENTS
  atomicAdd(&y[0], i32(value) + i32(x[0]));
}
"""


def space_for(device, folder, declarations, statements, workgroup_size="2"):
    (folder / "kernel.py").write_text(KERNEL % workgroup_size)
    shader = SHADER.replace("DECLARATIONS", declarations).replace("STATEMENTS", statements)
    (folder / "probe.wgsl.jinja").write_text(shader)
    catalog, outputs = Catalog([folder]), {"y": ([1], "int32")}
    inputs = {"x": (["N"], "float32"), **outputs}
    case = ranged(catalog, "Probe", {"N": (1, 20)}, inputs, outputs, {})
    return catalog, space_of(device, catalog, case)


@pytest.mark.parametrize(
    ("declarations", "statements"),
    [
        ("", "let value = {{ n }}u * N;"),
        ("#define THIRD {{ n // 3 }}u", "let value = THIRD + HALF;"),
        ("", "let value = 100.0 / {{ n }}.0 + 8 * {{ 1 / n }};"),
        ("", "let value = max(f32({{ n - 5 }}), -2.0);"),
        ("const ODD = {{ n % 2 == 1 }};", "let value = select(3, 4, ODD && !{{ n > 9 }});"),
        ("const M = {{ n }}u;", "var value = M; { let M = M + 7u; value += M; } value *= M;"),
        ("const M = {{ n }}u;\nfn twice(M: u32) -> u32 { return 2 * M; }", "let value = twice(M + 1) + M;"),
        ("const M = {{ n }}u;\nstruct S { M: u32 }", "let value = S(M + 1).M;"),
        ("  const B = A + 1; const A:i32={{ n }}; // {{ 1 / n }}", "let value = 2 * B;"),
        ("/*\nconst M = {{ n }}u;\n*/\nconst M = 5u;", "let value = M;"),
        ("const s1 = {{ n }}u;", "const a = s1 + {{ 2 * n }}u; const b = a * 2; let value = b;"),
        ("const S: array<u32, 2> = array({{ n }}u, 4u);", "let value = S[0] * S[1];"),
    ],
)
def test_a_template_computes_what_the_plain_shader_does(device, tmp_path, declarations, statements):
    catalog, whole = space_for(device, tmp_path, declarations, statements)
    assert len(whole.templates(whole.default)) == 1
    for size in (1, 7, 20):
        sample = whole.at({"N": size})
        plain = space_of(device, catalog, sample.case.plain)
        device.load("data", contents_of(plain.case, {"x": np.zeros(size, "f"), "y": np.zeros(1, "i")}))
        found, expected = (device.outputs(space.plan(whole.default))["y"][:4] for space in (sample, plain))
        assert bytes(found) == bytes(expected)


@pytest.mark.parametrize(
    ("declarations", "workgroup_size", "cause"),
    [
        ("const M = {{ n }}u;\nvar<workgroup> all: array<f32, M>;", "1", "`var all` needs one number, and N"),
        ("override M = {{ n }}u;", "1", "`override M` needs one number"),
        ("#define M {{ n }}\n#if M > 4\n#endif", "1", "an #if needs one number"),
        ("{{ 1 if n / 2 == n // 2 else 0 }}", "1", "N / 2 is a fraction"),
        ("", "lambda case, config: case.inputs['x'].count", "workgroup_size is N"),
    ],
)
def test_what_needs_one_number_is_refused(device, tmp_path, declarations, workgroup_size, cause):
    _, space = space_for(device, tmp_path, declarations, "let value = 1;", workgroup_size)
    with pytest.raises(Unsupported, match=cause):
        space.plan(space.default)
