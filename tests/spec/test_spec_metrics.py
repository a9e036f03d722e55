import pytest

from tuner.model.case import Case, Tensor
from tuner.model.tensor_names import TensorNames
from tuner.spec.metrics import MetricError, MissingValue, evaluate

CASE = Case("Op", {"x": Tensor((3, 5), "float16")}, {"y": Tensor((), "float16")}, {"axes": [1], "n": 2})
NAMES = TensorNames(("x",), ("y",), {"data": "x"})
VARIABLES = {"count": 10, "values": 7, "dtype": "float16"}


@pytest.mark.parametrize(
    ("expression", "amount"),
    [
        ("args.count * dtypeBytes(args.dtype) * 2", 40),
        ("args.values + args['count']", 17),
        ("numel(shapes.x) + numel(shapes.y)", 16),
        ("dim(shapes.x, -1) * shapes.x[attrs.axes[0]]\n  / attrs.n", 12.5),
        ("numel(shapes.Data) + numel(shapes['X']) + numel(shapes.Y)", 31),
        ("ceilDiv(7, 2) * dtypeBytes('bool')", 16),
        ("2 ** 10 if args.dtype == 'float16' and true else 1", 1024),
    ],
)
def test_expressions(expression, amount):
    assert evaluate(expression, CASE, VARIABLES, NAMES) == amount


@pytest.mark.parametrize(
    "expression",
    [
        "open('spec.json')",
        "args.dtype.upper()",
        "shapes.x.__class__",
        "9 ** 9 ** 9",
        "1 << 9999",
        "'a' * 99999",
        "'%99999999d' % 1",
        "f'{1:99999999}'",
        "shapes.x * 99999",
        "[n for n in shapes.x]",
        "1; 2",
        "1 / 0",
        "-1",
        "1e999",
        "'text'",
        "",
        "-" * 1900 + "1",
        "(" * 900 + "1" + ")" * 900,
        "1+" * 2000 + "1",
    ],
    ids=lambda expression: expression[:20],
)
def test_what_the_sandbox_refuses(expression):
    with pytest.raises(MetricError) as error:
        evaluate(expression, CASE, VARIABLES, NAMES)
    assert not isinstance(error.value, MissingValue)


def test_a_missing_variable_suggests_the_near_one():
    with pytest.raises(MissingValue, match="did you mean 'count'"):
        evaluate("args.cuont", CASE, VARIABLES, NAMES)
