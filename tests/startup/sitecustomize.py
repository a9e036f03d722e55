import own_locks  # noqa: F401
