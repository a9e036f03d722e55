"""How `--db` is read, and that its password is never shown. Only the tests' own server is contacted."""

import traceback
from urllib.parse import quote

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.postgres import PASSWORD
from tuner.errors import TunerError, UsageError
from tuner.store.database import Database
from tuner.store.location import database_url, describe

SECRET = "Xyzzy"


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://me:a@Xyzzy@db/name",
        "postgresql://me:a@Xyzzy/b@db/name",
        "postgresql://me:a@Xyzzy?b@db/name",
        "postgresql://me:a@Xyzzy?b=c@db/name",
        "postgresql://me:a@b:Xyzzy@db/name",
        "postgresql://db:5432/name?password=a@Xyzzy",
        "postgresql://db/name&password=Xyzzy",
        "postgresql://db/name;Password=Xyzzy",
        "postgresql://me:Xyzzy/name",
        "postgresql://me/Xyzzy@db/name",
        "postgresql:///me:Xyzzy@db/name",
        "postgresql:/me:Xyzzy@db/name",
        "postgresql//me:Xy/Xyzzy@db/name",
        "jdbc:postgresql://db/name?password=Xyzzy",
        "'postgresql://me:Xyzzy@db/name'",
        "mysql://me:Xyzzy@db/name",
        "sqlite://me:Xyzzy@db/name",
        "me:Xyzzy@db/name",
        "host=db user=me password=Xyzzy",
    ],
)
def test_an_unclear_url_is_refused_without_being_repeated(text):
    with pytest.raises(UsageError) as caught:
        database_url(text)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@given(st.text("@:/?#&=%[] a1", max_size=5), st.text("@:/?#&=%[] a1", max_size=5))
def test_an_unescaped_password_is_understood_or_refused(before, after):
    try:
        name = describe(database_url(f"postgresql://me:{before}{SECRET}{after}@db:5432/name"))
    except UsageError:
        assert "@" in before + after
    else:
        assert name == "postgresql://me@db:5432/name"


def test_every_spelling_of_a_server_opens_it(postgres):
    name, odd = database_url(postgres.new_database()).database, "p@ss:/?#%& 'µ"
    with psycopg.connect(postgres.url(name)) as admin:
        admin.execute(psycopg.sql.SQL("CREATE ROLE odd LOGIN SUPERUSER PASSWORD {}").format(odd))
    place, escaped = f"127.0.0.1:{postgres.port}/{name}", quote(odd, safe="")
    for text in (
        f" POSTGRES://odd:{escaped}@{place}\r\n",
        f"postgresql+psycopg2://odd:{escaped}@{place}?connect_timeout=20",
        f"postgresql://odd@{place}?password={escaped}",
        f"postgresql:///{name}?host=127.0.0.1&port={postgres.port}&user=odd&password={escaped}",
    ):
        database = Database(text)
        assert database.revision() == 0
        assert "p@ss" not in database.name and "p%40ss" not in database.name
        database.close()


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("tuner:Xyzzy@{place}/postgres", "password authentication failed"),
        ("tuner@{place}/postgres?password=Xyzzy", "password authentication failed"),
        ("tuner:{right}@{place}/missing", "does not exist"),
        ("tuner:{right}@{place}/postgres?pasword=Xyzzy", "invalid connection option"),
        ("tuner:{right}@{place}/postgres?sslmode=sometimes", "invalid sslmode"),
        ("tuner:{right}@{place}/postgres?connect_timeout=soon", "connect_timeout"),
        ("tuner:{right}@/postgres?host=127.0.0.1&port=none", "bad host or port"),
    ],
)
def test_a_failed_connection_names_its_cause_and_no_password(postgres, form, cause):
    with pytest.raises(TunerError, match=cause) as caught:
        Database("postgresql://" + form.format(place=f"127.0.0.1:{postgres.port}", right=PASSWORD))
    shown = "".join(traceback.format_exception(caught.value, limit=0))
    assert SECRET not in shown and PASSWORD not in shown


def test_commands_do_not_print_the_password(postgres, cli):
    target = postgres.new_database()
    for arguments, status in (
        (["db", "upgrade", "--db", target], 0),
        (["db", "merge", target, "--json"], 0),
        (["db", "upgrade", target], 2),
    ):
        done = cli(*arguments, status=status)
        assert (output := done.stdout + done.stderr) and PASSWORD not in output


@pytest.mark.parametrize("name", ["a b?c#d%41.db", "me@home.db", "µ.db"])
def test_a_path_means_that_file(tmp_path, name):
    Database(tmp_path / "new" / name).close()
    assert [path.name for path in (tmp_path / "new").iterdir()] == [name]
    assert Database(tmp_path / "new" / name, read_only=True).revision() == 0


def test_the_option_comes_before_the_variable_and_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_DB", f"sqlite:///{tmp_path}/variable.db")
    assert describe(database_url(None)) == str(tmp_path / "variable.db")
    assert describe(database_url(tmp_path / "option.db")) == str(tmp_path / "option.db")
    with pytest.raises(UsageError, match="must be a file"):
        database_url(":memory:")
