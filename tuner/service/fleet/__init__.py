"""Workers on several machines that share one PostgreSQL database and its job queue."""

# A worker beats every second. One that is silent for this long counts as dead.
LOST_AFTER_S = 30.0
