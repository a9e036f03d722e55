"""Real studies whose winners are refuted or outdated, and what each way of asking then gives."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from tests.search.twice import PICKY, case, rewrite, write_twice
from tests.store.made_up import clock_off_by
from tuner import Observer, TunerError
from tuner.device.device import Device
from tuner.measure import bench
from tuner.store.recorder import Recorder
from tuner.web.paging import Window
from tuner.web.views import overview as views


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "k"


@pytest.fixture
def exported(tmp_path):
    def cases(tuner):
        tuner.export(tmp_path / "out")
        manifest = json.loads((tmp_path / "out" / "manifest.json").read_text())
        return {one["name"]: one for one in manifest["ops"]["Twice"]["cases"]}

    return cases


@pytest.fixture
def agreed(exported):
    """The config of a study's result, which `best`, `run`, the overview and the bundle must give too."""

    def config(tuner, result, count=1000):
        (best,) = tuner.best(result.case)
        assert vars(best) | {"new_trials": result.new_trials} == vars(result)
        ran = tuner.run("Twice", {"x": np.ones(count, np.float32)})
        assert (ran.config, ran.source) == (best.config, "measured")
        assert best in overview(tuner).winners.values()
        assert [choice["plan"] for choice in exported(tuner)[result.case]["choices"]] == [best.plan_id]
        return best.config

    return config


def overview(tuner):
    return views.overview(tuner.query(), views.Filter(), Window(10), Window(10))


def modes(entry):
    return {choice["config"]["MODE"] for choice in (*entry["choices"], entry["fallback"]) if choice}


def only(mode):
    return {"overrides": {"MODE": [mode]}}


@pytest.fixture
def unlucky(monkeypatch):
    """While `on` holds anything, the mode `racy` loses its race. A real one would not lose it on cue."""
    on, probe_all = [True], bench.Bench.probe_all

    def racing(self, candidates, **options):
        probe_all(self, candidates, **options)
        for one in candidates:
            if on and one.ok and "// racy" in one.plan.passes[0].wgsl:
                self.judge(one, replace(one.verdict, status="wrong", detail={"message": "a race"}))

    monkeypatch.setattr(bench.Bench, "probe_all", racing)
    return on


def test_a_clock_that_was_ahead_saves_no_wrong_winner(anew, folder, agreed):
    with clock_off_by(7200):
        anew(write_twice(folder, "rough", "right", tolerance=0.1)).study(**only("rough"))
    tuner = anew(write_twice(folder, "rough", "right"))
    assert agreed(tuner, *tuner.study())["MODE"] == "right"
    (fresh,) = tuner.study(fresh=True)
    assert fresh.new_trials == 2 and agreed(tuner, fresh)["MODE"] == "right"
    tuner.nightly()
    assert tuner.best()[0].config["MODE"] == "right"
    assert [(t.config["MODE"], t.status) for t in tuner.trials("twice")] == [
        ("right", "ok"),
        ("rough", "wrong"),
    ]


def test_a_plan_once_wrong_stays_so_however_often_it_passes_later(anew, folder, unlucky, tmp_path):
    tuner = anew(write_twice(folder, "racy"))
    with pytest.raises(TunerError, match="a race"):
        tuner.study()
    unlucky.clear()
    with pytest.raises(TunerError, match="a race"):
        tuner.study(fresh=True)
    assert "a race" in str(tuner.nightly()[0].failures[0])

    lucky = anew(folder, "lucky.db")
    for _ in range(2):
        lucky.study(fresh=True)
    tuner.merge(tmp_path / "lucky.db")
    lucky.merge(tmp_path / "t.db")
    for each in (tuner, lucky):
        with pytest.raises(TunerError, match="no winner"):
            each.best()
        assert [trial.status for trial in each.trials("twice")] == ["wrong"]


