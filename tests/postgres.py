"""A real PostgreSQL server of the tests' own, on a free loopback port."""

import os
import shutil
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg

PASSWORD = "s3cret-Passw0rd"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def find_binaries() -> Path:
    found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
    if not found:
        raise RuntimeError("the tests need a PostgreSQL server's programs; `make test` installs them")
    return Path(found).resolve().parent


def roomy_memory() -> Path | None:
    """Each database is 300 files, which a disk takes long to make and to delete. Benchmarks stay on disk."""
    if "PYTEST_CURRENT_TEST" not in os.environ:
        return None
    memory = Path("/dev/shm")
    return memory if memory.is_dir() and shutil.disk_usage(memory).free > 8 << 30 else None


class Postgres:
    def __init__(self) -> None:
        self._binaries, self._numbers, self.port = find_binaries(), count(), free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="tuner-pg-", dir=roomy_memory()))
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run(
            "initdb", "-U", "tuner", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-sync"
        )
        self.start()

    def _run(self, program: str, *arguments: str) -> None:
        command = [str(self._binaries / program), "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)

    def start(self) -> None:
        self._run("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {self.port} -k '' -F", "start")

    def stop(self, mode: str = "immediate") -> None:
        self._run("pg_ctl", "-w", "-m", mode, "stop")

    def url(self, name: str) -> str:
        return f"postgresql://tuner:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self, options: str = "") -> str:
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def remove(self) -> None:
        self.stop()
        shutil.rmtree(self._folder)
