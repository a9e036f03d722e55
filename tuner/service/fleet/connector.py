"""Procrastinate's job manager, on a connection of ours.

Its own connectors and worker stop when the server restarts, and finish a job without asking whose it is by
then. Through `Database` its calls are tried again, keep the password out of errors, and commit together
with our record of the attempt.
"""

from collections.abc import Coroutine
from typing import Any, TypeVar

from procrastinate import BaseConnector
from procrastinate.manager import JobManager
from psycopg.types.json import Jsonb
from sqlalchemy import Connection

T = TypeVar("T")


class _Connector(BaseConnector):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def get_sync_connector(self) -> BaseConnector:
        return self

    def execute_query_all(self, query: str, **arguments: Any) -> list[dict[str, Any]]:
        if "jobs" in arguments:
            arguments["jobs"] = [job._replace(args=Jsonb(job.args)) for job in arguments["jobs"]]
        result = self._connection.exec_driver_sql(query, arguments)
        return [row._asdict() for row in result] if result.returns_rows else []

    def execute_query_one(self, query: str, **arguments: Any) -> dict[str, Any]:
        return self.execute_query_all(query, **arguments)[0]

    async def execute_query_async(self, query: str, **arguments: Any) -> None:
        self.execute_query_all(query, **arguments)

    async def execute_query_one_async(self, query: str, **arguments: Any) -> dict[str, Any]:
        return self.execute_query_one(query, **arguments)

    async def execute_query_all_async(self, query: str, **arguments: Any) -> list[dict[str, Any]]:
        return self.execute_query_all(query, **arguments)


def manager(connection: Connection) -> JobManager:
    return JobManager(_Connector(connection))


def result_of(call: Coroutine[Any, Any, T]) -> T:
    """The result of one of the manager's async methods, which on this connector need no event loop."""
    try:
        call.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise AssertionError("the call waited for an event loop")
