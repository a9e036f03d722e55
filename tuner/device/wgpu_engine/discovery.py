"""Finds adapters through wgpu and describes them in WebGPU's words. Runs in the device process."""

import platform
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras

from tuner.model.adapter import Adapter, AdapterClass
from tuner.model.plan import DEFAULT_LIMITS

# The features that Plans and timing use: WebGPU's name, and wgpu's.
FEATURES = {"shader-f16": "shader-f16", "subgroups": "subgroup", "timestamp-query": "timestamp-query"}


def discover(opengl: bool) -> list[tuple[Adapter, Any]]:
    """Each adapter with its wgpu handle. OpenGL is slow to start, so it is only loaded on request."""
    set_instance_extras(backends=["All" if opengl else "Primary"])
    seen: Counter[str] = Counter()
    found = []
    for handle in wgpu.gpu.enumerate_adapters_sync():
        adapter = _describe(handle)
        found.append((replace(adapter, card=seen[adapter.kind.id]), handle))
        seen[adapter.kind.id] += 1
    return found


def _driver(info: Mapping[str, Any]) -> str:
    if info["backend_type"] == "Metal":
        # Metal names no driver: it comes with the system. An older Python is told a false macOS version.
        return f"macOS {platform.mac_ver()[0]} (Darwin {platform.release()})"
    # wgpu puts the driver's name in `vendor` and its version in `description`.
    return f"{info['vendor']} {info['description']}".strip()


def _describe(handle: Any) -> Adapter:
    info = handle.info
    renamed = {native: name for name, native in FEATURES.items()}
    limits = {re.sub(r"-(\w)", lambda m: m[1].upper(), name): value for name, value in handle.limits.items()}
    assert DEFAULT_LIMITS.keys() <= limits.keys()
    return Adapter(
        kind=AdapterClass(
            vendor_id=info["vendor_id"],
            device_id=info["device_id"],
            name=info["device"],
            backend=info["backend_type"],
            os=platform.system(),
            software=info["adapter_type"] == "CPU",
        ),
        driver=_driver(info),
        wgpu_version=wgpu.__version__,
        features=tuple(sorted(renamed.get(name, name) for name in handle.features)),
        limits=limits,
        info=dict(info),
        host=platform.node(),
    )
