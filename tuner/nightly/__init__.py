"""Keeps winners true over time."""
