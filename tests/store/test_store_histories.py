"""Drawn histories on three databases, against a model in which each fact carries all that its writer knew.

The writers are reckless: they try Plans that were wrong, pass them by luck, and announce them.
"""

import json
import random
import shutil
import tempfile
from collections import namedtuple
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.store.made_up import CARD, MadeUp, clock_off_by, entry
from tuner import Tuner, TunerError
from tuner.store.records import Verdict

SIZES, PLACES = (32, 64, 128), range(3)
FIRST = entry(8, "first")
OTHER_DATA = {"x": replace(FIRST.case.inputs["x"], data={})}
# The first two are one call.
CASES = [
    FIRST,
    replace(FIRST, name="second", case=replace(FIRST.case, inputs=OTHER_DATA)),
    entry(16, "third"),
]


@st.composite
def histories(draw):
    """From a seed, as Hypothesis's own small choices would seldom edit, fail and pass in a row."""
    chance, steps = random.Random(draw(st.integers(0, 2**32))), []
    for _ in range(chance.randint(4, 9)):
        where = chance.choice([0, *PLACES])
        changes = {
            **{kind: chance.randint(0, 1) for kind in ("check", "shader", "driver")},
            "clock": chance.choice([-7200, 7200, 10**8]),
            "merge": chance.choice(PLACES),
        }
        steps += [(kind, where, value) for kind, value in changes.items() if chance.random() < 0.6]
        wrong, fresh = chance.sample(SIZES, chance.randint(0, 1)), chance.random() < 0.3
        steps.append(("study", where, chance.choice([0, 0, 0, 1, 2]), chance.sample(SIZES, 3), wrong, fresh))
    return steps


Fact = namedtuple("Fact", "number case size plan check wrong knew host driver")


def in_use(facts):
    return set({fact.host: fact.driver for fact in sorted(facts)}.values())


def ended(failure, facts, same):
    return any(
        not fact.wrong
        and failure.number in fact.knew
        and (fact.case, getattr(fact, same)) == (failure.case, getattr(failure, same))
        and (
            (fact.plan, fact.check) != (failure.plan, failure.check)
            or failure.driver not in {fact.driver, *in_use(facts)}
        )
        for fact in facts
    )


def refuted(facts):
    """Plans, each of which belongs to one call."""
    return {fact.plan for fact in facts if fact.wrong and not ended(fact, facts, "plan")}


def doubted(facts):
    return {fact.size for fact in facts if fact.wrong and not ended(fact, facts, "size")}


class Edited(MadeUp):
    shader = 0

    def plan(self, size):
        return super().plan(size + self.shader)


class World:
    """Three machines with the same card, each with its own database, kernel, driver and clock."""

    def __init__(self, open_empty, clocks):
        self.tuners, self.facts = [open_empty() for _ in PLACES], [set() for _ in PLACES]
        self.states = [{"check": 0, "shader": 0, "driver": 0, "clock": 0} for _ in PLACES]
        self.clocks, self.count = clocks, 0

    def step(self, kind, where, *details):
        if kind == "study":
            with clock_off_by(self.states[where]["clock"] * self.clocks):
                self.study(where, *details)
        elif kind != "merge":
            self.states[where][kind] = details[0]
        elif details[0] != where:
            self.tuners[where].merge(self.tuners[details[0]].query().database.name)
            self.facts[where] |= self.facts[details[0]]

    def study(self, where, case, order, wrong, fresh):
        state, facts, tuner = self.states[where], self.facts[where], self.tuners[where]
        adapter = replace(CARD, host=f"host-{where}", driver=f"driver {state['driver']}")
        study = Edited(tuner.query().database, adapter, CASES[case], f"check {state['check']}")
        study.shader, knew = state["shader"], frozenset(fact.number for fact in facts)
        if fresh:
            study.recorder.event("reset", "portable")
        for size in order[:2]:
            study.trial(size, size, Verdict("wrong" if size in wrong else "ok", "hard", 0.0))
            self.count += 1
            about = study.entry.name, size, study.plan(size).id, state["check"]
            facts.add(Fact(self.count, *about, size in wrong, knew, adapter.host, adapter.driver))
        first, *ties = (size for size in order[:2] if size not in wrong)
        winner = replace(study.winner(first, first), ties=[{"WORKGROUP_SIZE": size} for size in ties])
        winner = replace(winner, kernel_source=f"shader {study.shader}")
        study.recorder.event("chosen", "portable", winner)
        study.commit()

        # Serving nothing would be safe too, so what a study finds must stand.
        stored = study.recorder.load("portable")
        final = [f for f in facts if f.wrong and (f.case, f.check) == (about[0], about[3])]
        assert {f.plan for f in final if f.driver in in_use(facts)} <= set(stored.refuted)
        if winner.plan_id not in refuted(facts):
            assert stored.standing_here.winner == winner
            (best,) = tuner.query().best([study.entry.name])
            assert not best.stale
            assert best.driver >= adapter.driver
            assert best.plan_id == winner.plan_id or best.driver != adapter.driver


def served(tuner, facts, out):
    """All answers without their times of day, once it is checked that none is refuted."""
    query, bad = tuner.query(), refuted(facts)
    best = query.best(limits="adapter")
    assert not bad & {result.plan_id for result in best}
    assert {config["WORKGROUP_SIZE"] for config in query.failed_configs("Exp")} == doubted(facts)
    trials = {name: tuner.trials(name) for name in sorted({fact.case for fact in facts})}
    assert all(trial.status == "wrong" for each in trials.values() for trial in each if trial.plan_id in bad)
    for result in best:
        assert result.stale or result.driver in in_use(facts)
        assert all(t.plan_id not in bad for t in trials[result.case] if t.config in result.ties)
    try:
        tuner.export(out)
    except TunerError:
        assert not best
    else:
        plans = json.loads((out / "manifest.json").read_text())["plans"].keys()
        assert plans >= {result.plan_id for result in best} and not plans & bad
    records = [*best, *(one for name in trials for one in (*trials[name], *tuner.history(name)))]
    return [replace(record, measured_at=None) for record in records], query.alarms("portable")


@pytest.fixture(scope="module")
def databases(tmp_path_factory, catalog):
    empty = tmp_path_factory.mktemp("empty") / "empty.db"
    Tuner(empty).upgrade()

    @contextmanager
    def opener():
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

            def open_empty():
                return stack.enter_context(Tuner(shutil.copy(empty, tempfile.mkdtemp(dir=folder))))

            yield open_empty, folder / "out"

    return opener


@settings(max_examples=20)
@given(histories(), st.permutations(PLACES))
def test_no_refuted_plan_is_served_and_neither_clocks_nor_the_order_of_merges_matter(
    databases, history, order
):
    with databases() as (open_empty, out):
        answers = []
        for clocks in (1, 0):
            world = World(open_empty, clocks)
            for step in history:
                world.step(*step)
            if clocks:
                for tuner, facts in zip(world.tuners, world.facts, strict=True):
                    served(tuner, facts, out)
            # One way gathers them in a new database, and the other passes them down a chain.
            first, *others = (world.tuners[where] for where in (order if clocks else order[::-1]))
            into = open_empty() if clocks else first
            for tuner in [first, *others] if clocks else others:
                source, into = (tuner, into) if clocks else (into, tuner)
                into.merge(source.query().database.name)
            answers.append(served(into, set().union(*world.facts), out))
        assert answers[0] == answers[1]
