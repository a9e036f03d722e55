"""An export replaces the last one whole or not at all, and touches nothing else."""

import errno
from pathlib import Path

import pytest

from tests.export.support import H100, case_of, contents, store
from tuner.errors import TunerError, UsageError
from tuner.export.folder import replace_export

OLD = [("shaders/a.wgsl", ["a"]), ("shaders/kept.wgsl", ["kept"]), ("manifest.json", ["old"])]
NEW = [
    ("shaders/b.wgsl", ["b"]),
    ("shaders/kept.wgsl", ["kept"]),
    ("more/c", ["c"]),
    ("manifest.json", ["new"]),
]
OWN = {".git/HEAD": b"ref", "README.md": b"mine", "shaders/mine.wgsl": b"mine too"}


def add(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def test_only_the_earlier_export_is_replaced(out, tmp_path):
    for folder in (out, tmp_path / "fresh"):
        add(folder, OWN)
        replace_export(folder, "csv", [("trials.csv", ["a,b"])])
    replace_export(out, "bundle", OLD)
    unchanged = (out / "shaders/kept.wgsl").stat().st_ino
    for folder in (out, tmp_path / "fresh"):
        replace_export(folder, "bundle", NEW)
    assert contents(out) == contents(tmp_path / "fresh")
    assert contents(out).items() >= {**OWN, "trials.csv": b"a,b", "manifest.json": b"new"}.items()
    assert (out / "shaders/kept.wgsl").stat().st_ino == unchanged


@pytest.mark.parametrize("name", ["manifest.json", "manifest.json/inside", "shaders"])
def test_a_users_file_in_the_way_stops_it(out, name):
    add(out, {name: b"a web app's own"})
    before = contents(out)
    with pytest.raises(TunerError, match=name.partition("/")[0]):
        replace_export(out, "bundle", NEW)
    assert contents(out) == before


def test_a_failure_at_any_step_leaves_the_old_export(out, monkeypatch):
    replace_export(out, "bundle", OLD)
    before, steps = contents(out), []

    def failing(real):
        def step(*arguments, **options):
            if arguments[0].is_relative_to(out):
                steps.append(arguments)
                if len(steps) == fail_at:
                    raise OSError(errno.ENOSPC, "No space left on device")
            return real(*arguments, **options)

        return step

    for name in ("open", "replace", "unlink"):
        monkeypatch.setattr(Path, name, failing(getattr(Path, name)))
    for fail_at in range(1, 100):
        steps.clear()
        try:
            replace_export(out, "bundle", NEW)
            break
        except TunerError as error:
            assert "No space left" in str(error)
            assert contents(out) == before, fail_at
    monkeypatch.undo()
    assert fail_at > 10
    assert (out / "manifest.json").read_text() == "new"


def test_an_interrupted_first_export_leaves_nothing(out):
    def files():
        yield OLD[0]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        replace_export(out / "deep", "bundle", files())
    assert not out.exists()


def test_the_list_survives_git_and_names_nothing_outside(out, tmp_path):
    replace_export(out, "bundle", OLD)
    add(out, OWN | {".tuner-export.partial/new/left": b"by a killed export"})
    add(tmp_path, {"elsewhere/file": b"mine"})
    (out / "link").symlink_to(tmp_path / "elsewhere")
    record = out / ".tuner-export-bundle"
    strays = ["<<<<<<< HEAD", "../elsewhere/file", str(tmp_path / "elsewhere/file"), "link/file", ".git/HEAD"]
    record.write_bytes("\r\n".join(record.read_text().splitlines() + strays).encode("utf-8-sig"))
    replace_export(out, "bundle", NEW)
    assert (tmp_path / "elsewhere/file").exists() and (out / ".git/HEAD").exists()
    assert not (out / "shaders/a.wgsl").exists() and not (out / ".tuner-export.partial").exists()


def test_the_current_folder_a_link_and_a_file(tuner, out, tmp_path, monkeypatch):
    store(tuner, H100, "exp", case_of("Exp", [8]), [({}, 10)])
    add(out, OWN)
    monkeypatch.chdir(out)
    tuner.export(".")
    first = contents(out)
    assert "manifest.json" in first
    (tmp_path / "link").symlink_to(out)
    (out / "manifest.json").unlink()
    tuner.export(tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and contents(out) == first
    with pytest.raises(UsageError, match="not a folder"):
        tuner.export("README.md")
