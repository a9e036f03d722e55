"""Bugs at some sizes of a range, and the checks that must find them."""

from contextlib import contextmanager

import pytest

from tests.search.ragged import write_kernel, write_maximum
from tuner import Observer
from tuner.device.device import Device
from tuner.device.executor import Executor
from tuner.device.gpu import Gpu
from tuner.device.protocol import DeviceFault
from tuner.kernel.pieces import Part, cover
from tuner.kernel.space import Space
from tuner.measure import bench
from tuner.model.case import Entry
from tuner.search.options import Options
from tuner.search.range_checks import Checked, RangeChecks
from tuner.search.runner import session
from tuner.search.study import Study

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


def test_a_maximum_that_drops_its_last_term_at_one_remainder_is_found(anew, device, tmp_path):
    tuner = anew(write_maximum(tmp_path / "k"))
    space = Space(
        tuner.catalog.ops["Highest"], tuner.cases()[0].case, device.adapter.capabilities("portable")
    )
    with session(tuner.query(create=True), device, "study", Observer()) as shared:
        (verdict,) = RangeChecks(shared, space).check(cover(space))
    assert verdict.message.startswith("at T=37, on ") and verdict.detail["inputs"] != "the case's data"


def test_the_inputs_whose_shapes_stay_are_sent_once_for_all_remainders(checking, monkeypatch):
    swept, sweep = [], Device.sweep
    monkeypatch.setattr(Device, "sweep", lambda *given: swept.extend(given[1]) or sweep(*given))
    sent, upload = [], Gpu.upload
    monkeypatch.setattr(Gpu, "upload", lambda gpu, data, **how: sent.append(data) or upload(gpu, data, **how))
    with checking("none") as (shared, space):
        RangeChecks(shared, space).check(cover(space))
    weights = swept[0].contents.inputs["w"]
    assert len(swept) > 60 and 0 < sum(data is weights for data in sent) <= 2


def test_a_crash_at_one_remainder_is_laid_to_its_part_and_ends_with_a_second_try(checking, monkeypatch):
    def verify(executor, checks, slot):
        if failing and any(check.plan.id == doomed for check in checks):
            raise DeviceFault("crashed", "the driver died")
        return post(executor, checks, slot)

    post, failing = Executor._post, True
    monkeypatch.setattr(Executor, "_post", verify)
    monkeypatch.setattr(bench, "MAX_RESTARTS", 2)
    with checking("none", "twin", dims={"T": [1, 12]}) as (shared, space):
        first, second = (Part(1, config, space.template(config)) for config in space.configs)
        parts, doomed = [first._replace(when=["<", "T", 4]), second], second.template.bind({"T": 7}).id
        sound, crashed = RangeChecks(shared, space).check(parts)
        assert isinstance(sound, Checked) and crashed.cause == "crashed: at T=7, the driver died"
        failing = False
        Study(shared, space.loaded, Entry("affine1", space.case), Options()).begin("study")
        assert all(isinstance(one, Checked) for one in RangeChecks(shared, space).check(parts))
