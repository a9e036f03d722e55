"""Gathers a bundle: the winners, guesses for untuned cases, a fallback for each, and the module."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from tuner.export import manifest
from tuner.export.entries import Gatherer, Wanted
from tuner.export.folder import Files
from tuner.export.loader import loader_text
from tuner.export.look_alikes import look_alikes
from tuner.export.manifest import CaseEntry, Choice, Manifest
from tuner.export.pieces import offers_of
from tuner.export.rendered import takes
from tuner.export.stock import Stock, shipped
from tuner.guess.adviser import Target
from tuner.kernel.catalog import Catalog
from tuner.kernel.loading import LoadedKernel
from tuner.model.adapter import DEFAULT_ENGINE, AdapterClass, Profile
from tuner.model.case import Case, Config, Entry
from tuner.model.display import UNVERIFIED, counted
from tuner.model.forms import Form
from tuner.model.ids import content_id
from tuner.model.pci import names_in
from tuner.model.select import did_you_mean, op_named
from tuner.store.query import Query
from tuner.store.rows import collector_paused
from tuner.store.selection import Selection
from tuner.store.winners import Standing
from tuner.version import VERSION

PACKAGE_FILES = (manifest.SCHEMA_FILE, "tuner.d.ts")
_TARGET = Form("vendor", "architecture")


@collector_paused()
def bundle_files(
    query: Query,
    catalog: Catalog,
    untuned: Sequence[Entry],
    selection: Selection,
    limits: Profile,
    notify: Callable[[str], None],
) -> Files:
    with query.steady():
        content, shaders = gather(query, catalog, untuned, selection, limits, notify)
    texts = shaders | {name: Path(__file__).with_name(name).read_text("utf-8") for name in PACKAGE_FILES}
    texts["tuner.js"] = loader_text()
    texts["manifest.json"] = manifest.json_text(content)
    return [(name, [text]) for name, text in texts.items()]


@collector_paused()
def gather(
    query: Query,
    catalog: Catalog,
    untuned: Sequence[Entry],
    selection: Selection,
    limits: Profile,
    notify: Callable[[str], None],
) -> tuple[Manifest, dict[str, str]]:
    """The manifest, which the table and the header are made from too, and its shaders by path."""
    snapshot = query.snapshot()
    listings, kinds = selection.picked(query, limits)
    case_ids = {listing.case_id for listing in listings}
    untuned = [entry for entry in untuned if _is_picked(entry, selection, case_ids)]
    # A spec may have a stored case under a name of its own.
    case_ids |= {entry.case.id for entry in untuned if not entry.unsupported}
    wanted = _winners(query, catalog, selection, case_ids, [kind.id for kind in kinds], limits)
    for entry in untuned:
        if entry.unsupported:
            notify(f"{entry.label} is left out: {entry.unsupported}")
            continue
        for other in wanted.values():
            # The spec has been edited since, and its case takes the name.
            if entry.name in other.names and other.case.op == entry.op and other.case.id != entry.case.id:
                other.names = other.names - {entry.name} | {f"{entry.name}@{other.case.id[:8]}"}
        one = wanted.setdefault(entry.case.id, Wanted(entry.case))
        one.names.add(entry.name)
        one.loaded, one.in_spec = catalog.ops[entry.op], True

    targets: dict[str, AdapterClass | Target] = {kind.id: kind for kind in kinds}
    if (selection.adapter or selection.engine) and wanted and not targets:
        where = Selection(selection.adapter, selection.engine).where
        notify(str(snapshot.nothing_matches(f"study{where}, so every Plan is a guess")))
        if (named := Target(*names_in(selection.adapter))).vendor:
            targets[target_id(named)] = named

    # What failed on a look-alike counts whether or not that one has regressed.
    groups = look_alikes(selection.classes(snapshot))
    plain = [one for one in wanted.values() if one.case.range is None]
    stock = Stock(query.plans({row.winner.plan_id for one in plain for row in one.winners}))
    gatherer = Gatherer(query, catalog, targets, groups, limits, notify, stock)
    # A study that writes meanwhile may have given a case's name to another.
    listed = [one for one in wanted.values() if one.names]
    ops = gatherer.entries(sorted(listed, key=lambda one: (one.case.op, min(one.names), one.case.id)))
    if not ops:
        wider = limits == "portable" and query.standings([kind.id for kind in kinds], case_ids, "adapter")
        hint = ", other than with --limits adapter" if wider else ""
        if not case_ids and not op_named(selection.op, known := {op for op, _ in snapshot.listings}):
            hint = did_you_mean(selection.op, known)
        raise snapshot.nothing_matches(f"winner to export{selection.where}{hint}")

    choices = [choice for entries in ops.values() for entry in entries for choice in entry.choices]
    if stale := sum(choice.stale for choice in choices if choice.source == "measured"):
        notify(f"{counted(stale, 'winner')} marked as stale; `tuner study` measures stale winners again")
    if flagged := sum(_only_with_matrices(query, one, stock) for one in wanted.values()):
        notify(
            f"for {counted(flagged, 'case')}, the winner needs matrix units and there is no portable one, so "
            "browsers without those run the fallback; `tuner study` without --limits adds portable winners"
        )
    for op, entries in ops.items():
        unreferenced = [choice for entry in entries for choice in entry.offers if not choice.has_reference]
        if any(choice.source == "measured" for choice in unreferenced):
            notify(f"{op} is {UNVERIFIED}")
        elif unreferenced:
            notify(f"{op} is not verified: its kernel has no reference")
    offers = [choice for entries in ops.values() for entry in entries for choice in entry.offers]
    used = {key for choice in offers for key in (choice.adapter, *choice.checked_on)}
    adapters = {key: _adapter(target, selection.engine) for key, target in targets.items()}
    adapters |= {group.key: group.adapter for group in groups}
    parts = shipped(stock, {op: [one for case in cases for one in case.offers] for op, cases in ops.items()})
    content = Manifest(
        version=3,
        generator=f"webgpu-tuner {VERSION}",
        timings=manifest.TIMINGS,
        adapters={key: adapter for key, adapter in adapters.items() if key in used},
        ops={
            op: manifest.OpEntry(cases=cases, configs=_table(cases), shaders=parts.packs.get(op))
            for op, cases in ops.items()
        },
        plans=dict(sorted(parts.plans.items())),
        templates=dict(sorted(parts.templates.items())),
    )
    return content, dict(sorted(parts.files.items()))


def _is_picked(entry: Entry, selection: Selection, case_ids: Collection[str]) -> bool:
    """A file that cannot be read may hold any case, so a faulty entry stays, to be told of."""
    if entry.faulty:
        return True
    return selection.matches(entry.op, entry.name) and (not selection.regressed or entry.case.id in case_ids)


def _winners(
    query: Query,
    catalog: Catalog,
    selection: Selection,
    case_ids: Collection[str],
    class_ids: Sequence[str],
    limits: Profile,
) -> dict[str, Wanted]:
    """By case id. Portable winners come too, behind the others, for devices that keep the default limits."""
    rows = query.standings(class_ids, case_ids, limits)
    if limits != "portable":
        rows += query.standings(class_ids, case_ids, "portable")
    # Read after the rows, these cover them even while a study is writing.
    snapshot, cases = query.snapshot(), query.cases()
    wanted: dict[str, Wanted] = {}
    places = {class_id: place for place, class_id in enumerate(class_ids)}
    by_case: dict[str, dict[tuple[str, str], Standing]] = {}
    for row in sorted(rows, key=lambda row: places[row.class_id]):
        by_case.setdefault(row.case_id, {}).setdefault((row.class_id, row.winner.identity), row)
    for case_id, distinct in by_case.items():
        if listings := snapshot.names_of.get(case_id):
            names = {listing.name for listing in listings if selection.matches(listing.op, listing.name)}
            case, winners = cases[case_id], list(distinct.values())
            wanted[case.id] = Wanted(case, names, winners, _kernel_of(catalog, case, winners))
    return wanted


def _kernel_of(catalog: Catalog, case: Case, winners: Sequence[Standing]) -> LoadedKernel | None:
    """A user's kernel may have the name of a built-in op, and mean something else by it."""
    if not (loaded := catalog.ops.get(case.op)) or not takes(catalog, case):
        return None
    files = loaded.watch.files
    same = not files.built_in or any(
        files.location == row.winner.kernel_location or loaded.fingerprint.whole == row.winner.kernel_source
        for row in winners
    )
    return loaded if same else None


