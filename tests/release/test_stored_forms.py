"""A new field of a stored record must be stored or listed here as left out, and must move no id.

A failure here tells which. "Adding a field" in docs/database.md has the steps.
"""

import json
import tempfile
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, fields, is_dataclass, make_dataclass, replace
from pathlib import Path
from typing import Any

import pytest
from sqlalchemy import select

from tests.store.made_up import CARD, KIND, MadeUp
from tuner.export.browser import for_browsers
from tuner.export.bundle import target_id
from tuner.guess.adviser import Target
from tuner.kernel.fingerprint import Fingerprint
from tuner.model.case import Case, Entry, Metric, Tensor
from tuner.model.plan import Binding, Pass, Plan
from tuner.model.ranges import Range
from tuner.service.fleet.order import Order
from tuner.spec.models import TensorModel
from tuner.spec.recipe import KINDS, canonical_recipe
from tuner.store import schema as db
from tuner.store.calls import verdict_in
from tuner.store.database import Database
from tuner.store.records import Timing, Verdict, Winner

PINNED = json.loads(Path(__file__).with_name("forms.json").read_text())
BINDING = Binding(0, "x", "read")
FULL_BINDING = Binding(0, "x", "read", 1, "00" * 16, 16)
PASS = Pass("// text", (BINDING,), (2, 1, 1), {"SIZE": 64.0})
PLAN = Plan({"x": 16}, {"y": 32}, {"sums": 48}, (PASS,), ("shader-f16",), {"maxBufferSize": 1 << 30})
TENSOR = Tensor((2, 3), "float32", {"kind": "constant", "value": 1})
CASE = Case("Op", {"x": TENSOR}, {"y": Tensor((2,), "float32")}, {"axes": [1]})
METRIC = Metric("bandwidth", "moved", 32.0)
ENTRY = Entry("small", CASE, Path("Op.json"), "smoke", True, (METRIC,), {"SIZE": (64, 128)})
SOURCE = Fingerprint(
    "Op", "/k", "f", "s", "p", "w", [{"A": ["1"]}], [1, 2], {"a": "b"}, {"c": "d"}, ["t"], "u"
)
WINNER = Winner({"SIZE": 64}, "p", 2.0, 1.0, 3.0, 0.5, None, [], True, True, 0.0, "warm/1", "c", "/k", "s")
WINNER = replace(WINNER, checker=1)
VERDICT = Verdict("wrong", "hard", 0.5, {"atol": 0.25}, {"message": "off", "got": 1})
TIMING = Timing(2.0, 1.0, 3.0, [1.0, 2.0, 3.0], 2, 32, False)


def rows(table, adapter=CARD, verdict=VERDICT, timing=TIMING):
    """What the recorder leaves in a table, without the columns that differ each time."""
    columns = [column for column in table.c if column.name not in ("id", "at", "run_id")]
    with tempfile.TemporaryDirectory() as folder, closing(Database(f"{folder}/t.db")) as database:
        study = MadeUp(database, adapter)
        study.recorder.verdict({}, PLAN, verdict)
        study.recorder.measurement({}, PLAN, "screen", timing)
        study.commit()
        return database.read(lambda connection: connection.execute(select(*columns)).one())


def in_plan(step):
    return replace(PLAN, passes=(step,))


def in_pass(binding):
    return in_plan(replace(PASS, bindings=(binding,)))


def in_case(tensor):
    return replace(CASE, inputs={"x": tensor})


def bundled(plan):
    return for_browsers(plan)[0].model_dump(mode="json")


def job(entry):
    return Order.of([entry], 60.0).to_args()


@dataclass(frozen=True)
class Stored:
    record: Any
    form: Callable[[Any], Any]
    left_out: Mapping[str, str] = field(default_factory=dict)
    """Each field that the form does not depend on, with the reason."""


