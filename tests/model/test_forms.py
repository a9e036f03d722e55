import json
from types import MappingProxyType, SimpleNamespace

import pytest

from tuner.model.forms import Form

FORM = Form("name", "sizes", group=0, axes=[], flags={})
OLD = {"name": None, "sizes": [1, 2]}


def record(**fields):
    return SimpleNamespace(**{"name": None, "sizes": (1, 2), "group": 0, "axes": (), "flags": {}} | fields)


def test_later_fields_are_left_out_and_come_back():
    assert FORM.write(record(unlisted=1)) == OLD
    assert FORM.read(OLD) == OLD | {"group": 0, "axes": [], "flags": {}}


@pytest.mark.parametrize(
    ("name", "value", "written"),
    [("group", 1, 1), ("axes", (0,), [0]), ("flags", MappingProxyType({"a": 1}), {"a": 1})],
)
def test_a_later_field_is_written_once_it_is_used(name, value, written):
    content = json.loads(json.dumps(FORM.write(record(**{name: value}))))
    assert content == OLD | {name: written}
    assert FORM.write(SimpleNamespace(**FORM.read(content))) == content
