"""Decides whether a Plan is right: its inputs, the right answers, and the runs that it must pass."""
