from tuner import Tuner
from tuner.cli.progress import Progress
from tuner.paths import SPECS


def test_a_ranges_progress_claims_no_total(capsys):
    progress = Progress()
    progress.begin(Tuner(spec=SPECS / "ranges" / "Softmax.json").cases()[0], 0, 8)
    progress.stored(12, 5.0)
    assert capsys.readouterr().err.endswith(": 12 trials, best 5.00 µs at the largest sizes\n")
