"""A study's winning times, run by run."""

from collections.abc import Sequence

from tuner.store.records import Event
from tuner.store.results import HistoryPoint


def changes(before: Event, driver: str, wgpu_version: str, kernel_source: str) -> list[str]:
    """What differs from the time of an event."""
    assert before.winner is not None
    pairs = {
        "driver": (before.driver, driver),
        "wgpu": (before.wgpu_version, wgpu_version),
        "kernel": (before.winner.kernel_source, kernel_source),
    }
    return [name for name, (old, new) in pairs.items() if old != new]


def history_of(events: Sequence[Event], adapter: str) -> list[HistoryPoint]:
    points = []
    previous: dict[tuple[str, int], Event] = {}
    for event in events:
        if (winner := event.winner) is None:
            continue
        before = previous.get((event.host, event.card), event)
        previous[event.host, event.card] = event
        points.append(
            HistoryPoint(
                adapter=adapter,
                host=event.host,
                card=event.card,
                event=event.kind,
                limits=event.limits,
                config=winner.config,
                time_us=winner.time_us,
                interval_us=(winner.low_us, winner.high_us),
                floor_us=winner.floor_us,
                settled=winner.settled,
                driver=event.driver,
                wgpu_version=event.wgpu_version,
                measured_at=event.at,
                plan_id=winner.plan_id,
                note=event.note,
                changed=changes(before, event.driver, event.wgpu_version, winner.kernel_source),
            )
        )
    return points
