"""Compares a whole read-back output with the reference in NumPy, so that the GPU is not the only witness."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tuner.device.runs import POISON, UNCHECKED, Bytes, Comparison
from tuner.kernel.interface import Array
from tuner.measure.verify.answers import Answer

# Small enough that the temporaries stay in the CPU's cache.
_CHUNK = 1 << 17


def check_on_host(output: Bytes, dtype: str, answer: Answer) -> Comparison:
    expected = answer.expected
    assert expected is not None
    got = np.frombuffer(output, dtype, expected.size)
    absolute = np.broadcast_to(answer.absolute, expected.shape)

    def part(start: int) -> tuple[float, Array]:
        window = slice(start, start + _CHUNK)
        error, good = _judge(got[window], expected[window], absolute[window], answer.relative)
        return error, start + np.flatnonzero(~good)

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        parts = list(pool.map(part, range(0, expected.size, _CHUNK)))
    error = max((error for error, _ in parts), default=0.0)
    bad = [indices for _, indices in parts if indices.size]
    if not bad:
        return Comparison(error)
    first = int(bad[0][0])
    return Comparison(error, sum(map(len, bad)), first, float(got[first]), float(expected[first]))


def _judge(got: Array, expected: Array, absolute: Array, relative: float) -> tuple[float, Array]:
    """The largest finite error, and which elements are good."""
    bits = got.view(f"u{got.itemsize}")
    if expected.dtype == got.dtype:
        return 0.0, bits == expected.view(bits.dtype)
    with np.errstate(all="ignore"):
        error = np.abs(got - expected)
        allowed = absolute + relative * np.abs(expected)
        unchecked = absolute == UNCHECKED
        finite = np.isfinite(error) & ~unchecked
        if finite.all():
            return float(error.max()), error <= allowed
        unwritten = bits == POISON & np.iinfo(bits.dtype).max
        both_nan = np.isnan(got) & np.isnan(expected) & ~unwritten
        beyond = np.isinf(expected) | (np.abs(expected) + allowed > float(np.finfo(got.dtype).max))
        overflowed = (got == np.copysign(np.inf, expected)) & beyond
        good = (finite & (error <= allowed)) | both_nan | overflowed | unchecked
        return float(error[finite].max(initial=0)), good
