import patches  # noqa: F401
