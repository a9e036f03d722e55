"""An allocation that fails once."""

import pytest

# Of the buffer that outputs are filled from, and of the first case's input.
SIZES = [8 << 20, 4000]


@pytest.mark.parametrize("size_bytes", SIZES)
def test_it_blames_no_config_and_spoils_no_later_case(inject, tuner, tmp_path, size_bytes):
    (flag := tmp_path / "short").touch()
    inject(f"short_of_memory({str(flag)!r}, {size_bytes})")
    assert [result.verified for result in tuner.study("a", "b")] == [True, True]
    assert not flag.exists()
    assert {trial.status for name in "ab" for trial in tuner.trials(name)} <= {"ok", "too_slow"}
