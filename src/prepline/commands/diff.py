"""`prepline diff`: what a run would change, or what has changed since a kept release."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from prepline.commands.published import sensitive_in
from prepline.commands.row_tracer import Cells, cells, masked
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import listing
from prepline.names import VERSION_ID, distinct_names, find
from prepline.privacy import hiding
from prepline.runner.partial import selected
from prepline.runner.run import Options, Run, drive
from prepline.spec.graph import OUTPUT_SECTIONS
from prepline.spec.pipeline import PipelineSpec
from prepline.sql import Sql, aliased, any_of, count_where, literal, name, names, same, sql
from prepline.warehouse.draft import Draft
from prepline.warehouse.folder import Warehouse, WarehouseError, stamp_of
from prepline.warehouse.history import History
from prepline.warehouse.objects import Address, Owned
from prepline.warehouse.release import Release, open_release

_EXAMPLES = 3


@dataclass(frozen=True)
class ColumnDiff:
    status: str
    """`new`, `dropped`, `retyped` or `changed`."""
    before: str | None
    """Its type."""
    after: str | None
    changed: int = 0
    """In a table with a key, the number of rows in which its value changed."""


@dataclass(frozen=True)
class Example:
    change: str
    """`added`, `changed` or `removed`."""
    row: Cells
    """The key, or the whole row if there is none."""
    before: Cells = field(default_factory=dict)
    """The values that changed."""
    after: Cells = field(default_factory=dict)


@dataclass(frozen=True)
class TableDiff:
    status: str = "unchanged"
    """`new`, `dropped`, `changed` or `unchanged`."""
    added: int = 0
    changed: int = 0
    removed: int = 0
    key: Sequence[str] = ()
    """What rows were paired by. Without it, a changed row counts as one removed and one added."""
    columns: dict[str, ColumnDiff] = field(default_factory=dict)
    """Those that differ."""
    examples: Sequence[Example] = ()


def table_diff(old: Relation | None, new: Relation | None, key: Sequence[str]) -> TableDiff:
    """Rows are compared on the columns that both versions have."""
    before, after = (dict(rows.types) if rows else {} for rows in (old, new))
    columns = {
        column: ColumnDiff(
            "new" if column not in before else "retyped" if column in after else "dropped",
            before.get(column),
            after.get(column),
        )
        for column in (*after, *before)
        if before.get(column) != after.get(column)
    }
    shared = [column for column in after if column in before]
    if old and new and shared:
        # Stacking finds for each retyped column a type that holds the values of both versions.
        [side] = distinct_names(["side"], shared)
        both = stack(
            [rows.select(shared).with_columns({side: literal(n)}) for rows, n in ((old, -1), (new, 1))]
        )
        if key and set(key) <= set(shared) and _is_key(old, key) and _is_key(new, key):
            sides = [both.where(sql("{x} = {n}", x=name(side), n=n)).select(shared) for n in (-1, 1)]
            found = _by_key(sides[0], sides[1], key)
        else:
            found = _as_multisets(both, side)
    else:
        found = TableDiff(added=new.count() if new else 0, removed=old.count() if old else 0)
    for column, counted in found.columns.items():
        columns[column] = replace(columns.get(column, counted), changed=counted.changed)
    differs = found.added or found.changed or found.removed or columns
    status = "new" if old is None else "dropped" if new is None else "changed" if differs else "unchanged"
    return replace(found, status=status, columns=columns)


def _is_key(rows: Relation, key: Sequence[str]) -> bool:
    """The key may be new, and steps after `integrate` may have changed its values."""
    return not rows.fetch("SELECT 1 FROM {rows} GROUP BY {key} HAVING count(*) > 1 LIMIT 1", key=names(key))


def _as_multisets(both: Relation, side: str) -> TableDiff:
    columns, surplus = [column for column in both.types if column != side], name(side)
    template = "SELECT {columns}, sum({x}) AS {x} FROM {rows} GROUP BY {columns} HAVING sum({x}) <> 0"
    differing = both.query(template, columns=names(columns), x=surplus).store()
    added, removed = differing.aggregate(
        [sql("coalesce(sum(greatest({sign} * {x}, 0)), 0)", sign=sign, x=surplus) for sign in (1, -1)]
    )
    examples = [
        Example(change, _shown(row))
        for change, test in (("added", "{x} > 0"), ("removed", "{x} < 0"))
        for row in cells(differing.where(sql(test, x=surplus)).select(columns), _EXAMPLES)
    ]
    return TableDiff(added=added, removed=removed, examples=examples)


def _by_key(old: Relation, new: Relation, key: Sequence[str]) -> TableDiff:
    values = [column for column in new.types if column not in key]
    # The columns are numbered, so that no name of the user's meets one of these.
    parts = {f"k{n}": sql("coalesce({a}, {b})", a=name("a", c), b=name("b", c)) for n, c in enumerate(key)}
    for n, column in enumerate(values):
        a, b = name("a", column), name("b", column)
        parts |= {f"a{n}": a, f"b{n}": b, f"d{n}": sql("{a} IS DISTINCT FROM {b}", a=a, b=b)}
    [present] = names(distinct_names(["present"], new.types))
    differing = old.query(
        """SELECT * FROM (
            SELECT {parts}, CASE WHEN a.{present} IS NULL THEN 'added' WHEN b.{present} IS NULL THEN 'removed'
                ELSE 'changed' END AS change
            FROM (SELECT *, TRUE AS {present} FROM {rows}) AS a
            FULL JOIN (SELECT *, TRUE AS {present} FROM {new}) AS b ON {same}
        ) WHERE change <> 'changed' OR {differs}""",
        parts=aliased(parts),
        present=present,
        new=new.sql,
        same=same("a", "b", key),
        differs=any_of(name(f"d{n}") for n in range(len(values))),
    ).store()
    kinds = {change: sql("change = {change}", change=change) for change in ("added", "changed", "removed")}
    added, changed, removed = differing.aggregate([count_where(test) for test in kinds.values()])
    counts = differing.where(kinds["changed"]).aggregate(
        [count_where(name(f"d{n}")) for n in range(len(values))]
    )
    columns = {
        column: ColumnDiff("changed", new.types[column], new.types[column], count)
        for column, count in zip(values, counts, strict=True)
        if count
    }
    examples = [e for change, test in kinds.items() for e in _examples(differing, change, test, key, values)]
    return TableDiff("changed", added, changed, removed, list(key), columns, examples)


def _examples(
    differing: Relation, change: str, test: Sql, key: Sequence[str], values: Sequence[str]
) -> list[Example]:
    examples = []
    for row in cells(differing.where(test), _EXAMPLES):
        places = [(n, column) for n, column in enumerate(values) if change == "changed" and row[f"d{n}"]]
        before, after = (_shown({column: row[f"{side}{n}"] for n, column in places}) for side in "ab")
        examples.append(Example(change, _shown({c: row[f"k{n}"] for n, c in enumerate(key)}), before, after))
    return examples


def _shown(row: Cells) -> Cells:
    return {column: masked(column, value) for column, value in row.items()}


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
    chosen = {node.owner for node in selected(spec.dag, select)} if select else None
    with open_release(warehouse.path, spec.memory_limit) as current:
        kept = warehouse.kept_releases()
        if run_id != current.run_id and run_id not in kept:
            others = f"`--against` takes one of: {listing(kept)}." if kept else "No earlier release is."
            raise WarehouseError(f"release {run_id} is not kept. {others}")
        earlier = (
            current
            if run_id == current.run_id
            else Release(current.engine, kept[run_id], "_earlier", warehouse)
        )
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
