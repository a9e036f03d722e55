"""The adapters that an engine offers."""

from collections import Counter

from tuner.device.gpu import Gpu
from tuner.device.protocol import Description
from tuner.model.adapter import Adapter, AdapterClass


def adapters_of(gpu: Gpu, *, opengl: bool) -> list[Adapter]:
    """In the engine's order, by which `open` numbers them."""
    described: list[Description] = gpu.call({"do": "adapters", "opengl": opengl})
    seen, adapters = Counter[str](), []
    for one in described:
        kind = AdapterClass(
            one["vendor_id"], one["device_id"], one["name"], one["backend"], one["os"], one["software"]
        )
        adapters.append(
            Adapter(
                kind=kind,
                driver=one["driver"],
                wgpu_version=one["engine_version"],
                features=tuple(one["features"]),
                limits=one["limits"],
                info=one["info"],
                host=one["host"],
                card=seen[kind.id],
            )
        )
        seen[kind.id] += 1
    return adapters
