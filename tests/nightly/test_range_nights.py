"""What stands of a range after edits, nights, merges and failures at some of its sizes."""

import pytest
from sqlalchemy import select

from tests.search.ragged import write_kernel
from tuner import Observer, Tuner
from tuner.measure.verify.verdicts import at_sizes
from tuner.model.case import Tensor
from tuner.nightly import regression
from tuner.nightly.night import maintain
from tuner.search import head_to_head, range_contest
from tuner.search.options import Options, Problem
from tuner.search.range_checks import RangeChecks
from tuner.search.runner import tune_all
from tuner.service.fleet.order import Order
from tuner.spec.data import generate
from tuner.store import schema as db
from tuner.store.records import Verdict

SEED_2 = {"kind": "normal", "seed": 2, "scale": 1, "offset": 0}
SMALL = {"T": [1, 24]}
WRONG_AT_11 = '{% if FAULT == "twin" %}if (n == 11u) { value = 0.0; }{% endif %}'
SLOW = """{% if FAULT == "twin" %}
var busy = 1.0;
for (var k = 0u; k < 20000u; k++) { busy = sin(cos(sin(cos(sin(cos(busy + value)))))); }
if (busy > 2.0) { value = busy; }
{% endif %}"""


class Told(Observer):
    def __init__(self):
        self.notices = []

    def notice(self, text):
        self.notices.append(text)


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Gives a Tuner as a new process would have it. While `twin` is sound, it takes the sizes up to 12."""
    opened = []

    def edit(extra="", *, db="t.db", faults=("none", "twin"), **options):
        folder = write_kernel(tmp_path / "k", faults, dims=SMALL, lanes=[4], extra=extra, **options)
        opened.append(Tuner(tmp_path / db, kernel=folder))
        return opened[-1]

    def parts(contest, standing):
        contest._survey.enter(contest._space.configs)
        sound = {part.config["FAULT"]: part for part in contest._survey.options}
        small = [sound["twin"]._replace(when=["<", "T", 13])] if "twin" in sound else []
        return [*small, sound["none"]]

    monkeypatch.setattr(range_contest.RangeContest, "_parts", parts)
    monkeypatch.setattr(range_contest, "SEARCHES", 2)
    monkeypatch.setattr(range_contest, "SIZES_A_PIECE", 1)
    yield edit
    for tuner in opened:
        tuner.close()


@pytest.fixture
def study(device):
    def run(tuner, *names, **given):
        told, query, options = Told(), tuner.query(create=True), Options(**given)
        for found in tune_all(lambda: query, device, tuner.catalog, tuner.cases(*names), options, told):
            assert not isinstance(found, Problem), found
        return told.notices

    return run


@pytest.fixture
def night(device):
    return lambda tuner: maintain(tuner.query(create=True), device, tuner.catalog, tuner.cases(), Observer())


def faults(tuner, name="affine1"):
    return [piece["config"]["FAULT"] for result in tuner.query().best([name]) for piece in result.pieces]


def test_a_night_revokes_a_piece_that_fails_and_a_fix_is_tried_where_it_failed(edit, study, night):
    study(edit())
    tuner = edit(WRONG_AT_11)
    assert tuner.best()[0].changed == ["kernel"]
    (found,) = night(tuner).regressions
    assert found.cause.startswith("no longer verifies (wrong: at T=11, ") and found.changed == ["kernel"]
    assert faults(tuner) == ["none"] and revocations(tuner) == [str(found)]

    tuner = edit("// Fixed.")
    assert "affine1: checking again what failed on affine1 at T=11" in study(tuner)
    assert faults(tuner) == ["twin", "none"] and not tuner.query().failed_configs("Affine")
    # The failure counts again once the fix is undone.
    study(tuner := edit(WRONG_AT_11))
    assert faults(tuner) == ["none"]


def revocations(tuner):
    notes = select(db.events.c.note).where(db.events.c.kind == "revoked")
    return tuner.query().database.read(lambda connection: connection.scalars(notes).all())


@pytest.mark.usefixtures("shared_cores")
def test_a_piece_that_crashes_once_at_night_raises_no_alarm(edit, study, night, monkeypatch):
    def examine(checks, visit, oracle):
        twins = [one for one in visit.alive if one.part.config["FAULT"] == "twin"]
        if twins and visit.sizes == {"T": 12} and left:
            checks._store(twins[0], visit.sample, at_sizes(left.pop(), visit.sample))
        sound(checks, visit, oracle)

    study(tuner := edit())
    sound, left = RangeChecks._examine, [Verdict("crashed")]
    monkeypatch.setattr(RangeChecks, "_examine", examine)
    regressions = night(tuner).regressions
    assert faults(tuner) == ["twin", "none"] and not regressions and not revocations(tuner)
    assert not left and not tuner.query().alarms("portable")


def test_a_slower_small_piece_is_a_regression_and_loses_head_to_head(edit, study, night, monkeypatch):
    monkeypatch.setattr(head_to_head, "BUDGET_US", 0)
    study(tuner := edit())
    checked = tuner.best()[0].pieces
    with monkeypatch.context() as patch:
        # Other tests slow lavapipe down meanwhile.
        patch.setitem(regression.MARGIN, True, 1e6)
        assert night(tuner).checked == ["affine1"] and tuner.best()[0].pieces == checked
    (found,) = night(tuner := edit(SLOW)).regressions
    assert "slower in piece 1 of 2, at T=" in found.cause and found.after_us > 2 * found.before_us
    duel = tuner.compare("affine1")
    assert duel.verdict == "slower"
    assert [one["sizes"]["T"] for one in duel.timed][:4] == [24, 12, 7, 1]


def test_a_first_winner_from_outside_the_largest_sizes_space_is_not_called_standing(edit, study):
    notices = study(tuner := edit(WRONG_AT_11), overrides={"FAULT": ["twin"]})
    assert faults(tuner) == ["none"] and not any("standing winner" in text for text in notices)


def only_on_seed_2():
    """The fault needs the very first element of that data."""
    first = generate(Tensor((11,), "float32", SEED_2), "x")[0]
    return WRONG_AT_11.replace("n == 11u", f"n == 11u && x[0] == {float(first).hex()}f")


@pytest.mark.parametrize("dims", [{}, {"T": [11, 12]}], ids=["plain", "other range"])
def test_a_failure_in_another_case_of_the_same_call_takes_the_winner(edit, study, dims):
    tensor = {"dtype": "float32", "shape": list(dims) or [11]}
    inputs = {"x": tensor | {"dist": "normal", "seed": 2}, "w": tensor | {"shape": [2]}}
    other = {"name": "other", "dims": dims, "inputs": inputs, "outputs": {"y": tensor}}
    study(tuner := edit(only_on_seed_2(), others=[other]), "affine1")
    assert faults(tuner) == ["twin", "none"]
    study(tuner, "other")
    assert not faults(tuner)
    study(tuner, "affine1")
    assert faults(tuner) == ["none"]


def test_a_failure_on_other_data_takes_the_winner_even_after_a_merge(edit, study):
    extra = only_on_seed_2()
    study(ours := edit(extra, seeds=[1, 2]), "affine1")
    (before,) = ours.query().best(["affine1"])
    study(theirs := edit(extra, seeds=[1, 2], db="theirs.db"), "affine2")
    assert faults(ours) == ["twin", "none"] and faults(theirs, "affine2") == ["none"]

    ours.merge(theirs.query().database.name)
    assert not faults(ours) and ours.query().is_barred(before)
    assert "wrong: at T=11" in next(iter(ours.query().alarms("portable").values())).cause
    (merged,) = ours.query().best(["affine2"])
    assert ours.query().templates([merged.pieces[0]["template_id"]])
    study(ours, "affine1")
    assert faults(ours) == ["none"]


def test_a_small_pieces_value_going_makes_it_stale_and_pruning_keeps_its_samples(edit, study):
    study(tuner := edit())
    tuner.prune(older_than_days=0)
    kept = select(db.measurements.c.time_us).where(db.measurements.c.samples_us.is_not(None))
    times_us = tuner.query().database.read(lambda connection: connection.scalars(kept).all())
    assert all(pytest.approx(one["time_us"], rel=1e-5) in times_us for one in tuner.best()[0].timed)
    tuner = edit(faults=["none"])
    assert tuner.best()[0].changed == ["kernel"]
    study(tuner)
    assert faults(tuner) == ["none"] and not tuner.best()[0].stale


def test_a_fleets_order_carries_the_range(edit):
    tuner = edit()
    entries = Order.from_args(Order.of(tuner.cases(), None).to_args()).entries(tuner.catalog)
    assert [entry.case for entry in entries] == [entry.case for entry in tuner.cases()]
    assert entries[0].case.id == tuner.cases()[0].case.id
