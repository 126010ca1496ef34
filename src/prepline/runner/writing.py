"""Putting a finished table into the draft: whole, or as a patch on the last release's."""

from collections.abc import Sequence

from prepline.engines import Relation
from prepline.errors import DataError
from prepline.execution import Plan
from prepline.execution.batch import Difference
from prepline.execution.matching import among
from prepline.execution.quarantine import quarantine_table
from prepline.names import ORDER
from prepline.runner.loads.patching import NeedsAllRows
from prepline.runner.storage import Storage
from prepline.sql import sql
from prepline.state.context import Context, state_address
from prepline.warehouse.release import Address


class TableWriter:
    def __init__(self, context: Context, name: str, plan: Plan, as_read: Relation) -> None:
        self.draft, self.name, self.plan, self.as_read = context.draft, name, plan, as_read
        self.owner, self.storage = f"table:{name}", Storage(context, name)
        self.written: set[Address] = set()
        self.vanished = 0
        """Of the rows that a patch removed, those that were neither published nor quarantined."""

    def write_whole(self) -> None:
        if not self.plan.rows.data_columns:
            raise DataError("no column is left to publish.")
        self.storage.write(self.plan.rows)
        self._write_quarantine(self.plan.quarantined)
        for title, beside in self.plan.beside.items():
            self.write_beside(title, beside)
        for title, state in self.plan.state.items():
            self._write(state_address(self.name, f"step {title}"), state)

    def patch(self, difference: Difference) -> Difference:
        """`difference` is among the rows as read. Gives the difference in the published rows."""
        added, removed = self.plan.rows.store(), None
        if not self.storage.can_take(added):
            raise NeedsAllRows
        if difference.removed is not None:
            removed = among(self.storage.published(), difference.removed, list(self.plan.key)).store()
            self.vanished += difference.removed.count() - removed.count()
        self.storage.patch(added, removed, self.plan.key)
        self._write_quarantine([*self.plan.quarantined, self._still_quarantined(difference)])
        return Difference(added.published(), removed)

    def write_beside(self, title: str, rows: Relation) -> None:
        address = Address("main", f"{self.name}_{title}")
        self._write(address, rows, rows.drop([ORDER]).columns, self.storage.small and ORDER in rows.types)

    def drop_leftovers(self, kept: Sequence[Address]) -> None:
        """Remove what earlier definitions of the table made, but a history: it cannot be had again."""
        history = Address("main", f"{self.name}_history"), state_address(self.name, "versions")
        spared = {*self.storage.addresses(), *self.written, *kept, *history}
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
