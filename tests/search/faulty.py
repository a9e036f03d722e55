"""A user's kernel that sums each row, with a knob that breaks it in the ways that real kernels break."""

import json

KERNEL = """
import numpy as np
from tuner.kernel import OnePass, Tolerance

def dispatch(case, config):
    grids = {{"hang": (65535, 65535), "endless": (65535, 120), "crawl": 12 * case.output.count}}
    return grids.get(config["FAULT"], case.output.count)

KERNELS = [
    OnePass(
        op="RowLogSumExp",
        shader="rows.wgsl.jinja",
        tunables={{"FAULT": {faults!r}, "UNUSED": {unused!r}}},
        dispatch=dispatch,
        reference=lambda x: np.log(np.exp(x).sum(axis=1)),
        tolerance=Tolerance({tolerance}),
        domain={{"x": (-20, 20)}},
    )
]
"""

SHADER = """
@group(0) @binding(0) var<storage, read> x: array<{{ T }}>;
@group(0) @binding(1) var<storage, read_write> y: array<{{ T }}>;
const COLUMNS = {{ shapes.x[1] }}u;

@compute @workgroup_size({{ 512 if FAULT == "too_wide" else 1 }})
fn main(@builtin(workgroup_id) id: vec3u) {
  let row = id.x % {{ count }}u;
  var sum = 0.0;
  for (var again = 0u; again < {{ 50 if FAULT in ("slow", "crawl") else AGAIN }}u; again++) {
    sum *= 1e-30;
    for (var i = 0u; i < COLUMNS{{ " - 1u" if FAULT == "drops_last" else "" }}; i++) {
      sum += exp(f32(x[row * COLUMNS + i]));
    }
  }
  {% if FAULT == "half" %}
  if (row >= {{ count // 2 }}u) { return; }
  {% elif FAULT == "typo" %}
  sum = summ;
  {% elif FAULT == "abort" %}
  sum = sum{{ " + sum" * 60000 }};
  {% elif FAULT == "twin" %}
  // The same work, as another shader.
  {% endif %}
  y[row] = {{ T }}(log(sum)OFFSET);
}
"""


def write_kernel(
    folder, faults=("none",), *, unused=(0,), tolerance=0.01, again=1, offset="", dtype="float32"
):
    """At a tolerance of 0.01, dropping the last column passes on the case's own tame data."""
    folder.mkdir(exist_ok=True)
    (folder / "kernel.py").write_text(
        KERNEL.format(faults=list(faults), unused=list(unused), tolerance=tolerance)
    )
    (folder / "rows.wgsl.jinja").write_text(SHADER.replace("AGAIN", str(again)).replace("OFFSET", offset))
    x = {"dtype": dtype, "shape": [256, 500], "dist": "uniform", "seed": 1, "min": -1, "max": 1}
    case = {"name": "rows", "inputs": {"x": x}, "outputs": {"y": {"dtype": dtype, "shape": [256]}}}
    (folder / "RowLogSumExp.json").write_text(json.dumps({"cases": [case]}))
    return folder
