"""A process remembers what kernels answered. Its later exports must still be those of a new process."""

from collections import OrderedDict

import pytest

from tests.export.support import CATALOG, H100, RADEON, case_of, catalog_of, contents, manifest_of, store
from tuner.export import rendered
from tuner.guess import spellings
from tuner.guess.kept import Kept
from tuner.kernel.space import Space
from tuner.model.case import Tensor
from tuner.model.plan import Capabilities

SUM = case_of("ReduceSum", [4, 32768], axes=[1])
SMALL, LARGE = {"ITEMS": 4}, {"ITEMS": 64}
READS_A_FILE = """
from pathlib import Path
from tuner.kernel import OnePass

SHADER = '''@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
override WG: u32;
@compute @workgroup_size(WG) fn main() { y[0] = x[0] * FACTOR; }'''
KERNELS = [
    OnePass(
        op="Scale",
        shader=lambda case, config: SHADER.replace("FACTOR", Path(__file__).with_name("factor").read_text()),
        tunables={"WG": [64]},
        dispatch=lambda case, config: (1, 1, 1),
        reference=lambda x: x,
    )
]
"""


@pytest.mark.parametrize("room", [1, 1000])
def test_after_each_write_the_bundle_is_that_of_a_new_process(tuner, tmp_path, monkeypatch, room):
    memos = [
        one for module in (rendered, spellings) for one in vars(module).values() if isinstance(one, Kept)
    ]
    for memo in memos:
        monkeypatch.setattr(memo, "limit", room)
        monkeypatch.setattr(memo, "answers", OrderedDict())
    fallbacks = []
    for step, (on, name, case, trials) in enumerate(
        [
            (H100, "sum", SUM, [(SMALL, 10), (LARGE, 11)]),
            (RADEON, "sum", SUM, [(LARGE, 10), (SMALL, 30)]),
            (RADEON, "sum", SUM, [(SMALL, 9)]),
            (H100, "twin", case_of("ReduceSum", [4, 32768], axes=[-1]), [(LARGE, 10)]),
            (H100, "sum", SUM, [(LARGE, 11), (SMALL, "wrong")]),
        ]
    ):
        store(tuner, on, name, case, trials)
        tuner.export(again := tmp_path / f"again-{step}")
        assert all(0 < len(memo.answers) <= room for memo in memos)
        with monkeypatch.context() as patch:
            patch.setattr(Kept, "get", lambda self, loaded, question, answer: answer())
            tuner.export(anew := tmp_path / f"anew-{step}")
        assert contents(again) == contents(anew)
        fallbacks.append(manifest_of(again)["ops"]["ReduceSum"]["cases"][0]["fallback"]["config"]["ITEMS"])
    assert fallbacks == [4, 64, 4, 4, 64]


def test_a_plan_is_remembered_only_for_the_same_features():
    loaded = CATALOG.ops["ReduceSum"]
    wide = Space(loaded, SUM, Capabilities(frozenset({"subgroups"})))
    config = {**wide.default, "REDUCER": "subgroup"}
    plan = wide.plan(config)
    assert rendered.still_made(wide, config, plan.id) == plan
    assert rendered.still_made(wide, config, "another") is None
    assert rendered.still_made(Space(loaded, SUM, Capabilities()), config, plan.id) is None


def test_a_users_kernel_is_asked_each_time(tmp_path):
    catalog = catalog_of(folder := tmp_path / "scale", READS_A_FILE)
    (folder / "factor").write_text("1.0")
    case = catalog.call("Scale", {"x": Tensor((1,), "float32")}, {})

    def space():
        return Space(catalog.ops["Scale"], case, Capabilities())

    plan = space().plan({"WG": 64})
    assert rendered.still_made(space(), {"WG": 64}, plan.id) == plan
    (folder / "factor").write_text("2.0")
    assert rendered.still_made(space(), {"WG": 64}, plan.id) is None
