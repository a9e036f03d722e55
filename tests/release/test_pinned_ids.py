"""Ids tie stored rows to cases and Plans. If one moves, users' results are no longer found.

A Plan's id may only change with its shader, on purpose. The assertion then shows the new id for `ids.json`.
"""

import json
from functools import cache
from pathlib import Path

import pytest

from tuner import Tuner
from tuner.kernel.space import Space
from tuner.model.plan import Capabilities

ROOT = Path(__file__).parents[2]
PINNED = json.loads(Path(__file__).with_name("ids.json").read_text())


@cache
def cases_of(kernel):
    tuner = Tuner(kernel=ROOT / kernel if kernel else ())
    return tuner.catalog, {entry.label: entry.case for entry in tuner.cases()}


@pytest.mark.parametrize("pinned", PINNED, ids=lambda pinned: pinned["case"])
def test_case_and_plan_ids_hold(pinned):
    catalog, cases = cases_of(pinned["kernel"])
    case = cases[pinned["case"]]
    space = Space(catalog.ops[case.op], case, Capabilities(frozenset({"shader-f16", "subgroups"})))
    assert case.id == pinned["id"]
    assert [[config, space.plan(config).id] for config, _ in pinned["plans"]] == pinned["plans"]
