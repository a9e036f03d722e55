"""Turns `--db` into a URL, and keeps its password out of every message."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from platformdirs import user_data_path
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from tuner.errors import UsageError

_DRIVERS = {"sqlite": "sqlite", "postgresql": "postgresql+psycopg", "postgres": "postgresql+psycopg"}
_FORMS = "give a file's path or postgresql://USER:PASSWORD@HOST:PORT/NAME, with any @ in the password as %40"


def database_url(target: str | Path | None) -> URL:
    """`target`, else $TUNER_DB, else a SQLite file in the user's data folder."""
    text = str(
        target or os.environ.get("TUNER_DB") or user_data_path("tuner", appauthor=False) / "tuner.db"
    ).strip()
    # The messages do not repeat the text: where it cannot be parsed, the password cannot be found in it.
    if "://" not in text:
        if re.search(r"(?i)\b(password|dbname)\s*=|^postgres(ql)?\b.*[:@]|:[^/\\]*@", text):
            raise UsageError(f"the database is neither a path nor a URL; {_FORMS}")
        return _sqlite(text)
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise UsageError(f"the database URL cannot be read; {_FORMS}") from None
    backend = url.get_backend_name().lower()
    if backend not in _DRIVERS or (backend != "sqlite" and "@" in f"{url.host}{url.database}"):
        raise UsageError(f"the database URL is not one for SQLite or PostgreSQL; {_FORMS}")
    return _sqlite(url.database or "") if backend == "sqlite" else url.set(drivername=_DRIVERS[backend])


def _sqlite(path: str) -> URL:
    if path in ("", ":memory:"):
        raise UsageError("the database must be a file, or the results would be lost")
    return URL.create("sqlite", database=str(Path(path).expanduser().resolve()))


def describe(url: URL) -> str:
    if url.drivername == "sqlite":
        return str(url.database)
    return URL.create("postgresql", url.username, None, url.host, url.port, url.database).render_as_string()


def scrubbed(message: str, url: URL) -> str:
    options = url.normalized_query
    for secret in filter(None, [url.password, *options.get("password", ()), *options.get("sslpassword", ())]):
        # Whole words only: a password such as "a" must not shred the message, nor be given away by that.
        for form in {secret, quote(secret, safe="")}:
            message = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", "***", message)
    return message
