"""Helpers of the export tests."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

from tests.kernels.checking import ranged
from tuner.export.loader import loader_text
from tuner.kernel.catalog import Catalog
from tuner.kernel.pieces import Part
from tuner.kernel.space import Space
from tuner.model.adapter import Adapter, AdapterClass
from tuner.model.case import Entry, Tensor
from tuner.model.expr import all_of, parse
from tuner.model.ids import content_id
from tuner.model.plan import DEFAULT_LIMITS
from tuner.model.ranges import Timed, piece_at
from tuner.store.recorder import Recorder
from tuner.store.records import Run, Timing, Verdict, Winner

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "tuner" / "export"
NODE_MODULES = ROOT / "tests" / "js" / "node_modules"
BOUND = Path(__file__).with_name("bound")
CATALOG = Catalog()


def node(*arguments, **options):
    assert NODE_MODULES.is_dir(), "the npm packages are missing; `make test` installs them"
    return subprocess.run(["node", *arguments], capture_output=True, text=True, timeout=300, **options)


def on_dawn(script, data, inner=()):
    """See dawn.mjs. The module also exports its `inner` names."""
    request = {"script": script, "data": data, "module": f"{loader_text()}export {{ {', '.join(inner)} }};"}
    done = node(Path(__file__).with_name("dawn.mjs"), input=json.dumps(request))
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def case_of(op, *shapes, dtype="float32", **attrs):
    names = CATALOG.ops[op].kernel.inputs
    tensors = {n: Tensor(tuple(s), dtype) for n, s in zip(names, shapes, strict=False) if s is not None}
    return CATALOG.call(op, tensors, attrs)


def catalog_of(folder, code):
    """With a kernel folder whose kernel.py is `code`."""
    folder.mkdir()
    (folder / "kernel.py").write_text(code, "utf-8")
    return Catalog([folder])


def adapter(vendor_id, device_id, name, *, software=False, driver="1.0"):
    kind = AdapterClass(vendor_id, device_id, name, "Vulkan", "Linux", software)
    limits = {name: 4 * value for name, value in DEFAULT_LIMITS.items()}
    return Adapter(kind, driver, "0.33.0", ("shader-f16", "subgroups", "timestamp-query"), limits, {}, "host")


def told(engine, vendor="", architecture="", name="GPU"):
    """An adapter as a script is told of it. Outside Dawn, it came by invitation."""
    visitor = "" if engine == "dawn" else content_id(name)
    kind = AdapterClass(0, 0, name, "WebGPU", "Linux", False, engine, vendor, architecture, visitor)
    return replace(adapter(0, 0, name), kind=kind)


H100 = adapter(0x10DE, 0x2330, "NVIDIA H100")
RTX_4090 = adapter(0x10DE, 0x2684, "NVIDIA GeForce RTX 4090")
RADEON = adapter(0x1002, 0x744C, "AMD Radeon RX 7900")
APPLE = adapter(0, 0, "Apple M2")
CPU = adapter(0x10005, 0, "llvmpipe", software=True)


def store(tuner, on, name, case, trials, *, limits="portable", depth="hard", catalog=CATALOG):
    """Stores a study with made-up outcomes, for adapters that no test machine has.

    A trial is (changes to the default config, a time or a failure). The first wins.
    """
    loaded = catalog.ops[case.op]
    recorder = Recorder(tuner.query(create=True).database, Run(on, "study"), case, "check")
    recorder.name(Entry(name, case))
    winner = None
    for changes, outcome in trials:
        config = {**loaded.kernel.default(case), **changes}
        plan = loaded.kernel.plan(case, config)
        if isinstance(outcome, str):
            recorder.verdict(config, plan, Verdict(outcome, detail={"message": f"=it was\n{outcome}"}))
            continue
        recorder.verdict(config, plan, Verdict("ok", depth if winner else "confirmed", 1e-7))
        bounds = outcome, outcome * 0.99, outcome * 1.01
        recorder.measurement(config, plan, "screen", Timing(*bounds, samples_us=bounds))
        source = loaded.fingerprint.location, loaded.fingerprint.whole
        rest = None, None, [], True, True, 1e-7, on.protocol_for(case), "check", *source
        winner = winner or Winner(config, plan.id, *bounds, *rest, verified=loaded.kernel.has_reference)
    if winner:
        recorder.event("chosen", limits, winner)
    recorder.commit()
    return recorder, winner


def store_range(tuner, on, name, case, pieces, timed=(), rivals=()):
    """Likewise for a range. A piece is (a condition, changes to the default config).

    `timed` has (sizes, the winner's time), and `rivals` (sizes, changes, a time).
    """
    loaded, run, database = CATALOG.ops[case.op], Run(on, "study"), tuner.query(create=True).database
    space = Space(loaded, case, on.capabilities("portable"))
    recorder, parts = Recorder(database, run, case, "check"), []
    recorder.name(Entry(name, case))
    for when, changes in pieces:
        config = {**space.default, **changes}
        parts += [Part(all_of(parse(when), one.guard), config, one) for one in space.templates(config)]
    for part in parts:
        recorder.keep(part.template)
    stored = [part.piece([case.range.largest]) for part in parts]
    timed = [(case.range.largest, 10), *timed]
    trials = [(sizes, piece_at(stored, sizes)["config"], time_us) for sizes, time_us in timed]
    for sizes, changes, time_us in (*trials, *rivals):
        config, sample = {**space.default, **changes}, space.at(sizes)
        own = recorder if sample.case == case else Recorder(database, run, sample.case, "check")
        own.verdict(config, sample.plan(config), Verdict("ok", "confirmed", 1e-7))
        own.measurement(config, sample.plan(config), "screen", Timing(*[time_us] * 3, samples_us=[time_us]))
        own.commit()
    config, source = trials[0][1], (loaded.fingerprint.location, loaded.fingerprint.whole)
    rest = None, None, [], True, True, 1e-7, on.protocol_for(case), "check", *source
    timed = [
        Timed(sizes=sizes, piece=stored.index(piece_at(stored, sizes)), time_us=time_us, default_us=None)
        for sizes, time_us in timed
    ]
    winner = Winner(config, space.plan(config).id, 10, 10, 10, *rest)
    recorder.event("chosen", "portable", replace(winner, dims=case.range.dims, pieces=stored, timed=timed))
    recorder.commit()


def ranged_case(op, dims, inputs, outputs, **attrs):
    """Of float32 tensors, by their shapes."""
    sides = ({name: (shape, "float32") for name, shape in side.items()} for side in (inputs, outputs))
    return ranged(CATALOG, op, dims, *sides, attrs)


def contents(folder):
    """Every file and folder below, hidden ones too."""
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_bytes())
