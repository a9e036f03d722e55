"""Results as text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING

from tuner.cli.output import indented_table, show, show_table
from tuner.model.case import config_text
from tuner.model.display import (
    adapter_name,
    age,
    counted,
    duration,
    factor,
    interval,
    marks,
    software_text,
    span_text,
)
from tuner.model.ranges import sizes_text
from tuner.model.timed import in_order
from tuner.model.wording import listed_sizes, wheres

if TYPE_CHECKING:
    from tuner.model.results import Result

_TIES_SHOWN = 3


def remarks(result: Result) -> list[str]:
    return list(marks(result).values())


def _is_whole_range(result: Result) -> bool:
    return bool(result.pieces) and result.piece is None


def _figures(result: Result) -> dict[str, str]:
    """A range's are those of one size, which they name."""
    time_us, at = result.time_us, f" at {sizes_text(result.sizes)}" * _is_whole_range(result)
    ties = "; ".join(map(config_text, result.ties[:_TIES_SHOWN]))
    more = len(result.ties) - _TIES_SHOWN
    within = f" (95%: {interval(result.interval_us)})" * bool(result.interval_us)
    over_floor, gain = factor(time_us, result.floor_us), factor(result.default_us, time_us)
    return {
        "time": f"{'about ' * result.interpolated}{duration(time_us)}{at}{within}, {result.protocol}",
        "floor": over_floor and f"{duration(result.floor_us)}{at}; the winner takes {over_floor} that",
        "gain": gain and f"{gain}{at} over the default config ({duration(result.default_us)})",
        "metrics": ", ".join(f"{m['value']:,.1f} {m['unit']} ({m['name']}){at}" for m in result.metrics),
        "error": f"{result.max_abs_error:.3g} at most" + ("; verified" if result.verified else ""),
        "ties": "" if at else ties + (f"; and {more} more" if more > 0 else ""),
        "trials": f"{result.trials} stored; measured {age(result.measured_at)} ago "
        f"with {software_text(result)}",
    }


def _checked(result: Result) -> str:
    """For one call within a range."""
    if result.piece is None or not (checked := result.pieces[result.piece]["checked"]):
        return ""
    this = "this one among them" if result.sizes in checked else "though not at this one"
    return f"its template, at {counted(len(checked), 'size')} of the piece, {this}"


def _show_pieces(result: Result) -> None:
    for number, (piece, where) in enumerate(zip(result.pieces, wheres(result.pieces), strict=True)):
        show(f"  piece {number + 1}  {where}\n    config   {config_text(piece['config'])}")
        if checked := piece["checked"]:
            show(f"    checked  {counted(len(checked), 'size')}: {listed_sizes(checked)}")
    rows = [
        (
            *(sizes_text(one["sizes"]), str(one["piece"] + 1), duration(one["time_us"])),
            *(duration(one["default_us"]), factor(one["default_us"], one["time_us"])),
        )
        for one in in_order(result.timed)
    ]
    if rows:
        show(indented_table(("timed at", "piece", "time", "default", "gain"), rows))


def show_result(result: Result) -> None:
    """One result in full."""
    measured, whole = result.source in ("measured", "range"), _is_whole_range(result)
    lines = {
        "range": span_text(result),
        "winner" if measured else "config": "" if whole else config_text(result.config),
        "checked": _checked(result),
        **(_figures(result) if measured else {}),
        "note": "; ".join(remarks(result)),
    }
    show(f"{result.op}/{result.case} on {adapter_name(result)}")
    show("\n".join(f"  {name:8}{text}" for name, text in lines.items() if text))
    if whole:
        _show_pieces(result)


def show_named(results: Sequence[Result]) -> None:
    """Ranges in full, since a line cannot hold their pieces."""
    if others := [result for result in results if not _is_whole_range(result)]:
        show_results(others)
    for result in filter(_is_whole_range, results):
        show_result(result)


def show_results(results: Iterable[Result]) -> None:
    rest = iter(results)
    if len(first := list(islice(rest, 2))) == 1:
        return show_result(first[0])
    show_table(
        ("case", "adapter", "at", "time", "±", "/floor", "gain", "config", "ties", "age", "note"),
        (
            (
                f"{r.op}/{r.case}",
                adapter_name(r),
                sizes_text(r.sizes) if r.sizes else "",
                duration(r.time_us),
                f"{(r.interval_us[1] - r.interval_us[0]) / r.time_us / 2:.1%}"
                if r.interval_us and r.time_us
                else "",
                factor(r.time_us, r.floor_us),
                factor(r.default_us, r.time_us),
                span_text(r) if _is_whole_range(r) else config_text(r.config),
                str(len(r.ties) or ""),
                age(r.measured_at),
                "; ".join(remarks(r)).partition("\n")[0],
            )
            for r in chain(first, rest)
        ),
    )
