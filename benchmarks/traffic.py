"""What a fresh study sends and receives, and what a slow network adds to it."""

import argparse
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import seconds
from benchmarks.record import Results
from benchmarks.tables import ROOT
from tuner import Observer, Tuner, TunerError, paths
from tuner.device.device import Device
from tuner.device.engines import LOCAL
from tuner.device.protocol import START_TIMEOUT_S, Command, Engine, Reply, framed
from tuner.model.adapter import DEFAULT_ENGINE
from tuner.model.case import Entry
from tuner.search.options import Options, Problem
from tuner.search.runner import tune_all

TYPICAL = (
    "clip-f16-8m",
    "sin-f16-1m-vec4",
    "depthtospace-f16-1x256x64x64",
    "reducelogsumexp-axis0-f32-1024x512",
    "fullreduce-single-lane-r3-101x101x101-numel-not-mult4",
    "matmul-f32-odd-197x771x1001",
)
COSTLY = (
    "matmul-f16-attention-2x12x512x64x512",
    "histogram-100k-into-256",
    "rmsnorm-f16-512x4096",
    "mha-f32-packed-range-h4x32",
    "skip-layernorm-f32-range-384",
)
COSTLY_KERNELS = [ROOT / "examples" / name for name in ("histogram", "rmsnorm")]


@dataclass
class Traffic:
    written_bytes: int = 0
    read_bytes: int = 0
    json_bytes: int = 0
    """Both ways, as it travels to and from a page."""
    round_trips: int = 0
    """The waits that cannot overlap: each is for a message that was sent after the one before had ended."""
    delayed_s: float = 0.0
    """How long each round trip's first reply was held back. The others keep their distance from it."""

    @property
    def total_bytes(self) -> int:
        return self.written_bytes + self.read_bytes + self.json_bytes


class Metered:
    """An engine whose traffic is counted, and whose every reply comes `delay_s` late.

    A thread notes when each reply really came, so that the delays of messages that are on their way
    together overlap, as on a network.
    """

    def __init__(self, engine: Engine, traffic: Traffic, delay_s: float = 0.0) -> None:
        self._engine, self._traffic, self._delay_s = engine, traffic, delay_s
        self._listener = ThreadPoolExecutor(1)
        self._awaited = deque[tuple[int, Future[tuple[Reply, memoryview, float]]]]()

    def send(self, commands: Sequence[Command], payload: Sequence[memoryview] = ()) -> None:
        traffic = self._traffic
        traffic.json_bytes += framed(commands, payload, deflated=True)[0].nbytes
        traffic.written_bytes += sum(part.nbytes for part in payload)
        self._engine.send(commands, payload)
        self._awaited.append((traffic.round_trips, self._listener.submit(self._listen)))

    def _listen(self) -> tuple[Reply, memoryview, float]:
        return *self._engine.receive(START_TIMEOUT_S), time.monotonic() + self._delay_s

    def receive(self, timeout_s: float) -> tuple[Reply, memoryview]:
        traffic, (trips_before, coming) = self._traffic, self._awaited.popleft()
        reply, payload, due = coming.result()
        time.sleep(late_s := max(0.0, due - time.monotonic()))
        traffic.json_bytes += framed(reply, ())[0].nbytes
        traffic.read_bytes += payload.nbytes
        if trips_before == traffic.round_trips:
            traffic.round_trips += 1
            traffic.delayed_s += late_s
        return reply, payload

    def close(self) -> None:
        self._listener.shutdown(wait=False, cancel_futures=True)
        self._engine.close()


def metered_study(tuner: Tuner, entry: Entry, options: argparse.Namespace) -> tuple[Traffic, float]:
    """And its time in seconds."""
    traffic, delay_s, start = Traffic(), options.delay_ms / 1e3, time.perf_counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        Tuner(Path(folder, "traffic.db")) as store,
        Device(options.adapter, engine=lambda: Metered(LOCAL[options.engine](), traffic, delay_s)) as device,
    ):
        query, chosen = store.query(create=True), Options(trials=options.trials)
        for outcome in tune_all(lambda: query, device, tuner.catalog, [entry], chosen, Observer()):
            if isinstance(outcome, Problem):
                raise SystemExit(f"{entry.name}: {outcome.error}")
    return traffic, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="by default, those of docs/benchmarks/traffic.md")
    parser.add_argument("--spec", action="append", default=[])
    parser.add_argument("--kernel", action="append", default=[])
    parser.add_argument("--engine", choices=list(LOCAL), default=DEFAULT_ENGINE)
    parser.add_argument("--adapter")
    parser.add_argument("--trials", type=int)
    parser.add_argument("--delay-ms", type=float, default=0.0, help="how late every reply comes")
    parser.add_argument("--costly", action="store_true", help="take the cases that send the most")
    results = Results(parser, "benchmarks.traffic")
    options = results.options
    usual: Sequence[str] = () if options.spec or options.kernel else TYPICAL
    if options.costly:
        usual, options.kernel, options.spec = COSTLY, COSTLY_KERNELS, [paths.SPECS, *COSTLY_KERNELS]
    tuner = Tuner(spec=options.spec, kernel=options.kernel)
    sizes, waits = [], []
    for entry in tuner.cases(*options.cases or usual):
        traffic, time_s = metered_study(tuner, entry, options)
        name, size_bytes = f"`{entry.name}`", entry.case.size_bytes
        parts = size_bytes, traffic.written_bytes, traffic.read_bytes, traffic.json_bytes
        sizes.append((name, *(part / 1e6 for part in parts), traffic.total_bytes / size_bytes))
        waits.append((name, traffic.round_trips, seconds(time_s), seconds(traffic.delayed_s)))
    header = "case", "its MB", "MB written", "MB read", "MB of JSON", "ratio"
    results.add("traffic-costly" if options.costly else "traffic-bytes", header, sizes)
    if options.delay_ms:
        results.add("traffic-delay", ("case", "round trips", "study", "waiting for replies"), waits)


if __name__ == "__main__":
    try:
        main()
    except TunerError as error:
        raise SystemExit(str(error)) from None
