"""What other systems do, laid over the real wgpu and lavapipe as a device process starts."""

import math
import platform
import queue
import time
from pathlib import Path
from types import SimpleNamespace

from wgpu.backends.wgpu_native import _api, _ffi

WINDOWS_TICK_S = 0.0156


def _wrap(owner, name):
    """Replaces a method with the decorated function, which gets the real one as its first argument."""

    def install(function):
        real = getattr(owner, name)
        setattr(owner, name, lambda *arguments, **options: function(real, *arguments, **options))

    return install


def _note(log, line):
    with open(log, "a") as file:  # noqa: PTH123
        print(line, file=file)


def adapters(*changes):
    """Lists the real adapter once for each set of changes to its description."""

    @_wrap(_api.GPU, "enumerate_adapters_sync")
    def _(real, gpu):
        handles = [real(gpu)[0] for _ in changes]
        for handle, change in zip(handles, changes, strict=True):
            handle.info.update(change)
        return handles


def macos(version, name):
    platform.system, platform.mac_ver = lambda: "Darwin", lambda: (version, ("", "", ""), "x86_64")
    nothing = {"vendor": "", "description": "", "vendor_id": 0, "device_id": 0}
    adapters(nothing | {"device": name, "backend_type": "Metal"})


def windows(log):
    """A wait with a time limit lasts whole ticks. Those waits and all submits are logged."""
    platform.system = lambda: "Windows"

    class Queue(queue.SimpleQueue):
        def get(self, block=True, timeout=None):
            if timeout:
                _note(log, "tick")
                timeout = math.ceil(timeout / WINDOWS_TICK_S) * WINDOWS_TICK_S
            return super().get(block, timeout)

    queue.SimpleQueue = Queue

    @_wrap(_api.GPUQueue, "submit")
    def _(real, *arguments):
        _note(log, "submit")
        real(*arguments)


def unresolved(last, *, early_only=False, after=0):
    """A resolve leaves its `last` stamps as they were: zero at first, and later an earlier pass's.

    That begins `after` so many resolves. With `early_only`, a resolve after completion is whole.
    """
    state = SimpleNamespace(running=False, resolves=0)

    @_wrap(_api.GPUCommandEncoder, "begin_compute_pass")
    def _(real, encoder, **options):
        state.running = True
        return real(encoder, **options)

    def wait(real, *arguments):
        state.running = False
        real(*arguments)

    _wrap(_api.GPUQueue, "on_submitted_work_done_sync")(wait)
    _wrap(_api.GPUBuffer, "map_sync")(wait)

    @_wrap(_api.GPUCommandEncoder, "resolve_query_set")
    def _(real, encoder, queries, first, count, *destination):
        state.resolves += 1
        if state.resolves > after and (state.running or not early_only):
            count -= last
        if count > 0:
            real(encoder, queries, first, count, *destination)


def period(nanoseconds):
    _ffi.lib = SimpleNamespace(wgpuQueueGetTimestampPeriod=lambda queue: nanoseconds)


def slow_host(seconds):
    """Every result reaches the process late."""

    @_wrap(_api.GPUBuffer, "map_sync")
    def _(real, *arguments):
        real(*arguments)
        time.sleep(seconds)


def slow_card(factor):
    @_wrap(_api.GPUComputePassEncoder, "dispatch_workgroups")
    def _(real, *arguments):
        for _ in range(factor):
            real(*arguments)


def round_trips(log):
    def logged(real, *arguments):
        _note(log, real.__name__)
        real(*arguments)

    _wrap(_api.GPUQueue, "on_submitted_work_done_sync")(logged)
    _wrap(_api.GPUBuffer, "map_sync")(logged)


def short_of_memory(flag, size_bytes):
    """If the file `flag` exists, a buffer of this size fails in the way of wgpu, and removes the file."""

    @_wrap(_api.GPUDevice, "create_buffer")
    def _(real, device, **options):
        if options["size"] == size_bytes and Path(flag).exists():
            Path(flag).unlink()
            raise _api.GPUValidationError("In wgpuDeviceCreateBuffer: Not enough memory left.")
        return real(device, **options)


def room_for(count, size_bytes):
    """No more than so many buffers of this size can be made, however many are freed."""
    made = []

    @_wrap(_api.GPUDevice, "create_buffer")
    def _(real, device, **options):
        made.append(options["size"])
        if options["size"] == size_bytes and made.count(size_bytes) > count:
            raise _api.GPUValidationError("In wgpuDeviceCreateBuffer: Not enough memory left.")
        return real(device, **options)
