"""The fleet's page, over a real queue on PostgreSQL."""

from contextlib import closing
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.service.fleet.hand import Hand
from tests.store.made_up import CARD, MadeUp, entry, under
from tests.web.conftest import MARKUP, PHONE, assert_only_text
from tests.web.layout import assert_all_in_view
from tuner.service.fleet import LOST_AFTER_S, attempts
from tuner.service.fleet.enqueue import enqueue
from tuner.service.fleet.setup import open_queue

# The test may be slow, and its workers do not beat.
ALIVE = "-1 hour"


def test_without_a_queue_it_says_what_a_fleet_needs(on_sqlite):
    assert "A fleet needs PostgreSQL" in on_sqlite.get("/fleet").text


@pytest.fixture
def queue(postgres, serving):
    with closing(open_queue(url := postgres.new_database())) as database, serving(url) as server:
        yield database, server


def test_lost_workers_and_parked_jobs_stand_out(new_page, queue):
    (database, server), page = queue, new_page(**PHONE)

    def shown(*notices):
        page.goto(f"{server.url}/fleet")
        expect(page.locator(".notice")).to_have_count(len(notices))
        if notices:
            expect(page.locator(".notice")).to_contain_text(notices)
        return page.locator(".worker .mark").all_inner_texts(), page.locator(".jobs .state").all_inner_texts()

    assert shown() == ([], []) and "No worker is running" in page.inner_text("main")
    native, dawn = Hand(database, replace(CARD, host=MARKUP)), Hand(database, under("dawn"))
    for hand in (native, dawn):
        hand.fall_silent(ALIVE)
    enqueue(database, [entry()], adapter=None, engine=None, budget_s=None, notify=print)
    dawn.begin()
    assert shown() == (["idle", "busy"], ["running", "waiting"])

    dawn.fall_silent()
    stranded = "No live worker for 1 job. Start tuner worker --engine dawn"
    assert shown("1 worker lost", stranded) == (["lost", "idle"], ["running", "waiting"])
    expect(page.locator(".worker").first).to_contain_text("was on Exp/exp-8")
    expect(page.locator(".jobs tbody tr").first).to_contain_text("its worker is lost")

    database.transaction(lambda connection: attempts.recover(connection, LOST_AFTER_S))
    MadeUp(database).trial(32).commit()
    for _ in range(attempts.MAX_FAILURES):
        native.end(native.begin(), "failed", f"out of memory {MARKUP}")
    assert shown("1 worker lost", "1 job parked", stranded) == (["idle", "lost"], ["parked", "waiting"])
    expect(page.locator(".jobs .lead")).to_contain_text(["out of memory", "its worker died"])
    expect(page.locator(".jobs tbody tr").first).to_contain_text("attempt 3")
    expect(page.locator(".workers article > small")).to_have_text(["1 parked", "1 waiting"])
    assert_only_text(page, MARKUP)
    assert_all_in_view(page)
    page.locator(".jobs a").press("Enter")
    expect(page.locator("h1")).to_have_text("Exp/exp-8")

    dawn.fall_silent(ALIVE)
    dawn.end(dawn.begin(), "done")
    assert shown("1 job parked") == (["idle", "idle"], ["parked", "done"])
