"""The study: proposing, verifying, timing and choosing configs."""
