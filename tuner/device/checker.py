"""Compares an output with its reference on the GPU."""

import struct
from dataclasses import replace
from pathlib import Path

from tuner.device.gpu import Buffer, Gpu
from tuner.device.protocol import Region
from tuner.device.runs import MAX_CHECKS, NOTES_BYTES, POISON, Comparison, Expectation
from tuner.model.plan import Binding, Pass

_WGSL = Path(__file__).with_name("check.wgsl").read_text()
_READ = ("output", "expected", "absolute", "rule")
_BINDINGS = (*(Binding(i, name, "read") for i, name in enumerate(_READ)), Binding(4, "found", "read_write"))
_FOUND_BYTES = 32
_RESULT = struct.Struct(f"<IIfff12x{NOTES_BYTES}s")
_ELEMENTS_PER_GROUP = 2048
_MAX_GROUPS = 8192


class Checker:
    """Holds one output buffer to one expectation."""

    def __init__(self, gpu: Gpu, output: Buffer, expectation: Expectation) -> None:
        self._gpu = gpu
        bounds = memoryview(expectation.absolute).nbytes // 4
        self.buffers = {
            "expected": gpu.upload(expectation.values),
            "absolute": gpu.upload(expectation.absolute),
            "rule": gpu.upload(struct.pack("<IIfI", expectation.count, bounds, expectation.relative, POISON)),
            "found": gpu.buffer(_FOUND_BYTES),
            "results": gpu.buffer(_RESULT.size * MAX_CHECKS),
        }
        constants = {"HALF": float(expectation.half), "BIT_EXACT": float(expectation.bit_exact)}
        groups = min(_MAX_GROUPS, expectation.count // _ELEMENTS_PER_GROUP + 1)
        compare = Pass(_WGSL, _BINDINGS, (groups, 1, 1), constants | {"REPORT": 0.0})
        report = replace(compare, grid=(1, 1, 1), constants=constants | {"REPORT": 1.0})
        self._dispatches = [gpu.bind(step, self.buffers | {"output": output}) for step in (compare, report)]

    def record(self, number: int, watch: Buffer | None = None) -> None:
        """Checks the output as it will be after the steps so far, as result `number`."""
        gpu, start = self._gpu, number * _RESULT.size
        found, results = self.buffers["found"], self.buffers["results"].id
        gpu.clear(found.whole)
        gpu.compute(self._dispatches)
        gpu.copy(found.whole, results, start)
        if watch:
            gpu.copy((watch.id, 0, NOTES_BYTES), results, start + _FOUND_BYTES)

    def results(self, count: int) -> Region:
        """Where the first `count` lie."""
        return self.buffers["results"].id, 0, count * _RESULT.size


def comparisons(results: memoryview) -> list[Comparison]:
    return [
        Comparison(error, bad, bad and ~first & 0xFFFFFFFF, got, expected, notes)
        for bad, first, error, got, expected, notes in _RESULT.iter_unpack(results)
    ]
