"""Configs for calls and adapters that were never tuned."""
