"""Bugs at some sizes of a range, and the checks that must find them."""

from contextlib import contextmanager

import pytest

from tests.search.ragged import write_kernel
from tuner import Observer
from tuner.device.gpu import Gpu
from tuner.kernel.pieces import Part, cover
from tuner.kernel.space import Space
from tuner.search.range_checks import Checked, RangeChecks
from tuner.search.runner import session

FOUND = {
    "remainder": (lambda n: n % 16 == 11, "never written"),
    "hidden": (lambda n: n % 48 == 37, "never written"),
    "least": (lambda n: n == 1, "is 0 and should be"),
    "past": (lambda n: n == 150, "at index 149"),
    "tail": (lambda n: n % 16 == 5, "a store to y is out of bounds"),
    "stray": (lambda n: n % 16 == 8, "a load from x is out of bounds"),
    "race": (lambda n: n % 16 == 7, "a data race on staged"),
    "values": (lambda n: True, "should be"),
}


@pytest.fixture
def checking(anew, device, tmp_path):
    @contextmanager
    def opened(*faults, **options):
        tuner = anew(write_kernel(tmp_path / "k", faults, **options))
        (entry,) = tuner.cases()
        space = Space(tuner.catalog.ops[entry.op], entry.case, device.adapter.capabilities("portable"))
        with session(tuner.query(create=True), device, "study", Observer()) as shared:
            yield shared, space

    return opened


@pytest.fixture
def commands(monkeypatch):
    sent, add = [], Gpu.add
    monkeypatch.setattr(Gpu, "add", lambda gpu, command: sent.append(command) or add(gpu, command))
    return sent


@pytest.mark.parametrize("fault", FOUND)
def test_a_bug_at_some_sizes_is_found_and_stored(checking, commands, fault):
    with checking(fault) as (shared, space):
        (verdict,) = RangeChecks(shared, space).check(parts := cover(space))
        (where, words), size = FOUND[fault], verdict.detail["sizes"]["T"]
        assert verdict.status == "wrong" and where(size)
        assert verdict.message.startswith(f"at T={size}, on ") and words in verdict.message
        assert shared.query.failed_configs("Affine") == [space.default]
        assert parts[0].template.id in shared.query.failed_plans(space.case)
        commands.clear()
        (again,) = RangeChecks(shared, space).check(parts)
        assert again.message == verdict.message and not commands


def test_sound_parts_pass_on_one_watched_shader_each_and_nothing_is_repeated(checking, commands):
    with checking("none", "twin", dims={"B": [1, 3], "T": [1, 40]}, extra="// Of this test.") as (
        shared,
        space,
    ):
        small, large = (Part(1, config, space.template(config)) for config in space.configs)
        parts, checks = [small._replace(when=["<", ["*", "B", "T"], 21]), large], RangeChecks(shared, space)
        found = checks.check(parts)
        assert all(isinstance(one, Checked) and one.max_abs_error < 1e-5 for one in found)
        below, above = ({(sizes["B"], sizes["T"]) for sizes in one.sizes} for one in found)
        assert {(1, 1), (3, 1), (1, 20), (3, 6)} <= below
        assert {(1, 21), (3, 7), (1, 40), (3, 40)} <= above
        assert {b * t % 16 for b, t in above if b * t > 16} == set(range(16))
        assert 2 < sum("params" in one.get("wgsl", "") for one in commands) <= 4
        commands.clear()
        assert checks.check(parts) == found and not commands
