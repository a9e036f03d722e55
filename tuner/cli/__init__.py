"""The `tuner` command. A command parses options, calls one function and prints."""

import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module

from tuner.cli.output import say
from tuner.cli.streams import guard_streams
from tuner.errors import TunerError

INTERRUPTED_STATUS = 128 + signal.SIGINT
# Imports make many objects and little garbage. At Python's 700, collecting takes a seventh of a short study.
OBJECTS_PER_COLLECTION = 50_000
_interrupted = False


def _interrupt(*_: object) -> None:
    global _interrupted
    _interrupted = True
    # In a finaliser Python would print the interrupt and carry on. In a clean-up, libraries log it.
    sys.unraisablehook = lambda _: os._exit(INTERRUPTED_STATUS)
    if disable_logging := getattr(sys.modules.get("logging"), "disable", None):
        disable_logging()
    raise KeyboardInterrupt


def _terminate(number: int, _: object) -> None:
    if close_untidy := getattr(sys.modules.get("tuner.device.child"), "close_untidy", None):
        close_untidy()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _run() -> int:
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    # Importing a module adds its commands, and `--help` lists them in this order.
    modules = (
        "tuning",
        "invite",
        "queries",
        "authoring",
        "importing",
        "export",
        "nightly",
        "fleet",
        "web",
        "database",
    )
    for commands in modules:
        import_module(f"tuner.cli.{commands}")

    from tuner.cli.app import app
    from tuner.cli.passwords import concealed

    try:
        sys.argv[1:] = concealed(sys.argv[1:])
        app(prog_name="tuner")
    except SystemExit as stop:
        return int(stop.code or 0)
    except (TunerError, OSError) as error:
        if _interrupted:
            raise
        say(f"error: {error}")
        return error.exit_status if isinstance(error, TunerError) else 1
    return 0


def main() -> None:
    try:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _interrupt)
        for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, _terminate)
        output = guard_streams()
        status = _run()
        with suppress(BrokenPipeError):
            output.flush()
        if output.failure:
            status = status or 1
            if not isinstance(output.failure, BrokenPipeError):
                say(f"error: cannot write to standard output: {output.failure.strerror}")
        # All is stored by now. A normal exit would wait for reference threads and free gigabytes one by one.
        os._exit(status)
    except BaseException:
        # An import that is interrupted can fail with any exception.
        if _interrupted:
            os._exit(INTERRUPTED_STATUS)
        raise