def _only_with_matrices(query: Query, one: Wanted, stock: Stock) -> bool:
    """Whether it has such winners on an adapter, and no other there."""

    def uses_matrices(row: Standing) -> bool:
        if one.case.range:
            return any(offer.template.body.uses_matrices for offer in offers_of(query, one.case, row))
        return stock.plans[row.winner.plan_id].uses_matrices

    plain = {row.class_id for row in one.winners if not uses_matrices(row)}
    return any(row.class_id not in plain for row in one.winners)


def target_id(target: Target) -> str:
    """The manifest's key for an adapter that was never tuned."""
    return content_id(_TARGET.write(target))


def _adapter(target: AdapterClass | Target, engine: str) -> manifest.Adapter:
    if isinstance(target, Target):
        name = f"{target.vendor} {target.architecture}".strip()
        fields = {"name": name, "engine": engine or DEFAULT_ENGINE, "software": False}
        return manifest.Adapter.model_validate(fields | _TARGET.write(target))
    return manifest.Adapter(**{name: getattr(target, name) for name in manifest.Adapter.model_fields})


def _table(cases: Sequence[CaseEntry]) -> manifest.ConfigTable:
    """For each call and adapter, what the module chooses among cases of one call: a row for each piece."""
    offers = [
        (call_id, case, choice) for case in cases for call_id in [case.call_id] for choice in case.offers
    ]
    configs = [one for *_, c in offers for one in (c.config or {}, *(piece.config for piece in c.pieces))]
    knobs = list(dict.fromkeys(knob for config in configs for knob in config))

    def row(case: CaseEntry, choice: Choice, config: Config) -> manifest.Row:
        shapes = {name: tensor.shape for name, tensor in case.inputs.items()}
        call = next(iter(case.outputs.values())).dtype, shapes, case.attrs
        return *call, choice.adapter, choice.source, list(map(config.get, knobs)), case.name, choice.verified

    chosen: dict[tuple[str, str | None], tuple[CaseEntry, Choice]] = {}
    for call_id, case, choice in sorted(offers, key=lambda offer: offer[2].rank):
        chosen.setdefault((call_id, choice.adapter), (case, choice))
    rows: list[manifest.Row] = []
    for case, choice in chosen.values():
        rows += [
            (*row(case, choice, piece.config), manifest.Span(dims=case.dims, when=piece.when))
            for piece in choice.pieces
        ] or [row(case, choice, choice.config or {})]
    return manifest.ConfigTable(knobs=knobs, rows=rows)
