"""`append`: each row is added once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import Blocked, counted
from prepline.names import ORDER, UNIT
from prepline.runner.loads.arrivals import Arrival, of_units
from prepline.runner.loads.memory import LoadMemory
from prepline.runner.matching import among, surplus, without
from prepline.sql import FALSE, case, cast, name, sql


@dataclass
class Appender:
    """`kept` and the arrivals' rows have the same columns and types."""

    kept: Relation
    quarantined: Relation | None
    key: Sequence[str]
    memory: LoadMemory
    warn: Callable[[str], None]

    def changes(self, arrival: Arrival) -> tuple[Relation, Relation]:
        """The rows to add, and the kept rows to remove."""
        if not arrival.reread:
            return arrival.rows, self.kept.where(FALSE)
        reread, compared = of_units(arrival.reread), [UNIT, *self.kept.data_columns]
        before, now = (
            self.kept.where(reread).where(arrival.covers(self.kept)).store(),
            arrival.rows.where(reread),
        )
        fresh, missing = surplus(now, before, compared), surplus(before, now, compared)
        fresh = stack([fresh, arrival.rows.where(sql("NOT {reread}", reread=reread))])
        # A quarantined row that is no longer in its source has been mended there, or taken out.
        mended = self._quarantined(missing)
        lost = without(missing, mended).store()
        for unit, earlier in list(arrival.reread.items()):
            if earlier.file is None:
                mended = stack([mended, self._replaced(arrival, lost, fresh, mended)])
            elif self._is_another_file(_of(unit, before), _of(unit, missing), _of(unit, now), mended):
                fresh = self._as_new_file(unit, arrival, fresh)
                mended = mended.where(sql("_unit <> {unit}", unit=unit))
            else:
                self._refuse_loss(unit, _of(unit, lost))
        return fresh, mended

    def _quarantined(self, rows: Relation) -> Relation:
        return among(rows, self.quarantined, [ORDER]) if self.quarantined else rows.where(FALSE)

    def _replaced(self, arrival: Arrival, lost: Relation, fresh: Relation, mended: Relation) -> Relation:
        """The kept rows of a database or a table that new rows stand for."""
        if self.key:
            # Mending a row in a database moves its cursor, so the bad version is not met again.
            held_back = self._quarantined(self.kept.where(of_units(arrival.reread)))
            return among(without(held_back, mended), fresh, self.key)
        if lost.count() and fresh.count():
            if arrival.edited:
                raise Blocked(
                    f"{arrival.origin} was edited or learned anew, and rows that were loaded from it now read "
                    "differently, so they would be added twice. Give the table a `key`, or undo the change."
                )
            self.warn(
                f"{arrival.origin} has lost {counted(lost.count(), 'row')} and gained {fresh.count():,}. "
                "All are kept. If rows were changed there, use `load: merge` with a `key`."
            )
        return lost.where(FALSE)

    def _is_another_file(self, before: Relation, missing: Relation, now: Relation, mended: Relation) -> bool:
        """It shares no row with the file that had its name, not even if new columns are ignored."""
        if not without(before, mended).count() or before.count() != missing.count():
            return False
        filled = before.aggregate([sql("count({x})", x=name(column)) for column in before.data_columns])
        columns = [column for column, count in zip(before.data_columns, filled, strict=True) if count]
        return not among(before, now, columns).count()

    def _as_new_file(self, unit: int, arrival: Arrival, fresh: Relation) -> Relation:
        number = self.memory.new_unit(self.memory.units[unit].model_copy(update={"former": []}))
        self.memory.units[number].rewritten = False
        self.memory.units[unit] = arrival.reread.pop(unit).model_copy(update={"gone": True})
        renumbered = {UNIT: cast(case([(sql("_unit = {unit}", unit=unit), number)], name(UNIT)), "INTEGER")}
        arrival.rejected = arrival.rejected and arrival.rejected.with_columns(renumbered)
        return fresh.with_columns(renumbered)

    def _refuse_loss(self, unit: int, lost: Relation) -> None:
        count, row = lost.aggregate([sql("count(*)"), sql("min(_row)")])
        if count:
            raise Blocked(
                f"{self.memory.units[unit].file} was rewritten in part: {counted(count, 'row')} loaded from "
                f"it changed or left (first: row {row}). `load: append` only adds rows. Restore the file, "
                "or use `load: merge` with a `key`."
            )
        self.memory.units[unit].rewritten = False


def _of(unit: int, rows: Relation) -> Relation:
    return rows.where(of_units([unit]))
