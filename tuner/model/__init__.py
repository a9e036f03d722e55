"""Cases, Plans, adapters, results and their ids, as plain data. Nothing here imports NumPy."""
