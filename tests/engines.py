"""The engines beside wgpu, as the tests find them. With $TUNER_TEST_ALL_ENGINES, none may be missing."""

import os
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from tests.chromium import SHELL
from tuner import TunerError
from tuner.device.device import list_adapters

# Debian 12's lavapipe is too old for Dawn. `make test` puts conda-forge's here, if micromamba is at hand.
LAVAPIPE = Path(__file__).parents[1] / ".venv/lavapipe"


def environment(engine):
    if engine != "dawn":
        return {}
    driver = next(LAVAPIPE.glob("share/vulkan/icd.d/lvp_icd*.json"), None)
    drivers = {"VK_DRIVER_FILES": str(driver)} if driver else {}
    return {"NODE_PATH": str(Path(__file__).with_name("js") / "node_modules"), **drivers}


@cache
def _why_not(engine):
    try:
        adapters = list_adapters(engine)
    except TunerError as error:
        return str(error)
    if engine == "dawn" and not any("shader-f16" in adapter.features for adapter in adapters):
        return "Dawn finds no adapter with f16; on Debian 12, `make test` with micromamba installs one"
    return None if adapters else f"{engine} finds no adapter"


@contextmanager
def engine_at_hand(engine, *, whole_browser=False):
    """`whole_browser` is for a test of how Chromium is found, started and stopped."""
    with pytest.MonkeyPatch.context() as patch:
        if not whole_browser:
            patch.setenv("TUNER_CHROME", SHELL)
        for name, value in environment(engine).items():
            patch.setenv(name, value)
        if reason := _why_not(engine):
            (pytest.fail if os.environ.get("TUNER_TEST_ALL_ENGINES") else pytest.skip)(reason)
        yield
