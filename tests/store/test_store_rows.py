"""What goes in comes out, on both databases."""

import math
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from tests.store.made_up import CARD, CHECK, KIND, NEW_DRIVER, MadeUp, dump, entry
from tuner.store import schema as db
from tuner.store.database import Database
from tuner.store.query import Query
from tuner.store.recorder import Recorder
from tuner.store.records import Run, Verdict, study_id, trial_id
from tuner.version import VERSION

# Users' databases hold such ids. A change here needs a migration.
PINNED = {
    "cases": "281b2c71daf56c97ec4d49925b8d3b3c",
    "shaders": "eb0c3959564811a3cf228ae4c9e81cbd",
    "plans": "de6bc134a254a64479090aa591422b8f",
    "classes": "df85c4b0ab85e8d6ed5f62411dbe6c5b",
    "environments": "1c7e8bd6863d104d6b5f4e30c56ff2ec",
    "instances": "a0e2624111388d5703ddedaa2d448ee0",
    "studies": "effadc73ff17ee1f35ad8aaf940c960c",
    "trials": "ef9002c0d58759ae066a0ecc27f83bad",
}
ODD = "nul \0, half \ud83d, quote ' \" %s :name \\ µ 😀"
ODD_ESCAPED = "nul \\x00, half \\ud83d, quote ' \" %s :name \\ µ 😀"


def test_ids_are_the_same_in_every_release(database):
    study = MadeUp(database).trial(64).commit()
    stored = {
        name: database.read(lambda c, name=name: c.scalars(select(getattr(db, name).c.id)).one())
        for name in PINNED
    }
    assert stored == PINNED
    assert trial_id(study_id(study.entry.case.id, KIND.id), {"WORKGROUP_SIZE": 64}) == stored["trials"]
    assert trial_id("s", {"A": 1, "B": 2}) == trial_id("s", {"B": 2, "A": 1})


def test_everything_comes_back(database):
    wrong = Verdict(
        "wrong", "hard", math.inf, {"atol": 1e-300}, {"message": "off", "got": "nan", "expected": 0.1}
    )
    study = MadeUp(database).trial(32, 7.0, wrong).trial(64, 1 / 3).event("chosen", 64, 2 / 3, note="why")
    query, case = Query(database), study.entry.case

    assert query.cases() == {case.id: case}
    assert query.plans([study.plan(64).id]) == {study.plan(64).id: study.plan(64)}
    snapshot = query.snapshot()
    assert snapshot.classes == {KIND.id: KIND}
    assert snapshot.listing("exp-8").metrics == study.entry.metrics
    environment = snapshot.environments[CARD.environment_id]
    assert (tuple(environment.features), environment.limits) == (CARD.features, CARD.limits)

    good, bad = query.trials("exp-8")
    assert (good.config, good.time_us, good.discarded, good.measurements) == (
        {"WORKGROUP_SIZE": 64},
        2 / 3,
        2,
        2,
    )
    assert Verdict(bad.status, bad.checked, bad.max_abs_error, bad.tolerance, bad.detail) == wrong
    (event,) = query.events(case.id, KIND.id)
    assert (event.winner, event.note, event.host, event.driver) == (
        study.winner(64, 2 / 3),
        "why",
        "host-a",
        "driver 1",
    )

    samples = select(db.measurements.c["samples_us", "repeats"]).order_by(db.measurements.c.at)
    assert database.read(lambda c: c.execute(samples).all())[1] == ([1 / 3 - 1, 1 / 3, 1 / 3 + 1], 32)
    assert database.read(lambda c: c.scalar(select(db.environments.c.info))) == CARD.info
    assert database.read(lambda c: c.execute(select(db.runs.c["command", "tuner_version"])).one()) == (
        "study",
        VERSION,
    )


def test_times_are_utc_in_a_server_of_another_zone(postgres, monkeypatch):
    monkeypatch.setenv("PGTZ", "Asia/Kolkata")
    with closing(Database(postgres.new_database())) as database:
        MadeUp(database).event("chosen", 64)
        assert abs(Query(database).best()[0].measured_at - datetime.now(UTC)) < timedelta(minutes=30)


def test_a_trial_holds_only_for_its_environment_and_its_check(database):
    study = MadeUp(database).trial(64, 5.0).commit()

    def load(adapter, check):
        return Recorder(database, Run(adapter, "study"), study.entry.case, check).load("portable")

    assert load(replace(CARD, host="elsewhere"), CHECK).times_us == {study.plan(64).id: 5.0}
    assert load(CARD, CHECK).tried and not load(CARD, "d" * 32).tried
    assert not load(NEW_DRIVER, CHECK).tried
    study.recorder.event("reset", "portable")
    study.commit()
    assert not load(CARD, CHECK).tried and len(Query(database).trials("exp-8")) == 1


def test_a_write_that_is_run_twice_stores_once(database, any_db, monkeypatch):
    write, after = database.write, []

    def twice(work):
        for _ in range(2):
            write(work)
            after.append(dump(any_db))

    monkeypatch.setattr(database, "write", twice)
    MadeUp(database).event("chosen", 64)
    assert after[0] == after[1] and len(after[0]["tuner_events"]) == 1


def test_odd_text_is_stored_and_found_again(database):
    adapter, listed = replace(CARD, driver=ODD, host=ODD, info={ODD: ODD}), entry(name=ODD)
    for _ in range(2):
        study = MadeUp(database, adapter, listed).trial(
            32, verdict=Verdict("crashed", detail={"message": ODD})
        )
        study.event("regressed", 64, note=ODD)
    query = Query(database)
    (best,) = query.best()
    assert (best.case, best.driver, best.regression) == (ODD_ESCAPED,) * 3
    assert query.trials(best.case)[1].detail == {"message": ODD}
    assert len(database.read(lambda c: c.execute(select(db.case_names)).all())) == 1


def test_any_message_and_time_come_back(database):
    study = MadeUp(database)

    @settings(max_examples=25)
    @given(st.text(st.characters(exclude_categories=["Cs"])), st.floats(1e-9, 1e12))
    def check(message, time_us):
        study.trial(32, time_us, Verdict("wrong", detail={"message": message})).commit()
        (trial,) = Query(database).trials("exp-8")
        assert (trial.detail["message"], trial.time_us) == (message, time_us)

    check()


def test_a_server_made_without_an_encoding_works(postgres):
    with closing(
        Database(postgres.new_database("ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0"))
    ) as database:
        MadeUp(database, listed=entry(name="µ")).event("chosen", 64)
        assert Query(database).best()[0].case == "µ"
