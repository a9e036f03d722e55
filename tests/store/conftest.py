from contextlib import closing

import pytest

from tuner.store.database import Database


@pytest.fixture
def database(any_db):
    with closing(Database(any_db)) as opened:
        yield opened
