"""Wrote `0002.db.xz` and `0002.json`. It runs under release 0.1.0 only, in an empty folder, on lavapipe."""

import json
import lzma
from dataclasses import replace
from pathlib import Path

from tuner.kernel.source import location_of
from tuner.service.nightly import maintain

from tests.search.faulty import write_kernel
from tuner import Observer, Tuner, TunerError
from tuner.device.device import Device
from tuner.kernel import catalog
from tuner.search.options import Options
from tuner.search.runner import tune_all

SMALL = {"WORKGROUP_SIZE": [64, 128], "VARIANT": ["vec4"], "ITEMS": [1]}
catalog.location_of = lambda folder: location_of(folder).removeprefix(f"{Path.cwd()}/")


def work(driver, *, night=False, **places):
    with Tuner("0002.db", **places) as tuner, Device() as device:
        device._adapter = replace(device.adapter, driver=driver, host="example")
        if night:
            return maintain(tuner.query(), device, tuner.catalog, tuner.cases(), Observer())
        query = tuner.query(create=True)
        return list(tune_all(lambda: query, device, tuner.catalog, tuner.cases(), Options(), Observer()))


def spec(op, count):
    tensor = {"dtype": "float32", "shape": [count]}
    case = {"name": op.lower(), "inputs": {"x": tensor}, "outputs": {"y": tensor}}
    Path(f"{op}.json").write_text(json.dumps({"tunableSpace": SMALL, "cases": [case]}))
    return f"{op}.json"


def kernel(*faults, tolerance):
    folder = write_kernel(Path("rows"), faults, tolerance=tolerance)
    shader = folder / "rows.wgsl.jinja"
    shader.write_text(shader.read_text().replace("// The same work, as another shader.", "sum *= 1.05;"))
    return folder


work("driver 1", spec=[spec("Exp", 1000), spec("Abs", 1000)])
work("driver 1", kernel=kernel("twin", "half", "typo", tolerance=0.1))
# A new driver, under which Abs is never tuned. The name `exp` comes to mean another case.
work("driver 2", spec=spec("Exp", 1000), night=True)
work("driver 2", spec=spec("Exp", 2000))
# A tighter tolerance revokes the winner of the user's kernel.
if not work(
    "driver 2", kernel=kernel("twin", "half", "typo", "none", tolerance=0.01), night=True
).regressions:
    raise TunerError("nothing was revoked")

with Tuner("0002.db") as tuner:
    best = tuner.best()
    answers = {
        "best": [result.to_json() for result in best],
        "trials": {r.case: [trial.to_json() for trial in tuner.trials(r.case)] for r in best},
        "history": {r.case: [point.to_json() for point in tuner.history(r.case)] for r in best},
    }
Path("0002.json").write_text(json.dumps(answers) + "\n")
Path("0002.db.xz").write_bytes(lzma.compress(Path("0002.db").read_bytes()))
