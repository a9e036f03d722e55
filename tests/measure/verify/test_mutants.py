"""A seeded part of the mutation benchmark."""

from benchmarks.mutation.__main__ import run, surprises
from benchmarks.mutation.subjects import BUILT_IN, PLAIN


def test_planted_bugs_are_refused_and_sound_rewrites_accepted():
    found = run([call for call in PLAIN if call.dtype == "float32"] + BUILT_IN, share=0.06, seed=0)
    assert surprises(found) == []
    assert len({one.bug.kind for one in found if one.bug and not one.passed}) >= 8
    assert sum(one.passed and not one.bug for one in found) >= 20