def test_a_looser_check_lets_a_plan_back_until_the_tighter_one_returns(anew, folder, agreed):
    for _ in range(2):
        tuner = anew(write_twice(folder, "rough", tolerance=0.1))
        assert agreed(tuner, *tuner.study())["MODE"] == "rough"
        tuner = anew(write_twice(folder, "rough"))
        with pytest.raises(TunerError, match="1 wrong"):
            tuner.study()
        with pytest.raises(TunerError, match="no winner"):
            tuner.best()


@pytest.mark.parametrize("order", [("tame", "picky"), ("picky", "tame")])
def test_a_plan_that_is_wrong_on_one_case_wins_no_case_of_that_call(anew, folder, exported, order):
    cases = {"tame": case("tame"), "picky": case("picky", x=PICKY)}
    tuner = anew(write_twice(folder, "picky", "right", cases=[cases[name] for name in order]))
    tuner.study("tame", **only("picky"))
    results = tuner.study()
    assert [(result.case, result.config["MODE"]) for result in results] == [(name, "right") for name in order]
    assert [(result.config["MODE"], result.ties) for result in tuner.best()] == [("right", [])] * 2
    assert [modes(entry) for entry in exported(tuner).values()] == [{"right"}] * 2
    assert tuner.trials("tame")[-1].status == "wrong"
    assert "revoked" in [point.event for point in tuner.history("tame")]


def test_under_a_new_check_a_plan_must_pass_on_the_data_that_it_failed_on(anew, folder):
    tuner = anew(write_twice(folder, "picky", cases=[case("picky", x=PICKY)]))
    with pytest.raises(TunerError, match="1 wrong"):
        tuner.study()
    with pytest.raises(TunerError, match="case picky"):
        anew(write_twice(folder, "picky", tolerance=1e-4)).study()
    assert anew(write_twice(folder, "picky", tolerance=2)).study()[0].config["MODE"] == "picky"


def test_a_config_that_failed_on_any_shape_is_no_guess_until_it_is_mended(anew, folder, exported, tmp_path):
    def guessed(tuner):
        ran = tuner.run("Twice", {"x": np.ones(999, np.float32)})
        assert ran.config == tuner.best(op="Twice", shape=(999,))[0].config
        return {ran.config["MODE"]} | modes(exported(tuner)["untuned"])

    even, untuned = case("even"), tmp_path / "Twice.json"
    untuned.write_text(json.dumps({"cases": [case("untuned", 999)]}))
    tuner = anew(write_twice(folder, "no_tail", "right", cases=[even, case("odd", 2001)]))
    tuner.study("even", **only("no_tail"))
    tuner.study("odd")
    assert guessed(anew(folder, spec=untuned)) == {"right"}
    assert tuner.best("even")[0].config["MODE"] == "no_tail"

    write_twice(folder, "no_tail", "right", cases=[even])
    touch_shader(folder)
    anew(folder).study(**only("no_tail"))
    assert guessed(anew(folder, spec=untuned)) == {"right"}
    rewrite(folder / "twice.wgsl.jinja", "count - count % 2", "count")
    anew(folder).study(**only("no_tail"))
    assert guessed(anew(folder, spec=untuned)) == {"no_tail"}


def touch_shader(folder):
    rewrite(folder / "twice.wgsl.jinja", "let i =", "let  i =")


def edit_kernel(folder, line):
    with (folder / "kernel.py").open("a") as file:
        file.write(f"{line}\n")


def guess_for(tuner, count):
    return tuner.best(op="Twice", shape=(count,))[0].config["MODE"]


@pytest.mark.parametrize("how", ["study", "budget", "nightly", "merged"])
@pytest.mark.usefixtures("shared_cores")
def test_an_edited_config_must_pass_on_the_data_that_it_failed_on(anew, folder, tmp_path, how):
    write_twice(folder, "picky", "right", cases=[case("picky", x=PICKY)])
    anew(folder, "other.db" if how == "merged" else "t.db").study()
    touch_shader(write_twice(folder, "picky", "right"))
    tuner = anew(folder)
    if how == "merged":
        tuner.study(**only("picky"))
        tuner.merge(tmp_path / "other.db")
    if how == "nightly":
        assert not tuner.nightly()[0].failures
    else:
        tuner.study(budget_s=0.01 if how == "budget" else None)
    (best,) = tuner.best("twice")
    assert (best.config["MODE"], best.ties, best.regression) == ("right", [], None)
    assert ("picky", "wrong") in [(trial.config["MODE"], trial.status) for trial in tuner.trials("twice")]


