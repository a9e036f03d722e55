"""Many writers, full disks, bad files and a server that goes away."""

import multiprocessing
import os
import resource
import signal
import tempfile
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pytest

from benchmarks.fleet import wait_for
from benchmarks.kills import PROGRESS, contents, small_spec, start
from tests.postgres import PASSWORD
from tests.store.made_up import MadeUp, dump, entry
from tuner import Tuner
from tuner.errors import DatabaseError
from tuner.store.database import Database
from tuner.store.query import Query

WRITERS, ROUNDS = 8, 6
NOBODY = 65534


def write_rounds(target, number, barrier):
    barrier.wait()
    with closing(Database(target)) as database:
        for step in range(ROUNDS):
            # One config that every writer tries, and one of its own.
            MadeUp(database).trial(step).event("chosen", 100 * (number + 1) + step)


def test_eight_processes_create_and_write_at_once(any_db):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["alembic.command", "psycopg", "pytest", "tuner.store.query"])
    barrier = context.Barrier(WRITERS)
    writers = [context.Process(target=write_rounds, args=(any_db, n, barrier)) for n in range(WRITERS)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join(300)
    assert [writer.exitcode for writer in writers] == [0] * WRITERS
    counts = {name.removeprefix("tuner_"): len(rows) for name, rows in dump(any_db).items()}
    assert counts["trials"] == ROUNDS + WRITERS * ROUNDS
    assert counts["measurements"] == counts["verdicts"] == 2 * WRITERS * ROUNDS
    assert counts["events"] == counts["runs"] == WRITERS * ROUNDS
    assert counts["cases"] == counts["studies"] == counts["standings"] == counts["instances"] == 1
    with Tuner(any_db) as tuner:
        (best,) = tuner.best()
        assert (best.trials, best.config) == (counts["trials"], tuner.history("exp-8")[-1].config)


@pytest.fixture
def stored(tmp_path):
    """A SQLite file with one winner."""
    path = tmp_path / "tuner.db"
    with closing(Database(path)) as database:
        MadeUp(database).event("chosen", 64)
    return path


@contextmanager
def files_of_at_most(size_bytes):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_is_an_error_that_loses_nothing(stored):
    before = dump(stored)
    with closing(Database(stored)) as database:
        study = MadeUp(database)
        for size in range(200):
            study.trial(size)
        with files_of_at_most(stored.stat().st_size), pytest.raises(DatabaseError, match="disk may be full"):
            study.commit()
        assert dump(stored) == before
        study.commit()
        assert Query(database).best()[0].trials == 200


def test_a_disk_that_fills_during_creation_leaves_a_usable_file(tmp_path):
    with files_of_at_most(20_000), pytest.raises(DatabaseError, match="disk may be full"):
        Database(tmp_path / "tuner.db")
    with closing(Database(tmp_path / "tuner.db")) as database:
        assert database.revision() == 0


@contextmanager
def without_roots_rights():
    """Root may write to any file."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_read_only_file_answers_and_refuses_writes(stored):
    # Not in pytest's folder, which only its owner may enter.
    with tempfile.NamedTemporaryFile() as copy:
        (path := Path(copy.name)).write_bytes(stored.read_bytes())
        path.chmod(0o444)
        with closing(Database(path)) as database:
            database.engine.dispose()
            with without_roots_rights():
                assert len(Query(database).best()) == 1
                with pytest.raises(DatabaseError, match="readonly"):
                    MadeUp(database).event("chosen", 128)
        assert path.read_bytes() == stored.read_bytes()


def test_a_read_only_server_answers_and_refuses_writes(postgres):
    target = postgres.new_database()
    with closing(Database(target)) as database:
        MadeUp(database).event("chosen", 64)
    with closing(Database(f"{target}?options=-c%20default_transaction_read_only%3Don")) as database:
        assert len(Query(database).best()) == 1
        with pytest.raises(DatabaseError, match="read-only"):
            MadeUp(database).event("chosen", 128)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"name,time\n" * 500, "not a database"),
        (lambda data: data[: len(data) // 2], "malformed"),
        (lambda data: data[:8192] + b"\xff" * (len(data) - 8192), "malformed"),
        (lambda data: data.replace(b'"plan_id": ', b'"plan_id"  '), "damaged"),
    ],
)
def test_a_corrupt_file_is_named_and_left_alone(stored, damage, cause, tmp_path):
    stored.write_bytes(damaged := damage(stored.read_bytes()))
    for use in (
        lambda: MadeUp(Database(stored)).recorder.load("portable"),
        lambda: Tuner(stored).best(),
        lambda: Tuner(tmp_path / "other.db").merge(stored),
    ):
        with pytest.raises(DatabaseError, match=f"{stored}.*{cause}"):
            use()
    assert stored.read_bytes() == damaged


def test_a_place_that_cannot_hold_a_file_is_named(stored, cli):
    assert "unable to open" in cli("db", "upgrade", "--db", stored.parent, status=1).stderr
    with pytest.raises(DatabaseError, match=str(stored)):
        Database(stored / "below.db")
    with pytest.raises(DatabaseError, match="no database at"):
        Tuner(missing := stored.with_name("typo.db")).best()
    assert not Path(missing).exists()


def test_a_write_outlasts_a_lost_connection_but_not_a_server_that_stays_away(postgres):
    target = postgres.new_database()
    with closing(Database(target, patience_s=1)) as database:
        study = MadeUp(database).event("chosen", 64)
        with psycopg.connect(postgres.url("postgres")) as admin:
            drop = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s"
            assert admin.execute(drop, [database.url.database]).fetchall() == [(True,)]
        study.event("chosen", 128)
        postgres.stop()
        try:
            with pytest.raises(DatabaseError, match="refused") as caught:
                study.event("chosen", 256)
        finally:
            postgres.start()
        assert PASSWORD not in str(caught.value)
        assert len(Query(database).history("exp-8")) == 2


def test_a_suspended_writer_loses_its_turn_and_then_tries_again(postgres, monkeypatch):
    inside, others_done = threading.Event(), threading.Event()

    def stall(connection):
        inside.set()
        others_done.wait(60)

    with closing(Database(postgres.new_database())) as database:
        # Only now, since Alembic may idle as long on a busy machine.
        monkeypatch.setattr("tuner.store.database.IDLE_WRITER_S", 1)
        sleeper = threading.Thread(target=database.write, args=[stall])
        sleeper.start()
        inside.wait()
        MadeUp(database, listed=entry(16)).commit()
        assert database.revision() == 1
        others_done.set()
        sleeper.join()
        assert database.revision() == 2


def test_a_study_goes_on_through_a_crash_of_the_server(postgres, tmp_path):
    target, log = postgres.new_database(), tmp_path / "log"
    spec = small_spec(tmp_path, 2, {"VARIANT": ["scalar"], "WORKGROUP_SIZE": [64]})
    study = start("study", "--all", "--spec", spec, "--db", target, log=log)
    wait_for(lambda: PROGRESS.search(log.read_text()) or study.poll() is not None)
    study.send_signal(signal.SIGSTOP)
    before = contents(target)
    postgres.stop("immediate")
    study.send_signal(signal.SIGCONT)
    postgres.start()
    assert study.wait(300) == 0, log.read_text()
    after = contents(target)
    assert before.trials and before.row_ids < after.row_ids
    assert (after.trials, after.doubled) == ({"small-0": 4, "small-1": 4}, 0)
