from functools import partial

from tests.store.made_up import CARD
from tuner.service.fleet import attempts
from tuner.service.fleet.attempts import Ending
from tuner.store.recorder import add_run
from tuner.store.records import Run


class Hand:
    """A worker's steps, one call at a time."""

    def __init__(self, database, adapter=CARD):
        self.database, self.adapter = database, adapter
        database.write(partial(add_run, run=Run(adapter, "worker")))
        self.id = database.transaction(partial(attempts.register, adapter=adapter))

    def begin(self):
        return self.database.transaction(lambda c: attempts.begin(c, self.adapter.kind.id, self.id))

    def end(self, job, *ending, after_s=0):
        return self.database.transaction(lambda c: attempts.end(c, job, Ending(*ending), after_s))

    def fall_silent(self, how_long="1 hour"):
        then = f"now() - interval '{how_long}'"
        sql(self.database, f"UPDATE procrastinate_workers SET last_heartbeat = {then} WHERE id = {self.id}")


def sql(database, statement):
    database.transaction(lambda c: c.exec_driver_sql(statement, execution_options={"no_parameters": True}))
