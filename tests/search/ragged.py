"""A user's kernel over a range, with a knob that breaks it at some sizes only."""

import json

KERNEL = """
from tuner.kernel import OnePass, ceil_div

KERNELS = [
    OnePass(
        op="Affine",
        shader="affine.wgsl.jinja",
        tunables={{"FAULT": {faults!r}, "LANES": {lanes!r}}},
        uniforms=lambda case, config: {{"params": {{"n": case.output.count}}}},
        dispatch=lambda case, config: ceil_div(case.output.count, config["LANES"]),
        reference=lambda x, w: x * w[0] + w[1],
        {more}
    )
]
"""

SHADER = """
struct Params { n: u32 }
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read> w: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;
@group(0) @binding(3) var<uniform> params: Params;
var<workgroup> staged: array<f32, {{ LANES }}>;

@compute @workgroup_size({{ LANES }})
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let n = params.n;
  let i = id.x;
  var value = x[i] * w[0] + w[1];
  var end = n;
  {% if FAULT == "remainder" %}
  if (n % {{ LANES }}u == 11u) { end -= 1u; }
  {% elif FAULT == "hidden" %}
  if (n % 48u == 37u && n > 48u) { end -= 1u; }
  {% elif FAULT == "least" %}
  if (n == 1u) { value = 0.0; }
  {% elif FAULT == "past" %}
  if (i >= 149u) { value = 0.0; }
  {% elif FAULT == "tail" %}
  if (n % {{ LANES }}u == 5u) { end += 8u; }
  {% elif FAULT == "stray" %}
  if (n % {{ LANES }}u == 8u && i + 1u == n) { value += x[n + 4u]; }
  {% elif FAULT == "race" %}
  staged[lane] = value;
  if (n % {{ LANES }}u != 7u) { workgroupBarrier(); }
  value += 0.0 * select(0.0, staged[lane ^ 1u], (i ^ 1u) < n);
  {% elif FAULT == "values" %}
  value = clamp(value, -1e3, 1e3);
  {% elif FAULT == "twin" %}
  // The same work, as another shader.
  {% endif %}
  EXTRA
  if (i < end) { y[i] = value; }
}
"""


def write_kernel(
    folder, faults=("none",), *, lanes=(16,), dims=None, extra="", more="", seeds=(1,), others=()
):
    """Its cases are `affine1` and so on, by their data's seed."""
    folder.mkdir(exist_ok=True)
    (folder / "kernel.py").write_text(KERNEL.format(faults=list(faults), lanes=list(lanes), more=more))
    (folder / "affine.wgsl.jinja").write_text(SHADER.replace("EXTRA", extra))
    dims = dims or {"T": [1, 150]}
    tensor = {"dtype": "float32", "shape": list(dims)}
    cases = [
        {
            "name": f"affine{seed}",
            "dims": dims,
            "inputs": {"x": tensor | {"dist": "normal", "seed": seed}, "w": tensor | {"shape": [2]}},
            "outputs": {"y": tensor},
        }
        for seed in seeds
    ]
    (folder / "Affine.json").write_text(json.dumps({"cases": [*cases, *others]}))
    return folder


# Two sound configs, and one that is wrong only at T=11.
SMALL_RANGE = {"faults": ["remainder", "none", "twin"], "dims": {"T": [1, 14]}}


def assert_covers_the_small_range(result):
    assert result.verified and result.dims == SMALL_RANGE["dims"]
    assert all(piece["config"]["FAULT"] != "remainder" for piece in result.pieces)
    assert {sizes["T"] for piece in result.pieces for sizes in piece["checked"]} == set(range(1, 15))
    assert {1, 14} <= {one["sizes"]["T"] for one in result.timed}


MAXIMUM_KERNEL = """
from tuner.kernel import OnePass

KERNELS = [
    OnePass(op="Highest", shader="highest.wgsl", tunables={"UNUSED": [0]}, dispatch=1,
            reference=lambda x: x.max(keepdims=True))
]
"""

MAXIMUM_SHADER = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(1)
fn main() {
  let n = arrayLength(&x);
  var top = x[0];
  for (var i = 1u; i < n - u32(n == 37u); i++) { top = max(top, x[i]); }
  y[0] = top;
}
"""


def write_maximum(folder):
    """Its one output rarely comes from the last element, which it skips at one length."""
    folder.mkdir()
    (folder / "kernel.py").write_text(MAXIMUM_KERNEL)
    (folder / "highest.wgsl").write_text(MAXIMUM_SHADER)
    x, y = ({"dtype": "float32", "shape": [size]} for size in ("T", 1))
    case = {"name": "highest", "dims": {"T": [1, 40]}, "inputs": {"x": x}, "outputs": {"y": y}}
    (folder / "Highest.json").write_text(json.dumps({"cases": [case]}))
    return folder
