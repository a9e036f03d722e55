"""Made-up winners and events, with no database."""

from dataclasses import replace

from tests.store.made_up import CARD, CHECK
from tuner.store.records import Event, Winner, now


def winner(time_us=10.0, floor_us=3.0, **fields):
    plain = Winner(
        config={},
        plan_id="",
        time_us=time_us,
        low_us=time_us * 0.997,
        high_us=time_us * 1.003,
        floor_us=floor_us,
        default_us=None,
        ties=[],
        settled=True,
        complete=True,
        max_abs_error=0,
        protocol=CARD.protocol,
        check_id=CHECK,
        kernel_location="",
        kernel_source="",
    )
    return replace(plain, **fields)


def event(kind, won=None, adapter=CARD, limits="portable", row_id=""):
    place = adapter.environment_id, adapter.driver, adapter.wgpu_version, adapter.host, adapter.card
    return Event(row_id, kind, limits, won, None, now(), "run", "study", *place)
