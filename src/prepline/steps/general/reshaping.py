"""Steps that make several rows of one."""

from collections.abc import Iterable, Sequence

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.engines.nesting import struct_leaves
from prepline.engines.stacking import stack
from prepline.errors import DataError
from prepline.model import SomeNames
from prepline.names import ORDER, OWN, distinct_names, find, normalise
from prepline.privacy import inherit
from prepline.sql import Sql, aliased, cast, name, names, sql
from prepline.steps.base import Learned, Outcome, TableStep, clash
from prepline.steps.scope import Scope

_POSITION = "_position"


class Unpivot(TableStep):
    """Turn columns into rows: one for each column, also where its value is missing.

    The key gains `names_to`.

    ```yaml
    step: {unpivot: {columns: [q1, q2], names_to: quarter, values_to: sales}}
    rows: {shop: [Ayr, Ely], q1: [10, 5], q2: [20, 8]}
    gives: {shop: [Ayr, Ayr, Ely, Ely], quarter: [q1, q2, q1, q2], sales: [10, 20, 5, 8]}
    ```
    """

    columns: SomeNames
    """Names or globs, or `numeric` or `text`."""
    names_to: str = "name"
    """The new column for the columns' names."""
    values_to: str = "value"
    """The new column for their values."""

    @property
    def reshapes(self) -> bool:
        return True

    def run(self, rows: Relation, scope: Scope, learned: Learned) -> Outcome:
        if not (picked := scope.pick(self.columns)):
            raise DataError("`columns` selects no column, so every row would be lost.")
        others = rows.drop(column.name for column in picked).columns
        _check_free([self.names_to, self.values_to], others)
        inherit(self.values_to, [column.name for column in picked])
        by_type: dict[str, dict[int, Column]] = {}
        for position, column in enumerate(picked):
            by_type.setdefault(column.type, {})[position] = column

        def as_text(column: str, types: list[str]) -> None:
            scope.warn(f"{column!r} is text, as no other type holds all of {', '.join(types)}.")

        long = _renumbered(stack([self._long(rows, others, each) for each in by_type.values()], as_text))
        key = _key_after(scope, others, [self.names_to, self.values_to], self.names_to)
        return Outcome(long, added=rows.count() * (len(picked) - 1), key=key)

    def _long(self, rows: Relation, others: list[str], columns: dict[int, Column]) -> Relation:
        template = "SELECT {others}, unnest(list_value({cells}), max_depth := 2) FROM {rows}"
        cell = "struct_pack({label} := {text}, {value} := {x}, {position} := {n})"
        fields = {"label": name(self.names_to), "value": name(self.values_to), "position": name(_POSITION)}
        cells = [sql(cell, text=column.name, x=column.sql, n=n, **fields) for n, column in columns.items()]
        return rows.query(template, others=names(others), cells=cells)


class Unnest(TableStep):
    """A row for each element of a list. Objects become columns; an empty list leaves one row with a gap.

    ```yaml
    step: {unnest: {column: tags}}
    rows: {id: [1, 2, 3], tags: [[red, blue], [], [green]]}
    gives: {id: [1, 1, 2, 3], tags: [red, blue, null, green]}
    ```
    """

    column: str
    """The column of lists. The field `sku` of the objects in `items` becomes `items_sku`."""
    index_to: str | None = None
    """A new column for each element's position, from 1. The key gains it."""

    @property
    def reshapes(self) -> bool:
        return True

    def run(self, rows: Relation, scope: Scope, learned: Learned) -> Outcome:
        column = scope.column(self.column)
        others = rows.drop([column.name]).columns
        long = rows.query(
            "SELECT {others}, unnest({items}) AS {x}, generate_subscripts({items}, 1) AS {position} "
            "FROM {rows}",
            others=names(others),
            items=_never_empty(rows, column),
            x=column.sql,
            position=name(_POSITION),
        )
        leaves = struct_leaves(long, column.sql, long.types[column.name])
        labels = [
            "_".join([column.name, *(normalise(field) or "field" for field in path)]) for path, _ in leaves
        ]
        made = dict(zip(distinct_names(labels), (leaf for _, leaf in leaves), strict=True))
        index = [(self.index_to, name(_POSITION))] if self.index_to else []
        _check_free([*made, *dict(index)], others)
        for new in made:
            inherit(new, [column.name])
        made |= index
        in_place = [made if c == column.name else {c: name(c)} for c in (*rows.columns, _POSITION)]
        result = _renumbered(long.project({c: value for each in in_place for c, value in each.items()}))
        added = result.count() - rows.count()
        key = _key_after(scope, others, list(made), self.index_to)
        if scope.key and not key:
            scope.warn(
                "the key no longer tells the rows apart, so the table has none. Set `index_to` to keep one."
            )
        return Outcome(result, added=added, key=key)


def _never_empty(rows: Relation, column: Column) -> Sql:
    if column.type.endswith("]"):
        items = cast(column.sql, column.type.rpartition("[")[0] + "[]")
        return sql("CASE WHEN len({x}) > 0 THEN {items} ELSE [NULL] END", x=column.sql, items=items)
    # A column of gaps has no type of its own.
    if not rows.aggregate([sql("count({x})", x=column.sql)])[0]:
        return sql("[{x}]", x=column.sql)
    remedy = f" To split text, first `derive: {{{column.name}: \"string_split({column.name}, ',')\"}}`."
    raise DataError(
        f"{column.name!r} is {column.type}, not a list.{remedy if column.kind is Kind.TEXT else ''}"
    )


def _check_free(new: Sequence[str], others: Iterable[str]) -> None:
    for wanted, free in zip(new, distinct_names(new, [*others, *OWN, _POSITION]), strict=True):
        if wanted != free:
            raise clash(wanted)


def _renumbered(rows: Relation) -> Relation:
    order = sql("row_number() OVER (ORDER BY {by})", by=names([ORDER, _POSITION]))
    columns = {c: order if c == ORDER else name(c) for c in rows.columns if c != _POSITION}
    return rows.query("SELECT {columns} FROM {rows}", columns=aliased(columns)).store()


def _key_after(scope: Scope, others: Sequence[str], made: Sequence[str], telling: str | None) -> list[str]:
    """A key that names columns which are not there yet was written for the result, and stands."""
    if any(find(column, made) or column not in scope.types for column in scope.key):
        return list(scope.key)
    return [*scope.key, telling] if telling and scope.key and set(scope.key) <= set(others) else []
