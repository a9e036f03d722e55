"""Nights with nothing changed must be quiet and short, and a kernel made 10% slower must be reported."""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from benchmarks.common import CORE, Finished, seconds, timed
from benchmarks.record import Results
from tuner import Tuner, paths
from tuner.nightly.regression import MARGIN

GPU_MARGIN = MARGIN[False]
# A tenth more workgroups, which do the middle tenth's work again after it has left the cache.
EDITS = {
    "broadcasting.py": ("grid_for(ceil_div(vectors, span))", "grid_for(ceil_div(vectors, span) * 11 // 10)"),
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


def night(database: Path, *arguments: object) -> Finished:
    return timed("tuner", "nightly", *arguments, "--db", database, "--json", statuses=(0, 3))


def quiet_nights(database: Path, spec: Path, count: int) -> Sequence[object]:
    with Tuner(database, spec=spec) as tuner:
        before = {result.plan_id for result in tuner.study()}
        nights, changed = [], set[str | None]()
        for _ in range(count):
            nights.append(night(database, "--spec", spec))
            changed |= {result.case_id for result in tuner.best() if result.plan_id not in before}
    alarms = sum(len(one.json[0]["regressions"]) for one in nights)
    return count, len(before), seconds(statistics.median(one.seconds for one in nights)), alarms, len(changed)


def slowed_nights(database: Path, spec: Path, kernel: Path) -> list[Sequence[object]]:
    for _ in range(2):
        night(database, "--spec", spec, "--kernel", kernel)
    with Tuner(database, spec=spec) as tuner:
        histories = {entry.name: tuner.history(entry.label) for entry in tuner.cases()}
    reports = defaultdict[bool, list[int]](list)
    for name, points in histories.items():
        first, *_, last = (point.time_us for point in points if point.time_us)
        count = sum(point.event == "regressed" for point in points)
        print(f"{name}: {first:.2f} µs, then {last:.2f} µs; reports: {count}", file=sys.stderr)
        reports[last / first > 1 + GPU_MARGIN].append(count)
    titles = {True: f"more than {GPU_MARGIN:.0%}", False: f"{GPU_MARGIN:.0%} or less"}
    return [
        (title, len(reports[over]), *(sum(count >= least for count in reports[over]) for least in (1, 2)))
        for over, title in titles.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spec", type=Path, default=CORE)
    parser.add_argument("--slowed", type=Path, default=CORE / "Exp.json", help="those of its cases to slow")
    parser.add_argument("--nights", type=int, default=10)
    results = Results(parser, "benchmarks.nightly")
    options = results.options
    with tempfile.TemporaryDirectory() as name:
        database, kernel = Path(name, "nightly.db"), slowed_kernel(Path(name, "slowed"))
        header = "nights", "cases", "median night", "alarms", "winners changed"
        results.add("nightly-quiet", header, [quiet_nights(database, options.spec, options.nights)])
        rows = slowed_nights(database, options.slowed, kernel)
        results.add("nightly-slowed", ("slowed by", "cases", "reported", "reported again"), rows)


if __name__ == "__main__":
    main()
