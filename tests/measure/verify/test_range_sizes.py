"""Where a range's parts are verified, held against a plain listing of its sizes."""

from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from tuner.kernel.pieces import Part
from tuner.measure.verify.range_sizes import MAX_REMAINDERS, REMAINDER_ELEMENTS, tours
from tuner.model.expr import all_of, evaluate
from tuner.model.plan import Plan
from tuner.model.ranges import Range
from tuner.model.template import Template

ROWS = ["*", "B", "T"]


def span_of(width=1, **dims):
    return Range(dims, {"x": (*dims, width)}, {name: high for name, (_, high) in dims.items()})


def part(*moduli, guard=1, when=1):
    return Part(all_of(guard, when), {}, Template(Plan({}, {}, {}, (), (), {}), guard, moduli))


def visited(tour):
    return [sizes for level in tour for sizes in level]


@settings(max_examples=60)
@given(
    st.tuples(st.integers(1, 3), st.integers(3, 6)),
    st.tuples(st.integers(0, 9), st.integers(9, 70)),
    st.lists(st.tuples(st.sampled_from(["T", ROWS]), st.integers(2, 48)), max_size=3),
    st.integers(1, 4),
    st.integers(1, 200),
)
def test_each_part_is_visited_at_its_ends_and_remainders(batches, lengths, moduli, step, cut):
    guard = ["==", ["%", "T", step], 0]
    parts = [part(*moduli, guard=guard, when=["<", ROWS, cut]), part(*moduli[::2])]
    left = [{"B": b, "T": t} for b, t in product(*(range(low, high + 1) for low, high in (batches, lengths)))]
    for one, tour in zip(parts, tours(span_of(B=batches, T=lengths), parts), strict=True):
        region = [sizes for sizes in left if evaluate(one.when, sizes)]
        left = [sizes for sizes in left if sizes not in region]
        assert all(map(one.template.holds, visited(tour)))
        for measure, pick in product(("B", "T", ROWS), (min, max)) if region else ():
            ends = [evaluate(measure, sizes) for sizes in tour.hard + tour.ends if sizes in region]
            assert pick(ends) == pick(evaluate(measure, sizes) for sizes in region)
        for expr, divisor in one.template.moduli:
            seen = [evaluate(expr, sizes) for sizes in visited(tour)]
            for value in {evaluate(expr, sizes) for sizes in region}:
                assert any(not (value - n) % divisor and (n >= divisor or value < divisor) for n in seen)


def test_the_ends_are_exact_in_a_range_too_large_to_list():
    parts = [part(("T", 64), guard=["==", ["%", "T", 4], 0], when=["<", "T", 7_654_321]), part(("T", 64))]
    first, second = ([one["T"] for one in visited(tour)] for tour in tours(span_of(T=(5, 30_000_001)), parts))
    assert (min(first), max(first), min(second), max(second)) == (8, 7_654_320, 5, 30_000_001)
    assert {size % 64 for size in second if 64 <= size < 1000} == set(range(64))


def test_both_sides_of_a_turn_within_a_template_are_visited():
    template = Template(Plan({}, {}, {"sums": ["*", 16, ["min", "T", 777]]}, (), (), {}))
    (tour,) = tours(span_of(T=(1, 5000)), [Part(1, {}, template)])
    assert {one["T"] for one in visited(tour)} >= {776, 777, 778}


def test_each_value_of_a_split_that_falls_with_the_size_is_visited():
    splits = ["max", 1, ["//", 32, ["//", ["+", "T", 15], 16]]]
    template = Template(Plan({}, {}, {"sums": ["*", 16, "T", splits]}, (), (), {}))
    (tour,) = tours(span_of(T=(1, 5000)), [Part(1, {}, template)])
    assert {evaluate(splits, one) for one in visited(tour)} == {32, 16, 10, 8, 6, 5, 4, 3, 2, 1}
    assert len(visited(tour)) < 30


def test_a_huge_tile_gets_its_first_remainders_and_its_borders():
    (tour,) = tours(span_of(T=(1, 60_000)), [part(("T", 4096))])
    remainders = {one["T"] % 4096 for one in visited(tour) if one["T"] >= 4096}
    assert remainders >= {*range(MAX_REMAINDERS), 2047, 2048, 2049, 4094, 4095} and len(remainders) < 320


def test_a_range_of_only_large_sizes_keeps_to_its_budget_and_takes_the_borders_first():
    (tour,) = tours(span_of(1000, T=(20_000, 30_000)), [part(("T", 256))])
    assert sum(1000 * one["T"] for one in tour.remainders) <= REMAINDER_ELEMENTS
    assert {one["T"] % 256 for one in visited(tour)} >= {0, 1, 255}
