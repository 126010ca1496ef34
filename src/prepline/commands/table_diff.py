"""How two versions of a table differ. The engine counts, and only a few examples reach Python."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from prepline.commands.row_tracer import Cells, cells, masked
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.names import distinct_names
from prepline.sql import Sql, aliased, any_of, count_where, literal, name, names, same, sql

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