def test_a_domain_that_leaves_out_the_data_ends_its_failure_until_it_is_widened(anew, folder, agreed):
    with pytest.raises(TunerError, match="1 wrong"):
        anew(write_twice(folder, "picky", cases=[case("picky", x=PICKY)])).study()
    for wider in ("1000.0", "999.0"):
        tuner = anew(write_twice(folder, "picky", highest="7.0"))
        assert agreed(tuner, *tuner.study())["MODE"] == guess_for(tuner, 500) == "picky"
        assert [trial.status for trial in tuner.trials("picky")] == ["wrong"]
        stamp = tuner.query().database.stamp()
        assert anew(folder).study()[0].new_trials == 0 and tuner.query().database.stamp() == stamp

        tuner = anew(write_twice(folder, "picky", highest=wider))
        with pytest.raises(TunerError, match="case picky"):
            tuner.study()
        with pytest.raises(TunerError, match="no config that works"):
            guess_for(tuner, 500)


EVEN_ONLY = {
    "legal": "KERNELS[0].legal = lambda case, config, capabilities: case.output.count % 2 == 0",
    "call": "KERNELS[0].output_shape = lambda shapes, attrs: (shapes['x'][0] // 2 * 2,)",
}


@pytest.mark.parametrize("edit", EVEN_ONLY)
def test_a_shape_that_the_kernel_rules_out_counts_against_nothing_meanwhile(anew, folder, edit):
    with pytest.raises(TunerError, match="1 wrong"):
        anew(write_twice(folder, "no_tail", cases=[case("odd", 2001)])).study()
    edit_kernel(write_twice(folder, "no_tail"), EVEN_ONLY[edit])
    anew(folder).study()
    assert guess_for(anew(folder), 500) == "no_tail"
    anew(write_twice(folder, "no_tail")).study()
    with pytest.raises(TunerError, match="on the case odd"):
        guess_for(anew(folder), 999)


@pytest.mark.parametrize("knob", ["", '"UNUSED": [1, 2], '])
def test_a_config_is_no_guess_whenever_its_shader_is_broken_whatever_knobs_are_added(anew, folder, knob):
    anew(write_twice(folder, "no_tail", "right", cases=[case("odd", 2001)])).study()
    for mended in (False, True, False, True):
        write_twice(folder, "no_tail", "right")
        rewrite(folder / "kernel.py", '"SIZE": [', f'{knob}"SIZE": [')
        if mended:
            rewrite(folder / "twice.wgsl.jinja", "count - count % 2", "count")
        anew(folder).study(**only("no_tail"))
        assert guess_for(anew(folder), 999) == ("no_tail" if mended else "right")


def test_a_users_kernel_that_fails_takes_no_guess_from_the_built_in_op_of_its_name(anew, folder):
    write_twice(folder, "rough")
    for name in ("kernel.py", "twice.wgsl.jinja"):
        rewrite(folder / name, "SIZE", "WORKGROUP_SIZE")
    rewrite(folder / "kernel.py", '"Twice"', '"Exp"')
    (folder / "Twice.json").rename(folder / "Exp.json")
    (before,) = anew().best(op="Exp", shape=(999,))
    rewrite(folder / "kernel.py", "[64]", f"[{before.config['WORKGROUP_SIZE']}]")
    with pytest.raises(TunerError, match="1 wrong"):
        anew(folder).study()
    assert anew().best(op="Exp", shape=(999,))[0].config == before.config


