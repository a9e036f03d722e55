from contextlib import closing

import pytest

from tuner.service.fleet.setup import open_queue


@pytest.fixture
def target(postgres):
    return postgres.new_database()


@pytest.fixture
def database(target):
    with closing(open_queue(target)) as opened:
        yield opened
