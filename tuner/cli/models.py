"""A model's sum of kernel times as text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from tuner.cli.output import indented_table, say, show, show_table
from tuner.model.display import adapter_name, counted, dominant, duration, factor, model_marks
from tuner.model.ranges import sizes_text

if TYPE_CHECKING:
    from tuner.model.sums import ModelTime

_OPS_SHOWN = 8


def _figures(one: ModelTime) -> tuple[str, ...]:
    times = duration(one.default_us), duration(one.time_us), factor(one.default_us, one.time_us)
    return sizes_text(one.sizes), *times, dominant(one)


def show_model_times(times: Sequence[ModelTime], write: Callable[[str], None] = show) -> None:
    """Each model on each adapter in full."""
    for number, (_, group) in enumerate(groupby(times, lambda one: (one.model, one.class_id))):
        first, *_ = sums = list(group)
        nodes = counted(first.nodes, "node")
        write(
            "\n" * bool(number)
            + f"{first.model} on {adapter_name(first)}: the sum of kernel times over {nodes}"
        )
        rows = [(*_figures(one), "interpolated" * one.interpolated) for one in sums]
        write(indented_table(("sizes", "default", "tuned", "gain", "most time in", ""), rows))
        ops = [
            (
                *(one.op, str(one.nodes), duration(one.default_us), duration(one.time_us)),
                *(factor(one.default_us, one.time_us), f"{one.share:.1%}"),
            )
            for one in first.ops[:_OPS_SHOWN]
        ]
        if rest := first.ops[_OPS_SHOWN:]:
            others, share = sum(one.nodes for one in rest), sum(one.share for one in rest)
            ops.append((f"{len(rest)} more", str(others), "", "", "", f"{share:.1%}"))
        heading = "op" + f" at {sizes_text(first.sizes)}" * bool(first.sizes)
        write("\n" + indented_table((heading, "nodes", "default", "tuned", "gain", "share"), ops))
        for name, text in model_marks(first).items():
            if name != "interpolated":
                write(f"  note: {text}")


def show_final_sums(times: Sequence[ModelTime], *, as_json: bool) -> None:
    """Under the results of tuning, or apart from them where those are JSON."""
    if times:
        write = say if as_json else show
        write("")
        show_model_times(times, write)


def show_model_lines(times: Sequence[ModelTime]) -> None:
    """A line for each, under a list of winners."""
    if times:
        show("\nSums of kernel times; `tuner best --model NAME` has more:")
        show_table(
            ("model", "adapter", "sizes", "default", "tuned", "gain", "most time in", "note"),
            ((one.model, adapter_name(one), *_figures(one), ", ".join(model_marks(one))) for one in times),
        )
