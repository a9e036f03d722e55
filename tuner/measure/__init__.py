"""Finds out whether a Plan is right and how long it takes. It chooses no configs."""
