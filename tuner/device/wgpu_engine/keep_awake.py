"""Keeps a card's clocks up while the host is busy. Runs in the device process.

A card that idles for a second or two drops to a fraction of its clock, and sparse work leaves it there.
"""

import platform
import time
from collections.abc import Callable
from functools import cached_property

from tuner.device.busy_loop import CANARY_STEPS, busy_loop
from tuner.device.gpu import Dispatch, Gpu

# An H100 wakes after 0.2 to 0.5 s of dense work.
WAKE_S = 0.5
# How long to listen for a request while a beat runs. Windows would round that up to 15.6 ms and leave the
# card idle, so there the only wait is for the beat itself.
BEAT_S = 0.0 if platform.system() == "Windows" else 0.0004
# A stopped parent must not leave the card spinning.
MAX_IDLE_S = 60.0


class KeepAwake:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._step = busy_loop("sink", 5 * CANARY_STEPS)
        self._buffers = {"sink": gpu.buffer(16)}
        gpu.compile(self._step)
        self._since: float | None = None

    @cached_property
    def dispatch(self) -> Dispatch:
        return self._gpu.bind(self._step, self._buffers)

    def switch(self, on: bool) -> None:
        self._since = time.monotonic() if on else None

    def until(self, done: Callable[[float], bool]) -> None:
        """Keeps the GPU busy until `done`, which may block for the seconds it is given, is true."""
        start = time.monotonic()
        while self._since is not None and not done(0):
            if time.monotonic() - start > MAX_IDLE_S:
                while not done(MAX_IDLE_S):
                    pass
                self.switch(True)
                return
            encoder = self._gpu.device.create_command_encoder()
            self._gpu.record(encoder, [self.dispatch])
            commands = encoder.finish()
            self._gpu.wait()
            self._gpu.queue.submit([commands])
            if done(BEAT_S):
                return

    def wake(self) -> None:
        """Returns once the card has had dense work for long enough."""
        if (since := self._since) is not None:
            self.until(lambda _: time.monotonic() - since > WAKE_S)
