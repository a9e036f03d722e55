"""Plants bugs in built-in and in plain kernels, and counts what verification refuses.

It exits with 1 if a sound shader is refused, or if a mutant passes that is not shown to be harmless.
"""

import argparse
import tempfile
import tomllib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.mutation.subjects import BUILT_IN, PLAIN, Call
from benchmarks.mutation.trial import PLAIN_FOLDER, Fate, fates
from benchmarks.record import Results
from tuner import Observer, Tuner
from tuner.device.device import Device
from tuner.search.runner import session

_CAUSES = {
    "is out of bounds (": "an access out of bounds",
    "data race": "a data race",
    "old contents": "old contents or padding",
    "on the case's data": "a wrong result on the case's data",
    "": "a wrong result on hard inputs",
}


def run(calls: Sequence[Call], share: float, seed: int) -> list[Fate]:
    found = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Tuner(Path(folder, "t.db"), kernel=PLAIN_FOLDER) as tuner,
        Device(timeout_s=20) as device,
    ):
        for call in calls:
            with session(tuner.query(create=True), device, "study", Observer()) as shared:
                found += fates(shared, tuner.catalog, call, share, seed)
    return found


def surprises(found: Sequence[Fate]) -> list[str]:
    """A mutant may pass if it gives its original's outputs, or if `harmless.toml` says why."""
    reasons = tomllib.loads(Path(__file__).with_name("harmless.toml").read_text("utf-8"))["reason"]
    harmless = {line for reason in reasons for line in reason["mutants"]}
    lines = [f"refused: {o.call} {o.config}: {o.verdict.message}" for o in found if not (o.bug or o.passed)]
    for one in found:
        name = one.bug and f"{one.call.op} {one.call.dtype} {one.bug.line}"
        if name and one.passed and not one.alike and name not in harmless:
            lines.append(f"passed: {name}")
    return lines


def _cause(one: Fate) -> str:
    if one.verdict.status != "wrong":
        return one.verdict.status
    return next(cause for words, cause in _CAUSES.items() if words in one.verdict.message)


def report(found: Sequence[Fate], results: Results) -> None:
    mutants = [(one.bug.kind, one) for one in found if one.bug]
    rows = []
    for kind in [*sorted({kind for kind, _ in mutants}), "all"]:
        own = [one for other, one in mutants if kind in (other, "all")]
        passed, alike = sum(one.passed for one in own), sum(one.alike for one in own)
        rows.append((kind, len(own), len(own) - passed, alike, passed - alike))
    results.add("bugs", ("bug", "mutants", "refused", "passed: same outputs", "passed: others"), rows)
    causes = Counter(_cause(one) for _, one in mutants if not one.passed)
    results.add("bugs-causes", ("refused for", "mutants"), causes.most_common())
    sound = [one.passed for one in found if not one.bug and one.call in PLAIN]
    results.add("bugs-sound", ("sound shaders", "accepted"), [(len(sound), sum(sound))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", help="only these")
    parser.add_argument("--share", type=float, default=1.0, help="of the possible bugs to plant")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--list", action="store_true", help="print every mutant that passes")
    results = Results(parser, "benchmarks.mutation")
    options = results.options
    calls = [call for call in PLAIN + BUILT_IN if call.op in options.ops or not options.ops]
    found = run(calls, options.share, options.seed)
    report(found, results)
    for one in found if options.list else ():
        if one.bug and one.passed:
            print(f"{one.call} {one.config}: {one.bug.line}")
    raise SystemExit("\n".join(surprises(found)) or 0)


if __name__ == "__main__":
    main()
