"""The command itself."""

import json
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import pytest

from tests.invite.hosting import PATIENCE_S, finish, last_word, start, until_stalled
from tests.search.twice import case, write_twice
from tuner.cli.visitors import Board
from tuner.invite.news import CaseProgress, Left, News


@contextmanager
def inviting(tmp_path, *options, choice=("--all",), cases=None):
    folder = write_twice(tmp_path / "twice", cases=cases or [case("first", 1000), case("second", 2000)])
    command = ["invite", *choice, "--kernel", folder, "--port", "0", "--db", tmp_path / "tuner.db", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    # A shell's background job, as the tests may be, starts with Ctrl-C ignored.
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([sys.executable, "-m", "tuner", *command], preexec_fn=heeding, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_it_prints_a_link_and_a_code_and_ends_when_its_devices_have_finished(tmp_path, phone):
    with inviting(tmp_path, "--devices", "1") as process:
        finish(start(phone(), process.stdout.readline().strip(), "Pixel"))
        output, notices = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 0 and "Twice/second on Pixel (chrome, " in output
    assert "█" in notices and "Twice/first: 1/1 trials" in notices and "2 tuned" in notices


def test_a_model_is_tuned_from_its_costliest_case_on_and_summed_for_each_device(tmp_path, phone):
    cases = [
        case("light", 1000, models={"tiny": 1}),
        case("often", 500, models={"tiny": 6}),
        case("elsewhere", 9000, models={"other": 1}),
    ]
    with inviting(tmp_path, "--devices", "2", choice=("--model", "TIN"), cases=cases) as process:
        link = process.stdout.readline().strip()
        rows = [finish(start(phone(), link, name)) for name in ("Pixel", "iPad")]
        output, _ = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 0 and "other on" not in output
    for name, (first, second) in zip(("Pixel", "iPad"), rows, strict=True):
        assert "Twice/often" in first and "Twice/light" in second
        assert re.search(f"tiny on {name}.*: the sum of kernel times over 7 nodes", output)


def test_ctrl_c_tells_the_page_and_prints_the_results_so_far(tmp_path, phone):
    with inviting(tmp_path, "--json") as process:
        link = next(line for line in process.stderr if line.startswith("http")).strip()
        until_stalled(page := start(phone(), link, "Pixel", 'onRun("2000u", stall);'))
        process.send_signal(signal.SIGINT)
        assert "ended the invitation" in last_word(page)
        output, notices = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 0 and "Traceback" not in notices
    assert [(result["case"], result["verified"]) for result in json.loads(output)] == [("first", True)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--all"], "not both"),
        (["--model", "tiny"], "--spec takes the folder that `tuner import` wrote"),
        (["--budget", "0"], "budget must be more than 0"),
        (["--timeout", "0"], "the timeout must be"),
        (["--set", "NOPE=1"], "has no knob NOPE"),
        (["--url", "http://example.org"], "must begin with https"),
        (["--url", "example.org"], "--url takes an address"),
        (["--key", "key.pem"], "--key needs its --cert"),
        (["--cert", "absent.pem"], "No such file"),
    ],
)
def test_bad_options_are_refused_before_anyone_is_invited(cli, options, message):
    assert message in cli("invite", "clip-f16-8m", "--port", "0", *options, status=2).stderr


def test_a_port_in_use_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in cli("invite", "clip-f16-8m", "--port", port, status=1).stderr


def test_a_visitors_text_stays_text_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    name = "[/b] :smile: {x}"
    items = [CaseProgress("Twice/twice", "tuning", "", 1, 2), Left(False, "one\nerror: two")]
    Board(as_json=False).follow(News(name, item) for item in items)
    shown = capsys.readouterr().err
    assert f"{name}  Twice/twice" in shown and f"{name}: error: two" in shown
