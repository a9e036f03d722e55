"""Compares the kernels that winners were measured with against this machine's files."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

from sqlalchemy import Connection, bindparam, select

from tuner.kernel.fingerprint import Files, Fingerprint, digest, read_files
from tuner.model.case import Config, Knobs
from tuner.store import schema as db
from tuner.store.database import Database
from tuner.store.records import Winner
from tuner.version import CHECKER_VERSION

# How long files are trusted before they are read again.
TRUSTED_S = 1.0
_SOURCE = select(db.sources.c.content).where(db.sources.c.id == bindparam("id"))
Given = Callable[[], Mapping[str, str]]
"""By op, the locations of the kernels that the user names. They count wherever a winner's kernel was."""
Offered = Callable[[str, Winner], Knobs]
"""The values that a winner's case offers in the specs that the user names. Empty if they lack that case."""


def still_read(connection: Connection, fingerprint: Fingerprint, folder: Path) -> list[Fingerprint]:
    """The stored fingerprints with the same check, as far as loading tells, and the same other files."""
    rows = connection.scalars(
        select(db.sources.c.content).filter_by(loaded_check_id=fingerprint.loaded_check_id)
    )
    today = dict(fingerprint.read)
    earlier = [Fingerprint.from_json(content) for content in rows if content["read"]]
    for path in {path for one in earlier for path in one.read} - today.keys():
        today[path] = digest(folder / path)
    return [one for one in earlier if one.op == fingerprint.op and one.read.items() <= today.items()]


class Kernels:
    def __init__(self, database: Database, given: Given = dict, offered: Offered | None = None) -> None:
        self._database, self._given, self._offered = database, given, offered
        self._forget()

    def _forget(self) -> None:
        self._folders: dict[str, Files | None] = {}
        self._digests: dict[Path, str] = {}
        self._versions: dict[tuple[str | None, ...], tuple[Fingerprint | None, Fingerprint | None]] = {}
        self._read_at = time.monotonic()

    def changed(self, op: str, winner: Winner) -> list[str]:
        """`kernel`, `spec` and `checks`. A kernel or a spec that is not at hand counts as unchanged."""
        then, now = self._compare(op, winner)
        edited = then is not now and (
            not (then and now) or any(now.withdraws(one, then) for one in winner.configs)
        )
        offered = self._offered(op, winner) if self._offered and not edited else {}
        # A value from `--set` was never offered.
        dropped = bool(offered) and any(
            config[name] in winner.knobs.get(name, ()) and config[name] not in values
            for config in winner.configs
            for name, values in offered.items()
            if name in config
        )
        return ["kernel"] * edited + ["spec"] * dropped + ["checks"] * (winner.checker < CHECKER_VERSION)

    def withdrawn(self, op: str, winner: Winner, config: Config) -> bool:
        """Whether a value of the config has left the tunables since that winner was chosen."""
        then, now = self._compare(op, winner)
        return bool(then and now and now.lacks(config, then))

    def _compare(self, op: str, winner: Winner) -> tuple[Fingerprint | None, Fingerprint | None]:
        """The winner's fingerprint and today's. The same if nothing changed; one is None if the code did."""
        key = op, winner.source_id, winner.kernel_location, winner.kernel_files, winner.kernel_source
        versions = self._versions
        if key not in versions:
            files = self._files(self._given().get(op, winner.kernel_location))
            content = self._database.read(lambda c: c.scalar(_SOURCE, {"id": winner.source_id}))
            if files and content:
                then = Fingerprint.from_json(content)
                versions[key] = then, then.now(files, self._digest)
            elif files and files.id != winner.kernel_files:
                # Release 0.1.0 stored no sources.
                now = files.fingerprint(op)
                versions[key] = (now if now.whole == winner.kernel_source else None), now
            else:
                versions[key] = None, None
        return versions[key]

    def _files(self, location: str) -> Files | None:
        folders = self._folders
        if location not in folders:
            folders[location] = read_files(location)
        return folders[location]

    def _digest(self, path: Path) -> str:
        digests = self._digests
        if path not in digests:
            digests[path] = digest(path)
        return digests[path]

    def look_again(self, *, now: bool = False) -> bool:
        """Whether any file has changed."""
        if not now and time.monotonic() - self._read_at < TRUSTED_S:
            return False
        folders, digests, self._read_at = dict(self._folders), dict(self._digests), time.monotonic()
        if all(files == read_files(location) for location, files in folders.items()) and all(
            content == digest(path) for path, content in digests.items()
        ):
            return False
        self._forget()
        return True
