import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.postgres import Postgres
from tuner.cli import OBJECTS_PER_COLLECTION

gc.set_threshold(OBJECTS_PER_COLLECTION)
settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_users_database(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNER_DB", str(tmp_path_factory.mktemp("default") / "tuner.db"))
        yield


@pytest.fixture(scope="session", autouse=True)
def own_locks(tmp_path_factory):
    """Moves the locks of this process and its children out of /tmp, and gives the variables that do so.

    Otherwise tests that run side by side would take turns on the adapter, and one with a short budget would
    fail whenever another tuner had it.
    """
    folder = tmp_path_factory.mktemp("locks")
    paths = [Path(__file__).with_name("startup"), Path(__file__).parents[1]]
    variables = {"TEST_LOCK_FOLDER": str(folder), "PYTHONPATH": os.pathsep.join(map(str, paths))}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tuner.device.locks._folder", lambda: folder)
        for name, value in variables.items():
            patch.setenv(name, value)
        yield variables


@pytest.fixture
def shared_cores(monkeypatch):
    """For a test in which a night must raise no alarm, though other tests slow lavapipe down meanwhile."""
    from tuner.nightly.regression import MARGIN

    monkeypatch.setitem(MARGIN, True, 1e6)
    monkeypatch.setenv("TEST_SOFTWARE_MARGIN", "1e6")


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture(params=["sqlite", "postgresql"])
def any_db(request, tmp_path):
    """An empty database of each kind, as `--db` takes it."""
    if request.param == "sqlite":
        return str(tmp_path / "tuner.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def cli(tmp_path):
    """Runs the real command on the test's own database, and checks its exit status."""

    def run(*arguments, status=0, env=None):
        done = subprocess.run(
            [sys.executable, "-m", "tuner", *map(str, arguments)],
            env=os.environ | {"TUNER_DB": str(tmp_path / "tuner.db")} | (env or {}),
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def catalog():
    from tuner.kernel.catalog import Catalog

    return Catalog()


@pytest.fixture(scope="session")
def device():
    from tuner.device.device import Device

    with Device() as opened:
        yield opened


@pytest.fixture
def one_device(device, monkeypatch):
    """Has every Tuner use `device`, unless it asks for another. A start costs more than a small study."""
    from tuner.device.device import Device

    def opened(text=None, *, timeout_s=device.timeout_s, engine="wgpu"):
        usual = (text, timeout_s, engine) == (None, device.timeout_s, "wgpu")
        return device if usual else Device(text, timeout_s=timeout_s, engine=engine)

    monkeypatch.setattr("tuner.api.tuner.Device", opened)
    monkeypatch.setattr(device, "close", lambda: None)
