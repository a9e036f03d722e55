import pytest

from tuner.api import Tuner
from tuner.search.options import Observer


class Notices(Observer):
    def __init__(self):
        self.texts = []

    def notice(self, text):
        self.texts.append(text)


@pytest.fixture
def notices():
    return Notices()


@pytest.fixture
def tuner(tmp_path, notices):
    """On the same database as the `cli` fixture."""
    with Tuner(tmp_path / "tuner.db", observer=notices) as opened:
        yield opened


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
