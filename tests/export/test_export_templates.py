"""Python and the bundle's module make the same Plan of a template."""

import random

from tests.export.support import H100, ROOT, on_dawn
from tuner.api import Tuner
from tuner.export.browser import for_browsers, template_for_browsers
from tuner.kernel.pieces import cover
from tuner.kernel.space import Space
from tuner.model.expr import OPERATORS, evaluate, parse, text
from tuner.model.plan import Binding, Pass, Plan
from tuner.model.template import Template

NAMES = ("B", "T", "past")


def drawn(draw, depth, *, whole):
    if depth == 0 or draw.random() < 0.2:
        numbers = [0, 1, -1, draw.randint(-70, 70), 2 ** draw.randint(0, 32)]
        return draw.choice([*NAMES, *NAMES, *numbers, *([] if whole else [0.5, -0.1, 1e-5])])
    operator = draw.choice([one for one in OPERATORS if one != "/" or not whole])
    count = draw.randint(2, 4) if operator in ("+", "*", "min", "max") else 2
    return [operator, *(drawn(draw, depth - 1, whole=whole) for _ in range(count))]


def assert_same_plans(pairs):
    templates = {one.id: template_for_browsers(one)[0].model_dump(mode="json") for one, _ in pairs}
    script = "return data.pairs.map(([id, sizes]) => tuner.planAt(data.templates[id], sizes));"
    data = {"templates": templates, "pairs": [(one.id, sizes) for one, sizes in pairs]}
    for (template, sizes), plan in zip(pairs, on_dawn(script, data, ["planAt"]), strict=True):
        for step in plan["passes"]:
            step["shader"] = f"shaders/{step['shader']}.wgsl"
        assert plan == for_browsers(template.bind(sizes))[0].model_dump(mode="json"), (template, sizes)


def test_drawn_expressions_give_the_same_plan():
    draw, pairs = random.Random(15), []
    while len(pairs) < 600:
        sizes = {name: draw.choice([0, 1, draw.randint(1, 600), draw.randint(1, 2**31)]) for name in NAMES}
        # Far past 2^53 on the way, and then cut down to a size.
        size, *grid = (["%", drawn(draw, 3, whole=True), 2**30] for _ in range(4))
        fields = [
            (0, "u32", ["*", drawn(draw, 3, whole=True), "T", "B"]),
            (4, "i32", drawn(draw, 3, whole=True)),
        ]
        fields.append((12, "f32", drawn(draw, 2, whole=False)))
        if abs(evaluate(fields[-1][2], sizes)) > 1e38:
            continue
        values = Binding(1, "params", "uniform", values="ab" * 16, fields=tuple(fields))
        step = Pass("", (Binding(0, "y", "read_write", size_bytes=grid[0]), values), tuple(grid))
        pairs.append((Template(Plan({"x": size}, {"y": grid[1]}, {"s": grid[2]}, (step,), (), {})), sizes))
    assert (
        sum(abs(evaluate(one.body.passes[0].bindings[1].fields[0][2], at)) > 2**53 for one, at in pairs) > 9
    )
    assert_same_plans(pairs)


def test_the_kernels_templates_give_the_same_plan():
    draw, pairs, tuner = random.Random(15), [], Tuner(spec=ROOT / "specs" / "ranges")
    for entry in {entry.op: entry for entry in tuner.cases()}.values():
        space = Space(tuner.catalog.ops[entry.op], entry.case, H100.capabilities("portable"))
        for part in cover(space):
            places = space.points.where(part.when).nonzero()[0]
            pairs += [(part.template, space.points[draw.choice(places)]) for _ in range(10)]
    assert len({template.id for template, _ in pairs}) > 3
    assert_same_plans(pairs)


def test_the_module_writes_a_size_as_a_spec_does():
    written = ["B*T", "T + 1", "2*(T - B)", "T - (B - 1)", "min(T, 64)//4"]
    exprs = list(map(parse, written))
    found = on_dawn("return data.map((expr) => tuner.exprText(expr));", exprs, ["exprText"])
    assert found == [text(expr).replace(" ", "") for expr in exprs] == [s.replace(" ", "") for s in written]
