import json
import os
from pathlib import Path

import pytest

from tuner import Tuner

STARTUP = """
import patches, sys
if "tuner.device.wgpu_engine.child" in " ".join(sys.orig_argv):
    sys.path.append({here!r})
    import systems
    {calls}
"""


@pytest.fixture
def inject(tmp_path, monkeypatch):
    """Makes the device processes that start from now on run these calls of `systems.py` first."""
    folder = tmp_path / "startup"
    folder.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def write(*calls):
        text = "; ".join(f"systems.{call}" for call in calls)
        (folder / "sitecustomize.py").write_text(STARTUP.format(here=str(Path(__file__).parent), calls=text))

    return write


@pytest.fixture
def card(inject):
    """Passes lavapipe off as another kind of adapter, whose lock no other test run shares."""

    def write(adapter_type="DiscreteGPU", *calls):
        inject(f"adapters({{'adapter_type': {adapter_type!r}, 'device_id': {os.getpid()}}})", *calls)

    return write


@pytest.fixture
def spec(tmp_path):
    """Three small cases of Exp, `a`, `b` and `c`, with three configs each."""
    knobs = {"WORKGROUP_SIZE": [64, 128, 256], "VARIANT": "vec4", "ITEMS": 1}
    tensors = {name: {"dtype": "float32", "shape": [1000 + n]} for n, name in enumerate("abc")}
    cases = [
        {"name": name, "inputs": {"x": tensor}, "outputs": {"y": tensor}, "tunableSpace": knobs}
        for name, tensor in tensors.items()
    ]
    (path := tmp_path / "Exp.json").write_text(json.dumps({"cases": cases}))
    return path


@pytest.fixture
def tuner(tmp_path, spec):
    """On the same database as the `cli` fixture."""
    with Tuner(tmp_path / "tuner.db", spec=spec) as opened:
        yield opened
