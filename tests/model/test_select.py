import pytest

from tuner.errors import UsageError
from tuner.model.case import Case, Entry
from tuner.model.select import resolve_name, select

KNOWN = [("Clip", "1m_f32"), ("Sin", "1m_f32"), ("Clip", "clip-f16-8m"), ("Sin", "a/B"), ("Sin", "a/b")]
ENTRIES = [Entry(name, Case(op, {}, {}), preset="smoke" if "8m" in name else None) for op, name in KNOWN]


@pytest.mark.parametrize(
    ("text", "index"), [("sin/1M_F32", 1), (" CLIP-f16-8m", 2), ("a/B", 3), ("Sin/a/b", 4)]
)
def test_a_name_resolves(text, index):
    assert resolve_name(text, KNOWN) == KNOWN[index]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1m_f32", "ambiguous; choose one of: Clip/1m_f32, Sin/1m_f32"),
        ("clip-f61-8m", "did you mean clip-f16-8m"),
        ("clip", "did you mean clip-f16-8m"),
        ("Clpi/1m_f32", "did you mean Clip/1m_f32"),
        ("zzz", "`tuner cases` lists"),
    ],
)
def test_a_name_that_does_not(text, message):
    with pytest.raises(UsageError, match=message):
        resolve_name(text, KNOWN)


@pytest.mark.parametrize(
    ("written", "typed"),
    [
        ("cafe\u0301", "caf\u00e9"),
        ("caf\u00e9", "Exp/CAFE\u0301"),
        ("8\u00a0MB", "8 mb"),
        ("8 \u202fMB", "8 MB"),
        ("zero\u200bwidth", "zerowidth"),
    ],
)
def test_a_name_is_typed_as_it_looks(written, typed):
    assert resolve_name(typed, [*KNOWN, ("Exp", written)]) == ("Exp", written)
    entry = Entry("it", Case(written, {}, {}), preset=written)
    assert select([*ENTRIES, entry], [], op=typed.removeprefix("Exp/"), preset=written) == [entry]


def test_names_that_look_alike_stay_in_reach():
    known = [("Exp", name) for name in ("E\u0301", "e\u0301", "a b", "a\u00a0b")]
    assert [resolve_name(text, known) for text in ("\u00c9", "\u00e9", "a b", "a\u00a0b")] == known


def test_filters():
    assert select(ENTRIES, [], op=None, preset=None) == ENTRIES
    assert select(ENTRIES, [], op="clip", preset="Smoke") == [ENTRIES[2]]
    assert select(ENTRIES, ["1m_f32", "Sin/1m_f32"], op="Sin", preset=None) == [ENTRIES[1]]


@pytest.mark.parametrize(
    ("names", "op", "preset", "message"),
    [
        ([], "Clap", None, "known: Clip, Sin"),
        ([], None, "stress", "known: smoke"),
        (["clip-f16-8m"], "Sin", None, "its op is not Sin"),
        (["a/b"], None, "smoke", "its preset is not smoke"),
    ],
)
def test_filters_that_match_nothing(names, op, preset, message):
    with pytest.raises(UsageError, match=message):
        select(ENTRIES, names, op=op, preset=preset)
