"""Compares an output with its reference on the GPU. Runs in the device process."""

import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner.device.clock import read_staging
from tuner.device.gpu import USAGE, Gpu, Range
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
    def __init__(self, gpu: Gpu, output: Range, expectation: Expectation) -> None:
        self._gpu = gpu
        bounds = memoryview(expectation.absolute).nbytes // 4
        self._buffers = {
            "output": output,
            "expected": gpu.upload(expectation.values),
            "absolute": gpu.upload(expectation.absolute),
            "rule": gpu.upload(struct.pack("<IIfI", expectation.count, bounds, expectation.relative, POISON)),
            "found": gpu.buffer(_FOUND_BYTES),
        }
        constants = {"HALF": float(expectation.half), "BIT_EXACT": float(expectation.bit_exact)}
        groups = min(_MAX_GROUPS, expectation.count // _ELEMENTS_PER_GROUP + 1)
        compare = Pass(_WGSL, _BINDINGS, (groups, 1, 1), constants | {"REPORT": 0.0})
        self._passes = compare, replace(compare, grid=(1, 1, 1), constants=constants | {"REPORT": 1.0})
        for step in self._passes:
            gpu.compile(step)
        self._staging = gpu.device.create_buffer(
            size=_RESULT.size * MAX_CHECKS, usage=USAGE.MAP_READ | USAGE.COPY_DST
        )
        self._watched: dict[int, bool] = {}

    def record(self, encoder: Any, number: int, watch: Range | None = None) -> None:
        """Checks the output as it will be at this point of the encoder, as result `number`."""
        found, start = self._buffers["found"][0], number * _RESULT.size
        encoder.clear_buffer(found)
        self._gpu.record(encoder, [self._gpu.bind(step, self._buffers) for step in self._passes])
        encoder.copy_buffer_to_buffer(found, 0, self._staging, start, _FOUND_BYTES)
        if watch:
            encoder.copy_buffer_to_buffer(watch[0], 0, self._staging, start + _FOUND_BYTES, NOTES_BYTES)
        self._watched[number] = watch is not None

    def read(self, count: int) -> list[Comparison]:
        results = enumerate(_RESULT.iter_unpack(read_staging(self._staging, count * _RESULT.size)))
        return [
            Comparison(error, bad, bad and ~first & 0xFFFFFFFF, got, expected, notes * self._watched[number])
            for number, (bad, first, error, got, expected, notes) in results
        ]
