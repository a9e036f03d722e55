"""The kernel that wakes a card and, as the canary, shows whether it is awake."""

from pathlib import Path

from tuner.model.plan import Binding, Pass

_WGSL = Path(__file__).with_suffix(".wgsl").read_text()
# About 0.1 ms at 2 GHz.
CANARY_STEPS = 3000


def busy_loop(buffer: str, steps: int) -> Pass:
    """Binding `buffer` for writing orders the pass with the others that write it."""
    return Pass(_WGSL, (Binding(0, buffer, "read_write"),), (1, 1, 1), {"STEPS": steps})
