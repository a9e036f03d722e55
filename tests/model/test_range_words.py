"""A range's conditions in words, and its times between the timed sizes."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.errors import UsageError
from tuner.model.expr import evaluate, parse
from tuner.model.timed import estimate, parse_sizes
from tuner.model.wording import listed_sizes, where_text


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("1", "every size"),
        ("min(4 < T, T < 65, T % 4 == 0)", "T from 5 to 64 and T a multiple of 4"),
        ("min(0 < T, T < 2)", "T = 1"),
        ("(256 < B*T) == 0", "B*T up to 256"),
        ("min(T < 9, max(B == 1, (T % 2 == 0) == 0))", "T up to 8 and (B = 1 or T not a multiple of 2)"),
    ],
)
def test_a_condition_reads_as_a_person_would_say_it(written, words):
    assert where_text(parse(written)) == words


SIZE, NUMBER = st.sampled_from(["B", "T", ["*", "B", "T"]]), st.integers(1, 9)
CONDITIONS = st.recursive(
    st.one_of(
        st.tuples(st.sampled_from(["<", "=="]), SIZE, NUMBER | SIZE),
        st.tuples(st.just("<"), NUMBER, SIZE),
        st.tuples(st.just("=="), st.tuples(st.just("%"), SIZE, NUMBER), st.just(0)),
    ),
    lambda inner: (
        st.tuples(st.just("=="), inner, st.just(0))
        | st.tuples(st.sampled_from(["min", "max"]), inner, inner, inner)
    ),
    max_leaves=8,
)
AS_PYTHON = {
    r"([BT*]+) from (\d+) to (\d+)": r"\2 <= \1 <= \3",
    r" not a multiple of (\d+)": r" % \1 != 0",
    r" a multiple of (\d+)": r" % \1 == 0",
    " = ": " == ",
    " from | not under ": " >= ",
    " up to ": " <= ",
    " under ": " < ",
    " other than ": " != ",
}


@given(CONDITIONS)
def test_the_words_mean_what_the_condition_does(condition):
    meaning = where_text(condition)
    for words, python in AS_PYTHON.items():
        meaning = re.sub(words, python, meaning)
    code = compile(meaning, "words", "eval")
    for sizes in ({"B": b, "T": t} for b in range(1, 5) for t in range(1, 11)):
        assert eval(code, dict(sizes)) == bool(evaluate(condition, sizes)), meaning


def test_sizes_are_listed_in_runs():
    assert listed_sizes([{"T": t} for t in (64, 3, 1, 2, 31)]) == "T=1..3, 31, 64"
    assert listed_sizes([{"T": t, "B": b} for b, t in ((1, 1), (1, 2), (2, 3))]) == "(B, T)=(1, 1..2), (2, 3)"
    assert listed_sizes([{"T": 2 * t} for t in range(100)], 4) == "T=0, 2, ..., 196, 198"


@given(st.sets(st.integers(2, 511), max_size=5), st.integers(1, 512), st.sampled_from([0, 1, 2]))
def test_a_power_of_the_size_is_interpolated_exactly(between, size, power):
    known = {1, 512, *between}
    timed = [{"sizes": {"T": t}, "time_us": 3.0 * t**power, "default_us": 5.0 * t**power} for t in known]
    found = estimate(timed, {"T": size})
    assert found == (pytest.approx(3 * size**power), pytest.approx(5 * size**power), size not in known)


def test_sizes_of_a_like_shape_count_first_and_a_missing_default_stays_missing():
    times_us = {(1, 64): 10.0, (1, 256): 160.0, (32, 4): 1.0, (32, 256): 5000.0}
    timed = [
        {"sizes": {"B": b, "T": t}, "time_us": us, "default_us": None} for (b, t), us in times_us.items()
    ]
    assert estimate(timed[:2] + timed[3:], {"B": 1, "T": 128}) == (pytest.approx(40), None, True)
    assert estimate(timed, {"B": 1, "T": 128}).time_us == pytest.approx(40)
    assert estimate(timed, {"B": 1, "T": 1}).time_us == 10


def test_a_size_that_counts_twice_is_found():
    places = [{"B": b, "T": t} for b in (1, 5, 32) for t in (1, 7, 60, 256)]
    timed = [{"sizes": one, "time_us": one["B"] * one["T"] ** 2, "default_us": None} for one in places]
    assert estimate(timed, {"B": 20, "T": 33}).time_us == pytest.approx(20 * 33**2)


@pytest.mark.parametrize("texts", [["T"], ["T=-1"], ["=3"], ["T=1..4"], ["T=1", "T=2"], ["T=" + "9" * 99]])
def test_a_bad_size_is_refused(texts):
    with pytest.raises(UsageError, match="size"):
        parse_sizes(texts)
