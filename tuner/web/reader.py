"""A `Tuner` that cannot change its database."""

from functools import cached_property

from tuner.api import Tuner
from tuner.errors import DatabaseError
from tuner.export.bundle import bundle_files
from tuner.export.folder import Files
from tuner.model.adapter import Profile
from tuner.model.case import Entry
from tuner.model.select import select
from tuner.store.database import Database
from tuner.store.query import Query
from tuner.store.selection import Selection

# Enough to replace the connections that a restart broke. A request should fail rather than wait.
PATIENCE_S = 1.0


class Reader(Tuner):
    """Its database is never made, set up or migrated. Its specs are read once, not for each request."""

    def query(self, *, create: bool = False) -> Query:
        if self._query is None:
            database = Database(self._db, read_only=True, patience_s=PATIENCE_S)
            try:
                database.require_current_format()
            except DatabaseError:
                database.close()
                raise
            self._query = Query(database, self._given, self._offered)
        return self._query

    @cached_property
    def _entries(self) -> list[Entry]:
        return super().cases()

    def cases(self, *names: str, op: str | None = None, preset: str | None = None) -> list[Entry]:
        return select(self._entries, names, op=op, preset=preset)

    def bundle(self, selection: Selection, limits: Profile) -> Files:
        """What `export` would write."""
        untuned = self.cases() if self._specs else []
        return bundle_files(self.query(), self.catalog, untuned, selection, limits, self._observer.notice)
