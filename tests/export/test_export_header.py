"""The table, and the header compiled as C and as C++. It must answer as the table and the module do."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.export.in_c import COMPILERS, looked_up
from tests.export.support import (
    APPLE,
    CPU,
    H100,
    RADEON,
    RTX_4090,
    adapter,
    case_of,
    catalog_of,
    on_dawn,
    store,
    told,
)
from tuner.api import Tuner
from tuner.model.case import Case, Tensor

ODD = 'a"b\\ ??/ */ %s\té1 😀\n#error'
ODD_CARD = adapter(0x8086, 0x56A0, ODD)
KNOBS = {"7": [-3, 2**40], "SCALE": [0.5, 1e-7], "FAST": [False, True], ODD: ["plain", ODD]}
ODD_KERNEL = f"""
from tuner.kernel import Kernel, Plan, make_pass
class Odd(Kernel):
    op, tunables, attributes = {ODD!r}, {KNOBS!r}, None
    def plan(self, case, config):
        wgsl = "@compute @workgroup_size(1) fn main() {{}} // " + ascii(config)
        return Plan.of(case, [make_pass(wgsl, [1])])
KERNELS = [Odd()]
"""
ODD_ATTRS = {"epsilon": 1e-5, ODD: ODD, "pads": [], "causal": True}


def tensors(dtype="float32", **shapes):
    return {name: {"dtype": dtype, "shape": shape} for name, shape in shapes.items()}


SUM = {"op": "ReduceSum", "inputs": tensors(x=[4, 70000]), "attrs": {"axes": [1]}}
EXP = {"op": "Exp", "inputs": tensors(x=[1000]), "attrs": {}}
SIN = EXP | {"op": "Sin"}
ENGINES = ["wgpu", "dawn", "chrome", "firefox", "safari"]
SIN_CLASSES = [
    H100,
    RTX_4090,
    told("dawn", "nvidia", "", "one card"),
    told("dawn", "nvidia", "", "another"),
    told("dawn", "amd", "rdna-3"),
    told("chrome", "nvidia", "turing", ODD),
    told("chrome", "apple", "metal-3", "a Mac"),
    told("safari", "apple", "apple", "apple"),
    told("firefox", name="a fox"),
]
ODD_CALL = {"op": ODD, "inputs": tensors(**{ODD: [], "b": [2, 3]}), "attrs": ODD_ATTRS}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("header")
    catalog = catalog_of(folder / "odd", ODD_KERNEL)
    with Tuner(folder / "tuner.db") as tuner:
        case = case_of("ReduceSum", [4, 70000], axes=[1])
        for on, items in ((H100, 4), (RTX_4090, 8), (RADEON, 16), (APPLE, 64), (CPU, 128)):
            recorder, winner = store(
                tuner, on, "sum", case, [({"ITEMS": items, "REDUCER": "subgroup"}, items), ({}, 200)]
            )
            if on is RADEON:
                recorder.event("chosen", "portable", replace(winner, checker=0))
                recorder.commit()
        for name, twin in (
            ("with other data", case),
            ("with other axes", replace(case, attrs={"axes": [-1]})),
        ):
            twin = replace(twin, inputs={"x": replace(case.inputs["x"], data={"kind": "normal", "seed": 5})})
            store(tuner, RADEON if "axes" in name else H100, name, twin, [({"ITEMS": 32}, 10)])
        store(tuner, H100, "exp", case_of("Exp", [1000]), [({"WORKGROUP_SIZE": 128}, 10)])
        store(tuner, H100, "exp", case_of("Exp", [1000]), [({"WORKGROUP_SIZE": 1024}, 5)], limits="adapter")
        for on in SIN_CLASSES:
            store(tuner, on, "sin", case_of("Sin", [1000]), [({"WORKGROUP_SIZE": 64}, 10)])
        inputs = {name: Tensor(tuple(one["shape"]), "float32") for name, one in ODD_CALL["inputs"].items()}
        for number, dtype in enumerate(("int8", "uint4")):
            config = {knob: values[number] for knob, values in KNOBS.items()}
            odd = Case(ODD, inputs, {"y": Tensor((2,), dtype)}, ODD_ATTRS)
            store(tuner, ODD_CARD, f"{ODD}{number}", odd, [(config, 3)], catalog=catalog)
        for format in ("bundle", "table", "header"):
            tuner.export(folder / "out", format=format, limits="adapter")
    return folder / "out"


@pytest.fixture(params=COMPILERS)
def look_up(request, exported, tmp_path):
    return partial(looked_up, request.param, exported, tmp_path)


def test_it_has_each_adapters_config_of_the_table(exported, look_up):
    table = json.loads((exported / "configs.json").read_bytes())
    assert (exported / "tuner_configs.h").read_bytes().isascii()
    sums = {tuple(call["names"]): call for call in table["ops"]["ReduceSum"]}
    assert sums.keys() == {("sum", "with other data"), ("with other axes",)}
    del table["ops"]["Sin"]
    lookups, expected = [], []
    for op, call in ((op, call) for op, calls in table["ops"].items() for call in calls):
        # The two calls of ReduceSum are spellings of each other, and have rivals on this card.
        for key in {one["adapter"] for one in call["choices"]} - {None, RADEON.kind.id}:
            tuned = table["adapters"][key]
            best = next(one for one in call["choices"] if one["adapter"] == key)
            lookups.append(
                ({"op": op, **call}, {"description": tuned["name"], "isFallbackAdapter": tuned["software"]})
            )
            facts = [best[fact] for fact in ("source", "verified", "has_reference", "stale", "time_us")]
            expected.append(("name", tuned["name"], best["config"], facts))
    found = look_up(lookups)
    assert found == expected and len(found) == 7
    odd = [(config, facts[1:3]) for _, name, config, facts in found if name == ODD]
    assert repr(odd) == repr([({k: KNOBS[k][n] for k in odd[0][0]}, [0, 0]) for n in (0, 1)])


def test_it_chooses_as_the_module_does(exported, look_up):
    devices = [
        {"vendor": "nvidia", "architecture": "lovelace"},
        {"vendor": "nvidia", "architecture": ""},
        {"vendor": "nvidia", "architecture": "turing"},
        {"vendor": "nvidia", "architecture": "lovelace", "description": H100.name},
        {"vendor": "nvidia", "architecture": "lovelace", "lacking": "subgroups"},
        {"vendor": "amd", "architecture": "gcn-5"},
        {"vendor": "apple", "architecture": "metal-3"},
        {"vendor": "apple", "architecture": "apple", "description": "apple"},
        {"vendor": "nvidia", "description": "another"},
        {"vendor": "nvidia", "description": "(One-Card)"},
        {"vendor": "nvidia", "description": "one cards"},
        {"vendor": "arm"},
        {},
        {"vendor": "mesa", "architecture": "software", "isFallbackAdapter": True},
        {"vendor": "nvidia", "isFallbackAdapter": True},
    ]
    calls = [SUM, SUM | {"attrs": {"keepdims": True, "axes": [-1]}}, EXP]
    lookups = [(call, device | {"engine": "wgpu"}) for call in calls for device in devices]
    lookups += [(SIN, device | {"engine": engine}) for engine in ENGINES for device in devices]
    script = """
        return Promise.all(data.lookups.map(async ([call, {lacking, engine, ...adapterInfo}]) => {
            const bundle = await tuner.loadBundle(data.url, {gpu, read, engine});
            const limits = new Proxy({}, {get: () => (lacking ? 512 : Infinity)});
            const device = {adapterInfo, limits, features: {has: (name) => name !== lacking}};
            const {match, adapter, choice} = bundle.select(device, call);
            return [match, adapter?.name ?? "", choice.config];
        }));
    """
    expected = on_dawn(script, {"url": f"{exported.as_uri()}/", "lookups": lookups})
    assert {match for match, *_ in expected} == {"name", "architecture", "vendor", "engine", "fallback"}
    assert {"any nvidia device", "another", "one card", ODD} < {name for _, name, _ in expected}
    assert [list(found[:3]) for found in look_up(lookups)] == expected


def test_it_knows_adapters_by_their_ids_as_wgpu_native_reports_them(look_up):
    def card(vendor_id, device_id):
        return {"vendor_id": vendor_id, "device_id": device_id, "vendor": "a driver", "architecture": ""}

    cards = [card(0x10DE, 0x2684), card(0x10DE, 0x2704), card(0x1002, 0x1234), card(0x5143, 0x2684)]
    assert [found[:2] for found in look_up([(SUM, one) for one in cards])] == [
        ("ids", RTX_4090.name),
        ("architecture", RTX_4090.name),
        ("vendor", RADEON.name),
        ("fallback", ""),
    ]


def test_an_unknown_or_ambiguous_call_has_no_config(look_up):
    known = ODD_CALL | {"outputs": tensors("int8", y=[2])}
    same = [
        known | {"inputs": dict(reversed(known["inputs"].items()))},
        known | {"attrs": ODD_ATTRS | {"epsilon": float(np.float32(1e-5))}},
    ]
    unknown = [
        ODD_CALL,
        ODD_CALL | {"outputs": tensors("int8", y=[3])},
        *(known | {"attrs": ODD_ATTRS | other} for other in ({"epsilon": 1e-6}, {ODD: "a"}, {"pads": ""})),
        SUM | {"op": "Reduce"},
        *(SUM | {"attrs": attrs} for attrs in ({}, {"axes": [1, 0]}, {"axes": [1], "other": 0})),
        *(EXP | {"inputs": one} for one in ({}, tensors(y=[1000]), tensors(x=[1000, 1]), tensors(x=[999]))),
        EXP | {"inputs": tensors("float16", x=[1000])},
    ]
    matches = [found[0] for found in look_up([(call, {}) for call in same + unknown])]
    assert matches == ["fallback"] * len(same) + [None] * len(unknown)
