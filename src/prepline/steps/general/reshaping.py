"""Steps that make one row of several, or several rows of one."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from pydantic import Field

from prepline import user_sql
from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.engines.base import struct_leaves
from prepline.engines.stacking import stack
from prepline.errors import DataError
from prepline.model import Names, SomeNames
from prepline.names import FILE, ORDER, OWN, ROW, distinct_names, find, normalise
from prepline.sql import Sql, aliased, cast, expr, joined, name, names, sql, total
from prepline.steps import effects
from prepline.steps.base import Learned, Outcome, TableStep, clash
from prepline.steps.scope import Scope

_POSITION = "_position"


class Aggregate(TableStep):
    """One row for each group. The ledger counts the other rows as merged, and `by` becomes the key.

    ```yaml
    step: {aggregate: {by: [shop], measures: {revenue: sum(amount)}}}
    rows: {shop: [Ayr, Ely, Ayr], amount: [10, 5, 20]}
    gives: {shop: [Ayr, Ely], revenue: [30, 5]}
    ```
    """

    by: Names | dict[str, user_sql.Expression] | list[str | dict[str, user_sql.Expression]] = Field(
        default_factory=list
    )
    """Columns, or `{name: SQL}` to thin a time series, such as `{hour: "date_trunc('hour', seen)"}`."""
    measures: dict[str, user_sql.Expression] = Field(min_length=1)
    """`{name: SQL aggregate}`."""

    reshapes: ClassVar[bool] = True

    def column_lineage(self) -> list[effects.Effect]:
        by: list[str | effects.Writes] = []
        for item in [self.by] if isinstance(self.by, dict) else self.by:
            by += (
                [item] if isinstance(item, str) else [effects.Writes(c, sql=text) for c, text in item.items()]
            )
        return [effects.Groups(by, [effects.Writes(c, sql=text) for c, text in self.measures.items()])]

    def run(self, rows: Relation, scope: Scope, learned: Learned) -> Outcome:
        groups = self.groups(scope)
        for measure in self.measures:
            if measure.lower() in map(str.lower, groups):
                raise clash(measure)
        measures = {measure: scope.expression(text) for measure, text in self.measures.items()}
        tracking = {FILE: cast(None, "VARCHAR"), ROW: cast(None, "BIGINT"), ORDER: sql("min(_order)")}
        positions = list(range(1, len(groups) + 1))
        result = rows.query(
            "SELECT {items} FROM {rows} {grouped} HAVING count(*) > 0",
            items=aliased(groups | measures | tracking),
            grouped=joined(" ", [sql("GROUP BY {positions}", positions=positions)] if groups else []),
        ).store()
        keyed = scope.key and not any(result.where(result.column(c).is_missing).count() for c in groups)
        key = list(groups) if keyed else []
        return Outcome(result, merged=rows.count() - result.count(), key=key, unique=list(groups))

    def merges_by(self, rows: Relation, scope: Scope) -> list[Sql]:
        return list(self.groups(scope).values())

    def groups(self, scope: Scope) -> dict[str, Sql]:
        groups: dict[str, Sql] = {}
        for item in [self.by] if isinstance(self.by, dict) else self.by:
            if isinstance(item, str):
                groups |= {column.name: column.sql for column in scope.pick([item])}
                continue
            for group, text in item.items():
                groups[group] = scope.expression(text)
        return groups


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

    reshapes: ClassVar[bool] = True

    def column_lineage(self) -> list[effects.Effect]:
        return [effects.Writes(self.values_to, self.columns)]

    def run(self, rows: Relation, scope: Scope, learned: Learned) -> Outcome:
        if not (picked := scope.pick(self.columns)):
            raise DataError("`columns` selects no column, so every row would be lost.")
        others = rows.drop(column.name for column in picked).columns
        _check_free([self.names_to, self.values_to], others)
        by_type: dict[str, dict[int, Column]] = {}
        for position, column in enumerate(picked):
            by_type.setdefault(column.type, {})[position] = column

        def as_text(column: str, types: list[str]) -> None:
            scope.warn(f"{column!r} is text, as no other type holds all of {', '.join(types)}.")

        spaced = rows.with_columns({ORDER: expr("{order} * {room}", order=name(ORDER), room=len(picked))})
        long = _numbered(stack([self._long(spaced, others, each) for each in by_type.values()], as_text))
        key = _key_after(scope, others, [self.names_to, self.values_to], self.names_to)
        return Outcome(long, added=rows.count() * (len(picked) - 1), key=key)

    def _long(self, rows: Relation, others: list[str], columns: dict[int, Column]) -> Relation:
        template = "SELECT {others}, unnest(list_value({cells}), max_depth := 2) FROM {rows}"
        cell = "struct_pack({label} := {text}, {value} := {x}, {position} := {n})"
        fields = {"label": name(self.names_to), "value": name(self.values_to), "position": name(_POSITION)}
        cells = [sql(cell, text=column.name, x=column.sql, n=n, **fields) for n, column in columns.items()]
        return rows.query(template, others=names(others), cells=cells)


class Unnest(TableStep):
    """A row for each element of a list. Objects become columns; an empty list leaves one row with a null.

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

    reshapes: ClassVar[bool] = True

    def column_lineage(self) -> list[effects.Effect]:
        return [effects.Rewrites([self.column], ["", "_*"])]

    def run(self, rows: Relation, scope: Scope, learned: Learned) -> Outcome:
        column = scope.column(self.column)
        others = rows.drop([column.name]).columns
        rows = rows.store() if rows.costly else rows
        items = _never_empty(rows, column)
        long = _with_room(rows, sql("len({items})", items=items)).query(
            "SELECT {others}, unnest({items}) AS {x}, generate_subscripts({items}, 1) AS {position} "
            "FROM {rows}",
            others=names(others),
            items=items,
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
        made |= index
        in_place = [made if c == column.name else {c: name(c)} for c in (*rows.columns, _POSITION)]
        result = _numbered(long.project({c: value for each in in_place for c, value in each.items()}))
        [added] = rows.aggregate([sql("coalesce(sum(len({items}) - 1), 0)", items=items)])
        key = _key_after(scope, others, list(made), self.index_to)
        if scope.key and not key:
            scope.warn(
                "the key no longer tells the rows apart, so the table has none. Set `index_to` to keep one."
            )
        return Outcome(result, added=int(added), key=key)


def _never_empty(rows: Relation, column: Column) -> Sql:
    if column.type.endswith("]"):
        items = cast(column.sql, column.type.rpartition("[")[0] + "[]")
        return sql("CASE WHEN len({x}) > 0 THEN {items} ELSE [NULL] END", x=column.sql, items=items)
    # An all-null column has no type of its own.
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


def _with_room(rows: Relation, size: Sql) -> Relation:
    """Each row's `_order` becomes the total size of the rows before it. Only those two numbers are sorted."""
    starts = rows.query(
        """SELECT _order, sum(size) OVER (ORDER BY _order ROWS UNBOUNDED PRECEDING) - size AS start
        FROM (SELECT _order, {size} AS size FROM {rows})""",
        size=size,
    ).project({ORDER: name(ORDER), "start": cast(name("start"), "BIGINT")})
    return rows.query(
        "SELECT {columns} FROM {rows} AS r JOIN {starts} AS s ON r._order = s._order",
        columns=aliased({c: name("s", "start") if c == ORDER else name("r", c) for c in rows.types}),
        starts=starts.store().sql,
    )


def _numbered(rows: Relation) -> Relation:
    """The new rows take the numbers that were left free after the `_order` of the row that they come from."""
    return rows.with_columns({ORDER: total(names([ORDER, _POSITION]))}).drop([_POSITION])


def _key_after(scope: Scope, others: Sequence[str], made: Sequence[str], telling: str | None) -> list[str]:
    """The result's key. A declared key that names the new columns is kept as it is."""
    if any(find(column, made) or column not in scope.types for column in scope.key):
        return list(scope.key)
    return [*scope.key, telling] if telling and scope.key and set(scope.key) <= set(others) else []
