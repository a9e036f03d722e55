"""Locks among all of a machine's tuners. The system releases one when its holder dies."""

import tempfile
from pathlib import Path

from filelock import BaseFileLock, FileLock


def machine_lock(name: str) -> BaseFileLock:
    # Not $TMPDIR, which differs between a user's shell and cron.
    folder = Path("/tmp") if Path("/tmp").is_dir() else Path(tempfile.gettempdir())
    return FileLock(folder / f"tuner-{name}.lock", mode=0o666, thread_local=False)
