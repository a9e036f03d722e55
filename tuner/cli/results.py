"""Results as text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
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
    timed_text,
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


def _times(result: Result) -> dict[str, str]:
    time_us = result.time_us
    within = f" (95%: {interval(result.interval_us)})" * bool(result.interval_us)
    over_floor, gain = factor(time_us, result.floor_us), factor(result.default_us, time_us)
    return {
        "time": f"{'about ' * result.interpolated}{duration(time_us)}{within}, {result.protocol}",
        "floor": over_floor and f"{duration(result.floor_us)}; the winner takes {over_floor} that",
        "gain": gain and f"{gain} over the default config ({duration(result.default_us)})",
        "metrics": ", ".join(f"{m['value']:,.1f} {m['unit']} ({m['name']})" for m in result.metrics),
    }


def _evidence(result: Result) -> dict[str, str]:
    ties = "; ".join(map(config_text, result.ties[:_TIES_SHOWN]))
    more = len(result.ties) - _TIES_SHOWN
    stored = f"{result.trials} stored" + " at the largest sizes" * bool(result.pieces)
    return {
        "error": f"{result.max_abs_error:.3g} at most" + ("; verified" if result.verified else ""),
        "ties": ties + (f"; and {more} more" if more > 0 else ""),
        "trials": f"{stored}; measured {age(result.measured_at)} ago with {software_text(result)}",
    }


def _checked(result: Result) -> str:
    """For one call within a range."""
    if result.piece is None or not (checked := result.pieces[result.piece]["checked"]):
        return ""
    this = "this one among them" if result.sizes in checked else "though not at this one"
    return f"its template, at {counted(len(checked), 'size')}, {this}"


def _show_lines(lines: Mapping[str, str], indent: int = 2) -> None:
    show("\n".join(f"{'':{indent}}{name:8}{text}" for name, text in lines.items() if text))


def _show_pieces(result: Result) -> None:
    for number, (piece, where) in enumerate(zip(result.pieces, wheres(result.pieces), strict=True)):
        checked, timed = piece["checked"], [one for one in result.timed if one["piece"] == number]
        show(f"  piece {number + 1}: {where}")
        lines = {
            "config": config_text(piece["config"]),
            "checked": f"at {counted(len(checked), 'size')}: {listed_sizes(checked)}" * bool(checked),
            "timed": timed_text(timed),
        }
        _show_lines(lines, 4)
    if result.timed:
        show(f"  at the largest sizes, {sizes_text(result.sizes)}")
        _show_lines(_times(result), 4)
        rows = (
            (
                *(sizes_text(one["sizes"]), str(one["piece"] + 1), duration(one["time_us"])),
                *(duration(one["default_us"]), factor(one["default_us"], one["time_us"])),
            )
            for one in in_order(result.timed)
        )
        show("\n" + indented_table(("timed at", "piece", "time", "default", "gain"), rows))


def _in_brief(result: Result) -> dict[str, str]:
    checked = {sizes_text(sizes) for piece in result.pieces for sizes in piece["checked"]}
    pieces = {
        f"piece {number}": f"{where}: {config_text(piece['config'])}"
        for number, (piece, where) in enumerate(zip(result.pieces, wheres(result.pieces), strict=True), 1)
    }
    span = f"{span_text(result)}, checked at {counted(len(checked), 'size')}"
    return {"range": span, **pieces, "timed": timed_text(result.timed), "note": "; ".join(remarks(result))}


def show_result(result: Result, *, briefly: bool = False) -> None:
    """`briefly` keeps a range to a line for each piece."""
    measured, whole = result.source in ("measured", "range"), _is_whole_range(result)
    show(f"{result.op}/{result.case} on {adapter_name(result)}")
    if whole and briefly:
        return _show_lines(_in_brief(result))
    lines = {
        "range": span_text(result),
        "winner" if measured else "config": "" if whole else config_text(result.config),
        "checked": _checked(result),
        **(_times(result) if measured and not whole else {}),
        **(_evidence(result) if measured else {}),
        "note": "; ".join(remarks(result)),
    }
    _show_lines(lines)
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
