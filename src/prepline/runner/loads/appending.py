"""`append`: each row is added once."""

from collections.abc import Sequence
from dataclasses import dataclass

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import Blocked, counted
from prepline.names import ORDER, UNIT
from prepline.runner.loads.arrivals import Arrival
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

    def changes(self, arrival: Arrival) -> tuple[Relation, Relation]:
        """The rows to add, and the kept rows to remove."""
        if not (arrival.reread or arrival.intact):
            return arrival.rows, self.kept.where(FALSE)
        compared = [UNIT, *self.kept.data_columns]
        before = self.kept.where(arrival.covers(self.kept)).store()
        fresh, missing = surplus(arrival.rows, before, compared), surplus(before, arrival.rows, compared)
        # A quarantined row that is no longer in its source has been mended there, or taken out.
        mended = among(missing, self.quarantined, [ORDER]) if self.quarantined else missing.where(FALSE)
        lost = without(missing, mended).store()
        replaced = set(arrival.intact)
        for unit, earlier in arrival.reread.items():
            if earlier.file is None:
                replaced |= (
                    {unit} if arrival.edited and self._read_differently(arrival, lost, fresh) else set()
                )
            elif self._is_another_file(unit, arrival, before, missing):
                fresh = self._as_new_file(unit, arrival, fresh)
                mended = mended.where(sql("_unit <> {unit}", unit=unit))
            elif count := _of(unit, lost).count():
                raise self._rewritten_in_part(unit, count, _of(unit, lost))
        reread = missing.where(sql("_unit IN ({units})", units=[*replaced, -1]))
        if self.key and not all(unit.file for unit in arrival.reread.values()):
            reread = among(reread, fresh, self.key)
        return fresh, stack([without(mended, reread), reread])

    def _is_another_file(self, unit: int, arrival: Arrival, before: Relation, missing: Relation) -> bool:
        """It shares no row with the file that had its name, not even if new columns are ignored."""
        earlier = _of(unit, before)
        if not 0 < earlier.count() == _of(unit, missing).count():
            return False
        filled = earlier.aggregate([sql("count({x})", x=name(column)) for column in earlier.data_columns])
        columns = [column for column, count in zip(earlier.data_columns, filled, strict=True) if count]
        return not among(earlier, _of(unit, arrival.rows), columns).count()

    def _as_new_file(self, unit: int, arrival: Arrival, fresh: Relation) -> Relation:
        number = self.memory.new_unit(self.memory.units[unit])
        self.memory.units[unit] = arrival.reread[unit].model_copy(update={"gone": True})
        renumbered = {UNIT: cast(case([(sql("_unit = {unit}", unit=unit), number)], name(UNIT)), "INTEGER")}
        arrival.rejected = arrival.rejected and arrival.rejected.with_columns(renumbered)
        arrival.retired.add(unit)
        return fresh.with_columns(renumbered)

    def _read_differently(self, arrival: Arrival, lost: Relation, fresh: Relation) -> bool:
        if not (lost.count() and fresh.count()):
            return False
        if not self.key:
            raise Blocked(
                f"the options of source {arrival.origin} were edited, and rows that were loaded before now read "
                "differently, so they would be added twice. Give the table a `key`, or undo the edit."
            )
        return True

    def _rewritten_in_part(self, unit: int, count: int, lost: Relation) -> Blocked:
        [row] = lost.aggregate([sql("min(_row)")])
        return Blocked(
            f"{self.memory.units[unit].file} was rewritten in part: {counted(count, 'row')} loaded from it "
            f"changed or left (first: row {row}). `load: append` only adds rows. Restore the file, or use "
            "`load: merge` with a `key`."
        )


def _of(unit: int, rows: Relation) -> Relation:
    return rows.where(sql("_unit = {unit}", unit=unit))
