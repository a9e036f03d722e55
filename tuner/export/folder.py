"""Replaces an earlier export in a folder that may hold the user's own files too.

A hidden list names each format's files. Only those are ever overwritten or removed.
"""

import filecmp
import os
import shutil
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from tuner.device.locks import machine_lock
from tuner.errors import TunerError, UsageError

Files = Iterable[tuple[str, Iterable[str]]]
"""Each file's path within the folder, and its text in pieces. A file comes after those that it refers to."""

_STAGE = ".tuner-export.partial"


def replace_export(folder: Path, kind: str, files: Files) -> list[Path]:
    """All of `files` arrive, or the folder stays as it was."""
    stage = folder / _STAGE
    try:
        with machine_lock("export"), ExitStack() as undo:
            _make_folders(folder, undo)
            if not folder.is_dir():
                raise UsageError(f"{folder} is not a folder")
            # An export that was killed leaves its stage behind.
            shutil.rmtree(stage, ignore_errors=True)
            stage.mkdir()
            undo.callback(shutil.rmtree, stage, ignore_errors=True)
            names = [_write(stage / "new", name, pieces) for name, pieces in files]
            _publish(folder, f".tuner-export-{kind}", names, undo)
            undo.pop_all()
            shutil.rmtree(stage, ignore_errors=True)
    except OSError as error:
        raise TunerError(f"cannot write to {folder}, which is left as it was: {error}") from None
    return [folder / name for name in names]


def _publish(folder: Path, record: str, names: Sequence[str], undo: ExitStack) -> None:
    new, old = folder / _STAGE / "new", folder / _STAGE / "old"
    earlier = _recorded(folder, record)
    changed = [name for name in names if not _same(new / name, folder / name)]
    for name in changed:
        if (folder / name).is_dir() or (os.path.lexists(folder / name) and name not in earlier):
            raise UsageError(
                f"nothing was written: {folder / name} is not from an earlier export; "
                "move it, or choose another --out"
            )

    def keep(name: str) -> None:
        """Arranges for the file to come back, or to go again, if a later step fails."""
        if (folder / name).exists():
            (old / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(folder / name, old / name, follow_symlinks=False)
            undo.callback((old / name).replace, folder / name)
        else:
            _make_folders((folder / name).parent, undo)
            undo.callback((folder / name).unlink, missing_ok=True)

    def note(listed: Collection[str]) -> None:
        _write(new, record, (f"{name}\n" for name in sorted(listed)))
        (new / record).replace(folder / record)

    # In this order even a killed process leaves a bundle that loads, and a list that covers every file.
    keep(record)
    note({*earlier, *names})
    for name in changed:
        keep(name)
        (new / name).replace(folder / name)
    for name in earlier.difference(names):
        if (folder / name).is_file() and (folder / name).parent.resolve().is_relative_to(folder.resolve()):
            keep(name)
            (folder / name).unlink()
    note(names)


def _recorded(folder: Path, record: str) -> set[str]:
    """The list may have come through a merge, so a line that no export writes does not count."""
    if not (folder / record).exists():
        return set()
    lines = (folder / record).read_text("utf-8-sig", "replace").splitlines()
    return {line for line in lines if all(part and part[0] != "." for part in line.split("/"))}


def _same(new: Path, present: Path) -> bool:
    # filecmp remembers its answers by size and time, which a quick second export can repeat.
    filecmp.clear_cache()
    return present.is_file() and filecmp.cmp(new, present, shallow=False)


def _write(folder: Path, name: str, pieces: Iterable[str]) -> str:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(pieces)
    return name


def _make_folders(folder: Path, undo: ExitStack) -> None:
    def remove(path: Path) -> None:
        with suppress(OSError):
            path.rmdir()

    for path in (*reversed(folder.parents), folder):
        if not os.path.lexists(path):
            path.mkdir()
            undo.callback(remove, path)
