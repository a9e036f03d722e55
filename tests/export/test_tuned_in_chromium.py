"""From a study in Chromium back to a page in Chromium."""

from tests.engines import engine_at_hand
from tests.export.page import AS_LAVAPIPE, check_against_the_reference, copy_page, pages_of
from tests.search.ragged import SMALL_RANGE, assert_covers_the_small_range, write_kernel
from tuner.api import Tuner


def test_chromium_takes_the_winner_of_its_own_engine(tmp_path):
    folder = copy_page(tmp_path / "site")
    with engine_at_hand("chrome"), Tuner(folder / "tuner.db", spec=folder / "specs") as tuner:
        for engine, size in (("wgpu", 64), ("chrome", 128)):
            overrides = {"VARIANT": ["scalar"], "ITEMS": [2], "WORKGROUP_SIZE": [size]}
            (result,) = tuner.studies(op="Exp", engine=engine, overrides=overrides, trials=1)
            assert result.config["WORKGROUP_SIZE"] == size
        tuner.export(folder / "bundle")
        with pages_of(folder) as open_page:
            own, native = (
                check_against_the_reference(open_page(script), tuner, *tuner.cases(op="Exp"))
                for script in ("", AS_LAVAPIPE)
            )
    assert "in chrome, of the same architecture (measured)" in own and '"WORKGROUP_SIZE":128' in own
    assert "in wgpu" in native and '"WORKGROUP_SIZE":64' in native


def test_chromium_tunes_a_range_and_its_bug_at_one_size_does_not_win(tmp_path):
    folder = write_kernel(tmp_path / "k", **SMALL_RANGE)
    with engine_at_hand("chrome"), Tuner(tmp_path / "tuner.db", kernel=folder) as tuner:
        assert_covers_the_small_range(*tuner.studies(engine="chrome"))
