"""Version numbers, in a module of their own so that reading them imports nothing."""

VERSION = "0.1.0"

# Raise it with any change to what a winner must pass. Winners of an earlier version are stale.
CHECKER_VERSION = 2
# Raise it whenever a spec's recipe gives other bytes, since verdicts depend on those.
GENERATOR_VERSION = 1
