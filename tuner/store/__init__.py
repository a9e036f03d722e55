"""The database. Reading it needs no GPU, no NumPy and no kernel code."""
