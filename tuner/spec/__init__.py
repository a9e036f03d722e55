"""Spec files, and the cases that they describe."""
