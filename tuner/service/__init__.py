"""Tuning on a schedule and across machines, and the HTTP service."""
