"""Which of a folder's ops an edit concerns, by its text alone."""

import pytest

from tuner.kernel.family import Family

KERNEL = """
from tuner.kernel import OnePass
from .ops import OPS

TABLE = {}

def make(op):
    return OnePass(op=op.name, shader="main.wgsl.jinja", tunables={"SIZE": [64]}, reference=op.reference)

KERNELS = [make(op) for op in OPS]
"""
OPS = """
SCALE = 1

def twice(x):
    return 2 * x * SCALE

def thrice(x):
    return 3 * x * SCALE

OPS = [Op("Twice", twice), Op("Thrice", thrice)]
"""
MACROS = """
{% macro plus(a) %}{{ a }} + x{% endmacro %}

{# Doubles. #}
{% macro Twice() %}x + x{% endmacro %}
{% macro Thrice() %}
{{ plus("2.0 * x") }}
{% endmacro %}
"""
FILES = {
    "kernel.py": KERNEL,
    "ops.py": OPS,
    "ops.wgsl.jinja": MACROS,
    "main.wgsl.jinja": '{% import "ops.wgsl.jinja" as ops %}{{ ops[op]() }}',
    "tuner.wgsl.jinja": "shared",
}
BOTH = {"Twice", "Thrice"}


def edited(files, *edits):
    files = dict(files)
    for name, old, new in edits:
        assert old in files.setdefault(name, "")
        files[name] = files[name].replace(old, new, 1)
    return files


def concerned(before, after, ops=BOTH):
    one, other = (Family({name: text.encode() for name, text in files.items()}) for files in (before, after))
    return {op for op in ops if one.part(op) != other.part(op)}


def new_op(entry):
    return "ops.py", "thrice)]", f"thrice), {entry}]"


@pytest.mark.parametrize(
    ("edits", "ops"),
    [
        ([new_op('Op("Same", lambda x: x)')], set()),
        (
            [
                new_op('Op("Root", root)'),
                ("ops.py", "SCALE = 1\n", "import math\nSCALE = 1\ndef root(x): return math.sqrt(x)\n"),
                (
                    "ops.wgsl.jinja",
                    "{# Doubles",
                    "{# New. #}\n{% macro Root() %}x{% endmacro %}\n\n{# Doubles",
                ),
            ],
            set(),
        ),
        ([("ops.py", "3 * x", "4 * x")], {"Thrice"}),
        ([("ops.py", '"Twice", twice', '"Twice", lambda x: twice(x)')], {"Twice"}),
        ([("ops.wgsl.jinja", "x + x", "x * 2.0")], {"Twice"}),
        ([("ops.wgsl.jinja", "{{ a }} + x", "x + {{ a }}")], {"Thrice"}),
        ([("tuner.wgsl.jinja", "shared", "unused here")], set()),
        ([("ops.py", "SCALE = 1", "SCALE = 2")], BOTH),
        ([("ops.py", "SCALE = 1", "import patches\nSCALE = 1")], BOTH),
        ([("main.wgsl.jinja", "{{ ops", "// more\n{{ ops")], BOTH),
        ([("kernel.py", "def make", "def make(")], BOTH),
        # Entries that reach into the others.
        ([new_op('Op("Odd", twice, (SCALE := 2))')], BOTH),
        ([new_op('Op("Odd", twice, TABLE.clear())')], BOTH),
        ([new_op('Op("Odd", twice, globals().update(SCALE=2))')], BOTH),
        (
            [new_op('Op("Odd", odd())'), ("ops.py", "OPS", "def odd():\n  global SCALE\n  SCALE = 2\nOPS")],
            BOTH,
        ),
        ([new_op('Op("Odd", odd())'), ("ops.py", "OPS", "def odd():\n  twice.scale = 2\nOPS")], BOTH),
        ([new_op('Op("Odd", twice, replaces="Twice")')], {"Twice"}),
        ([new_op("odd")], BOTH),
    ],
)
def test_an_edit_concerns_the_ops_that_it_can_affect(edits, ops):
    assert concerned(FILES, edited(FILES, *edits)) == ops


@pytest.mark.parametrize(
    "link",
    [
        ("ops.py", "2 * x * SCALE", "thrice(x) - x"),
        ("ops.py", "2 * x * SCALE", "OPS[1].reference(x) - x"),
        ("ops.py", "2 * x * SCALE", "getattr(ops, 'thr' + 'ice')(x) - x"),
        ("kernel.py", "KERNELS = [make(op)", "KERNELS = [make(op, OPS)"),
        (
            "kernel.py",
            "def make",
            "def box():\n  items = []\n  def put(x): items.append(x)\n  return put\ndef make",
        ),
        ("kernel.py", "TABLE = {}", "from . import ops\nEXTRA = ops.thrice"),
        ("kernel.py", "in OPS]", "in OPS]\nKERNELS[0].other = KERNELS[1]"),
        ("kernel.py", "    return OnePass", "    TABLE[op.name] = op\n    return OnePass"),
    ],
)
def test_an_op_that_can_reach_another_follows_its_edits(link):
    linked = edited(FILES, link)
    assert concerned(linked, edited(linked, ("ops.py", "3 * x", "4 * x"))) == BOTH


def test_tunables_that_the_code_reads_are_code():
    reading = edited(FILES, ("ops.py", "2 * x * SCALE", "x * len(KERNEL.tunables)"))
    wider = ("kernel.py", "[64]", "[64, 128]")
    for files, changes in ((FILES, False), (reading, True)):
        one, other = (Family({k: v.encode() for k, v in f.items()}) for f in (files, edited(files, wider)))
        assert (one.part("Twice").python != other.part("Twice").python) == changes


@pytest.mark.parametrize(
    ("op", "file", "old"),
    [
        ("Neg", "ops.py", "np.negative"),
        ("FastGelu", "ops.py", 'gelu(x, "tanh")'),
        ("ReduceMin", "ops.py", "x.min(axes, initial=np.inf)"),
        ("Softmax", "ops.py", "256 * ULP"),
        ("Transpose", "maps.py", "axes[::-1]"),
    ],
)
def test_the_built_in_families_keep_their_ops_apart(catalog, op, file, old):
    loaded = catalog.ops[op]
    before = {name: data.decode() for name, data in loaded.watch.files.contents.items()}
    family = {name for name, other in catalog.ops.items() if other.folder == loaded.folder}
    assert concerned(before, edited(before, (file, old, f"+{old}")), family) == {op}
