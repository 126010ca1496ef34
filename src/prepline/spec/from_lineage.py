"""Column lineage through the FROM clause of one SELECT: what each name means after its joins.

The first table gives the current row. Joined tables are other rows, as for the step `join`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from sqlglot import exp

from prepline.privacy import EVERY_COLUMN
from prepline.spec.column_lineage import NO_ROWS, Column, OtherRows, Read, Rows, Site, Tracer, selection
from prepline.spec.conditions import Condition
from prepline.spec.name_lineage import tables_in_reach
from prepline.spec.sql_lineage import conditions_on, conjuncts, may_be_of


class FromClause:
    def __init__(self, tracer: Tracer, site: Site, where: Sequence[Any]) -> None:
        self._tracer, self._site, self._place, self._where = tracer, site, site.place, where
        self.sides: dict[str, Rows] = {}
        """Its tables by their aliases, with their columns as the current row has them."""
        self.rows = NO_ROWS
        """Each column stands under its name, and under `alias.name`."""

    def start(self, table: Any, rows: Rows) -> None:
        self.rows = replace(rows, columns={}, where=(*rows.where, *self._known_of(table, rows, self._where)))
        self._add_side(table, rows)

    def join(self, join: Any, other: Rows) -> None:
        table, on = join.this, conjuncts(join.args["on"]) if join.args.get("on") else []
        lateral = [Read(column) for named in self._outer_columns(table) for column in self._meant_by(named)]
        if lateral and not other.columns:
            other = replace(
                other, columns={EVERY_COLUMN: self._tracer.column(EVERY_COLUMN, lateral, self._place)}
            )
        keys = list(self._keys(join, other, [*on, *self._where]))
        self._tracer.equate(keys)
        same = frozenset[object]().union(*(here.origins & there.origins for here, there in keys))
        across = OtherRows(f"JOIN {table.alias_or_name}".strip(), self._place, same)
        where = (*other.where, *self._known_of(table, other, [*on, *self._where]))
        ours, theirs = [here for here, _ in keys], [there for _, there in keys]
        for named in (column for condition in on for column in condition.find_all(exp.Column)):
            ours += self._meant_by(named)
            theirs += self._tracer.find(other, named.name) if may_be_of(named, table) else []
        matching = [
            *selection(other, across, where),
            *(Read(column, "selection", across, where) for column in theirs),
            *(Read(column, "selection") for column in ours),
        ]
        if not join.side or join.kind in ("SEMI", "ANTI"):
            decision = Column("", (*matching, *lateral), self._place)
            self.rows = replace(self.rows, filters=(*self.rows.filters, decision))
        columns = {}
        for key, column in other.columns.items():
            reads = [Read(column, "copy", across, where), *lateral, *matching]
            columns[key] = self._tracer.column(column.name, reads, self._place, assumed=column.assumed)
        # The values of USING columns come from the first table, unless that may lack the row.
        using = () if join.side in ("RIGHT", "FULL") else join.args.get("using") or ()
        self._add_side(table, replace(other, columns=columns), [self._tracer.name(c.name) for c in using])

    def _outer_columns(self, table: Any) -> Iterator[Any]:
        """Those of the current row that a lateral join, such as UNNEST, may be made of."""
        has_its_own = isinstance(table, exp.Subquery) and table.find(exp.From)
        for column in table.find_all(exp.Column):
            inputs = tables_in_reach(column, table.parent_select) if has_its_own else ()
            if inputs is not None and not self._tracer.find_in(inputs, column.parts[0].name, self._site):
                yield column

    def _keys(self, join: Any, other: Rows, conditions: Sequence[Any]) -> Iterator[tuple[Column, Column]]:
        """The columns that are equal in the current row and in its partner."""
        using = [exp.column(identifier.name) for identifier in join.args.get("using") or ()]
        if join.method == "NATURAL":
            using = [exp.column(name) for name in other.columns if name in self.rows.columns]
        pairs = [(column, column) for column in using[: -1 if join.method == "ASOF" else None]]
        for test in conditions:
            if isinstance(test, exp.EQ) and type(test.left) is type(test.right) is exp.Column:
                pairs += [(test.left, test.right), (test.right, test.left)]
        for here, there in pairs:
            if may_be_of(there, join.this):
                yield from (
                    (a, b) for a in self._meant_by(here) for b in self._tracer.find(other, there.name)
                )

    def _add_side(self, table: Any, rows: Rows, merged: Iterable[str] = ()) -> None:
        alias = table.alias_or_name.lower() or f"#{len(self.sides)}"
        columns = dict(self.rows.columns)
        for name, column in rows.columns.items():
            columns[f"{alias}.{name}"] = column
            if name not in merged or name not in columns:
                columns[name] = self._either(columns.get(name), column)
        self.sides[alias] = rows
        self.rows = replace(self.rows, columns=columns)

    def _either(self, first: Column | None, second: Column) -> Column:
        """What a name without a table means. If both tables had it, the query would be refused."""
        if first is None or first.assumed != second.assumed:
            return second if first is None or first.assumed else first
        reads = [Read(first, "copy"), Read(second, "copy")]
        return self._tracer.column(first.name, reads, self._place, assumed=first.assumed)

    def _known_of(self, table: Any, rows: Rows, conditions: Sequence[Any]) -> tuple[Condition, ...]:
        return self._tracer.conditions(rows, conditions_on(table, conditions))

    def _meant_by(self, column: Any) -> list[Column]:
        """Among the tables so far. In `a.b`, `a` is one of them, or else a column with fields."""
        if side := self.sides.get(column.table.lower()):
            return self._tracer.find(side, column.name)
        return self._tracer.find(self.rows, column.parts[0].name)
