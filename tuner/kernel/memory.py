"""Whether a case's reference fits in the host's memory."""

import psutil

from tuner.errors import Unsupported
from tuner.model.case import Case

# Host memory at the peak, for each element of a case: float64 copies and temporaries.
PEAK_BYTES_PER_ELEMENT = 40


def host_bytes(case: Case) -> int:
    return PEAK_BYTES_PER_ELEMENT * sum(tensor.count for tensor in case.tensors.values())


def require_host_memory(case: Case) -> None:
    needed, available = host_bytes(case), psutil.virtual_memory().available
    if needed > available:
        raise Unsupported(
            f"its reference needs about {needed / 1e9:.1f} GB of memory; {available / 1e9:.1f} GB is free"
        )
