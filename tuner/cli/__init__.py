"""The `tuner` command. A command parses options, calls one function and prints."""

import io
import os
import signal
import sys
from importlib import import_module

from tuner.errors import TunerError

INTERRUPTED_STATUS = 128 + signal.SIGINT
_interrupted = False


def _interrupt(*_: object) -> None:
    global _interrupted
    _interrupted = True
    # In a finaliser Python would print the interrupt and carry on. In a clean-up, libraries log it.
    sys.unraisablehook = lambda _: os._exit(INTERRUPTED_STATUS)
    if disable_logging := getattr(sys.modules.get("logging"), "disable", None):
        disable_logging()
    raise KeyboardInterrupt


def _run() -> int:
    # Importing a module adds its commands, and `--help` lists them in this order.
    for commands in ("tuning", "looking", "authoring", "export", "nightly", "fleet", "web", "database"):
        import_module(f"tuner.cli.{commands}")

    from tuner.cli.app import app
    from tuner.cli.output import say

    try:
        app(prog_name="tuner")
    except SystemExit as stop:
        return int(stop.code or 0)
    except TunerError as error:
        if _interrupted:
            raise
        say(f"error: {error}")
        return error.exit_status
    return 0


def main() -> None:
    try:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _interrupt)
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                # Cron's locale has no µ.
                stream.reconfigure(errors="backslashreplace")
        status = _run()
        try:
            sys.stdout.flush()
        except OSError:
            status = status or 1
        # All is stored by now. A normal exit would wait for reference threads and free gigabytes one by one.
        os._exit(status)
    except BaseException:
        # An import that is interrupted can fail with any exception.
        if _interrupted:
            os._exit(INTERRUPTED_STATUS)
        raise
