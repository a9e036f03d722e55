"""A user's kernel over a range: its templates, and whole studies."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.search.ragged import write_kernel
from tuner import Tuner
from tuner.errors import TunerError, Unsupported
from tuner.kernel.pieces import cover
from tuner.kernel.space import Space
from tuner.model.plan import Capabilities
from tuner.model.ranges import piece_at
from tuner.paths import SPECS

BRANCHING = """
import math
from tuner.kernel import OnePass

def groups(case, config):
    n = case.output.count
    return n // 16 + (1 if n % 16 else 0) if n > 40 else math.ceil(n / 16)

KERNELS = [
    OnePass(op="Affine", shader="affine.wgsl.jinja", tunables={"FAULT": ["none"], "LANES": [16]},
            uniforms=lambda case, config: {"params": {"n": min(case.output.count, 1000)}},
            legal=lambda case, config: case.output.count != 77 or case.output.shape[0] == 7,
            dispatch=groups, reference=lambda x, w: x * w[0] + w[1])
]
"""


def space_of(folder):
    tuner = Tuner(kernel=folder)
    (entry,) = tuner.cases()
    return Space(tuner.catalog.ops[entry.op], entry.case, Capabilities())


@pytest.fixture(scope="module")
def branching(tmp_path_factory):
    folder = write_kernel(tmp_path_factory.mktemp("k"), dims={"B": [1, 11], "T": [1, 100]})
    (folder / "kernel.py").write_text(BRANCHING)
    return space_of(folder)


@given(st.integers(1, 11), st.integers(1, 100))
def test_a_bound_template_does_what_the_kernel_does_for_that_very_call(branching, batch, length):
    sizes, config = {"B": batch, "T": length}, branching.default
    plain = Space(branching.loaded, branching.case.at(sizes).plain, Capabilities()).plan(config)
    bound = [one.bind(sizes) for one in branching.templates(config) if one.holds(sizes)]

    def doings(plan):
        (step,) = plan.passes
        return plan.inputs, plan.outputs, step.wgsl, step.grid, [one.values for one in step.bindings]

    assert [doings(one) for one in bound] == ([doings(plain)] if plain else [])
    assert [one.id for one in bound] == [one.id for one in [branching.at(sizes).plan(config)] if one]


def test_sizes_at_which_no_config_is_legal_are_named(branching):
    with pytest.raises(Unsupported, match=r"at B=\d+, T=\d+ it has no legal default"):
        cover(branching)


@pytest.mark.parametrize(
    "more",
    [
        'defines=lambda case, config: {"N": case.output.count},',
        "legal=lambda case, config: int(case.output.count),",
    ],
)
def test_a_size_that_needs_a_shader_of_its_own_skips_the_case(tmp_path, more):
    space = space_of(write_kernel(tmp_path / "k", more=more))
    with pytest.raises(Unsupported, match=r"varies over the range.*through `uniforms`"):
        space.plan(space.default)


def test_a_study_drops_what_fails_at_any_size_and_then_measures_nothing_more(anew, tmp_path):
    tuner = anew(write_kernel(tmp_path / "k", ["remainder", "least", "none"], dims={"T": [1, 60]}))
    (result,) = tuner.study()

    assert result.verified and result.complete and result.dims == {"T": [1, 60]}
    assert {piece_at(result.pieces, {"T": length})["config"]["FAULT"] for length in range(1, 61)} == {"none"}
    checked = {sizes["T"] for piece in result.pieces for sizes in piece["checked"]}
    assert {1, 60} <= checked and {length % 16 for length in checked} == set(range(16))
    assert {1, 60} < {one["sizes"]["T"] for one in result.timed}
    assert tuner.study()[0].new_trials == 0
    assert tuner.study(fresh=True)[0].new_trials > 3


def test_a_study_in_which_every_config_fails_somewhere_names_the_size(anew, tmp_path):
    with pytest.raises(TunerError, match=r"(?s)no config passed.*at T=1, "):
        anew(write_kernel(tmp_path / "k", ["least"], dims={"T": [1, 20]})).study()


def test_configs_that_are_each_legal_in_a_part_share_the_range(anew, tmp_path):
    legal = "legal=lambda case, config: (config['LANES'] == 16) == (case.output.count > 9),"
    (result,) = anew(write_kernel(tmp_path / "k", lanes=[16, 4], dims={"T": [1, 30]}, more=legal)).study()

    assert [piece_at(result.pieces, {"T": length})["config"]["LANES"] for length in (1, 9, 10, 30)] == [
        4,
        4,
        16,
        16,
    ]


def test_a_new_value_that_is_legal_only_at_small_sizes_is_tried(anew, tmp_path):
    legal = "legal=lambda case, config: config['LANES'] == 16 or case.output.count < 5,"
    anew(write_kernel(tmp_path / "k", dims={"T": [1, 8]}, more=legal)).study()
    tuner = anew(write_kernel(tmp_path / "k", lanes=[16, 4], dims={"T": [1, 8]}, more=legal))

    assert tuner.study()[0].new_trials == 4
    assert tuner.study(overrides={"LANES": [16, 2]})[0].new_trials == 4
    assert tuner.study()[0].new_trials == 0


def test_a_study_that_its_budget_cut_short_is_verified_and_goes_on(anew, tmp_path):
    tuner = anew(write_kernel(tmp_path / "k", ["none", "twin"], dims={"T": [1, 30]}))
    (first,), (second,) = tuner.study(budget_s=1e-3), tuner.study()

    assert first.verified and not first.complete and [one["sizes"]["T"] for one in first.timed] == [1, 30]
    assert second.complete and len(second.timed) > 9


def test_every_built_in_range_is_covered_by_its_defaults(catalog):
    for entry in Tuner(spec=SPECS / "ranges").cases():
        parts = cover(Space(catalog.ops[entry.op], entry.case, Capabilities()))
        assert 1 <= len(parts) <= 6, entry.label
