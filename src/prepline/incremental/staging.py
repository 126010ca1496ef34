"""The staging tables of an incremental load: its rows as they were read, and its state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.execution.batch import numbered_in_sequence
from prepline.execution.matching import among, without
from prepline.incremental.arrivals import Arrival
from prepline.incremental.state import LoadState
from prepline.names import ORDER, PARTITION, find
from prepline.sources import Source
from prepline.sql import FALSE, all_of, any_of, cast, name, names, sql
from prepline.state.context import Context, state_address


@dataclass
class StagingTable:
    context: Context
    table: str
    title: str

    def __post_init__(self) -> None:
        self.address = state_address(self.table, self.title)
        self.rows = self.context.draft.earlier(self.address)
        self.reshaped = self.rows is None
        """The stored table no longer serves as it is."""

    def reshape(self, rows: Relation | None) -> None:
        """These are the rows from now on. The next `edit` writes them."""
        self.rows, self.reshaped = rows, True

    def shaped(self, like: Relation) -> Relation:
        """The rows in the columns and types of `like`, which hold all of theirs."""
        rows = like.where(FALSE) if self.rows is None else conformed(self.rows, like)
        if rows is not self.rows:
            self.reshape(rows)
        return rows

    def edit(self, added: Relation, removed: Relation | None = None) -> None:
        draft = self.context.draft
        if self.reshaped or self.rows is None:
            staying = [] if self.rows is None else [without(self.rows, removed) if removed else self.rows]
            self.replace(stack([*staying, added]))
            return
        gone = removed if removed is not None and removed.count() else None
        draft.patch(self.address, added if added.count() else None, gone, [ORDER])
        self.rows = draft.table(self.address)

    def replace(self, rows: Relation) -> None:
        self.rows = self.context.draft.write(f"table:{self.table}", self.address, rows)
        self.reshaped = False


class Rejected(StagingTable):
    """The rows that could not be read or merged."""

    def renew(self, arrivals: Sequence[Arrival], unmergeable: Sequence[Relation], key: Sequence[str]) -> None:
        """What a new reading rejects takes the place of what the last reading of those rows did."""
        new = [rows for rows in (*(a.rejected for a in arrivals), *unmergeable) if rows and rows.count()]
        earlier = self.rows
        if earlier is not None:
            covered = any_of(arrival.covers(earlier) for arrival in arrivals)
            staying = earlier.where(sql("NOT {covered}", covered=covered))
            for arrival in arrivals:
                if key and arrival.window and set(key) <= staying.types.keys():
                    # Fixing a row in a database moves its cursor, so the bad version is not met again.
                    keyed = staying.where(all_of(sql("{x} IS NOT NULL", x=x) for x in names(key)))
                    staying = among(
                        staying, arrival.sharing_a_key(keyed, key), [PARTITION, *key], absent=True
                    )
            new.insert(0, staying)
        if new:
            after = stack(new).drop([ORDER]).store()
            if earlier is None or self.reshaped or not _same_rows(conformed(earlier, after), after):
                self.replace(after)


def _same_rows(before: Relation, after: Relation) -> bool:
    """A database numbers its rows anew with each reading."""
    compared = [column for column in after.types if column != "_row"]
    return after.count() == before.count() and not among(after, before, compared, absent=True).count()


def conformed(rows: Relation, like: Relation) -> Relation:
    if list(rows.types.items()) == list(like.types.items()):
        return rows
    values = {column: name(column) if column in rows.types else None for column in like.types}
    return rows.project(
        {c: name(c) if rows.types.get(c) == kind else cast(values[c], kind) for c, kind in like.types.items()}
    )


_EXTENTS = {"last_row": "_row", "turn": "_order"}


class Staging:
    """Replaced rows are kept for as long as their partition may show them again, and after that only counted."""

    def __init__(self, context: Context, name: str, stored: dict[str, Any]) -> None:
        self.spec, self.name, self.table = context.spec, name, context.spec.tables[name]
        self.kept = StagingTable(context, name, "rows")
        self.shadowed = StagingTable(context, name, "shadowed")
        """Rows that another partition's row replaces or, under `append`, repeats. Read again, they are not new."""
        self.repeated = StagingTable(context, name, "repeated")
        """Rows that a later one of their own partition replaces. They count once, however often they are read."""
        self.rejected = Rejected(context, name, "rejected")
        self.typed = (self.kept, self.shadowed, self.repeated)
        self.state = LoadState.stored_as(stored if self.kept.rows else {})
        self.first_new = self.state.next_order
        """From this `_order` on, rows came in this run."""

    @property
    def rows(self) -> Relation:
        assert self.kept.rows
        return self.kept.rows

    def key(self, rows: Relation) -> list[str]:
        """Under `append`, a key that only the steps make counts as none."""
        if self.table.merges or all(find(column, rows.types) for column in self.table.key):
            return [rows.column(column).name for column in self.table.key]
        return []

    def source(self, origin: str) -> Source | None:
        return None if self.spec.is_table(origin, self.name) else self.spec.sources[origin]

    def files_of(self, origin: str) -> list[int]:
        """The partitions of a source's files, and of a source that it replaces and that read files as it does."""
        origins = self.state.origins
        left = {name for name in origins if name not in self.table.from_}
        alike = {origin, *(name for name in left if origins[name].options == origins[origin].options)}
        return [
            number
            for number, partition in self.state.partitions.items()
            if partition.file and partition.origin in alike
        ]

    def replaced(self) -> int:
        return self.state.replaced + sum(
            kept.rows.count() for kept in (self.shadowed, self.repeated) if kept.rows
        )

    def numbered(self, parts: list[Relation]) -> list[Relation]:
        """With an `_order` after that of all rows so far."""
        ordered, next_order = numbered_in_sequence(parts, self.state.next_order)
        self.state.set_next_order(next_order)
        return ordered

    def note(self, extent: Literal["last_row", "turn"], rows: Relation) -> None:
        template = "SELECT _unit, coalesce(max({x}), 0) FROM {rows} GROUP BY _unit"
        for number, greatest in rows.fetch(template, x=rows.column(_EXTENTS[extent]).sql):
            self.state.update_partition(number, **{extent: greatest})

    def end_earlier_rows(self) -> None:
        """The rows that were numbered so far came in earlier runs."""
        self.first_new = self.state.next_order

    def clear(self) -> None:
        self.state, self.first_new = LoadState(), 0
        for kept in (*self.typed, self.rejected):
            kept.reshape(None)
