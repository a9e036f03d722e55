"""A pooler between tuner and its server, and a database that another takes the place of."""

import os
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from benchmarks.fleet import wait_for
from benchmarks.kills import small_spec
from tests.postgres import PASSWORD, free_port
from tests.release.stored import HERE, unpack
from tests.store.made_up import MadeUp
from tuner import Tuner
from tuner.errors import DatabaseError
from tuner.service.fleet.status import fleet_status
from tuner.store.database import Database
from tuner.web.reader import Reader

SETTINGS = """
[databases]
* = host=127.0.0.1 port={server}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
"""


@pytest.fixture
def pooled(postgres):
    """The URL of an empty database behind PgBouncer, which gives each transaction another session."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    assert program, "the tests need PgBouncer; `make test` installs it"
    port = free_port()
    url = postgres.new_database().replace(f":{postgres.port}/", f":{port}/")

    def answers():
        try:
            with psycopg.connect(url) as one, psycopg.connect(url) as other:
                return one.execute("SELECT 1") and other.execute("SELECT 1") and True
        except psycopg.OperationalError:
            return False

    with tempfile.TemporaryDirectory() as folder:
        # It refuses to run as root, and only its owner may enter pytest's folder.
        user = "postgres" if os.geteuid() == 0 else None
        Path(folder, "users").write_text(f'"tuner" "{PASSWORD}"\n')
        Path(folder, "pool.ini").write_text(SETTINGS.format(server=postgres.port, port=port))
        Path(folder).chmod(0o755)
        with subprocess.Popen([program, "-q", "pool.ini"], cwd=folder, user=user) as process:
            try:
                wait_for(answers)
                yield url
            finally:
                process.terminate()


def test_studies_merges_and_a_fleet_work_through_pgbouncer(pooled, tmp_path):
    spec = small_spec(tmp_path, 2, {"VARIANT": ["scalar"], "WORKGROUP_SIZE": [64], "ITEMS": [1]})
    for _ in range(2):
        with Tuner(pooled, spec=spec) as tuner:
            tuner.upgrade()
            results = tuner.study(fresh=True)
    with Tuner(pooled, spec=spec) as tuner, Tuner(tmp_path / "copy.db") as copy:
        copy.merge(pooled)
        assert [result.plan_id for result in copy.best()] == [result.plan_id for result in results]
        tuner.enqueue()
        assert tuner.work(drain=True).done == 2
        assert fleet_status(tuner.query().database).counts["done"] == 2


def with_winner(path, size):
    with closing(Database(path)) as database:
        MadeUp(database).event("chosen", size)
    return path


@pytest.mark.parametrize("put", [shutil.move, shutil.copy])
@pytest.mark.parametrize("kind", [Reader, Tuner])
def test_a_file_that_takes_the_databases_place_is_read_even_at_the_same_revision(tmp_path, put, kind):
    with kind(with_winner(tmp_path / "served.db", 64)) as tuner:
        assert tuner.best()[0].config == {"WORKGROUP_SIZE": 64}
        put(with_winner(tmp_path / "other.db", 128), tmp_path / "served.db")
        assert tuner.best()[0].config == {"WORKGROUP_SIZE": 128}


def test_a_served_file_that_is_gone_or_of_an_older_format_is_an_error_until_it_is_back(tmp_path):
    with Reader(served := with_winner(tmp_path / "served.db", 64)) as reader:
        reader.best()
        away = served.rename(tmp_path / "away.db")
        with pytest.raises(DatabaseError, match="No such file"):
            reader.best()
        unpack(HERE / "0002.db.xz", served)
        with pytest.raises(DatabaseError, match="older format"):
            reader.best()
        away.replace(served)
        assert len(reader.best()) == 1
