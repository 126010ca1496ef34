"""The staging tables of an incremental load: its rows as they were read, and its state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from prepline.engines import Relation
from prepline.engines.stacking import conformed, stack
from prepline.execution.batch import numbered_in_sequence
from prepline.execution.matching import among, without
from prepline.incremental.increment import SNAPSHOT, Increment, in_partitions
from prepline.incremental.state import LoadState
from prepline.names import ORDER, PARTITION, SOURCE, find
from prepline.sources import Source
from prepline.sql import FALSE, Sql, all_of, any_of, cast, expr, name, names, sql
from prepline.state.context import Context, state_address


@dataclass
class StagingTable:
    context: Context
    table: str
    title: str

    def __post_init__(self) -> None:
        self.address = state_address(self.table, self.title)
        self.rows = self.context.draft.earlier(self.address)
        self.needs_rewrite = self.rows is None
        """True if the stored table cannot be patched, and must be written whole."""

    def set_rows(self, rows: Relation | None) -> None:
        """Replaces the rows in memory. The next `patch` writes them whole."""
        self.rows, self.needs_rewrite = rows, True

    def conformed_to(self, like: Relation) -> Relation:
        """The rows in the columns and types of `like`, which hold all of theirs."""
        rows = like.where(FALSE) if self.rows is None else conformed(self.rows, like.types)
        if rows is not self.rows:
            self.set_rows(rows)
        return rows

    def patch(self, added: Relation, removed: Relation | None = None) -> None:
        draft = self.context.draft
        if self.needs_rewrite or self.rows is None:
            self.overwrite(self.patched(added, removed))
            return
        gone = removed if removed is not None and removed.count() else None
        draft.patch(self.address, added if added.count() else None, gone, [ORDER])
        self.rows = draft.table(self.address)

    def patched(self, added: Relation, removed: Relation | None) -> Relation:
        staying = [] if self.rows is None else [without(self.rows, removed) if removed else self.rows]
        return stack([*staying, added])

    def update(self, rows: Relation) -> None:
        """Replaces the rows that have the same `_order`, and ignores the other given rows."""
        if self.rows:
            own = among(rows, self.rows, [ORDER]).store()
            if self.needs_rewrite:
                self.set_rows(stack([without(self.rows, own), own]))
            else:
                self.patch(own, own)

    def overwrite(self, rows: Relation) -> None:
        self.rows = self.context.draft.write(f"table:{self.table}", self.address, rows)
        self.needs_rewrite = False


class Rejected(StagingTable):
    """The rows that could not be read or merged."""

    def renew(
        self, increments: Sequence[Increment], unmergeable: Sequence[Relation], key: Sequence[str]
    ) -> None:
        """For the rows that were read again, the new rejects replace the old ones."""
        new = [rows for rows in (*(a.rejected for a in increments), *unmergeable) if rows and rows.count()]
        earlier = self.rows
        if earlier is not None:
            covered = any_of(increment.covers(earlier) for increment in increments)
            staying = earlier.where(sql("NOT {covered}", covered=covered))
            for increment in increments:
                if key and increment.window and not increment.reloaded and set(key) <= staying.types.keys():
                    # Fixing a row in a database moves its cursor, so the bad version is not met again.
                    keyed = staying.where(all_of(sql("{x} IS NOT NULL", x=x) for x in names(key)))
                    staying = among(
                        staying, increment.sharing_a_key(keyed, key), [PARTITION, *key], absent=True
                    )
            new.insert(0, staying)
        if new:
            after = stack(new).drop([ORDER]).store()
            if (
                earlier is None
                or self.needs_rewrite
                or not _same_rows(conformed(earlier, after.types), after)
            ):
                self.overwrite(after)


def _same_rows(before: Relation, after: Relation) -> bool:
    """Ignores `_row`, since a database's rows are renumbered with each read."""
    compared = [column for column in after.types if column != "_row"]
    return after.count() == before.count() and not among(after, before, compared, absent=True).count()


_EXTENTS = {"last_row": "_row", "last_order": "_order"}


