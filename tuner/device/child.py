"""An engine's process, with the end of its output for when it crashes."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from tuner.device.protocol import DeviceFault
from tuner.errors import TunerError

_LOG_TAIL_BYTES = 1500
_LONGEST_END_S = 5.0
_UNTIDY: set["Child"] = set()


def close_untidy() -> None:
    """For a process that is about to die. The other children end by themselves, and leave nothing."""
    for child in list(_UNTIDY):
        child.close()


class Child:
    """`after` is called once it has been closed and is gone."""

    def __init__(
        self,
        arguments: Sequence[str],
        name: str = "the engine's process",
        *,
        piped_output: bool = False,
        after: Callable[[], object] | None = None,
    ) -> None:
        self._log, self._name, self._after = tempfile.TemporaryFile(), name, after  # noqa: SIM115
        try:
            self.process = subprocess.Popen(
                arguments,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if piped_output else self._log,
                stderr=self._log,
                # The terminal's signals are the parent's to handle. The child ends when its connection does.
                start_new_session=True,
            )
        except OSError as error:
            raise TunerError(f"cannot start {arguments[0]}: {error.strerror}") from None
        if after:
            _UNTIDY.add(self)

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def crash(self) -> DeviceFault:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=1)
        lines = []
        with suppress(ValueError):
            self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - _LOG_TAIL_BYTES))
            lines = self._log.read().decode(errors="replace").splitlines()
        self.close()
        status = self.process.wait()
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        # Mesa's window-system code prints these on every start without a desktop.
        tail = "\n".join(line for line in lines if "XDG_RUNTIME_DIR" not in line)
        return DeviceFault("crashed", f"{self._name} ended ({cause})\n{tail}".strip())

    def close(self) -> None:
        if self._log.closed:
            return
        if sys.platform != "win32" and self.process.returncode is None:
            # A browser is many processes.
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        for stream in (self.process.stdin, self._log):
            with suppress(OSError):
                stream.close()  # type: ignore[union-attr]
        # A driver can take a while to let go of the process, and only a cleaning up needs to wait for that.
        if self._after:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_LONGEST_END_S)
            self._after()
            _UNTIDY.discard(self)
        else:
            threading.Thread(target=self.process.wait, daemon=True).start()
