"""Runs an op on the user's arrays."""
