"""Errors whose message is written for the user. The command line prints it without a traceback."""


class TunerError(Exception):
    """The work failed, or nothing matched."""

    exit_status = 1


class UsageError(TunerError):
    """A bad option, argument or file."""

    exit_status = 2


class Unsupported(TunerError):
    """A valid case that this kernel or adapter cannot run."""


class DatabaseError(TunerError):
    """The database cannot be used, so no further case is worth starting."""


class NoWinner(TunerError):
    """Every config has failed."""
