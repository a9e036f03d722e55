"""What a reader must know before trusting a result, for the terminal and the pages."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tuner.store.results import Result


def marks(result: Result) -> dict[str, str]:
    """A sentence for each short name."""
    found = {}
    if result.source != "measured":
        basis = f" ({result.basis})" if result.basis else ""
        return {"guess": f"guess, not verified: {result.source.replace('_', ' ')}{basis}"}
    if result.stale:
        found["stale"] = f"stale: {' and '.join(result.changed)} changed"
    if result.regression:
        found["regressed"] = f"regressed: {result.regression}"
    if not result.settled:
        found["unsettled"] = "unsettled: the card was asleep, throttled or shared"
    if not result.complete:
        found["partial"] = "search cut short"
    if result.protocol != "warm":
        found["host-timed"] = "timed on the host"
    if result.limits == "adapter":
        found["non-portable"] = "beyond portable limits"
    return found
