"""Who waits for whom on a card, under each engine."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import pytest

from tests.store.made_up import CARD, OTHER_CARD, under
from tuner.device import locks
from tuner.device.locks import CardBusy, CardLock
from tuner.errors import UsageError


def like(adapter, **fields):
    return replace(adapter, kind=replace(adapter.kind, **fields))


ADAPTERS = {
    "wgpu": CARD,
    "wgpu, another card": like(CARD, device_id=1),
    "wgpu, AMD": OTHER_CARD,
    "dawn": under("dawn"),
    "chrome": under("chrome"),
    "chrome, Apple": under("chrome", vendor="apple"),
    "lavapipe": like(CARD, vendor_id=0x10005, software=True),
    "SwiftShader": like(under("chrome", vendor="google"), software=True),
    "visitor": under("chrome", visitor="1"),
    "another visitor": under("chrome", visitor="2"),
}
METAL = like(CARD, vendor_id=0, device_id=0, name="Apple M2", backend="Metal")
SAME_CARD = [
    {"wgpu", "dawn", "chrome"},
    {"wgpu, another card", "dawn", "chrome"},
    {"lavapipe", "SwiftShader"},
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Without the files that earlier tests have left."""
    monkeypatch.setattr(locks, "_folder", lambda: tmp_path)
    monkeypatch.setattr(CardLock, "LEND_AFTER_S", 0)
    return tmp_path


def turn(adapter, notify=lambda text: None, deadline=0.0):
    return closing(CardLock(adapter, notify, deadline))


def is_free(adapter):
    def attempt():
        try:
            with turn(adapter):
                return True
        except CardBusy:
            return False

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(attempt).result()


@pytest.mark.parametrize("holder", ADAPTERS)
def test_only_those_that_may_share_a_card_wait(holder):
    with turn(ADAPTERS[holder]):
        waiting = {name for name, adapter in ADAPTERS.items() if not is_free(adapter)}
    assert waiting == {holder}.union(*(names for names in SAME_CARD if holder in names))
    assert all(map(is_free, ADAPTERS.values()))


@pytest.mark.parametrize(
    ("first", "second"),
    [*permutations([CARD, under("dawn")]), *permutations([METAL, ADAPTERS["chrome, Apple"]])],
)
def test_the_one_that_waits_says_so_once_and_gets_the_card(first, second):
    held, said = CardLock(first, print, 0), []

    def notify(text):
        said.append(text)
        held.close()

    def wait():
        with turn(second, notify, time.monotonic() + 60):
            return is_free(first)

    with pytest.raises(UsageError, match="in the middle of a study"):
        turn(second)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(wait).result() is False
    assert said == [f"waiting for another tuner to finish with {second.name}"]


def test_an_invited_device_leaves_no_file(folder):
    with turn(ADAPTERS["visitor"]):
        assert list(folder.iterdir())
    assert not list(folder.iterdir())


def test_a_shell_and_cron_share_their_locks(tmp_path):
    script = "from tuner.device.locks import machine_lock; print(machine_lock('card').lock_file)"
    for environment in ({"TMPDIR": str(tmp_path)}, {}):
        command, root = [sys.executable, "-c", script], Path(__file__).parents[2]
        assert subprocess.check_output(command, env=environment, cwd=root) == b"/tmp/tuner-card.lock\n"
