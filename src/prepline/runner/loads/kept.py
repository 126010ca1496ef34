"""A table of rows that a load keeps from run to run."""

from collections.abc import Mapping
from dataclasses import dataclass

from prepline.columns import Column
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.names import ORDER, SOURCE
from prepline.runner.context import Context, state_address
from prepline.runner.matching import without
from prepline.sql import FALSE, cast, count_where, name, sql
from prepline.steps.general.casting import altered_by, converted


@dataclass
class Kept:
    context: Context
    table: str
    title: str

    def __post_init__(self) -> None:
        self.address = state_address(self.table, self.title)
        self.rows = self.context.draft.earlier(self.address)
        self.reshaped = self.rows is None
        """The stored table no longer serves as it is."""

    def shaped(self, like: Relation, *more: str) -> Relation:
        """The rows in the columns and types of `like`, which hold all of theirs. `more` columns stay too."""
        rows = like.where(FALSE) if self.rows is None else conformed(self.rows, like, *more)
        self.reshaped |= self.rows is None or list(rows.types.items()) != list(self.rows.types.items())
        self.rows = rows
        return rows

    def edit(self, added: Relation, removed: Relation | None = None) -> Relation:
        draft = self.context.draft
        if self.reshaped or self.rows is None:
            staying = [] if self.rows is None else [without(self.rows, removed) if removed else self.rows]
            return self.replace(stack([*staying, added]))
        if removed is not None and removed.count():
            draft.delete(self.address, removed, [ORDER])
        if added.count():
            draft.append(self.address, added)
        self.rows = draft.table(self.address)
        return self.rows

    def replace(self, rows: Relation) -> Relation:
        self.rows = self.context.draft.write(f"table:{self.table}", self.address, rows)
        return self.rows

    def follow_edit(self, source: str, renames: Mapping[str, str], types: Mapping[str, str]) -> None:
        """A source's options were edited: give its kept rows the names and types that it now has."""
        if self.rows is None:
            return
        own = self.rows.where(sql("{x} = {source}", x=name(SOURCE), source=source))
        others = self.rows.where(sql("{x} IS DISTINCT FROM {source}", x=name(SOURCE), source=source))
        moves = {old: new for old, new in renames.items() if old in own.types}
        own = own.project(
            {moves.get(c, c): name(c) for c in own.types if c in moves or c not in moves.values()}
        )
        retyped = [
            Column(c, own.types[c]) for c in own.data_columns if types.get(c, own.types[c]) != own.types[c]
        ]
        altered = own.aggregate([count_where(altered_by(column, types[column.name])) for column in retyped])
        fitting = [column for column, count in zip(retyped, altered, strict=True) if not count]
        own = own.with_columns({column.name: converted(column, types[column.name]) for column in fitting})
        self.rows, self.reshaped = stack([own, others]) if others.count() else own, True


def conformed(rows: Relation, like: Relation, *more: str) -> Relation:
    if list(rows.types.items()) == [*like.types.items(), *((column, rows.types[column]) for column in more)]:
        return rows
    columns = {
        column: name(column)
        if rows.types.get(column) == kind
        else cast(name(column) if column in rows.types else None, kind)
        for column, kind in like.types.items()
    }
    return rows.project({**columns, **{column: name(column) for column in more}})
