"""Buffers, pipelines and dispatches on one wgpu device. Runs in the device process."""

import os
import struct
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import wgpu

from tuner.device.runs import POISON, Bytes, CompileError
from tuner.device.wgpu_engine.discovery import FEATURES
from tuner.model.adapter import Adapter
from tuner.model.plan import Binding, Grid, Pass, padded

USAGE = wgpu.BufferUsage
_STORAGE = USAGE.STORAGE | USAGE.COPY_SRC | USAGE.COPY_DST
_FILL_BYTES = 8 << 20

Dispatch = tuple[Any, Any, Grid]
"""A pipeline, its bind group and its grid."""
Range = tuple[Any, int]
"""A buffer, and how many of its bytes are bound."""


class Gpu:
    def __init__(self, adapter: Adapter, handle: Any) -> None:
        features = [native for name, native in FEATURES.items() if name in adapter.features]
        self.device = handle.request_device_sync(required_features=features)
        self.queue = self.device.queue
        self._compilers = ThreadPoolExecutor(os.cpu_count())
        self._urgent_compilers = ThreadPoolExecutor(os.cpu_count())
        self._pipelines: dict[object, Future[Any]] = {}
        self._fills: dict[int, Any] = {}
        self._groups: dict[object, Any] = {}
        self._layouts: dict[object, tuple[Any, Any]] = {}

    def buffer(self, size_bytes: int) -> Range:
        return self.device.create_buffer(size=size_bytes, usage=_STORAGE), size_bytes

    def upload(self, data: Bytes) -> Range:
        """A buffer that holds `data`, padded with poison."""
        view = memoryview(data)
        target = self.buffer(padded(view.nbytes))
        if whole := view.nbytes // 16 * 16:
            self.queue.write_buffer(target[0], 0, view[:whole])
        if whole < target[1]:
            self.pad(target, bytes(view[whole:]), POISON)
        return target

    def pad(self, target: Range, tail: bytes, word: int) -> None:
        """Writes a buffer's last 16 bytes: the end of its data, and then the word."""
        self.queue.write_buffer(target[0], target[1] - 16, tail + (struct.pack("<I", word) * 4)[len(tail) :])

    def fill(self, encoder: Any, target: Range, word: int) -> None:
        buffer, size_bytes = target
        if not word:
            return encoder.clear_buffer(buffer, 0, size_bytes)  # type: ignore[no-any-return]
        if word not in self._fills:
            self._fills[word] = self.upload(struct.pack("<I", word) * (_FILL_BYTES // 4))[0]
        for start in range(0, size_bytes, _FILL_BYTES):
            part_bytes = min(_FILL_BYTES, size_bytes - start)
            encoder.copy_buffer_to_buffer(self._fills[word], 0, buffer, start, part_bytes)

    def compile(self, step: Pass, *, urgent: bool = False) -> Future[Any]:
        """Starts compiling in a thread, once for each distinct shader. `urgent` skips the queue."""
        key = (step.shader_id, step.zeroed is None, tuple(step.constants.items()))
        # Taken out and put back, so that the dictionary is in the order of use.
        pipeline = self._pipelines.pop(key, None)
        if pipeline is None or (urgent and pipeline.cancel()):
            threads = self._urgent_compilers if urgent else self._compilers
            pipeline = threads.submit(self._pipeline, step, self._layout(step.bindings)[1])
        self._pipelines[key] = pipeline
        return pipeline

    def _pipeline(self, step: Pass, layout: Any) -> Any:
        try:
            module = self.device.create_shader_module(code=step.zeroed or step.wgsl)
            stage = {"module": module, "entry_point": "main", "constants": dict(step.constants)}
            return self.device.create_compute_pipeline(layout=layout, compute=stage)
        except (wgpu.GPUError, wgpu.GPUPipelineError) as error:
            raise CompileError(error.message.strip()) from None

    def _layout(self, bindings: Sequence[Binding]) -> tuple[Any, Any]:
        key = tuple((binding.index, binding.access) for binding in bindings)
        if key not in self._layouts:
            kinds = {"read": "read-only-storage", "read_write": "storage"}
            group = self.device.create_bind_group_layout(
                entries=[
                    {
                        "binding": index,
                        "visibility": wgpu.ShaderStage.COMPUTE,
                        "buffer": {"type": kinds[access]},
                    }
                    for index, access in key
                ]
            )
            self._layouts[key] = group, self.device.create_pipeline_layout(bind_group_layouts=[group])
        return self._layouts[key]

    def bind(self, step: Pass, buffers: Mapping[str, Range]) -> Dispatch:
        ranges = [buffers[binding.buffer] for binding in step.bindings]
        key = (step.bindings, *ranges)
        if key not in self._groups:
            entries = [
                {"binding": binding.index, "resource": {"buffer": buffer, "offset": 0, "size": size_bytes}}
                for binding, (buffer, size_bytes) in zip(step.bindings, ranges, strict=True)
            ]
            layout = self._layout(step.bindings)[0]
            self._groups[key] = self.device.create_bind_group(layout=layout, entries=entries)
        return self.compile(step, urgent=True).result(), self._groups[key], step.grid

    def record(
        self, encoder: Any, dispatches: Sequence[Dispatch], repeats: int = 1, stamps: Any = None
    ) -> None:
        """One compute pass that runs `dispatches` in order, `repeats` times."""
        compute = encoder.begin_compute_pass(timestamp_writes=stamps)
        for repeat in range(repeats):
            for pipeline, group, grid in dispatches:
                if repeat == 0 or len(dispatches) > 1:
                    compute.set_pipeline(pipeline)
                    compute.set_bind_group(0, group)
                compute.dispatch_workgroups(*grid)
        compute.end()

    def wait(self) -> None:
        self.queue.on_submitted_work_done_sync()

    def forget_bindings(self) -> None:
        """Bind groups keep their buffers alive."""
        self._groups.clear()

    def forget_pipelines(self, keep: int) -> None:
        """Drops all but the `keep` that were used last."""
        for key in list(self._pipelines)[:-keep]:
            self._pipelines.pop(key).cancel()
