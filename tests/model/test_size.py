import copy
import math
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.model.expr import evaluate, parse, text
from tuner.model.size import NotConstant, Trace, always, bounds, least, maybe, most, node_of

DIMS = {"B": (1, 6), "T": (0, 40)}
EVERY = [{"B": b, "T": t} for b in range(1, 7) for t in range(41)]
ON_BOTH = [operator.add, operator.sub, operator.mul, least, most]
ON_BOTH += [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
DIVISIONS = [operator.floordiv, operator.mod, lambda a, b: -(-a // b), lambda a, b: math.ceil(a / b)]
DIVISIONS += [lambda a, b: a // -12 + b, lambda a, b: a % -12 + b, lambda a, b: abs(a) // b]
DIVISIONS += [lambda a, b: (a + b) & 7, lambda a, b: (a + b) & ~3, lambda a, b: (a < math.inf) * b]

divisors = (
    st.integers(1, 48) | st.just("B") | st.tuples(st.just(operator.mul), st.just("B"), st.integers(1, 4))
)
programs = st.recursive(
    st.sampled_from(["B", "T"]) | st.integers(-9, 64),
    lambda inner: (
        st.tuples(st.sampled_from(ON_BOTH), inner, inner)
        | st.tuples(st.sampled_from(DIVISIONS), inner, divisors)
    ),
    max_leaves=6,
)


def run(program, sizes):
    if isinstance(program, tuple):
        return program[0](run(program[1], sizes), run(program[2], sizes))
    return sizes.get(program, program)


def symbols(sizes=EVERY[-1]):
    trace = Trace(DIMS, sizes)
    return trace, {name: trace.size(name) for name in DIMS}


@given(programs)
def test_arithmetic_on_sizes_gives_what_it_gives_on_numbers(program):
    trace, named = symbols()
    size = run(program, named)
    expected = [run(program, sizes) for sizes in EVERY]
    columns = {name: np.array([sizes[name] for sizes in EVERY]) for name in DIMS}

    assert not trace.guards
    assert [evaluate(node_of(size), sizes) for sizes in EVERY] == expected
    assert (evaluate(parse(text(node_of(size))), columns) == np.array(expected)).all()
    assert bounds(size)[0] <= min(expected) <= max(expected) <= bounds(size)[1]
    assert always(size) <= all(expected) and any(expected) <= maybe(size)


@given(programs, st.sampled_from(EVERY))
def test_a_branch_goes_the_same_way_wherever_its_guards_hold(program, sample):
    trace, named = symbols(sample)
    taken = bool(run(program, named))
    guarded = [sizes for sizes in EVERY if all(evaluate(guard, sizes) for guard in trace.conditions())]

    assert sample in guarded
    assert {bool(run(program, sizes)) for sizes in guarded} == {taken}


def test_a_copy_of_a_size_still_makes_guards():
    trace, named = symbols()
    assert copy.deepcopy(named)["T"] > 7 and trace.conditions() == [["<", 7, "T"]]


def test_what_is_the_same_throughout_the_range_is_a_plain_value():
    _, named = symbols()
    b, t = named["B"], named["T"]

    assert [b * t * 384 % 4, b * t * 8 - t * 8 * b, t // 64, 12 * b // b] == [0, 0, 0, 12]
    assert (b * t == t * b, t < 41, 2 * t == 7) == (True, True, False)
    assert repr(-(-b * t * 384 // 1024)) == "(B*T*3 + 7) // 8"


@pytest.mark.parametrize("use", [int, range, float, math.sqrt, np.log2, "%d".__mod__, lambda n: n**0.5])
def test_a_size_never_turns_into_one_number(use):
    with pytest.raises(NotConstant, match="T varies over the range"):
        use(symbols()[1]["T"])


@pytest.mark.parametrize("use", [lambda n: n // 2 == n / 2, lambda n: n / 2 < 3, lambda n: n * 0.5 // 1])
def test_a_fraction_decides_nothing(use):
    with pytest.raises(NotConstant, match="is a fraction"):
        use(symbols()[1]["T"])


@pytest.mark.parametrize("written", ["T.real", "f(T)", "T ** 2", "[T]", "T +", "'T'", "(" * 300])
def test_only_arithmetic_is_read(written):
    with pytest.raises(ValueError, match=r"may hold only|is not a name"):
        parse(written)
