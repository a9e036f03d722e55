"""Data for the inputs of an imported case, since a model has none for its activations."""

import math
from dataclasses import replace

from tuner.kernel.interface import Kernel
from tuner.model.case import Case
from tuner.model.dtypes import DTYPES
from tuner.onnx.probe import ORDINARY, Probe
from tuner.spec.document import json_number
from tuner.spec.recipe import Recipe

_POSITIVE = (0.5, 2.0)
_INTEGERS = (0, 99)
_BOTH_SIGNS = (-2.0, 2.0)
# No draw of the default normal data gets this far from zero.
_NORMAL_REACH = 8
_DOUBTFUL = (-0.9, 0.0)


def with_data(case: Case, kernel: Kernel) -> Case:
    """Inputs that have no values yet get the default data, unless the kernel does not take it."""
    # An index must lie within its axis at the smallest sizes too.
    smallest = (
        case.at({name: max(1, low) for name, low in case.range.smallest.items()}) if case.range else case
    )
    inputs = {
        name: tensor
        if tensor.data
        else replace(tensor, data=_recipe((case if tensor.is_float else smallest).plain, kernel, name))
        for name, tensor in case.inputs.items()
    }
    return replace(case, inputs=inputs)


def _recipe(case: Case, kernel: Kernel, name: str) -> Recipe:
    lowest, highest = kernel.domain.get(name, (-math.inf, math.inf))
    if not case.inputs[name].is_float:
        return _integers(case, kernel, name, lowest, highest)
    ends = kernel.import_hints.ranges.get(name) or (
        _POSITIVE if _needs_positive(Probe(kernel, case), name) else None
    )
    if ends is None and lowest <= -_NORMAL_REACH and highest >= _NORMAL_REACH:
        return {}
    low, high = ends or _BOTH_SIGNS
    # The range moves into the domain, and shrinks only where that is narrower.
    width = min(high - low, highest - lowest)
    low = max(lowest, min(low, highest - width))
    return {
        "kind": "uniform",
        "seed": 1,
        "scale": json_number(float(width)),
        "offset": json_number(float(low)),
    }


def _integers(case: Case, kernel: Kernel, name: str, lowest: float, highest: float) -> Recipe:
    ends = kernel.import_hints.ranges.get(name) or _integer_ends(Probe(kernel, case), name)
    if ends is None and (lowest, highest) == (-math.inf, math.inf):
        return {}
    least, most = DTYPES[case.inputs[name].dtype].ends
    low, high = ends or _INTEGERS
    # As for floats, the range moves into the domain. It then keeps to the dtype's.
    width = high - low
    low = max(lowest, min(low, highest - width))
    first, last = (
        min(max(end, least), most) for end in (math.ceil(low), math.floor(min(highest, low + width)))
    )
    return {"kind": "randint", "seed": 1, "min": first, "max": max(first, last) + 1}


def _integer_ends(probe: Probe, name: str) -> tuple[int, int] | None:
    """Of an index or a divisor."""
    if probe.takes(name, 1, divides=True) and not probe.takes(name, 0, divides=True):
        return 1, _INTEGERS[1]
    if not probe.takes(name, 0) or probe.takes(name, len(probe.stand_ins)):
        return None
    return 0, max(
        size for size, small in probe.stand_ins.items() if size and probe.takes(name, small - 1)
    ) - 1


def _needs_positive(probe: Probe, name: str) -> bool:
    """Whether the reference is finite on positive data, but not once this input holds zero or less."""
    return probe.takes(name, ORDINARY) and not all(probe.takes(name, value) for value in _DOUBTFUL)
