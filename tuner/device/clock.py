"""Times compute passes and reads small results back. Runs in the device process."""

import math
import time
from collections.abc import Sequence
from typing import Any

from wgpu.backends.wgpu_native._ffi import lib

from tuner.device.gpu import USAGE, Dispatch, Gpu

# WebGPU allows 4096 queries in a set.
MAX_SPANS = 2048
# Without timestamps, a batch must dwarf the half millisecond of a round trip to the host.
HOST_BATCH_US = 30e3
HOST_MAX_REPEATS = 8192


class Clock:
    """Collects timed passes. `read` submits what is left and gives microseconds for one repeat of each."""

    def __init__(self, gpu: Gpu, timestamps: bool) -> None:
        self._gpu = gpu
        self.encoder: Any = gpu.device.create_command_encoder()
        self._repeats: list[int] = []
        self._host_us: list[float] = []
        self._queries = None
        if timestamps:
            self._queries = gpu.device.create_query_set(type="timestamp", count=2 * MAX_SPANS)
            self._ticks = gpu.device.create_buffer(
                size=16 * MAX_SPANS, usage=USAGE.QUERY_RESOLVE | USAGE.COPY_SRC
            )
            self._staging = gpu.device.create_buffer(
                size=16 * MAX_SPANS, usage=USAGE.MAP_READ | USAGE.COPY_DST
            )
            self._period_us = lib.wgpuQueueGetTimestampPeriod(gpu.queue._internal) / 1e3

    def submit(self) -> None:
        self._gpu.queue.submit([self.encoder.finish()])
        self.reset_encoder()

    def reset_encoder(self) -> None:
        self.encoder = self._gpu.device.create_command_encoder()

    def reset(self) -> None:
        """Forgets what was recorded before an error."""
        self.reset_encoder()
        self._repeats, self._host_us = [], []

    def span(self, dispatches: Sequence[Dispatch], repeats: int = 1, estimate_us: float = math.inf) -> None:
        if self._queries is None:
            repeats = max(repeats, min(HOST_MAX_REPEATS, int(HOST_BATCH_US / estimate_us)))
            self.submit()
            self._gpu.record(self.encoder, dispatches, repeats)
            commands = self.encoder.finish()
            self.reset_encoder()
            self._gpu.wait()
            start = time.perf_counter()
            self._gpu.queue.submit([commands])
            self._gpu.wait()
            self._host_us.append((time.perf_counter() - start) * 1e6 / repeats)
            return
        first = 2 * len(self._repeats)
        stamps = {
            "query_set": self._queries,
            "beginning_of_pass_write_index": first,
            "end_of_pass_write_index": first + 1,
        }
        self._gpu.record(self.encoder, dispatches, repeats, stamps)
        self._repeats.append(repeats)

    def read(self) -> list[float]:
        """A span of zero or less, which Metal can give, is passed on for the caller to discard."""
        repeats, host_us = self._repeats, self._host_us
        self._repeats, self._host_us = [], []
        if not repeats:
            self.submit()
            return host_us
        self.encoder.resolve_query_set(self._queries, 0, 2 * len(repeats), self._ticks, 0)
        self.encoder.copy_buffer_to_buffer(self._ticks, 0, self._staging, 0, 16 * len(repeats))
        self.submit()
        ticks = read_staging(self._staging, 16 * len(repeats)).cast("q")
        return [(ticks[2 * i + 1] - ticks[2 * i]) * self._period_us / n for i, n in enumerate(repeats)]


def read_staging(buffer: Any, size_bytes: int) -> memoryview:
    """The start of a mappable buffer, once the work submitted so far has filled it."""
    buffer.map_sync("READ_NOSYNC", 0, size_bytes)
    data: memoryview = buffer.read_mapped(0, size_bytes)
    buffer.unmap()
    return data
