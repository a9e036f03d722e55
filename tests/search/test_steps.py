"""What comes next, for made-up rows of a real kernel. No device and no database take part."""

import copy
import itertools
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.search.rows import event, winner
from tests.search.twice import write_twice
from tests.store.made_up import CARD, CHECK, NEW_DRIVER
from tuner.kernel.loading import load_folder
from tuner.model.case import Case, Entry, Tensor
from tuner.model.plan import SIZE_LIMITS
from tuner.search.offer import offer_for
from tuner.search.options import Options
from tuner.search.state import SearchState
from tuner.search.steps import announcement, is_complete, next_step
from tuner.store.calls import Evidence
from tuner.store.records import Verdict
from tuner.store.stored import Stored

SIZES = (32, 64, 128)
REQUESTS = ("study", "fresh", "nightly")
CASE = Case("Twice", {"x": Tensor((1000,), "float32")}, {"y": Tensor((1000,), "float32")})


def config(size):
    return {"MODE": "right", "SIZE": size}


@pytest.fixture(scope="module")
def offered(tmp_path_factory):
    """Gives the offer of a spec that lists these sizes, under `--set SIZE=only`."""
    loaded = load_folder(write_twice(tmp_path_factory.mktemp("kernel"), sizes=SIZES))["Twice"]
    adapter = replace(CARD, limits={**CARD.limits, **SIZE_LIMITS})

    def offer(sizes=SIZES, only=(), name="twice"):
        entry, options = Entry(name, CASE, knobs={"SIZE": sizes}), Options({"SIZE": only} if only else {})
        return offer_for(loaded, entry, adapter, options, pytest.fail)

    return offer


class Rows:
    """Adds to a `Stored` as studies of `offer` would."""

    def __init__(self, offer):
        self.offer, self._ids = offer, (f"{number:06}" for number in itertools.count(1))
        self.stored = Stored([], None, None, {CHECK}, Evidence([], [], []), {})

    def plan_id(self, size):
        return self.offer.space.plan(config(size)).id

    def tried(self, *sizes, status="ok"):
        for size in sizes:
            plan_id = self.plan_id(size)
            self.stored.tried.append((config(size), plan_id))
            self.stored.verdicts[plan_id] = Verdict(status)
            self.stored.faults[plan_id] += status == "crashed"
            if status == "ok":
                self.stored.times_us[plan_id], self.stored.entered[plan_id] = 10.0, next(self._ids)
        return self

    def winner(self, size, **fields):
        fingerprint = self.offer.space.loaded.fingerprint
        today = winner(
            config=config(size),
            plan_id=self.plan_id(size),
            kernel_location=fingerprint.location,
            kernel_source=fingerprint.whole,
            kernel_files=fingerprint.files,
            knobs=self.offer.knobs,
            name=self.offer.name,
        )
        return replace(today, **fields)

    def won(self, size, adapter=CARD, **fields):
        self.stored.standing = event("chosen", self.winner(size, **fields), adapter, row_id=next(self._ids))
        self.stored.events.append(self.stored.standing)
        if adapter is CARD:
            self.stored.standing_here = self.stored.standing
        return self

    def refuted(self, size):
        self.stored.refuted[self.plan_id(size)] = Verdict("wrong")
        return self

    def reset(self):
        old = self.stored
        kept = old.events, old.standing, old.standing_here, old.check_ids, old.evidence, old.refuted
        self.stored = Stored(*kept, reset_id=next(self._ids))
        return self

    def state(self, offer=None, trials=None):
        return SearchState((offer or self.offer).space, self.stored, trials)

    def step(self, request="study", offer=None, trials=None):
        return next_step(self.stored, offer or self.offer, self.state(offer, trials), request)

    def actions(self, **today):
        return " ".join(self.step(request, **today).action for request in REQUESTS)


@pytest.fixture
def rows(offered):
    return Rows(offered())


def test_a_new_case_is_searched_whatever_is_asked(rows):
    assert rows.actions() == "search search search"
    assert (rows.step().standing, rows.step().incumbent, rows.step().previous) == (None, None, None)


def test_a_finished_study_is_left_alone_unless_more_is_asked(rows):
    assert rows.tried(*SIZES).won(64).actions() == "nothing reset recheck"
    step = rows.step("nightly")
    assert (step.finished, step.standing, step.incumbent) == (True, rows.winner(64), config(64))


@pytest.mark.parametrize(
    "fields", [{"plan_id": "of another shader"}, {"check_id": "another"}, {"protocol": "warm-host/1"}]
)
def test_a_winner_that_no_longer_holds_is_still_the_one_to_beat(rows, fields):
    assert rows.tried(*SIZES).won(64, **fields).actions() == "search reset recheck"
    assert (rows.step().standing, rows.step().incumbent) == (None, config(64))


def test_the_winner_of_another_driver_is_the_one_to_beat(rows):
    assert rows.won(128, NEW_DRIVER).actions() == "search search recheck"
    assert (rows.step().standing, rows.step().incumbent) == (None, config(128))
    assert rows.tried(*SIZES).won(64).won(128, NEW_DRIVER).step().incumbent == config(64)


def test_an_incumbent_gets_todays_knobs_or_gives_way_to_the_default(rows):
    assert rows.won(128, config={"SIZE": 128, "GONE": 1}).step().incumbent == config(128)
    assert rows.won(128, config=config(4096)).step().incumbent == rows.offer.space.default


def test_a_refuted_winner_is_not_rechecked(rows):
    assert rows.tried(*SIZES).won(64).refuted(64).actions() == "search reset search"


def test_an_unsettled_winner_finishes_nothing(rows):
    assert rows.tried(*SIZES).won(64, settled=False).actions() == "search reset recheck"
    assert not rows.step("nightly").finished


