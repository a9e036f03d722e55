from contextlib import ExitStack

import pytest

from tests.chromium import WEBGPU, launched
from tests.invite.hosting import Host
from tests.search.twice import write_twice
from tuner import Tuner


@pytest.fixture
def invite(tmp_path):
    """Starts an invitation for the kernel of tests/search/twice.py, or for that in `folder`."""
    with ExitStack() as stack:

        def start(*modes, cases=None, db=None, folder=None, **options):
            folder = folder or write_twice(tmp_path / "twice", *modes, cases=cases)
            tuner = stack.enter_context(Tuner(db or tmp_path / "tuner.db", kernel=folder))
            return Host(tuner, stack.enter_context(tuner.invite(**{"port": 0} | options)))

        yield start


@pytest.fixture(scope="module")
def chromium():
    with launched(*WEBGPU) as browser:
        yield browser


@pytest.fixture
def phone(chromium):
    """Gives a new device, with storage of its own."""
    with ExitStack() as stack:

        def new(**options):
            context = chromium.new_context(viewport={"width": 360, "height": 700}, **options)
            context.set_default_timeout(120_000)
            return stack.enter_context(context)

        yield new
