"""Reading a case's attributes."""

import numpy as np


def finite_f32(name: str, value: object) -> float:
    """An attribute as the finite f32 that a shader gets."""
    if not isinstance(value, int | float) or not abs(value) <= float(np.finfo(np.float32).max):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    return float(np.float32(value))
