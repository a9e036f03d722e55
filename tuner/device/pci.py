"""The vendor and architecture names that Chrome reports for a pair of PCI ids."""

import json
from functools import cache
from pathlib import Path
from typing import Any


@cache
def _vendors() -> Any:
    return json.loads(Path(__file__).with_name("pci.json").read_bytes())["vendors"]


@cache
def chrome_names(vendor_id: int, device_id: int, name: str) -> tuple[str, str]:
    """The vendor and the architecture, each empty where unknown."""
    vendor = _vendors().get(hex(vendor_id))
    if vendor is None:
        # Metal reports no ids.
        return "apple" if name.startswith("Apple") else "", ""
    for group in vendor["devices"]:
        masked = device_id & int(group["mask"], 16)
        for architecture, ids in group["architectures"].items():
            if masked in (int(text, 16) for text in ids.split()):
                return vendor["vendor"], architecture
    return vendor["vendor"], ""
