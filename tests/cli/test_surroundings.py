"""Commands with misplaced passwords, broken streams, and paths that lead nowhere or to the database."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tuner.cli.passwords import concealed, revealed
from tuner.errors import UsageError
from tuner.store.database import Database
from tuner.store.location import clear_of_databases

GUESS = "best --op Exp --shape 4"
STUDY = "study --spec Exp.json --all --trials 1"


@pytest.fixture
def shell(tmp_path):
    """Runs a shell line in the test's folder, where `tuner` is the real command."""
    tensor = {"dtype": "float32", "shape": [8]}
    cases = [{"name": name, "inputs": {"x": tensor}, "outputs": {"y": tensor}} for name in ("one", "two")]
    (tmp_path / "Exp.json").write_text(json.dumps({"cases": cases}))
    np.save(tmp_path / "x.npy", np.float32([0]))
    (tmp_path / "loop").symlink_to("loop")
    # Root reads any folder until it gives that right up.
    humble = "setpriv --bounding-set=-dac_override,-dac_read_search" if os.geteuid() == 0 else ""

    def run(line, status):
        done = subprocess.run(
            ["sh", "-c", f'tuner() {{ {humble} "$0" -m tuner "$@"; }}; {line}', sys.executable],
            cwd=tmp_path,
            env=os.environ | {"TUNER_DB": str(tmp_path / "tuner.db")},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert "Traceback" not in done.stderr and done.returncode == status, done.stderr
        return done

    return run


@pytest.mark.parametrize(
    "line",
    [
        "best URL",
        "export URL --out here",
        "export --out=URL",
        "serve URL",
        "URL best",
        "trials one --limits URL",
        "best --dbb=URL",
        "study --adapter --db URL",
        "cases -- --db=URL",
        "db merge other.db URL",
        "new URL",
    ],
)
def test_a_misplaced_password_is_not_repeated(shell, postgres, tmp_path, line):
    done = shell("tuner " + line.replace("URL", f"postgresql://me:Xyzzy@127.0.0.1:{postgres.port}/name"), 2)
    assert done.stderr and "Xyzzy" not in done.stdout + done.stderr
    assert not list(tmp_path.glob("postgres*"))


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:Xyzzy@db/name",
        "POSTGRES+psycopg://me:Xy/z@zy@db",
        "postgresql://db/name?sslpassword=Xyzzy",
        "postgresql:/me:Xyzzy@db",
        "mysql://me:Xyzzy@db",
        "host=db password = Xyzzy",
        "me:Xyzzy@db/name",
        "me:Xyzzy@db:5432",
    ],
)
def test_an_address_is_refused_or_hidden_until_it_is_opened(address):
    with pytest.raises(UsageError, match="with --db"):
        concealed(["best", address])
    _, _, hidden, joined = concealed(["best", "--db", address, f"--db={address}"])
    assert "Xy" not in hidden + joined
    assert revealed(hidden) == revealed(joined.removeprefix("--db=")) == address


def test_ordinary_arguments_pass():
    arguments = ["conv:1@0a1b2c3d", "x:0=1", "me@home/a.db", "C:\\me@home\\a.db", "/srv/postgres/specs"]
    assert concealed(arguments) == arguments


@pytest.mark.parametrize("line", [GUESS, f"{GUESS} --json", "--help", "--version"])
@pytest.mark.parametrize(
    ("stream", "cause"), [(">/dev/full", "No space left"), (">&-", "Bad file descriptor")]
)
def test_output_that_is_lost_is_an_error(shell, line, stream, cause):
    assert f"cannot write to standard output: {cause}" in shell(f"tuner {line} {stream}", 1).stderr


@pytest.mark.parametrize(("streams", "status"), [("2>&-", 0), ("2>/dev/full", 0), ("<&- >&- 2>&-", 1)])
def test_a_study_is_stored_whatever_its_streams(shell, streams, status):
    shell(f"tuner {STUDY} {streams}", status)
    assert [row["case"] for row in json.loads(shell("tuner best --json", 0).stdout)] == ["one", "two"]


def test_a_reader_that_leaves_gets_no_message(shell):
    assert shell("tuner cases --json | true", 0).stderr == ""


@pytest.mark.parametrize(
    ("before", "path", "cause"),
    [
        ("", "'~nouser/a'", "no home folder is known for ~nouser"),
        ("", "loop/a", "Too many levels of symbolic links"),
        ("mkdir gone; cd gone; rmdir ../gone;", "a", "the current folder no longer exists"),
        ("mkdir -p -m 0 shut;", "shut/a", "Permission denied"),
    ],
)
def test_a_path_that_leads_nowhere_is_named(shell, tmp_path, before, path, cause):
    lines = [
        "best --db %s",
        "cases --spec %s",
        "cases --kernel %s",
        "export --out %s",
        "report --out %s",
        "new %s",
    ]
    lines += [
        f"import %s --out {tmp_path}/out",
        "db merge %s",
        f"run Exp --input x=%s --output y={tmp_path}/y",
    ]
    for line in lines:
        assert cause in shell(f"{before} tuner {line % path}", 2).stderr, line


def test_a_deleted_current_folder_does_not_matter_to_absolute_paths(shell, tmp_path):
    shell(f"mkdir gone; cd gone; rmdir ../gone; tuner study --spec {tmp_path} one --trials 1", 0)


def test_an_unreadable_folder_does_not_hide_the_other_specs(shell):
    done = shell("mkdir -m 0 shut; tuner cases --spec .", 2)
    assert "shut: Permission denied" in done.stderr and "one" in done.stdout


@pytest.mark.parametrize(
    "line",
    [
        "run Exp --input x=x.npy --output y=tuner.db",
        "report --out tuner.db-journal",
        "export --out tuner.db-journal",
        "import x.npy --out tuner.db-wal",
        "new tuner.db-journal",
    ],
)
def test_no_command_writes_over_the_database(shell, tmp_path, line):
    Database(tmp_path / "tuner.db").close()
    before = (tmp_path / "tuner.db").read_bytes()
    assert "nothing was written" in shell(f"tuner {line}", 2).stderr
    assert [path.read_bytes() for path in tmp_path.glob("tuner.db*")] == [before]


def test_every_way_to_a_database_is_refused(tmp_path):
    Database(tmp_path / "other.db").close()
    (tmp_path / "soft").symlink_to("new.db")
    (tmp_path / "hard").hardlink_to(tmp_path / "other.db")
    for name in ("new.db", "new.db-journal/a", "soft", "other.db", "other.db-wal", "hard"):
        with pytest.raises(UsageError, match="nothing was written"):
            clear_of_databases(tmp_path / name, tmp_path / "new.db")
    for name in ("new.db.npy", "notes-journal", "."):
        assert clear_of_databases(tmp_path / name, tmp_path / "new.db") == tmp_path / name
