"""The JSON API. Its objects are those of the command line's `--json`."""

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response

from tuner.errors import TunerError, UsageError
from tuner.export.folder import Files
from tuner.model.adapter import AdapterClass
from tuner.model.results import HistoryPoint, Record, Result, Trial
from tuner.model.sums import ModelTime
from tuner.model.timed import BadSize
from tuner.service.fleet.status import FleetStatus, fleet_status
from tuner.store.selection import Selection
from tuner.store.snapshot import Environment
from tuner.version import VERSION
from tuner.web import inputs, paging
from tuner.web.inputs import Adapter, Case, Engine, Limits, Op, Paged, Served
from tuner.web.paging import Page


@dataclass(frozen=True)
class Error:
    """Why the request was refused."""

    detail: str


@dataclass(frozen=True)
class Health:
    """The revision changes with every write to the database."""

    status: Literal["ok"]
    version: str
    revision: int


@dataclass(frozen=True)
class KnownAdapter(Record):
    """An adapter class, with its newest environment. Vendor and architecture carry Chrome's names."""

    class_id: str
    name: str
    vendor: str
    architecture: str
    vendor_id: int
    device_id: int
    backend: str
    os: str
    software: bool
    driver: str
    wgpu_version: str | None
    features: Sequence[str]
    limits: Mapping[str, int]
    engine: str
    engine_version: str
    invited: bool


def _known(kind: AdapterClass, newest: Environment) -> KnownAdapter:
    of_kind = (
        "name",
        "vendor",
        "architecture",
        "vendor_id",
        "device_id",
        "backend",
        "os",
        "software",
        "engine",
    )
    return KnownAdapter(
        **{name: getattr(kind, name) for name in of_kind},
        **{name: getattr(newest, name) for name in ("class_id", "driver", "features", "limits")},
        wgpu_version=newest.wgpu_version if kind.is_native else None,
        engine_version=newest.wgpu_version,
        invited=bool(kind.visitor),
    )


_Words = Annotated[
    str, Query(max_length=inputs.MAX_TEXT, description="Words that a case's Op/name must all have.")
]
_Regressed = Annotated[bool, Query(description="Only the cases and adapters that have a regression.")]
_ERRORS = {404: "Nothing matched", 422: "A bad parameter", 503: "The database is not available"}
router = APIRouter(
    prefix="/api", responses={code: {"model": Error, "description": text} for code, text in _ERRORS.items()}
)


def _json(value: object) -> Response:
    return Response(json.dumps(value), media_type="application/json")


def _page(page: Page[Any]) -> Response:
    return _json(vars(page) | {"items": [item.to_json() for item in page.items]})


@router.get("/health")
def health(tuner: Served) -> Health:
    """Answers if the database does."""
    return Health("ok", VERSION, tuner.query().database.revision())


@router.get("/adapters", response_model=Page[KnownAdapter])
def adapters(tuner: Served, window: Paged, adapter: Adapter = "", engine: Engine = "") -> Response:
    """The adapter classes in the database."""
    snapshot = tuner.query().snapshot()
    known = [_known(kind, snapshot.newest[kind.id]) for kind in snapshot.matching(adapter, engine)]
    return _page(window.of(known))


@router.get("/best", response_model=Page[Result])
def best(
    tuner: Served,
    window: Paged,
    case: Case = "",
    adapter: Adapter = "",
    engine: Engine = "",
    op: Op = "",
    shape: inputs.Shapes = None,
    dtype: inputs.Dtype = "",
    attrs: inputs.Attrs = "",
    dim: inputs.Dims = None,
    limits: Limits = "portable",
) -> Response:
    """The winners. A `case` or a `shape` gets a guess where nothing was measured: see `source`."""
    if not shape and (dtype or attrs):
        raise UsageError("dtype and attrs go with op and shape")
    if dim and not case:
        raise UsageError("dim goes with case")
    if not shape and not case:
        return _page(paging.winners(tuner.query(), adapter, engine, op, limits, window))
    sizes = inputs.sizes_of(dim)
    try:
        results = tuner.best(
            *filter(None, [case]),
            adapter=adapter or None,
            engine=engine or None,
            op=op or None,
            shape=inputs.shapes_of(tuner, op, shape) if shape else None,
            dtype=dtype or "float32",
            attrs=inputs.attrs_of(attrs),
            dims=sizes,
            limits=limits,
        )
    except UsageError as error:
        if shape or isinstance(error, BadSize) or tuner.query().snapshot().knows(case, op):
            raise
        # An unknown name is not found, here as for trials and history.
        raise TunerError(str(error)) from None
    return _page(window.of(results))


@router.get("/models", response_model=Page[ModelTime])
def models(
    tuner: Served,
    window: Paged,
    model: inputs.Model = "",
    dim: inputs.Dims = None,
    adapter: Adapter = "",
    engine: Engine = "",
    limits: Limits = "portable",
) -> Response:
    """Imported models' sums of kernel times, by adapter. A named `model` also gets a few smaller sizes."""
    sizes = inputs.sizes_of(dim)
    try:
        found = tuner.model_times(
            model or None, dims=sizes, adapter=adapter or None, engine=engine or None, limits=limits
        )
    except UsageError as error:
        if not model or isinstance(error, BadSize):
            raise
        raise TunerError(str(error)) from None
    return _page(window.of(found))


@router.get("/trials", response_model=Page[Trial])
def trials(tuner: Served, window: Paged, case: Case, adapter: Adapter = "", engine: Engine = "") -> Response:
    """A case's trials by adapter, the good ones first and fastest first."""
    return _page(paging.trials(tuner.query(), case, adapter, engine, window))


@router.get("/history", response_model=Page[HistoryPoint])
def history(tuner: Served, window: Paged, case: Case, adapter: Adapter = "", engine: Engine = "") -> Response:
    """A case's winning time by adapter, oldest first."""
    return _page(paging.history(tuner.query(), case, adapter, engine, window))


@router.get("/fleet", response_model=FleetStatus)
def fleet(tuner: Served, window: Paged) -> Response:
    """The workers, and a page of the jobs."""
    status = fleet_status(tuner.query().database, limit=window.limit, offset=window.offset)
    if status is None:
        raise TunerError("this database has no job queue")
    return _json(status.to_json())


def zipped(files: Files) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, pieces in sorted(files):
            # Without the files' times, the same database gives the same bytes.
            entry = zipfile.ZipInfo(f"bundle/{name}")
            entry.external_attr = 0o644 << 16
            # The lowest level takes half the time of the usual one, for a seventh more bytes.
            archive.writestr(entry, "".join(pieces), zipfile.ZIP_DEFLATED, compresslevel=1)
    return packed.getvalue()


@router.get("/bundle.zip", response_class=Response, responses={200: {"content": {"application/zip": {}}}})
async def bundle(
    request: Request,
    tuner: Served,
    adapter: Adapter = "",
    engine: Engine = "",
    op: Op = "",
    case: _Words = "",
    regressed: _Regressed = False,
    limits: Limits = "portable",
) -> Response:
    """What `tuner export` writes, as a zip file. It takes the overview's filter."""
    selection = Selection(adapter, engine, op, case, regressed)

    def pack() -> bytes:
        return zipped(tuner.bundle(selection, limits))

    key, turns = ("bundle", selection, limits), request.app.state.exports
    content: bytes = await to_thread.run_sync(lambda: tuner.query().cached(key, pack), limiter=turns)
    headers = {"Content-Disposition": 'attachment; filename="bundle.zip"'}
    return Response(content, media_type="application/zip", headers=headers)
