"""Putting a finished table into the draft: whole, or as a patch on the last release's."""

from collections.abc import Sequence

from prepline.engines import Relation
from prepline.errors import DataError
from prepline.names import ORDER
from prepline.planner import Plan
from prepline.runner.context import Context, Difference, state_address
from prepline.runner.loads.patching import NeedsAllRows
from prepline.runner.matching import among
from prepline.runner.quarantine import quarantine_table
from prepline.sql import sql
from prepline.warehouse.release import Address

# Up to here a table is published in the order in which it was read. Beyond, sorting would be felt.
MOST_ROWS_SORTED = 1_000_000


class TableWriter:
    def __init__(self, context: Context, name: str, plan: Plan, as_read: Relation) -> None:
        self.draft, self.name, self.plan, self.as_read = context.draft, name, plan, as_read
        self.owner, self.address = f"table:{name}", Address("main", name)
        self.small = context.report.tables[name].expected <= MOST_ROWS_SORTED
        tables = context.spec.tables
        feeds_others = any(name in tables[other].from_ for other in tables if other != name)
        # Tables that are built from this one need its rows' order and places.
        self.tracked = state_address(name, "tracked") if feeds_others else None
        self.written = {self.address, self.tracked}
        self.vanished = 0
        """Of the rows that a patch removed, those that were neither published nor quarantined."""

    def write_whole(self) -> None:
        if not self.plan.rows.data_columns:
            raise DataError("no column is left to publish.")
        rows = self._write(self.tracked, self.plan.rows) if self.tracked else self.plan.rows
        self._write(self.address, rows, rows.published().columns, self.small)
        self._write_quarantine(self.plan.quarantined)
        for title, beside in self.plan.beside.items():
            self.write_beside(title, beside)
        for title, state in self.plan.state.items():
            self._write(state_address(self.name, f"step {title}"), state)

    def patch(self, difference: Difference) -> Difference:
        """`difference` is among the rows as read. Gives the difference in the published rows."""
        added, removed = self.plan.rows.store(), None
        if list(added.published().types.items()) != list(self.published().types.items()):
            raise NeedsAllRows
        if difference.removed is not None:
            key = list(self.plan.key)
            removed = among(self.published(), difference.removed, key).store()
            self.vanished += difference.removed.count() - removed.count()
            for address in filter(None, (self.address, self.tracked)):
                self.draft.delete(address, removed, key)
        self.draft.append(self.address, added.in_order())
        if self.tracked:
            self.draft.append(self.tracked, added)
        self._write_quarantine([*self.plan.quarantined, self._still_quarantined(difference)])
        return Difference(added.published(), removed)

    def published(self) -> Relation:
        return self.draft.table(self.address)

    def write_beside(self, title: str, rows: Relation) -> None:
        address = Address("main", f"{self.name}_{title}")
        self._write(address, rows, rows.drop([ORDER]).columns, self.small and ORDER in rows.types)

    def drop_leftovers(self, kept: Sequence[Address]) -> None:
        """Remove what earlier definitions of the table made, but a history: it cannot be had again."""
        history = Address("main", f"{self.name}_history"), state_address(self.name, "versions")
        spared = {*self.written, *kept, *history}
        self.draft.drop(address for address in self.draft.owned_by(self.owner) if address not in spared)

    def _write(
        self, address: Address, rows: Relation, columns: Sequence[str] = (), in_order: bool = False
    ) -> Relation:
        self.written.add(address)
        return self.draft.write(self.owner, address, rows, columns, in_order)

    def _write_quarantine(self, parts: Sequence[Relation]) -> None:
        rows = quarantine_table(parts, self.as_read)
        self.quarantined = self._write(Address("quarantine", self.name), rows, in_order=True)

    def _still_quarantined(self, difference: Difference) -> Relation:
        """Rows that could not be read have no `_order`, and come anew with each intake."""
        earlier = self.draft.earlier(Address("quarantine", self.name))
        assert earlier
        stepped = earlier.where(sql("_order IS NOT NULL"))
        if difference.removed is None:
            return stepped
        staying = among(stepped, difference.removed, [ORDER], absent=True).store()
        self.vanished -= stepped.count() - staying.count()
        return staying
