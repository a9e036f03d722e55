"""A user's kernel that doubles its input, with modes that are wrong only under some check, data or shape."""

import json

KERNEL = """
import numpy as np
from tuner.kernel import OnePass, Tolerance

def reference(x):
    return 2 * x

KERNELS = [
    OnePass(
        op="Twice",
        shader="twice.wgsl.jinja",
        tunables={{"MODE": {modes!r}, "SIZE": {sizes!r}}},
        dispatch=lambda case, config: -(-case.output.count // config["SIZE"]),
        reference=reference,
        tolerance=Tolerance(relative={tolerance}),
    )
]
KERNELS[0].domain = {{"x": (-1000.0, {highest})}}
"""

SHADER = """
{% import "tuner.wgsl.jinja" as lib %}
@group(0) @binding(0) var<storage, read> x: array<{{ lib.stored("float32", 1) }}>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;

// {{ MODE }}
@compute @workgroup_size({{ SIZE }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let i = id.x;
  if (i >= {{ count - count % 2 if MODE == "no_tail" else count }}u) { return; }
  {% if MODE == "rough" %}
  y[i] = 2.02 * x[i];
  {% elif MODE == "picky" %}
  y[i] = select(2.0 * x[i], 0.0, x[i] == 7.3125);
  {% else %}
  y[i] = 2.0 * x[i];
  {% endif %}
}
"""
PICKY = {"data": {"kind": "constant", "value": 7.3125}}


def case(name, count=1000, **more):
    tensor = {"dtype": "float32", "shape": [count]}
    data = more.pop("x", {})
    return {"name": name, "inputs": {"x": tensor | data}, "outputs": {"y": tensor}, **more}


def write_twice(folder, *modes, sizes=(64,), tolerance=1e-5, highest="1000.0", cases=None):
    folder.mkdir(exist_ok=True)
    values = {"modes": list(modes or ["right"]), "sizes": list(sizes), "tolerance": tolerance}
    (folder / "kernel.py").write_text(KERNEL.format(**values, highest=highest))
    (folder / "twice.wgsl.jinja").write_text(SHADER)
    (folder / "Twice.json").write_text(json.dumps({"cases": cases or [case("twice")]}))
    return folder


def rewrite(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
