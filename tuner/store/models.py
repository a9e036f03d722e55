"""Which cases make up each model. As with a case, a name means the content that it was last given to."""

from collections.abc import Mapping

from sqlalchemy import Connection, select

from tuner.model.makeup import Makeup
from tuner.store import schema as db
from tuner.store.database import Database, add_missing
from tuner.store.order import Ids


def read_models(connection: Connection) -> dict[str, Makeup]:
    names = db.model_names.c
    latest = {row.name: row.model_id for row in connection.execute(select(db.model_names).order_by(names.id))}
    if not latest:
        return {}
    rows = connection.execute(select(db.models).where(db.models.c.id.in_(set(latest.values()))))
    makeups = {row.id: Makeup.from_json(row.content) for row in rows}
    return {name: makeups[latest[name]] for name in sorted(latest)}


def current(stored: Mapping[str, Makeup], listed: Mapping[str, Makeup]) -> dict[str, Makeup]:
    """The specs have the last word, but some of a model's files do not replace the list that all gave."""

    def is_part(name: str, makeup: Makeup) -> bool:
        return bool(makeup.unseen) and all(member in stored[name].members for member in makeup.members)

    news = {name: one for name, one in listed.items() if not (name in stored and is_part(name, one))}
    return dict(sorted({**stored, **news}.items()))


def store_models(database: Database, makeups: Mapping[str, Makeup]) -> None:
    """Writes nothing where they are stored already."""

    def news(connection: Connection) -> dict[str, Makeup]:
        stored = read_models(connection)
        now = current(stored, makeups)
        return {name: one for name, one in now.items() if name not in stored or one.id != stored[name].id}

    def write(connection: Connection) -> None:
        ids = Ids(connection)
        for name, makeup in news(connection).items():
            add_missing(connection, db.models, [{"id": makeup.id, "content": makeup.to_json()}])
            row = {"name": name, "model_id": makeup.id}
            add_missing(connection, db.model_names, [{"id": ids.next(row), **row}])

    if makeups and database.read(news):
        database.write(write)
