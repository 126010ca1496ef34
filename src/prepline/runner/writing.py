"""Writes a finished table to the draft, either whole or as a patch on the last release's table."""

from collections.abc import Mapping, Sequence

from prepline.engines import Relation
from prepline.engines.stacking import conformed
from prepline.errors import DataError
from prepline.execution import Execution
from prepline.execution.batch import Difference
from prepline.execution.dataset import with_values_as_read
from prepline.execution.matching import among, without
from prepline.execution.quarantine import quarantine_table
from prepline.names import ORDER
from prepline.sql import FALSE, Sql, sql
from prepline.state.context import Context, state_address
from prepline.warehouse.release import Address


class TableWriter:
    def __init__(self, context: Context, name: str, execution: Execution, as_read: Relation) -> None:
        self.draft, self.name, self.execution, self.as_read = context.draft, name, execution, as_read
        self.owner, self._address = f"table:{name}", context.spec.address(name)
        self._spec, self._quarantine = context.spec, Address("quarantine", name)
        # Tables that are built from this one also need its tracking columns, which are not published.
        self._tracked = [state_address(name, "tracked")] if context.spec.feeds_others(name) else []
        self.written = {self._address, *self._tracked}
        self.vanished = 0
        """How many of the rows that a patch removed had been merged or filtered, and so were in no table."""

    def published(self) -> Relation:
        return self.draft.table(self._address)

    def numbered(self, planned: Relation) -> Relation:
        """The finished rows with an `_order`. DuckDB reads them back, so that the steps need not run again."""
        if self.draft.storage or "rowid" in map(str.lower, planned.types):
            return planned
        return self.published().with_columns({ORDER: Sql("rowid")}, {ORDER: "BIGINT"})

    def write_whole(self, staged: Mapping[Address, Relation]) -> None:
        """`staged` holds the rows as they were read, if an incremental load has yet to write them."""
        if not self.execution.data.rows.data_columns:
            raise DataError("no column is left to publish.")
        if self.draft.storage:
            self._write_sharing(staged)
        else:
            self._write_apart(staged)
        # Version 0.1 published a large table as a view and kept its formulas, which may quote variables.
        self.draft.documents.put(self.owner, "formulas", None)
        self._write_quarantine(self.execution.quarantined)
        for title, beside in self.execution.beside.items():
            self.write_beside(title, beside)
        for title, state in self.execution.state.items():
            self._write(state_address(self.name, f"step {title}"), state)

    def patch(self, difference: Difference) -> Difference | None:
        """Takes the difference in the rows as read, and returns the difference in the finished rows.

        None if the new rows have other columns or types than the table.
        """
        added, removed = self.execution.data.rows.store(), None
        if list(added.published().types.items()) != list(self.published().types.items()):
            return None
        if difference.removed is not None:
            table = self.draft.table(next(iter(self._tracked), self._address))
            removed = among(table, difference.removed, list(self.execution.data.key)).store()
            self.vanished += difference.removed.count() - removed.count()
            removed = _if_any(removed)
        for address, rows in {self._address: added.in_order(), **dict.fromkeys(self._tracked, added)}.items():
            self.draft.patch(address, rows if added.count() else None, removed, self.execution.data.key)
        self._patch_quarantine(difference.removed)
        # Even if no row differs, the table has a new version, which a rollback must take back.
        self.draft.file.start()
        self.draft.objects.touch(self.owner)
        return Difference(added, removed)

    def earlier_beside(self, title: str) -> Relation | None:
        return self.draft.earlier(self._beside(title))

    def write_beside(self, title: str, rows: Relation) -> None:
        self._write(self._beside(title), rows, rows.drop([ORDER]).columns, in_order=ORDER in rows.types)

    def patch_beside(self, title: str, rows: Relation, keys: Relation) -> Difference | None:
        """Replaces the rows that have these keys. None if the new rows have other columns or types."""
        table, added = self.draft.table(self._beside(title)), rows.store().drop([ORDER])
        if list(added.types.items()) != list(table.types.items()):
            return None
        removed = _if_any(among(table, keys, keys.columns).store())
        self.draft.patch(self._beside(title), _if_any(added), removed, keys.columns)
        return Difference(added, removed)

    def _beside(self, title: str) -> Address:
        return self._spec.address(f"{self.name}_{title}", self.name)

    def drop_leftovers(self, kept: Sequence[Address]) -> None:
        """Remove what earlier definitions of the table made. Its history is kept, as that cannot be reloaded."""
        log = (state_address(self.name, title) for title in ("versions", "version ids"))
        spared = {*self.written, *kept, self._beside("history"), *log}
        self.draft.objects.drop(
            address for address in self.draft.objects.owned_by(self.owner) if address not in spared
        )

    def _write_apart(self, staged: Mapping[Address, Relation]) -> None:
        """Anyone can edit a table in the DuckDB file, so the staged rows must not depend on the published ones."""
        rows = self.execution.data.rows
        for address, as_read in staged.items():
            self._write(address, as_read)
        for address in self._tracked:
            rows = self._write(address, rows)
        self._write(self._address, rows, rows.published().columns, in_order=True)

    def _write_sharing(self, staged: Mapping[Address, Relation]) -> None:
        """Parquet files never change, so a column that no step has changed is stored once for all who read it."""
        data = self.execution.data
        rows = data.rows
        tables = {self._address: {column: column for column in rows.published().types}}
        tables |= {address: {column: column for column in rows.types} for address in self._tracked}
        for address, as_read in staged.items() if data.origin and data.intact else ():
            rows, tables[address] = with_values_as_read(data, as_read)
        self.draft.write_shared(self.owner, rows, tables, in_order=True)
        for address, as_read in staged.items():
            if address not in tables:
                self._write(address, as_read)
            elif (written := self.draft.table(address)).count() < as_read.count():
                # These were quarantined, filtered or merged.
                self.draft.patch(address, without(as_read, written))

    def _write(
        self, address: Address, rows: Relation, columns: Sequence[str] = (), in_order: bool = False
    ) -> Relation:
        self.written.add(address)
        return self.draft.write(self.owner, address, rows, columns, in_order)

    def _write_quarantine(self, parts: Sequence[Relation]) -> None:
        self.quarantined = self._write(self._quarantine, quarantine_table(parts, self.as_read), in_order=True)

    def _patch_quarantine(self, removed: Relation | None) -> None:
        """Rows that could not be read have no `_order`, and all of them come again with each batch."""
        earlier, transformed = self.draft.earlier(self._quarantine), sql("_order IS NOT NULL")
        assert earlier
        gone = (among(earlier, removed, [ORDER]) if removed else earlier.where(FALSE)).store()
        self.vanished -= gone.count()
        parts = [*self.execution.quarantined, without(earlier.where(transformed), gone)]
        if dict(quarantine_table(parts, self.as_read).types) == dict(earlier.types):
            added = conformed(quarantine_table(self.execution.quarantined, self.as_read), earlier.types)
            unreadable = earlier.where(sql("_order IS NULL")).store()
            new = among(added, unreadable, earlier.columns, absent=True).store()
            returned = among(unreadable, added, earlier.columns).count()
            # Without an `_order`, a row that is no longer there cannot be deleted.
            if unreadable.count() == returned == added.count() - new.count():
                self.written.add(self._quarantine)
                self.draft.patch(self._quarantine, _if_any(new), _if_any(gone), [ORDER])
                self.quarantined = self.draft.table(self._quarantine)
                return
        self._write_quarantine(parts)


def _if_any(rows: Relation) -> Relation | None:
    return rows if rows.count() else None
