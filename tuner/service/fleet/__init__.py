"""Workers on several machines that share one PostgreSQL database and its job queue."""
