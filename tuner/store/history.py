"""A study's winning times, run by run."""

from collections.abc import Sequence

from tuner.model.adapter import AdapterClass
from tuner.model.results import HistoryPoint
from tuner.store.machines import Software
from tuner.store.records import Event, Winner
from tuner.store.standings import software_of


def changes(before: Event, software: Software, now: Winner) -> list[str]:
    """What differs from the time of an event."""
    assert before.winner is not None
    then, changed = before.winner, software_of(before).changes_to(software, before.engine)
    if then.checker != now.checker:
        # Fingerprints of different checkers may differ for one kernel, but not those of the folder's bytes.
        return changed + ["kernel"] * (then.kernel_files != now.kernel_files) + ["checks"]
    return changed + ["kernel"] * ((then.kernel_source, then.check_id) != (now.kernel_source, now.check_id))


def history_of(events: Sequence[Event], kind: AdapterClass) -> list[HistoryPoint]:
    points = []
    previous: dict[tuple[str, int], Event] = {}
    for event in events:
        if (winner := event.winner) is None:
            continue
        before = previous.get((event.host, event.card), event)
        previous[event.host, event.card] = event
        points.append(
            HistoryPoint(
                adapter=kind.name,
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
                wgpu_version=event.wgpu_version if kind.is_native else None,
                measured_at=event.at,
                plan_id=winner.plan_id,
                note=event.note,
                class_id=kind.id,
                engine=kind.engine,
                engine_version=event.wgpu_version,
                changed=changes(before, software_of(event), winner),
                throttled=winner.throttled,
                verified=winner.verified,
                sizes=winner.largest,
                pieces=len(winner.pieces),
            )
        )
    return points
