"""Each tutorial is followed from its first command to its last, and must end as its text promises."""

import hashlib
import json
import re
import ssl
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Error

from tests.chromium import WEBGPU, launched
from tests.docs.follower import PATIENCE_S, Follower


@pytest.fixture(scope="module")
def browser():
    """The whole browser, whose warning about a certificate the reader clicks through."""
    with launched(*WEBGPU, program="chromium") as opened:
        yield opened


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 390, "height": 500}) as phone:
        phone.set_default_timeout(PATIENCE_S * 1000)
        yield phone.new_page()


def assert_as_shown(step):
    """A line `...` stands for any lines."""
    pattern = ".*".join(re.escape(part.strip()) for part in step.shown.split("..."))
    assert re.fullmatch(pattern, step.printed, re.DOTALL), step.printed


def assert_laid_out_as_shown(step):
    """Times, configs, ties, notes and the order of rows depend on the machine. The lines' labels do not."""

    def first_words(text):
        return {re.sub(r"\d+", "0", line.split()[0]) for line in text.splitlines() if line.strip()}

    assert first_words(step.shown) - {"...", "ties", "note", "note:"} <= first_words(step.printed), (
        step.printed
    )


def open_the_site(reader, page):
    """The last step of each tutorial. What it prints is the page's text."""
    with reader.during("python3 -m http.server", lambda command: f"{command} 0") as (step, server):
        page.goto(re.search(r"http://[\d.:]+", server.stdout.readline())[0])
        step.printed = page.text_content("#out:not(:empty)")
    assert not reader.steps
    return step


def test_tune_my_shader(tmp_path, page):
    reader = Follower("shader.md", tmp_path)
    assert_as_shown(reader.through("tuner new"))
    assert (reader.folder / "tuning/kernel.py").read_text().count('todo("') == 3
    assert_as_shown(reader.through("tuner study"))
    assert_laid_out_as_shown(reader.through("tuner study"))
    assert_laid_out_as_shown(trials := reader.through("tuner trials"))
    assert trials.printed.count(" ok ") == 4

    site = open_the_site(reader, page)
    (winner,) = json.loads((reader.folder / "winner.json").read_text())
    assert winner["verified"] and not winner["stale"]
    assert site.printed == re.sub(r"WG=\d+", f"WG={winner['config']['WG']}", site.shown)


def test_tune_on_my_phone(tmp_path, page):
    reader = Follower("phone.md", tmp_path)

    def on_loopback(command):
        return command.replace("--host 0.0.0.0", "--host 127.0.0.1 --port 0")

    with reader.during("tuner invite", on_loopback) as (_, host):
        link = next(line for line in host.stdout if line.startswith("https://127.0.0.1:")).strip()
        fingerprint = next(line for line in host.stdout if "SHA-256" in line).split()[-1]
        certificate = ssl.get_server_certificate(("127.0.0.1", urlsplit(link).port))
        assert hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest() == (
            fingerprint.replace(":", "").lower()
        )
        with pytest.raises(Error, match="ERR_CERT_AUTHORITY_INVALID"):
            page.goto(link)
        page.get_by_role("button", name="Advanced").click()
        page.get_by_role("link", name="Proceed").click()
        page.wait_for_selector("#start:enabled")
        page.get_by_label("name").fill("My phone")
        page.get_by_role("button", name="Start").click()
        printed, _ = host.communicate(timeout=PATIENCE_S)
        assert host.returncode == 0 and "Exp/exp-f32-1m on My phone (chrome, " in printed
        page.wait_for_selector("#start:visible")
        assert page.text_content("#status").startswith("Done")
        page.screenshot(path=tmp_path / "phone.png")  # For docs/images.

    assert_laid_out_as_shown(best := reader.through("tuner best"))
    assert "; verified" in best.printed
    assert_as_shown(open_the_site(reader, page))


def test_speed_up_my_model(tmp_path, page):
    reader = Follower("model.md", tmp_path)
    assert_as_shown(reader.through("tuner import"))
    assert_laid_out_as_shown(reader.through("tuner study"))
    assert_laid_out_as_shown(reader.through("tuner best"))
    winners = json.loads(reader.ask("tuner best --json"))
    assert len(winners) == 8 and all(winner["verified"] for winner in winners)
    assert_as_shown(open_the_site(reader, page))
