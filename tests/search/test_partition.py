"""Pieces from made-up times, on a real kernel's range."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner.kernel.pieces import Part, regions
from tuner.kernel.space import Space
from tuner.model.case import Case, Tensor
from tuner.model.expr import evaluate, parse
from tuner.model.plan import Capabilities
from tuner.model.ranges import Range
from tuner.search.atlas import Atlas
from tuner.search.partition import MAX_PIECES, Partition

TIMED = 44


def space_of(catalog, **dims):
    shape, tensor = (*dims, 64), Tensor((), "float32")
    span = Range(dims, {"x": shape, "y": shape}, {})
    return Space(
        catalog.ops["Exp"],
        Case("Exp", {"x": tensor}, {"y": tensor}, {}, span).at(span.largest),
        Capabilities(),
    )


def divided(space, curves, noisy=False):
    """`curves` has each made-up template's guard, and its time as a function of the sizes."""
    atlas, real = Atlas(space), space.template(space.default)
    templates = [
        replace(real, guard=parse(guard), body=replace(real.body, scratch={str(n): 16}))
        for n, (guard, _) in enumerate(curves)
    ]
    options = [Part(one.guard, {"curve": number}, one) for number, one in enumerate(templates)]
    times_us = {
        one.id: {n: curve(**sizes) for n, sizes in enumerate(atlas.sizes[:TIMED]) if one.holds(sizes)}
        for one, (_, curve) in zip(templates, curves, strict=True)
    }
    return Partition(space.points, atlas, options, times_us, noisy=noisy).best()


def chosen(parts, **sizes):
    return next(part.config["curve"] for part in parts if evaluate(part.when, sizes))


def test_the_first_sizes_of_an_atlas_are_the_ends_and_then_spread_over_the_range(catalog):
    lengths = [one["T"] for one in Atlas(space_of(catalog, T=(1, 512))).sizes]

    assert lengths[:2] == [512, 1] and len(set(lengths)) == len(lengths)
    first = np.sort(lengths[:TIMED])
    assert (np.diff(first) <= np.minimum(48, 2 + first[:-1] // 2)).all()


def test_a_range_is_cut_where_a_tile_ends(catalog):
    parts = divided(
        space_of(catalog, T=(1, 512)),
        [("1", lambda T: 10 * -(-T // 64)), ("1", lambda T: 15), ("T < 17", lambda T: 5)],
    )

    assert len(parts) == 3
    assert [chosen(parts, T=length) for length in (1, 16, 17, 64, 65, 512)] == [2, 2, 0, 0, 1, 1]


def test_a_template_that_gains_next_to_nothing_gets_no_piece(catalog):
    parts = divided(space_of(catalog, T=(1, 512)), [("1", lambda T: 10), ("T < 200", lambda T: 9.99)])
    assert [part.when for part in parts] == [1]


def test_guards_that_each_hold_in_a_small_part_all_get_a_piece(catalog):
    curves = [(f"T % 9 == {left}", lambda T: T) for left in range(9)]
    parts = divided(space_of(catalog, T=(1, 512)), curves, noisy=True)
    assert [chosen(parts, T=length) for length in range(9, 18)] == list(range(9))


def test_the_sizes_of_an_atlas_are_among_those_that_templates_are_traced_for(catalog):
    space = space_of(catalog, T=(1, 10**5), B=(1, 99))
    sizes = Atlas(space).sizes
    traced = set(zip(*space.points.columns.values(), strict=True))

    assert {(one["B"], one["T"]) for one in sizes} <= traced
    assert sizes == Atlas(space_of(catalog, B=(1, 99), T=(1, 10**5))).sizes


def test_two_sizes_are_cut_along_their_product(catalog):
    parts = divided(
        space_of(catalog, B=(1, 32), T=(1, 256)), [("1", lambda B, T: B * T), ("1", lambda B, T: 300)]
    )
    assert [chosen(parts, B=b, T=t) for b, t in [(1, 200), (25, 8), (2, 256), (32, 16)]] == [0, 0, 1, 1]


@pytest.mark.parametrize("most", [512, 10**6])
@settings(max_examples=12)
@given(data=st.data())
def test_a_few_pieces_cover_every_size_and_each_keeps_to_its_guard(catalog, most, data):
    guards = ["1", "T % 4 == 0", "T < 100", "7 < T", "T % 97 == 3"]
    lines = st.tuples(st.sampled_from(guards), st.floats(1, 50), st.floats(0.01, 1))
    # Only the rare sizes that the first leaves out need the second.
    drawn = [("0 < T % 257", 99, 1), ("T % 257 == 0", 99, 1), *data.draw(st.lists(lines, max_size=12))]
    space = space_of(catalog, T=(1, most))
    parts = divided(space, [(guard, lambda T, a=a, b=b: a + b * T) for guard, a, b in drawn])
    masks = regions(space.points, parts)

    assert len(parts) <= MAX_PIECES and np.logical_or.reduce(masks).all()
    for part, mask in zip(parts, masks, strict=True):
        assert mask.any() and (space.points.where(part.when) <= space.points.where(part.template.guard)).all()