def test_a_study_is_unfinished_until_its_winner_has_met_every_contender(rows):
    rows.tried(32, 64).won(64)
    assert [rows.step(trials=trials).action for trials in (2, 3)] == ["nothing", "search"]
    assert rows.tried(128).step().action == "search"
    assert rows.won(64).step().action == "nothing"


def test_a_crash_earns_one_more_try(rows):
    assert rows.tried(32, 64).won(64).tried(128, status="crashed").step().action == "search"
    assert rows.tried(128, status="crashed").step().action == "nothing"


def test_an_interrupted_fresh_study_resumes_unless_nothing_passed(rows):
    assert rows.tried(*SIZES).won(64).reset().tried(32).step("fresh").action == "search"
    assert rows.tried(64, 128).step("fresh").action == "search"
    assert rows.won(64).step("fresh").action == "reset"
    assert rows.reset().tried(*SIZES, status="compile_error").step("fresh").action == "reset"


def test_an_edit_that_spares_the_plan_and_the_check_needs_only_an_announcement(rows):
    step = rows.tried(*SIZES).won(64, kernel_source="before the edit").step()
    assert (step.action, step.standing) == ("announce", rows.winner(64))


def test_a_winner_is_announced_again_over_one_for_another_version_of_the_kernel(rows):
    assert rows.tried(*SIZES).won(64).won(32, NEW_DRIVER).step().action == "nothing"
    assert rows.won(32, NEW_DRIVER, kernel_source="another").step().action == "announce"


def test_a_value_that_the_spec_drops_takes_its_ties_and_its_winner_along(rows, offered):
    rows.tried(*SIZES).won(64, ties=[config(32), config(128)])
    step = rows.step(offer=offered((32, 64)))
    assert (step.action, step.standing.ties) == ("announce", [config(32)])
    assert rows.actions(offer=offered((32, 128))) == "search reset search"
    assert rows.step(offer=offered((32, 128))).incumbent is None
    assert rows.step(offer=offered((32, 128), name="another spec's")).action == "nothing"


@pytest.mark.parametrize(
    ("fields", "stays"),
    [
        ({}, True),
        ({"name": None, "knobs": {}}, True),
        ({"name": None, "knobs": {}, "kernel_files": "before an edit"}, False),
    ],
)
def test_a_value_from_set_stays_unless_an_edit_may_have_removed_it(rows, fields, stays):
    assert rows.won(96, **fields).step().incumbent == (config(96) if stays else None)


def test_a_narrowed_search_is_as_complete_as_the_winner_that_it_challenged(rows, offered):
    def complete(offer):
        return is_complete(rows.step(offer=offer), offer, rows.state(offer))

    narrow, whole = offered(only=[32]), offered()
    rows.tried(32)
    assert not complete(narrow) and not complete(whole)
    rows.tried(64, 128).won(64, complete=False)
    assert not complete(narrow) and complete(whole)
    rows.won(64)
    assert complete(narrow)


def test_an_unsettled_winner_displaces_only_one_that_has_failed(rows):
    def told(size, **fields):
        return announcement(rows.step(), rows.state(), rows.winner(size, **fields))

    assert told(64, settled=False) == "chosen"
    rows.tried(*SIZES).won(64)
    assert [told(64), told(32), told(32, settled=False)] == ["kept", "chosen", "unsettled"]
    rows.tried(64, status="wrong")
    assert told(32, settled=False) == "chosen"


sizes = st.sampled_from(SIZES)
OUTDATED = [{"settled": False}, {"plan_id": "old"}, {"check_id": "old"}, {"kernel_source": "old"}]
happenings = st.one_of(
    st.tuples(st.just("tried"), st.tuples(sizes), st.sampled_from([{"status": "crashed"}, {}])),
    st.tuples(st.just("tried"), st.just(SIZES), st.just({})),
    st.tuples(st.just("won"), st.tuples(sizes), st.just({})),
    st.tuples(
        st.just("won"), st.tuples(sizes, st.sampled_from([CARD, NEW_DRIVER])), st.sampled_from(OUTDATED)
    ),
    st.tuples(st.just("refuted"), st.tuples(st.just(128)), st.just({})),
    st.tuples(st.just("reset"), st.just(()), st.just({})),
)


@settings(max_examples=300)
@given(st.lists(happenings, max_size=8), st.sampled_from([SIZES, (32, 64)]), st.sampled_from(REQUESTS))
def test_after_any_past_the_steps_lead_straight_to_a_sound_winner(offered, past, listed, asked):
    rows = Rows(offered())
    for name, arguments, fields in past:
        getattr(rows, name)(*arguments, **fields)
    rows.offer, taken = offered(listed), []
    sound = [size for size in listed if rows.plan_id(size) not in rows.stored.refuted]
    while "nothing" not in taken and len(taken) < 5:
        before = copy.deepcopy(rows.stored)
        step = rows.step("study" if taken else asked)
        assert rows.stored == before
        taken.append(step.action)
        if step.action == "reset":
            assert rows.reset().step("fresh").action == "search"
        elif step.action == "recheck":
            assert step.incumbent["SIZE"] in sound
        elif step.action == "search":
            rows.tried(*sound).tried(*set(listed) - set(sound), status="wrong").won(sound[0])
        else:
            assert all(rows.plan_id(size) in rows.stored.verdicts for size in sound)
            size = step.standing.config["SIZE"]
            assert size in sound and step.standing == rows.winner(size) and step.incumbent == config(size)
            rows.won(size)
    first = {"study": [], "fresh": ["reset"], "nightly": ["recheck"]}[asked]
    assert taken in [[*a, *b, "nothing"] for a in ([], first) for b in ([], ["search"], ["announce"])]
    assert asked != "fresh" or "search" in taken