def test_a_study_ends_though_its_host_name_turns_up_with_another_driver(
    anew, folder, become, unlucky, monkeypatch
):
    # Two studies are under way at once.
    monkeypatch.setattr("tuner.api.tuner.Device", Device)
    write_twice(folder, "racy", cases=[case("one"), case("two", 10)])
    unlucky.clear()
    become(driver="1")
    outcomes = anew(folder).studies()
    next(outcomes)
    unlucky.append(True)
    become(driver="2")
    with pytest.raises(TunerError, match="a race"):
        anew(folder).study("two")
    unlucky.clear()
    become(driver="1")
    assert "a race" in str(next(outcomes))
    assert not anew(folder).study("two")[0].stale


def test_a_winner_that_is_barred_again_and_again_ends_the_study(anew, folder, monkeypatch):
    def every_plan(recorder):
        return recorder.load("portable").verdicts

    monkeypatch.setattr(Recorder, "barred", every_plan)
    with pytest.raises(TunerError, match="has failed in another run"):
        anew(write_twice(folder)).study()


def test_a_sound_winner_closes_the_revocation_that_a_study_raised(anew, folder):
    anew(write_twice(folder, "rough", tolerance=0.1)).study()
    with pytest.raises(TunerError, match="1 wrong"):
        anew(write_twice(folder, "rough")).study()
    tuner = anew(write_twice(folder, "rough", tolerance=0.1))
    assert tuner.study()[0].regression is None and overview(tuner).regressions == 0


def test_a_winner_whose_value_left_the_spec_is_stale_where_that_is_named(
    anew, folder, exported, cli, tmp_path
):
    def write(*sizes):
        return write_twice(folder, cases=[case("twice", tunableSpace={"SIZE": sizes})])

    tuner = anew(write(32))
    tuner.study()
    assert not anew(write(32, 128)).best()[0].stale
    assert anew(write(128)).best()[0].changed == ["spec"]
    assert exported(anew(folder, spec=folder / "Twice.json"))["twice"]["choices"][0]["changed"] == ["spec"]
    cli("report", "--out", tmp_path / "r.html", "--kernel", folder, "--db", tmp_path / "t.db")
    assert "stale: spec changed" in (tmp_path / "r.html").read_text()
    assert not tuner.study()[0].stale
    (folder / "Twice.json").unlink()
    assert not anew(folder).best()[0].stale


@pytest.mark.usefixtures("shared_cores")
def test_a_winner_whose_value_was_removed_is_stale_and_then_replaced(anew, folder, agreed, exported):
    anew(write_twice(folder, sizes=[64, 128])).study(overrides={"SIZE": [128]})
    write_twice(folder, sizes=[64, 128, 32])
    assert not anew().best()[0].stale
    tuner = anew(write_twice(folder, sizes=[64]))
    assert anew().best()[0].changed == ["kernel"]
    assert tuner.best(op="Twice", shape=(500,))[0].config["SIZE"] == 64
    assert not tuner.nightly()[0].regressions
    (result,) = tuner.study()
    assert agreed(tuner, result)["SIZE"] == 64 and not result.stale
    assert exported(anew())["twice"]["fallback"]["config"]["SIZE"] == 64


def test_a_value_that_a_spec_drops_is_replaced_and_one_from_set_is_not(anew, folder):
    def study(sizes, **options):
        tuner = anew(write_twice(folder, cases=[case("twice", tunableSpace={"SIZE": sizes})]))
        return tuner.study(**options)[0].config["SIZE"]

    assert [study([32]), study([128])] == [32, 128]
    tuner = anew(write_twice(folder), "set.db")
    tuner.study(overrides={"SIZE": [96]})
    (before,) = tuner.trials("twice")
    tuner.study()
    raced = {trial.config["SIZE"]: trial.measurements for trial in tuner.trials("twice")}
    assert raced[96] > before.measurements


def test_a_fresh_winner_answers_for_a_call_before_a_stale_one(anew, folder):
    anew(write_twice(folder)).study()
    write_twice(folder, "right", "twin", cases=[case("other", x=PICKY)])
    touch_shader(folder)
    tuner = anew(folder)
    tuner.study(**only("twin"))
    ran = tuner.run("Twice", {"x": np.ones(1000, np.float32)})
    assert (ran.config["MODE"], ran.source) == ("twin", "measured")


