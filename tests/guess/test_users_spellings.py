"""A user's kernel may be right only for its own cases, so their winners vouch for no other call."""

import numpy as np
import pytest

from tests.guess.made_up_model import spec_case, store, write_specs
from tests.guess.test_guesses import RTX_3090
from tuner import Tuner
from tuner.errors import TunerError
from tuner.guess.spellings import leading_sizes
from tuner.run import call

KERNEL = """
from tuner.kernel import OnePass

def reference(x, *, alpha=2.0):
    return alpha * x + x.ndim

KERNELS = [
    OnePass(
        op="Exp",
        shader="twice.wgsl",
        tunables={"WORKGROUP_SIZE": [64, 128], "VARIANT": ["vec4"], "ITEMS": [1]},
        dispatch=lambda case, config: int(case.output.count) // 64 + 1,
        reference=reference,
    )
]
"""
SHADER = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
override WORKGROUP_SIZE: u32;
@compute @workgroup_size(WORKGROUP_SIZE)
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x < arrayLength(&y)) { y[id.x] = 2.0 * x[id.x] + 2.0; }
}
"""


@pytest.fixture
def tuner(tmp_path):
    """Its shader ignores `alpha` and the rank."""
    folder = write_specs(tmp_path / "twice", Exp=[spec_case("small", [6, 24], 1)])
    (folder / "kernel.py").write_text(KERNEL)
    (folder / "twice.wgsl").write_text(SHADER)
    with Tuner(tmp_path / "tuner.db", kernel=folder) as one:
        yield one


def test_an_attribute_that_the_shader_ignores_makes_another_call(tuner):
    store(tuner, "small", RTX_3090)
    sources = [tuner.best(op="Exp", shape=(6, 24), attrs={"alpha": alpha})[0].source for alpha in (2.0, 3.0)]
    assert sources == ["measured", "nearest_shape"]


@pytest.mark.parametrize(("result", "source"), [("+ 2", "measured"), ("+ x.ndim", "nearest_shape")])
def test_other_leading_sizes_find_the_winner_only_if_the_reference_ignores_them(tmp_path, result, source):
    folder = write_specs(tmp_path / "twice", Exp=[spec_case("small", [6, 24], 1)])
    (folder / "kernel.py").write_text(KERNEL.replace("+ x.ndim", result))
    (folder / "twice.wgsl").write_text(SHADER)
    with Tuner(tmp_path / "tuner.db", kernel=folder) as tuner:
        store(tuner, "small", RTX_3090)
        (found,) = tuner.best(op="Exp", shape=(2, 3, 24))
    assert (found.source, found.verified) == (source, source == "measured")


@pytest.mark.parametrize(("shape", "attrs"), [((6, 24), {"alpha": 3.0}), ((2, 3, 24), {})])
def test_run_checks_a_call_that_only_makes_the_same_plan(tuner, device, shape, attrs):
    def run(shape, attrs):
        case, arrays = call.prepare(tuner.catalog, "Exp", {"x": np.ones(shape, "float32")}, attrs)
        return call.run(tuner.query(), device, tuner.catalog, case, arrays)

    store(tuner, "small", device.adapter)
    assert (run((6, 24), {}).array == 4).all()
    with pytest.raises(TunerError, match="is wrong"):
        run(shape, attrs)


def test_the_range_of_another_kernel_is_no_answer_and_no_obstacle(tuner, tmp_path):
    with Tuner(tmp_path / "tuner.db", spec=write_specs(tmp_path / "specs")) as built_in:
        store(built_in, "rows", RTX_3090)
    (result,) = tuner.best(op="Exp", shape=(15, 24))
    assert (result.source, result.verified) == ("nearest_shape", False)


@pytest.mark.parametrize(
    ("result", "counts"),
    [("alpha * x + 2", {1, 2, 3}), ("alpha * x + x.ndim", None), ("x.cumsum(axis=0)", None)],
)
def test_an_export_lists_only_the_leading_sizes_that_the_reference_ignores_too(tmp_path, result, counts):
    folder = write_specs(tmp_path / "twice", Exp=[spec_case("small", [6, 24], 1)])
    (folder / "kernel.py").write_text(KERNEL.replace("alpha * x + x.ndim", result))
    (folder / "twice.wgsl").write_text(SHADER)
    with Tuner(tmp_path / "tuner.db", kernel=folder) as tuner:
        found = leading_sizes(tuner.catalog, tuner.cases("small")[0].case, {})
    assert (found and found.others.keys()) == counts
