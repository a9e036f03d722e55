"""Tunes cases, and times each winner beside its floor, the default config and the peers: `make bench`."""

import argparse
import math
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks import torch_peer
from benchmarks.common import CORE, described, random_specs
from benchmarks.kernel_report import remarks, report
from benchmarks.kernel_rows import LARGE_BYTES, Row, Rows, Tuned
from benchmarks.model_sizes import drawn_specs
from benchmarks.record import Results
from tuner import Tuner, TunerError, paths
from tuner.device.device import Device
from tuner.kernel import Plan, matrix_shape
from tuner.kernel.space import Space
from tuner.model.adapter import DEFAULT_ENGINE, Profile
from tuner.model.case import Entry, config_text
from tuner.search.options import Observer, Options, Problem
from tuner.search.runner import tune_all

if TYPE_CHECKING:
    from benchmarks.versus import Versus

GROUPS = ("models", "drawn", "matmul", "core", "more", "random")
_NAMED_BY_OP = ("models", "drawn", "matmul", "more")
MOVING_MEMORY = ("elementwise", "permute", "reduce")
"""The kernels whose cases in specs/more are the group `more`."""
Winners = Mapping[str, tuple[Tuned, Plan]]
"""By label."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def warm(entry: Entry) -> Entry:
    """ONNX Runtime can only be timed with its weights in the cache."""
    inputs = {name: replace(tensor, weights=False) for name, tensor in entry.case.inputs.items()}
    return replace(entry, case=replace(entry.case, inputs=inputs))


class Bench:
    """The devices and the peers of one run."""

    def __init__(self, tuner: Tuner, options: argparse.Namespace, stack: ExitStack) -> None:
        self._tuner, self._options, self._problems = tuner, options, defaultdict[str, list[str]](list)
        self._portable = stack.enter_context(Device(options.adapter, engine=options.engine))
        self._matrix = self._with_matrix_units(stack) if options.matrices else None
        say(f"on {self._portable.adapter.name}, {self._portable.adapter.driver}")
        self._versus = self._with_onnxruntime() if options.peers else None
        self._with_torch = options.peers and options.torch and torch_peer.has_torch_cuda()

    def _with_matrix_units(self, stack: ExitStack) -> Device | None:
        try:
            device = stack.enter_context(Device(self._options.adapter, engine="dawn"))
            if device.adapter.capabilities("adapter").matrices:
                return device
            say(f"without matrix units: Dawn finds none on {device.adapter.name}")
        except TunerError as error:
            say(f"without matrix units: {error}")
        return None

    def _with_onnxruntime(self) -> "Versus | None":
        if not find_spec("onnxruntime"):
            say("without ONNX Runtime: pip install -e '.[ort]' adds it")
            return None
        from benchmarks.ort_peer import NotOnTheGpu
        from benchmarks.versus import Versus

        try:
            versus = Versus(self._tuner.catalog, [one for one in (self._portable, self._matrix) if one])
        except NotOnTheGpu as error:
            say(f"without ONNX Runtime: {error}")
            return None
        say(f"ONNX Runtime's offset: {', '.join(f'{one:.1f}' for one in versus.offsets_us.values())} µs")
        return versus

    def _has_matrix_variant(self, device: Device, entry: Entry) -> bool:
        space = Space(self._tuner.catalog.ops[entry.op], entry.case, device.adapter.capabilities("adapter"))
        return any(matrix_shape(config) and space.plan(config) for config in space.configs)

    def _tune(self, device: Device, limits: Profile, entries: Sequence[Entry]) -> Winners:
        query, options = self._tuner.query(create=True), Options(limits=limits, trials=self._options.trials)
        outcomes = tune_all(lambda: query, device, self._tuner.catalog, entries, options, Observer())
        winners, last = {}, time.monotonic()
        for entry, one in zip(entries, outcomes, strict=True):
            if isinstance(one, Problem):
                self._problems[entry.label].append(f"no winner within {limits} limits: {one.error}")
            else:
                assert one.time_us and one.floor_us and one.plan_id
                plan = query.plans([one.plan_id])[one.plan_id]
                tuned = Tuned(
                    config=config_text(one.config),
                    passes=len(plan.passes),
                    uses_matrices=matrix_shape(one.config) is not None,
                    time_us=one.time_us,
                    floor_us=one.floor_us,
                    default_us=one.default_us,
                    study_s=time.monotonic() - last,
                )
                winners[entry.label] = tuned, plan
            last = time.monotonic()
        return winners

    def measured(self, blank: Sequence[tuple[Entry, Row]]) -> Iterator[Row]:
        entries = [warm(entry) for entry, _ in blank]
        if self._versus:
            for entry in entries:
                self._versus.prepare(entry.case)
        suited = [one for one in entries if self._matrix and self._has_matrix_variant(self._matrix, one)]
        # The drawn calls only test the overall lead, which is that of the winner with matrix units.
        portable = [
            entry
            for entry, (_, row) in zip(entries, blank, strict=True)
            if entry not in suited or row.group != "drawn" or self._options.both
        ]
        winners = {self._portable: self._tune(self._portable, "portable", portable)}
        if self._matrix:
            winners[self._matrix] = self._tune(self._matrix, "adapter", suited)
        for entry, (_, row) in zip(entries, blank, strict=True):
            own = {device: found[entry.label] for device, found in winners.items() if entry.label in found}
            yield self._with_peers(entry, row, own)

    def _with_peers(self, entry: Entry, row: Row, winners: Mapping[Device, tuple[Tuned, Plan]]) -> Row:
        case, tuned = entry.case, {device: one for device, (one, _) in winners.items()}
        problems = self._problems.pop(entry.label, [])
        if self._versus:
            from benchmarks.ort_peer import NotOnTheGpu

            try:
                beside, theirs = self._versus.compare(case, {one: plan for one, (_, plan) in winners.items()})
            except (NotOnTheGpu, TunerError) as error:
                problems.append(f"not timed beside ONNX Runtime: {error!s:.200}")
            else:
                tuned = {device: replace(one, beside=beside[device]) for device, one in tuned.items()}
                row = replace(row, ort=theirs)
        if self._with_torch:
            row = replace(row, torch_us=torch_peer.torch_us(case))
        matrix = tuned.get(self._matrix) if self._matrix else None
        return replace(row, portable=tuned.get(self._portable), matrix=matrix, problems=problems)

    def from_memory(self, entry: Entry, row: Row) -> Row:
        """Tuned anew, since another config may win there."""
        own = replace(entry, name=f"{entry.name}-from-memory")
        if self._matrix and row.matrix:
            found = self._tune(self._matrix, "adapter", [own])
        else:
            found = self._tune(self._portable, "portable", [own])
        problems = [*row.problems, *self._problems.pop(own.label, [])]
        return replace(row, from_memory=found[own.label][0] if found else None, problems=problems)


def cases_of(group: str, options: argparse.Namespace, folder: Path) -> Iterator[tuple[Entry, Row]]:
    """Each with its row, which has no times yet."""
    if group in ("random", "drawn"):
        make, count = (random_specs, 15) if group == "random" else (drawn_specs, 30)
        spec = make(folder / group, count, options.seed)
    else:
        built_in = {"core": CORE, "matmul": paths.SPECS / "more" / "MatMul.json"}
        spec = built_in.get(group, paths.SPECS / group) if group in GROUPS else Path(group)
    tuner = Tuner(spec=spec)
    ops = [tuner.catalog.find(op).kernel.op for op in options.op or ()]
    for entry in tuner.cases():
        case = entry.case
        if entry.op not in (ops or [entry.op]) or not any(
            text in entry.name for text in options.case or [""]
        ):
            continue
        if entry.unsupported:
            say(f"{entry.label} is left out: {entry.unsupported}")
        elif case.size_bytes >= options.large * LARGE_BYTES:
            loaded = tuner.catalog.ops[entry.op]
            if group == "more" and loaded.folder.name not in MOVING_MEMORY:
                continue
            # The products share their tiles, but each has a peer of its own.
            family = entry.op if loaded.folder.name == "matmul" else loaded.folder.name
            name = (
                described(case) if group == "random" else entry.name if group in _NAMED_BY_OP else entry.label
            )
            dtype = "float16" if case.has_float16 else case.dtype
            yield entry, Row(group, family, name, dtype, case.size_bytes, loaded.kernel.operations(case))


def measure(rows: Rows, options: argparse.Namespace, folder: Path) -> None:
    """Adds what `rows` lacks, for as long as the budget lasts."""
    deadline = time.monotonic() + options.budget
    wanted = [pair for group in options.groups for pair in cases_of(group, options, folder)]
    missing = [(entry, row) for entry, row in wanted if options.again or (row.group, row.case) not in rows]
    with ExitStack() as stack:
        bench = Bench(stack.enter_context(Tuner(options.db or folder / "bench.db")), options, stack)
        while missing and time.monotonic() < deadline:
            batch, missing = missing[: options.batch], missing[options.batch :]
            for row in bench.measured(batch):
                rows.add(row)
                best = row.with_units
                lead = f", lead {ratio:.2f}" if (ratio := row.lead(best)) else ""
                say("; ".join([f"{row.case}: {best and round(best.time_us, 1)} µs{lead}", *remarks(row)]))
        for entry, blank in wanted if options.from_memory else ():
            done = rows.get((blank.group, blank.case))
            if done and entry.case.weights and not done.from_memory and time.monotonic() < deadline:
                rows.add(bench.from_memory(entry, done))
    if time.monotonic() >= deadline:
        say(f"the budget ran out, with {len(missing)} cases to go")
        # A part must not replace a whole table.
        options.record = False


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", default=GROUPS, help=f"{', '.join(GROUPS)} or a spec path")
    add("--op", action="append", help="only this op; may be repeated")
    add("--case", action="append", help="only cases with this in their name; may be repeated")
    add("--large", action="store_true", help="only cases of 16 MB or more")
    add("--from-memory", action="store_true", help="also tune the cases that have weights, as they are")
    add("--both", action="store_true", help="give every drawn call a portable study too")
    add("--no-matrices", dest="matrices", action="store_false")
    add("--no-peers", dest="peers", action="store_false")
    add("--no-torch", dest="torch", action="store_false")
    add("--adapter")
    add("--engine", default=DEFAULT_ENGINE, help="for the portable winners")
    add("--trials", type=int)
    add("--seed", type=int, default=1, help="of the groups drawn and random")
    add("--batch", type=int, default=1, help="prepare so many cases ahead, outside their study's time")
    add("--budget", type=float, default=math.inf, help="start no batch after so many seconds")
    add("--db", help="keep the results here; by default they are thrown away")
    add("--json", type=Path, help="keep the rows in this file, and skip the cases that it has")
    add("--again", action="store_true", help="measure those cases too")
    add("--report", action="store_true", help="only print the file's rows")
    return parser


def main() -> None:
    results = Results(parser(), "benchmarks.kernels")
    options = results.options
    if options.batch < 1 or (options.report and not (options.json and options.json.is_file())):
        raise SystemExit("--batch must be 1 or more, and --report needs the file of --json")
    rows = Rows.kept_in(options.json)
    if not options.report:
        with tempfile.TemporaryDirectory() as folder:
            measure(rows, options, Path(folder))
    for group in options.groups:
        if own := [row for row in rows.values() if row.group == group]:
            report(group, own, results)


if __name__ == "__main__":
    try:
        main()
    except TunerError as error:
        raise SystemExit(str(error)) from None
