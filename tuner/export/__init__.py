"""From the database to files: a bundle for browsers, its configs for other runtimes, or the trials."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, get_args

from tuner.errors import UsageError
from tuner.export.bundle import bundle_files, gather
from tuner.export.folder import replace_export
from tuner.export.header import header_files
from tuner.export.table import table_files, table_of
from tuner.export.trials import csv_files, t4_files
from tuner.kernel.catalog import Catalog
from tuner.model.adapter import Profile
from tuner.model.case import Entry
from tuner.store.query import Query
from tuner.store.selection import Selection

Format = Literal["bundle", "table", "header", "csv", "t4"]


def export(
    query: Query,
    catalog: Catalog,
    out: Path,
    untuned: Sequence[Entry] = (),
    *,
    notify: Callable[[str], None],
    selection: Selection,
    format: Format = "bundle",
    limits: Profile = "portable",
) -> list[Path]:
    """Writes the export into the folder `out` and lists its files."""
    for name, value, known in (("format", format, Format), ("limits", limits, Profile)):
        if value not in get_args(known):
            raise UsageError(f"{name} is {value!r}; it must be one of {', '.join(get_args(known))}")
    if format == "bundle":
        files = bundle_files(query, catalog, untuned, selection, limits, notify)
    elif format in ("table", "header"):
        with query.steady():
            manifest, _ = gather(query, catalog, untuned, selection, limits, notify)
        files = (table_files if format == "table" else header_files)(table_of(manifest))
    else:
        if untuned:
            notify(f"the specs add nothing to a {format} export, which holds stored trials only")
        files = (csv_files if format == "csv" else t4_files)(query, selection, limits)
    return replace_export(out.expanduser(), format, files)
