"""`prepline diff`: what a run would change, or what has changed since a kept release."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from prepline.commands.published import sensitive_in
from prepline.commands.table_diff import TableDiff, table_diff
from prepline.engines import Relation
from prepline.errors import listing
from prepline.names import VERSION_ID, find
from prepline.privacy import hiding
from prepline.runner.run import Options, Run, drive
from prepline.runner.selection import selected
from prepline.spec.graph import OUTPUT_SECTIONS
from prepline.spec.pipeline import PipelineSpec
from prepline.warehouse.draft import Draft
from prepline.warehouse.folder import Warehouse, WarehouseError, stamp_of
from prepline.warehouse.history import History
from prepline.warehouse.objects import Address, Owned
from prepline.warehouse.release import Release, open_release


@dataclass(frozen=True)
class Diff:
    against: str | None
    """The release that the changes start from. None before the first."""
    tables: dict[str, TableDiff]
    """Each published table of either side, and those that stand beside one, such as its history."""
    outputs: dict[str, str]
    """The cubes, samples and summaries that are `new`, `dropped` or `rebuilt`."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Side:
    """The pipeline's part of a release or of a draft."""

    objects: Mapping[Address, Owned]
    rows: Callable[[Address], Relation]
    document: Callable[[str, str], Any]

    @property
    def owners(self) -> set[str]:
        return {owned.owner for owned in self.objects.values()}

    def table(self, address: Address) -> Relation | None:
        return self.rows(address) if address in self.objects else None

    def state(self, owner: str) -> dict[str, Any]:
        return self.document(owner, "memory") or {}


def diff_of_a_run(spec: PipelineSpec, select: Sequence[str], progress: Callable[[str], None]) -> Diff:
    """A dry run, whose draft is compared with the release before it is discarded."""
    run = Run(spec, Options(dry_run=True, progress=progress, select=select))
    found: list[Diff] = []

    def compare(draft: Draft) -> None:
        progress("compare")
        own = {at: owned for at, owned in draft.objects.items() if at not in draft.objects.foreign}
        old = _Side(draft.objects.claimed, partial(_earlier, draft), draft.documents.earlier)
        new = _Side(own, lambda at: draft.engine.table(draft.file.sql(at)), draft.documents.current)
        rebuilt = {owner for owner in new.owners if draft.objects.touched(owner)}
        with hiding([*run.report.sensitive, *sensitive_in(draft.previous, spec)]):
            found.append(Diff(draft.previous_id, *_compared(old, new, rebuilt), run.report.warnings))

    drive(run, compare)
    return found[0]


def _earlier(draft: Draft, address: Address) -> Relation:
    assert draft.previous
    return draft.previous.table(address)


def diff_since(spec: PipelineSpec, run_id: str, select: Sequence[str]) -> Diff:
    warehouse = Warehouse(spec.warehouse_path)
    chosen = {node.owner for node in selected(spec.graph, select)} if select else None
    with open_release(warehouse.path, spec.memory_limit) as current:
        kept = warehouse.kept_releases()
        if run_id != current.run_id and run_id not in kept:
            others = f"`--against` takes one of: {listing(kept)}." if kept else "No earlier release is."
            raise WarehouseError(f"release {run_id} is not kept. {others}")
        earlier = current if run_id == current.run_id else Release(current.engine, kept[run_id], "_earlier")
        old, new = (_side_of(release, spec, chosen) for release in (earlier, current))
        # Versions tell only what runs have changed, and someone may have written to either file.
        intact = earlier is current or (
            warehouse.is_as_published() and History.of(current).stamps().get(run_id) == stamp_of(earlier.path)
        )
        rebuilt = {o for o in new.owners if old.state(o).get("version") != new.state(o).get("version")}
        with hiding([*sensitive_in(current, spec), *sensitive_in(earlier, spec)]):
            return Diff(run_id, *_compared(old, new, rebuilt, trusted=intact))


def _side_of(release: Release, spec: PipelineSpec, chosen: Collection[str] | None) -> _Side:
    own = spec.claim.objects_among(release.objects)
    objects = {address: owned for address, owned in own.items() if chosen is None or owned.owner in chosen}
    return _Side(objects, release.table, release.document)


def _compared(
    old: _Side, new: _Side, rebuilt: Collection[str], trusted: bool = True
) -> tuple[dict[str, TableDiff], dict[str, str]]:
    tables = {}
    for address, owned in sorted({**old.objects, **new.objects}.items()):
        if address.schema != "main" or not owned.owner.startswith("table:"):
            continue
        if trusted and owned.owner not in rebuilt and address in old.objects and address in new.objects:
            tables[address.name] = TableDiff()
        else:
            rows = new.table(address)
            key = _key(address.name, owned.owner, new, rows) if rows else []
            tables[address.name] = table_diff(old.table(address), rows, key)
    statuses = (
        dict.fromkeys(rebuilt, "rebuilt")
        | dict.fromkeys(new.owners - old.owners, "new")
        | dict.fromkeys(old.owners - new.owners, "dropped")
    )
    outputs = {o: status for o, status in sorted(statuses.items()) if o.partition(":")[0] in OUTPUT_SECTIONS}
    return tables, outputs


def _key(table: str, owner: str, side: _Side, rows: Relation) -> list[str]:
    key = [find(column, rows.types) or column for column in side.state(owner).get("key", ())]
    by_table = {owner: key, f"{owner}_history": [*key, VERSION_ID]}
    return by_table.get(f"table:{table}", [])
