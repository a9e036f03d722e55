from dataclasses import replace

import pytest

from tests.search.faulty import write_kernel
from tuner import Tuner
from tuner.device.device import Device


@pytest.fixture
def anew(tmp_path, one_device):
    """Gives a Tuner as a new process would have it."""
    opened = []

    def open_tuner(kernel=(), db="t.db", **options):
        opened.append(Tuner(tmp_path / db, kernel=kernel, **options))
        return opened[-1]

    yield open_tuner
    for tuner in opened:
        tuner.close()


@pytest.fixture
def become(monkeypatch):
    """Makes the real adapter tell of another driver or host."""
    real = Device.adapter.fget

    def change(**fields):
        monkeypatch.setattr(Device, "adapter", property(lambda device: replace(real(device), **fields)))

    return change


@pytest.fixture
def edit(tmp_path, one_device):
    """Writes the kernel, and gives a Tuner as a new process would have it."""
    opened = []

    def write(*faults, **options):
        opened.append(
            Tuner(tmp_path / "t.db", kernel=write_kernel(tmp_path / "k", faults or ["none"], **options))
        )
        return opened[-1]

    yield write
    for tuner in opened:
        tuner.close()