NOT_OF_A_PASS = {"features": "its Plan has them", "limits": "likewise", "zeroed": "it follows from the WGSL"}
NOT_OF_A_BINDING = {"variable": "it follows from the WGSL"}
NOT_OF_A_CLASS = dict.fromkeys(("features", "limits", "info"), "they follow from the class and the driver")
OF_AN_INSTANCE = dict.fromkeys(("host", "card"), "the instance has it")
FORMS = {
    "Plan id": Stored(PLAN, lambda plan: plan.id),
    "Plan id, Pass": Stored(PASS, lambda step: in_plan(step).id, NOT_OF_A_PASS),
    "Plan id, Binding": Stored(BINDING, lambda binding: in_pass(binding).id, NOT_OF_A_BINDING),
    "bundle, Plan": Stored(PLAN, bundled),
    "bundle, Pass": Stored(PASS, lambda step: bundled(in_plan(step)), NOT_OF_A_PASS),
    "bundle, Binding": Stored(
        FULL_BINDING,
        lambda binding: bundled(in_pass(binding)),
        NOT_OF_A_BINDING | {"fields": "only a template has them"},
    ),
    "bundle, Target": Stored(Target("nvidia", "hopper"), target_id, {"engine": "it only steers the guess"}),
    "case id": Stored(CASE, lambda case: case.id),
    "case id, Tensor": Stored(TENSOR, lambda tensor: in_case(tensor).id),
    "signature": Stored(CASE, lambda case: case.signature, {"outputs": "here they follow from the rest"}),
    "signature, Tensor": Stored(
        TENSOR, lambda t: in_case(t).signature, dict.fromkeys(("data", "weights"), "a Plan takes any")
    ),
    "metric": Stored(METRIC, Metric.to_json),
    "source id": Stored(SOURCE, lambda source: source.id),
    "winner": Stored(WINNER, Winner.to_json),
    "class id": Stored(KIND, lambda kind: kind.id, {"software": "it follows from the rest"}),
    "environment id": Stored(CARD, lambda card: card.environment_id, NOT_OF_A_CLASS | OF_AN_INSTANCE),
    "instance id": Stored(CARD, lambda card: card.instance_id, NOT_OF_A_CLASS),
    "class row": Stored(KIND, lambda kind: rows(db.classes, replace(CARD, kind=kind))._asdict()),
    "environment row": Stored(CARD, lambda card: rows(db.environments, card)._asdict(), OF_AN_INSTANCE),
    "verdict row": Stored(VERDICT, lambda verdict: verdict_in(rows(db.verdicts, verdict=verdict))),
    "measurement row": Stored(TIMING, lambda timing: rows(db.measurements, timing=timing)._asdict()),
    "listed class": Stored(KIND, lambda kind: replace(CARD, kind=kind).to_json()),
    "listed adapter": Stored(
        CARD, lambda card: card.to_json(), dict.fromkeys(("wgpu_version", "info", "host"), "never listed")
    ),
    "job, Metric": Stored(METRIC, lambda metric: job(replace(ENTRY, metrics=(metric,)))),
    "job": Stored(
        ENTRY,
        job,
        dict.fromkeys(("path", "preset", "models"), "it only serves to find the case")
        | dict.fromkeys(("derived", "model_facts"), "it is stored with the model")
        | dict.fromkeys(("unsupported", "faulty"), "the worker judges for itself"),
    ),
}
each_form = pytest.mark.parametrize("stored", FORMS.values(), ids=FORMS)
FILLED = {
    "range": Range({"T": (1, 2)}, {"x": ("T", 3), "y": ("T",)}, {"T": 2}),
    "fields": ((0, "u32", "T"),),
}
OTHER_WORDS = {"read": "read_write", "bandwidth": "gflops", "wrong": "crashed", "hard": "data"}


def other(value):
    """A different value, as much of the same kind as can be told."""
    match value:
        case bool():
            return not value
        case int() | float():
            return value + 1
        case str():
            return OTHER_WORDS.get(value, value + "x")
        case Path():
            return value / "x"
        case tuple() | list():
            return type(value)([*value[:-1], other(value[-1]) if value else 1])
        case Mapping():
            return {name: other(item) for name, item in value.items()} or {"x": 1}
        case _ if is_dataclass(value):
            return changed(value, fields(value)[0].name)
    return 1


def changed(record, name):
    return replace(record, **{name: FILLED.get(name) or other(getattr(record, name))})


@each_form
def test_each_field_is_stored_or_deliberately_left_out(stored):
    record, before = stored.record, stored.form(stored.record)
    without_effect = {one.name for one in fields(record) if stored.form(changed(record, one.name)) == before}
    assert without_effect == stored.left_out.keys()


@each_form
def test_a_further_field_with_its_default_changes_nothing(stored):
    record = stored.record
    wider = make_dataclass("Wider", [("further", int, 0)], bases=(type(record),), frozen=True)
    same = wider(*(getattr(record, one.name) for one in fields(record)))
    assert stored.form(same) == stored.form(record)


@pytest.mark.parametrize("name", PINNED["forms"])
def test_a_form_is_as_users_have_stored_it(name):
    assert FORMS[name].form(FORMS[name].record) == PINNED["forms"][name]


@pytest.mark.parametrize("kind", KINDS)
def test_a_recipe_is_as_users_have_stored_it(kind):
    """It is part of a case's id."""
    dtype = "uint8" if kind == "q4pair" else "float32"
    tensor = TensorModel(shape=[1], dtype=dtype, dist=kind, seed=1, max=3, mod=5, values=[1])
    assert canonical_recipe(tensor, "x")[0] == PINNED["recipes"][kind]


def variants(record):
    """With each field changed in turn, so that a reader cannot pass by filling in a default."""
    return [record, *(changed(record, one.name) for one in fields(record))]


@pytest.mark.parametrize(
    "record", [BINDING, TENSOR, CASE, METRIC, SOURCE, WINNER], ids=lambda r: type(r).__name__
)
def test_a_record_comes_back_from_json(record):
    for one in variants(record):
        assert type(one).from_json(json.loads(json.dumps(one.to_json()))) == one


def test_a_plan_comes_back_from_json():
    steps = [changed(PASS, one.name) for one in fields(PASS) if one.name not in NOT_OF_A_PASS]
    for plan in (*variants(PLAN), *map(in_plan, steps)):
        assert Plan.from_json(json.loads(json.dumps(plan.to_json())), plan.shaders) == plan


def test_a_job_comes_back():
    cases = (*variants(CASE), *map(in_case, variants(TENSOR)))
    for order in (Order.of([replace(ENTRY, case=case, metrics=variants(METRIC))], 1.0) for case in cases):
        assert Order.from_args(order.to_args()) == order


def test_rows_come_back():
    assert verdict_in(rows(db.verdicts)) == VERDICT
    row = rows(db.measurements)
    assert Timing(*(getattr(row, one.name) for one in fields(Timing))) == TIMING
