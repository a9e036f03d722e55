"""Which engine's and which device's Plan a page gets, through the real module."""

import csv
import json
from dataclasses import replace

import jsonschema
import pytest

from tests.export.support import H100, RTX_4090, case_of, contents, manifest_of, on_dawn, store, told
from tuner.errors import TunerError, UsageError

SUM = case_of("ReduceSum", [4, 70000], axes=[1])
CALL = {"op": "ReduceSum", "inputs": {"x": {"dtype": "float32", "shape": [4, 70000]}}, "attrs": {"axes": [1]}}
NVIDIA, LOVELACE = {"vendor": "nvidia", "architecture": ""}, {"vendor": "nvidia", "architecture": "lovelace"}
APPLE = dict.fromkeys(("vendor", "architecture", "description"), "apple")
PHONE, LAPTOP, TABLET = (told("safari", "apple", "apple", name) for name in ("apple", "laptop", "tablet"))
WEBKIT = "Mozilla/5.0 (iPhone; CPU iPhone OS 26_0 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko)"
BLINK = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko)"


def study(tuner, on, outcomes, **options):
    """`outcomes` has a time or a failure by the knob ITEMS. The first wins."""
    return store(tuner, on, "sum", SUM, [({"ITEMS": n}, one) for n, one in outcomes.items()], **options)


def selections(tuner, out, *visitors, **options):
    """A visitor is an engine and what it says of its adapter."""
    tuner.export(out, **options)
    manifest = manifest_of(out)
    jsonschema.validate(manifest, json.loads((out / "manifest.schema.json").read_bytes()))
    script = """
        const device = await newDevice();
        return Promise.all(data.visitors.map(async ([engine, adapterInfo]) => {
            const bundle = await tuner.loadBundle(data.url, {gpu, read, engine, adapterInfo});
            const {match, adapter, choice} = await bundle.prepare(device, data.call);
            return {match, engine: adapter?.engine, ...choice, items: choice.config.ITEMS};
        }));
    """
    return on_dawn(script, {"url": f"{out.as_uri()}/", "call": CALL, "visitors": visitors})


def test_the_hardware_counts_first_and_then_the_engine(tuner, out):
    classes = [H100, RTX_4090, told("dawn", "nvidia"), told("dawn", "nvidia", "lovelace")]
    classes += [told("chrome", "nvidia"), told("firefox"), told("chrome", "apple", "metal-3"), PHONE]
    classes += [told("safari", "nvidia", "turing")]
    for on in classes:
        study(tuner, on, {4: 10})
    expected = [
        (("chrome", NVIDIA), ("vendor", classes[4])),
        (("dawn", NVIDIA), ("vendor", classes[2])),
        (("wgpu", NVIDIA), ("vendor", H100)),
        (("chrome", LOVELACE), ("architecture", classes[3])),
        (("chrome", NVIDIA | {"architecture": "turing"}), ("architecture", classes[8])),
        (("chrome", NVIDIA | {"architecture": "ampere"}), ("vendor", classes[4])),
        (("chrome", NVIDIA | {"description": H100.name}), ("vendor", classes[4])),
        (("safari", APPLE), ("architecture", PHONE)),
        (("chrome", {"vendor": "apple", "architecture": "common-3"}), ("vendor", classes[6])),
        (("firefox", {"vendor": "", "architecture": ""}), ("engine", classes[5])),
        (("firefox", LOVELACE), ("architecture", RTX_4090)),
        (("firefox", {"isFallbackAdapter": True}), ("fallback", None)),
        (("chrome", {"vendor": "", "architecture": ""}), ("fallback", None)),
    ]
    found = selections(tuner, out, *(visitor for visitor, _ in expected))
    assert [(one["match"], one["adapter"]) for one in found] == [
        (match, on and on.kind.id) for _, (match, on) in expected
    ]


