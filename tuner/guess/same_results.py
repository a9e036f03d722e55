"""Whether two calls mean the same to a kernel's reference."""

import numpy as np

from tuner.errors import TunerError
from tuner.kernel.loading import LoadedKernel
from tuner.kernel.outputs import by_reference
from tuner.model.case import Case
from tuner.spec.data import generate_inputs

# Another shape may change the order of a float64 sum.
_ROUNDING = 1e-9


def same_results(loaded: LoadedKernel, case: Case, other: Case) -> bool:
    """On the same elements in each call's own shapes. False where the reference refuses either."""
    try:
        data = generate_inputs(case)
        reshaped = {name: values.reshape(other.inputs[name].shape) for name, values in data.items()}
        ours = by_reference(loaded, case, case.outputs, data)
        theirs = by_reference(loaded, other, other.outputs, reshaped)
    except (TunerError, ValueError):
        return False
    return all(
        name in ours
        and name in theirs
        and theirs[name].shape == tensor.shape
        and ours[name].size == tensor.count
        and np.allclose(ours[name].ravel(), theirs[name].ravel(), _ROUNDING, _ROUNDING, equal_nan=True)
        for name, tensor in other.outputs.items()
    )
