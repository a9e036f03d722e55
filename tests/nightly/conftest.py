from tests.search.conftest import anew, edit

__all__ = ["anew", "edit"]