class Staging:
    """A replaced row is stored while its partition may still be read again. After that it is only counted."""

    def __init__(self, context: Context, name: str, stored: dict[str, Any]) -> None:
        self.context = context
        self.spec, self.name, self.table = context.spec, name, context.spec.tables[name]
        self.current = StagingTable(context, name, "rows")
        self.shadowed = StagingTable(context, name, "shadowed")
        """Rows that another partition replaces or, under `append`, repeats. Kept so that reading their file
        again does not count them as new."""
        self.repeated = StagingTable(context, name, "repeated")
        """Rows that a later one of their own partition replaces. They count once, however often they are read."""
        self.rejected = Rejected(context, name, "rejected")
        self.row_tables = (self.current, self.shadowed, self.repeated)
        self.state = LoadState.stored_as(stored if self.current.rows else {})
        self.first_new = self.state.next_order
        """From this `_order` on, rows came in this run."""

    @property
    def rows(self) -> Relation:
        assert self.current.rows
        return self.current.rows

    def key(self, rows: Relation) -> list[str]:
        """Under `append`, a key that only the steps make counts as none."""
        if self.table.merges or all(find(column, rows.types) for column in self.table.key):
            return [rows.column(column).name for column in self.table.key]
        return []

    def source(self, origin: str) -> Source | None:
        return self.spec.sources[origin] if self.spec.is_source(origin, self.name) else None

    def came_from(self, origin: str, rows: Relation) -> Sql:
        """True for its rows. Those of a table or a query have no `_source`, or that of an earlier source."""
        sources = [other for other in self.table.origins if self.source(other)]
        derived = {
            number: partition.origin
            for number, partition in self.state.partitions.items()
            if number != SNAPSHOT and partition.origin in {*self.table.origins} - {*sources}
        }
        source = name(SOURCE) if SOURCE in rows.types else cast(None, "VARCHAR")
        if origin in sources:
            template = "{source} IS NOT DISTINCT FROM {origin} AND NOT {derived}"
            return expr(template, source=source, origin=origin, derived=in_partitions(derived))
        # A snapshot has the rows of all origins in one partition.
        return expr(
            "{own} OR ({snapshot} AND coalesce({source} NOT IN ({sources}), TRUE))",
            own=in_partitions(number for number in derived if derived[number] == origin),
            snapshot=in_partitions([SNAPSHOT]),
            source=source,
            sources=[*sources, ""],
        )

    def files_of(self, origin: str) -> list[int]:
        """The partitions of a source's files, and those of a removed source that had the same options."""
        origins = self.state.origins
        left = {name for name in origins if name not in self.table.origins}
        alike = {origin, *(name for name in left if origins[name].options == origins[origin].options)}
        return [
            number
            for number, partition in self.state.partitions.items()
            if partition.file and partition.origin in alike
        ]

    def update_positions(self, moved: Relation) -> None:
        """For rows that only moved within their file. The published table does not show that, so it stays."""
        if moved.count():
            self.current.update(moved)
            self.shadowed.update(moved)

    def replaced(self) -> int:
        return self.state.replaced + sum(
            table.rows.count() for table in (self.shadowed, self.repeated) if table.rows
        )

    def numbered(self, parts: list[Relation]) -> list[Relation]:
        """With an `_order` after that of all rows so far."""
        ordered, next_order = numbered_in_sequence(parts, self.state.next_order)
        self.state.set_next_order(next_order)
        return ordered

    def record_extent(self, extent: Literal["last_row", "last_order"], rows: Relation) -> None:
        """Stores the greatest `_row` or `_order` of each partition in its state."""
        template = "SELECT _unit, coalesce(max({x}), 0) FROM {rows} GROUP BY _unit"
        for number, greatest in rows.fetch(template, x=rows.column(_EXTENTS[extent]).sql):
            self.state.update_partition(number, **{extent: greatest})

    def end_earlier_rows(self) -> None:
        """Marks all rows that were numbered so far as coming from earlier runs."""
        self.first_new = self.state.next_order

    def clear(self) -> None:
        self.state, self.first_new = LoadState(), 0
        for table in (*self.row_tables, self.rejected):
            table.set_rows(None)
