"""The `tuner` command. A command parses options, calls one function and prints."""

import io
import os
import sys

from tuner.cli import authoring, database, export, fleet, looking, nightly, tuning, web  # noqa: F401
from tuner.cli.app import app
from tuner.cli.output import say
from tuner.errors import TunerError


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Cron's locale has no µ.
            stream.reconfigure(errors="backslashreplace")
    status = 0
    try:
        app(prog_name="tuner")
    except SystemExit as stop:
        status = int(stop.code or 0)
    except TunerError as error:
        say(f"error: {error}")
        status = error.exit_status
    try:
        sys.stdout.flush()
    except OSError:
        status = status or 1
    # All is stored by now. A normal exit would wait for reference threads and free gigabytes one by one.
    os._exit(status)