def test_a_moved_kernel_is_stale_once_it_is_edited(anew, folder, exported, tmp_path):
    anew(write_twice(folder)).study()
    moved = folder.rename(tmp_path / "moved")
    assert not exported(anew(moved))["twice"]["choices"][0]["stale"]
    rewrite(moved / "twice.wgsl.jinja", "2.0 * x[i];", "x[i] + x[i];")
    assert exported(anew(moved))["twice"]["choices"][0]["changed"] == ["kernel"]
    assert anew(moved).best()[0].stale


@pytest.mark.parametrize("hosts", ["ab", "ba"])
def test_two_machines_with_different_drivers_outdate_neither(anew, folder, become, agreed, hosts):
    write_twice(folder, "right", "twin", cases=[case("both"), case("a", 10), case("b", 20)])
    for host in hosts:
        become(host=host, driver={"a": "10.1", "b": "9.2"}[host])
        tuner = anew(folder)
        agreed(tuner, tuner.study("both", host)[0])
    assert [(r.case, r.driver, r.stale) for r in tuner.best()] == [
        ("a", "10.1", False),
        ("b", "9.2", False),
        ("both", "10.1", False),
    ]
    become(host="b", driver="9.2")
    tuner = anew(write_twice(folder, "right", "twin", tolerance=1e-4, cases=[case("both")]))
    (result,) = tuner.study()
    assert agreed(tuner, result) and (result.driver, result.stale) == ("9.2", False)


def test_an_upgrade_outdates_a_machines_results_and_a_rollback_undoes_that(anew, folder, become):
    write_twice(folder, cases=[case("one"), case("two", 10)])
    for driver, names, changed in (("1", ["one", "two"], []), ("2", ["one"], ["driver"]), ("1", ["one"], [])):
        become(driver=driver)
        tuner = anew(folder)
        tuner.study(*names)
        assert [(r.driver, r.changed) for r in tuner.best()] == [(driver, []), ("1", changed)]


def test_a_plan_stays_out_for_as_long_as_a_card_has_the_driver_that_refuted_it(
    anew, folder, become, unlucky, agreed
):
    def tune(passes, **machine):
        unlucky[:] = [] if passes else [True]
        become(**machine)
        tuner = anew(folder)
        try:
            (result,) = tuner.study(fresh=True)
        except TunerError as error:
            assert "a race" in str(error)
            with pytest.raises(TunerError, match="no winner"):
                tuner.best()
            return None
        assert agreed(tuner, result) and not result.stale
        return result.driver

    write_twice(folder, "racy")
    assert tune(True, driver="1", host="a") == "1"
    assert tune(False, driver="2", host="a") is None
    assert tune(True, driver="2", host="a") is None
    assert tune(True, driver="1", host="b") is None
    assert tune(True, driver="1", host="a") == "1"
    assert tune(True, driver="2", host="c") is None


def test_a_winner_that_another_writer_refutes_meanwhile_is_replaced(anew, folder, unlucky, tmp_path):
    class Merger(Observer):
        def stored(self, count, best_us):
            anew().merge(tmp_path / "other.db")

    write_twice(folder, "racy")
    with pytest.raises(TunerError, match="a race"):
        anew(folder, "other.db").study()
    unlucky.clear()
    with pytest.raises(TunerError, match="a race"):
        anew(folder, observer=Merger()).study()


def test_a_revoked_winner_without_a_successor_is_counted_with_its_cause(anew, folder, tmp_path):
    anew(write_twice(folder, "rough", tolerance=0.1)).study()
    tuner = anew(write_twice(folder, "rough"))
    with pytest.raises(TunerError, match="1 wrong"):
        tuner.study()
    view = overview(tuner)
    assert view.regressions == 1 and "elements are off" in next(iter(view.revoked.values()))
    tuner.export(tmp_path / "out", format="csv")
    with (tmp_path / "out" / "trials.csv").open() as file:
        assert [(row["status"], row["winner"]) for row in csv.DictReader(file)] == [("wrong", "False")]