def test_the_module_knows_its_browser(tuner, out):
    study(tuner, H100, {4: 10})
    tuner.export(out)
    agents = {
        f"{BLINK} Chrome/140.0.0.0 Safari/537.36 Edg/140.0.0.0": "chrome",
        f"{BLINK} HeadlessChrome/140.0.0.0 Safari/537.36": "chrome",
        "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:141.0) Gecko/20100101 Firefox/141.0": "firefox",
        f"{WEBKIT} Version/26.0 Mobile/15E148 Safari/604.1": "safari",
        f"{WEBKIT} CriOS/140.0.0.0 Mobile/15E148 Safari/604.1": "safari",
        f"{WEBKIT} FxiOS/141.0 Mobile/15E148 Safari/605.1.15": "safari",
        f"{WEBKIT} Mobile/15E148": "safari",
        "Node.js/22": "chrome",
    }
    script = """
        const load = (engine) => tuner.loadBundle(data.url, {read, engine});
        const found = [];
        for (const userAgent of data.agents) {
            Object.defineProperty(globalThis, "navigator", {value: {userAgent}, configurable: true});
            found.push((await load()).engine);
        }
        return [found, await refusal(() => load("edge")), Object.keys(tuner)];
    """
    found, refused, names = on_dawn(script, {"url": f"{out.as_uri()}/", "agents": list(agents)})
    assert found == list(agents.values())
    assert "no engine edge" in refused and names == ["TunerError", "loadBundle"]


def test_look_alikes_get_the_smallest_worst_slowdown(tuner, out):
    study(tuner, PHONE, {4: 10, 8: 12, 16: 11, 64: 30})
    study(tuner, LAPTOP, {64: 100, 8: 105, 16: 150, 4: 200}, depth="data")
    study(tuner, told("chrome", "apple", "apple"), {16: 1, 8: 50})
    safari, chrome = selections(tuner, out, ("safari", APPLE), ("chrome", APPLE))
    assert (safari["items"], safari["source"], safari["engine"]) == (8, "look_alikes", "safari")
    assert "1.20x the best on 2 of 2" in safari["basis"]
    assert (safari["verified"], safari["measurement"], safari["checked_on"]) == (False, None, [PHONE.kind.id])
    assert (chrome["items"], chrome["source"], chrome["verified"]) == (16, "measured", True)


def test_look_alikes_get_only_a_plan_that_passed_the_strict_checks(tuner, out):
    study(tuner, PHONE, {4: 10, 8: 11, 64: 30}, depth="data")
    study(tuner, LAPTOP, {64: 100, 8: 101, 4: 200}, depth="data")
    (found,) = selections(tuner, out, ("safari", APPLE))
    assert (found["items"], found["source"]) == (4, "look_alikes")


@pytest.mark.parametrize("outcome", ["wrong", "compile_error", "too_slow"])
def test_look_alikes_get_no_plan_that_was_bad_on_one_of_them(tuner, out, outcome):
    study(tuner, PHONE, {4: 10, 8: 15})
    study(tuner, LAPTOP, {4: 10, 8: 15})
    study(tuner, TABLET, {16: 10, 4: outcome})
    (found,) = selections(tuner, out, ("safari", APPLE))
    assert found["items"] == 8 and "on 2 of 3" in found["basis"]


def test_a_winner_that_failed_on_a_look_alike_is_left_out(tuner, out, notices):
    study(tuner, PHONE, {4: 10, 8: 15})
    study(tuner, LAPTOP, {4: "wrong"})
    (found,) = selections(tuner, out, ("safari", APPLE))
    assert (found["items"], found["match"]) == (8, "fallback")
    assert "failed on a device that looks alike" in notices.texts[0]


def test_it_is_left_out_though_only_its_own_device_has_regressed(tuner, out):
    recorder, winner = study(tuner, PHONE, {4: 10, 8: 15})
    recorder.event("regressed", "portable", winner, note="slower")
    recorder.commit()
    study(tuner, LAPTOP, {4: "wrong"})
    (found,) = selections(tuner, out, ("safari", APPLE), regressed=True)
    assert (found["items"], found["match"]) == (8, "fallback")


def test_a_gpu_is_known_by_its_name_in_dawns_spelling_too(tuner, out):
    small, large = (told("dawn", "nvidia", "lovelace", f"nvidia-geforce-rtx-{n}") for n in (4060, 4090))
    for on in (small, large, H100, told("dawn", "nvidia", "lovelace", "")):
        study(tuner, on, {4: 10})
    expected = [
        (("dawn", LOVELACE | {"device": "nvidia-geforce-rtx-4060", "description": "NVIDIA: 580"}), small),
        (("dawn", LOVELACE | {"device": "nvidia-geforce-rtx-4090-", "description": "NVIDIA: 580"}), large),
        (("chrome", LOVELACE | {"device": "0x2684", "description": RTX_4090.name}), large),
        (("dawn", NVIDIA | {"device": "nvidia-h100"}), H100),
    ]
    *found, nameless = selections(tuner, out, *(visitor for visitor, _ in expected), ("chrome", LOVELACE))
    assert [(one["match"], one["adapter"]) for one in found] == [("name", on.kind.id) for _, on in expected]
    assert nameless["match"] == "architecture"


