"""The pieces of a range's choices: a winner's own, and those that several studies speak for."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tuner.export import manifest
from tuner.kernel.points import points_of
from tuner.model.case import Case, Config
from tuner.model.expr import Expr, all_of
from tuner.model.ranges import piece_at
from tuner.model.template import Template
from tuner.store.query import Query
from tuner.store.winners import Standing


class Offer(NamedTuple):
    """A part of a range that an export offers."""

    when: Expr
    config: Config
    template: Template
    row: Standing | None = None
    """The winner that it is a piece of, unless it is a guess."""
    checked: int = 0


def disjoint(case: Case, offers: Iterable[Offer]) -> list[Offer]:
    """Each only where no earlier one applies, so that a reader who passes one over never takes the next."""
    assert case.range is not None
    points, kept = points_of(case.range.dims), list[Offer]()
    for offer in offers:
        here = points.where(offer.when)
        # Where only some of the sizes are tried, an overlap may go unseen.
        taken = [one for one in kept if not points.exhaustive or (here & points.where(one.when)).any()]
        when = points.tidied(all_of(offer.when, *(["==", one.when, 0] for one in taken)))
        if when != 0:
            kept.append(offer._replace(when=when))
    return kept


def offers_of(query: Query, case: Case, row: Standing) -> list[Offer]:
    """A winner's pieces."""

    def read() -> list[Offer]:
        pieces = row.winner.pieces
        templates = query.templates([piece["template_id"] for piece in pieces])
        offers = [
            Offer(one["when"], one["config"], templates[one["template_id"]], row, len(one["checked"]))
            for one in pieces
        ]
        return disjoint(case, offers)

    return query.cached(("offers", row.case_id, row.class_id, row.limits), read)


def exported(case: Case, offers: Iterable[Offer]) -> list[manifest.Piece]:
    assert case.range is not None
    points, pieces = points_of(case.range.dims), []
    for offer in offers:
        sizes = points.values(manifest.largest_buffer(offer.template.body))[points.where(offer.when)]
        pieces.append(
            manifest.Piece(
                when=offer.when,
                config=offer.config,
                template=offer.template.id,
                checked=offer.checked,
                max_buffer_bytes=int(sizes.max(initial=0)),
            )
        )
    return pieces


class Ranked(NamedTuple):
    row: Standing
    studies: int
    """On how many of the classes it was timed."""
    worst: float
    """Its worst slowdown against a class's own winner. Infinite where it was too slow to time."""


def safest_winners(query: Query, case: Case, rows: Sequence[Standing]) -> list[Ranked]:
    """These winners, by how their pieces did at the sizes that all their studies timed."""
    ids = {piece["template_id"] for row in rows for piece in row.winner.pieces}
    templates, environments = query.templates(ids), query.snapshot().environments
    slowdowns: list[dict[str, float]] = [{row.class_id: 1.0} for row in rows]
    for judge in rows if rows[1:] else ():
        key, driver = judge.class_id, environments[judge.environment_id].driver
        for timed in judge.winner.timed:
            trials = query.brief_trials(case.at(timed["sizes"]).id, [key]).get(key, ())
            times_us = {
                one.plan_id: one.time_us or float("inf")
                for one in trials
                if one.driver == driver and (one.status == "too_slow" or (one.status == "ok" and one.time_us))
            }
            for row, found in zip(rows, slowdowns, strict=True):
                piece = piece_at(row.winner.pieces, timed["sizes"])
                plan = templates[piece["template_id"]].bind(timed["sizes"]) if piece else None
                if row is not judge and plan and plan.id in times_us:
                    found[key] = max(found.get(key, 1.0), times_us[plan.id] / timed["time_us"])
    ranked = [Ranked(row, len(one), max(one.values())) for row, one in zip(rows, slowdowns, strict=True)]
    return sorted(ranked, key=lambda one: (-one.studies, one.worst))
