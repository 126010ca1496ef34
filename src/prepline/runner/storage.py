"""Where a table's rows lie in the warehouse.

A small table is a table. A large one is a view over a table that holds each value once: not the columns that
follow from others, and no second copy for the tables that are built from it.
"""

from collections.abc import Mapping, Sequence

from prepline.engines import Relation
from prepline.engines.formulas import formulas_for
from prepline.engines.layers import names_in, selecting
from prepline.names import ORDER, TRAINS
from prepline.sql import Sql, count_where, name, sql
from prepline.state.context import Context, state_address
from prepline.warehouse.release import Address

# Up to here a table is published in the order in which it was read. Beyond, sorting would be felt.
MOST_ROWS_SORTED = 1_000_000


class Storage:
    def __init__(self, context: Context, table: str) -> None:
        self.draft, self.owner = context.draft, f"table:{table}"
        self.small = context.report.tables[table].expected <= MOST_ROWS_SORTED
        self.address, self._backing = Address("main", table), state_address(table, "stored")
        tables = context.spec.tables
        feeds_others = any(table in tables[other].from_ for other in tables if other != table)
        # Tables that are built from this one need its rows' order and places.
        self._tracked = [state_address(table, "tracked")] if feeds_others else []
        self._grows = tables[table].load != "replace"
        self._formulas: dict[str, Sql] | None = None
        """None where there is no view."""

    def addresses(self) -> list[Address]:
        return [self.address, *self._tracked, *([] if self._formulas is None else [self._backing])]

    def published(self) -> Relation:
        return self.draft.table(self.address)

    def write(self, rows: Relation) -> None:
        if not (self.small or self.draft.spark):
            return self._write_as_view(rows)
        for address in self._tracked:
            rows = self.draft.write(self.owner, address, rows)
        self.draft.write(self.owner, self.address, rows, rows.published().columns, self.small)
        return None

    def can_take(self, rows: Relation) -> bool:
        """Whether these rows fit the last release's table. Ask before a `patch`."""
        if list(rows.published().types.items()) != list(self.published().types.items()):
            return False
        if self._backing not in self.draft.objects:
            return True
        formulas = {c: Sql(text) for c, text in self.draft.earlier_document(self.owner, "formulas").items()}
        # One may not hold, such as that for `_source` when a second source brings its first rows.
        wrong = [sql("{x} IS DISTINCT FROM {formula}", x=name(c), formula=f) for c, f in formulas.items()]
        stored = self.draft.table(self._backing).types
        if not stored.items() <= rows.types.items() or any(rows.aggregate([*map(count_where, wrong)])):
            return False
        self._formulas = formulas
        return True

    def patch(self, added: Relation, removed: Relation | None, key: Sequence[str]) -> None:
        if self._formulas is None:
            parts = {self.address: added.in_order(), **dict.fromkeys(self._tracked, added)}
        else:
            parts = {self._backing: added.select(self.draft.table(self._backing).types)}
        for address, rows in parts.items():
            if removed is not None:
                self.draft.delete(address, removed, key)
            self.draft.append(address, rows)

    def numbered(self, planned: Relation) -> Relation:
        """The finished rows with an `_order`, from where they are had without running the steps again."""
        if self.draft.spark or "rowid" in map(str.lower, planned.types):
            return planned
        published = self.published()
        table = published if self._formulas is None else self.draft.table(self._backing)
        values = {**_values(published.columns, self._formulas or {}), ORDER: Sql("rowid")}
        return table.project(values, {**published.types, ORDER: "BIGINT"})

    def _write_as_view(self, rows: Relation) -> None:
        shown = rows.published().columns
        needed = [column for column in rows.types if self._tracked or column in shown or column == TRAINS]
        # Where rows were read follows a formula only until more arrive.
        formulas = self._formulas = {
            c: f for c, f in formulas_for(rows, needed).items() if c in shown or not self._grows
        }
        stored = self.draft.write(self.owner, self._backing, rows, [c for c in needed if c not in formulas])
        # One that fails on some value must fail this run, and no reader's query.
        stored.aggregate([sql("max({formula})", formula=f) for f in formulas.values() if names_in(f)])
        for address, columns in {self.address: shown, **dict.fromkeys(self._tracked, needed)}.items():
            query = selecting(_values(columns, formulas), name(*self._backing))
            self.draft.write_view(self.owner, address, query)
        self.draft.put(self.owner, "formulas", {column: formula.text for column, formula in formulas.items()})


def _values(columns: Sequence[str], formulas: Mapping[str, Sql]) -> dict[str, Sql]:
    return {column: formulas.get(column, name(column)) for column in columns}