def test_a_fresh_winner_goes_before_the_stale_plan_of_look_alikes(tuner, out):
    for on in (PHONE, LAPTOP):
        recorder, winner = study(tuner, on, {4: 10})
        recorder.event("chosen", "portable", replace(winner, checker=0))
        recorder.commit()
    (found,) = selections(tuner, out, ("safari", APPLE))
    assert (found["source"], found["stale"], found["checked_on"]) == ("look_alikes", True, [])
    study(tuner, TABLET, {8: 10})
    (found,) = selections(tuner, out, ("safari", APPLE))
    assert (found["adapter"], found["stale"]) == (TABLET.kind.id, False)


def test_look_alikes_exceed_the_default_limits_only_when_asked(tuner, out):
    exp = case_of("Exp", [1000])
    for on in (PHONE, LAPTOP):
        store(tuner, on, "exp", exp, [({"WORKGROUP_SIZE": 128}, 10)])
        store(tuner, on, "exp", exp, [({"WORKGROUP_SIZE": 1024}, 5)], limits="adapter")
    for limits, sizes in (("portable", [128]), ("adapter", [1024, 128])):
        tuner.export(out, limits=limits)
        (case,) = manifest_of(out)["ops"]["Exp"]["cases"]
        assert [c["config"]["WORKGROUP_SIZE"] for c in case["choices"] if c["basis"]] == sizes


def test_wgpus_cards_keep_their_own_winners(tuner, out):
    study(tuner, H100, {4: 10, 8: 11, 64: 30})
    study(tuner, replace(H100, kind=replace(H100.kind, name="NVIDIA H200")), {64: 10, 8: 11, 4: 30})
    (found,) = selections(tuner, out, ("chrome", NVIDIA))
    assert (found["items"], found["source"]) == (4, "measured")


def test_every_format_takes_one_engine_and_names_it(tuner, out, cli):
    study(tuner, H100, {4: 10})
    study(tuner, told("chrome", "nvidia"), {8: 10})
    cli("export", "--out", out, "--engine", "Chrome")
    files = {
        name: tuner.export(out, engine="chrome", format=name) for name in ("table", "header", "csv", "t4")
    }
    (table,), (header,), (trials,), (t4,) = ([one.read_text() for one in each] for each in files.values())
    for content in (manifest_of(out), json.loads(table)):
        assert [one["engine"] for one in content["adapters"].values()] == ["chrome"]
    assert "TUNER_ENGINE_CHROME}" in header and H100.name not in header
    assert [row["engine"] for row in csv.DictReader(trials.splitlines())] == ["chrome"]
    assert json.loads(t4)["metadata"]["engine"] == "chrome"
    for name in ("bundle", *files):
        with pytest.raises(TunerError, match="to export in safari"):
            tuner.export(out, engine="safari", format=name)
    with pytest.raises(UsageError, match="no engine 'edge'"):
        tuner.export(out, engine="edge")


def test_a_visitors_name_stays_text_and_its_secret_stays_home(tuner, out):
    name = '=1+1"*/ </script>../\n#error'
    visitor = told("safari", "apple", "apple", name)
    for on in (visitor, LAPTOP):
        study(tuner, on, {4: 10})
    for format in ("bundle", "table", "header", "csv", "t4"):
        assert all(file.is_relative_to(out) for file in tuner.export(out, format=format))
    files = contents(out)
    assert not [path for path, data in files.items() if data and visitor.kind.visitor.encode() in data]
    assert manifest_of(out)["adapters"][visitor.kind.id]["name"] == name
    assert b"#error" not in files["tuner_configs.h"]
    with (out / "trials.csv").open(newline="") as text:
        assert {row["adapter"] for row in csv.DictReader(text)} == {f"'{name}", "laptop"}
