"""Nights with nothing changed must be quiet and short, and a kernel made 10% slower must be reported."""

import argparse
import shutil
import tempfile
from pathlib import Path

from benchmarks.common import CORE, table, timed
from tuner import Tuner, paths

# A tenth more workgroups, which do the middle tenth's work again after it has left the cache.
EDITS = {
    "kernel.py": ("grid_for(ceil_div(vectors, span))", "grid_for(ceil_div(vectors, span) * 11 // 10)"),
    "elementwise.wgsl.jinja": (
        '  let first = {{ lib.group_index("group", grid) }}',
        """  {% set groups = (vectors - 1) // (WORKGROUP_SIZE * ITEMS) + 1 %}
  let number = {{ lib.group_index("group", grid) }};
  let first = select(number, number - {{ groups * 11 // 20 }}u, number >= {{ groups }}u)""",
    ),
}


def slowed_kernel(folder: Path) -> Path:
    shutil.copytree(paths.KERNELS / "elementwise", folder)
    for name, (old, new) in EDITS.items():
        text = (folder / name).read_text()
        assert old in text, f"{name} has changed; update EDITS"
        (folder / name).write_text(text.replace(old, new))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", help="a SQLite file where the cases are tuned already")
    parser.add_argument("--spec", type=Path, default=CORE)
    parser.add_argument(
        "--slowed", type=Path, default=CORE / "Exp.json", help="the spec for the slower kernel"
    )
    parser.add_argument("--nights", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        database = options.db or f"{name}/nightly.db"
        with Tuner(database, spec=options.spec) as tuner:
            if not options.db:
                tuner.study()
            before, rows = {result.case_id: result.plan_id for result in tuner.best()}, []
            for night in range(1, options.nights + 1):
                done = timed(
                    "tuner", "nightly", "--spec", options.spec, "--db", database, "--json", statuses=(0, 3)
                )
                (summary,) = done.json
                changed = sum(before[result.case_id] != result.plan_id for result in tuner.best())
                counts = (len(summary[key]) for key in ("checked", "unsettled", "regressions"))
                rows.append((night, done.seconds, done.status, *counts, changed))
        table(("night", "s", "exit status", "checked", "unsettled", "alarms", "winners changed"), rows)

        copy = shutil.copyfile(database, f"{name}/slowed.db")
        slowed = ("--spec", options.slowed, "--kernel", slowed_kernel(Path(name) / "slowed"), "--db", copy)
        for _ in range(2):
            done = timed("tuner", "nightly", *slowed, statuses=(0, 3))
            print(f"with 10% more work: exit status {done.status}\n{done.output}")
        with Tuner(copy, spec=options.slowed) as tuner:
            series = {entry.name: tuner.history(entry.label) for entry in tuner.cases()}
        table(
            ("case", "before µs", "after µs", "reported"),
            (
                (
                    case,
                    points[0].time_us,
                    points[-1].time_us,
                    any(point.event == "regressed" for point in points),
                )
                for case, points in series.items()
            ),
        )


if __name__ == "__main__":
    main()
