"""A small model's specs, and winners with made-up times for the real kernels' templates."""

import json

from tuner.kernel.pieces import Part
from tuner.kernel.space import Space
from tuner.model.expr import all_of, parse
from tuner.model.ranges import piece_at
from tuner.store.recorder import Recorder
from tuner.store.records import Run, Timing, Verdict, Winner

DIMS = {"B": [1, 4], "T": [1, 64]}
FACTS = {"cases": 3, "dims": DIMS, "covered": 0.98}
SMALL, LARGE = 64, 128
"""The workgroup sizes of a range's two pieces."""


def spec_case(name, shape, nodes, tensors=("x", "y"), model="tiny", **more):
    inputs, outputs = ({one: {"dtype": "float32", "shape": shape}} for one in tensors)
    return {"name": name, "inputs": inputs, "outputs": outputs, "models": {model: nodes}, **more}


def write_specs(folder, model="tiny", facts=FACTS, **cases_by_op):
    cases_by_op = cases_by_op or {
        "Exp": [
            spec_case("rows", ["N", 24], 6, model=model, dims={"N": [1, 256]}, derived={"N": "B*T"}),
            spec_case("fixed", [1, 5, 7], 2, model=model),
        ],
        "Softmax": [spec_case("scores", ["B", "T", "T"], 3, ("input", "output"), model, dims=DIMS)],
    }
    folder.mkdir(exist_ok=True)
    for op, cases in cases_by_op.items():
        (folder / f"{op}.json").write_text(json.dumps({"models": {model: facts}, "cases": cases}))
    return folder


def store(tuner, name, adapter, size=LARGE):
    """1,000 elements take 1 µs, and the default twice that. A range is cut after 2 in its first dim."""
    (entry,) = tuner.cases(name)
    case, loaded, database = entry.case, tuner.catalog.ops[entry.op], tuner.query(create=True).database
    space, run = Space(loaded, case, adapter.capabilities("portable")), Run(adapter, "study")
    recorder, ranged = Recorder(database, run, case, "check"), {}

    def tried(sample, config, recorder):
        plan, time_us = sample.plan(config), sample.case.output.count / 1000
        recorder.verdict(config, plan, Verdict("ok", "hard", 0.0))
        recorder.measurement(config, plan, "screen", Timing(time_us, time_us, time_us, [time_us]))
        recorder.commit()
        return plan, time_us

    recorder.name(entry)
    config = {**space.default, "WORKGROUP_SIZE": size}
    if span := case.range:
        pieces, timed = [], []
        for when, own, sizes in (
            (parse(f"{min(span.dims)} < 3"), {**config, "WORKGROUP_SIZE": SMALL}, span.smallest),
            (1, config, span.largest),
        ):
            sample = space.at(sizes)
            template, (_, time_us) = (
                sample.template(own),
                tried(sample, own, Recorder(database, run, sample.case, "check")),
            )
            recorder.keep(template)
            pieces.append(Part(all_of(when, template.guard), own, template).piece([sizes]))
            timed.append({"sizes": sizes, "piece": len(timed), "time_us": time_us, "default_us": 2 * time_us})
        assert all(piece_at(pieces, corner) for corner in span.corners)
        ranged = {"dims": span.to_json()["dims"], "pieces": pieces, "timed": timed}
    plan, time_us = tried(space, config, recorder)
    origin = "warm/1", "check", loaded.fingerprint.location, loaded.fingerprint.whole
    winner = Winner(config, plan.id, *[time_us] * 4, 2 * time_us, [], True, True, 0.0, *origin, **ranged)
    recorder.event("chosen", "portable", winner)
    recorder.commit()
