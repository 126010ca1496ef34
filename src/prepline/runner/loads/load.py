"""One incremental load of one table: what arrived, set against what was kept."""

from typing import Any

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.names import ORDER, SOURCE, UNIT, find, normalise
from prepline.runner.context import Difference, state_address
from prepline.runner.inputs import Inputs
from prepline.runner.intake import Intake, one_after_another, stacked
from prepline.runner.loads import history
from prepline.runner.loads.appending import Appender
from prepline.runner.loads.arrivals import Arrival, Arrivals
from prepline.runner.loads.kept import Kept, conformed
from prepline.runner.loads.memory import LoadMemory
from prepline.runner.loads.merging import Merged, Merger
from prepline.runner.matching import among
from prepline.sql import FALSE, Sql, any_of, case, cast, literal, name, sql
from prepline.warehouse.release import Address

_TITLES = ("rows", "shadowed", "rejected", "versions", "reference")


class IncrementalLoad:
    def __init__(self, table: str, inputs: Inputs, remembered: dict[str, Any]) -> None:
        self.name, self.inputs, self.context = table, inputs, inputs.context
        self.table = inputs.spec.tables[table]
        self.kept, self.shadowed, self.rejected, self.log = (
            Kept(self.context, table, t) for t in _TITLES[:4]
        )
        self.memory = LoadMemory.model_validate(remembered if self.kept.rows else {})
        self.key: list[str] = []

    def take_in(self) -> Intake:
        table, memory = self.table, self.memory
        mode = [table.load, [normalise(column) for column in table.key], table.deletes]
        switched, memory.mode = memory.mode not in ([], mode), mode
        reader = Arrivals(self.name, self.inputs, memory)
        arrivals = reader.snapshot(switched) if table.deletes else reader.increments()
        self._follow_edits(arrivals)
        sources = dict.fromkeys(table.from_, 0) | {arrival.origin: arrival.read for arrival in arrivals}
        if not (arrivals or switched):
            return self._intake(sources, None, changed=False)
        kept = self._align(arrivals)
        self.key = [
            kept.column(column).name for column in table.key if table.merges or find(column, kept.types)
        ]
        added, removed, unmergeable = (
            self._merge(kept, arrivals, switched) if table.merges else self._append(kept, arrivals)
        )
        added, removed = added.store(), removed.store()
        patchable = not self.kept.reshaped and (table.merges or not removed.count())
        self.kept.edit(added, removed)
        self._keep_rejected(arrivals, unmergeable)
        changed = self.context.draft.touched(f"table:{self.name}")
        intake = self._intake(sources, added.drop([UNIT]), changed=changed)
        if patchable:
            intake.difference = Difference(added.drop([UNIT]), removed if removed.count() else None)
        return intake

    def remembered(self) -> dict[str, Any]:
        return self.memory.model_dump()

    def tables(self) -> list[Address]:
        return [state_address(self.name, title) for title in _TITLES]

    def versions(self) -> Relation:
        assert self.log.rows and self.kept.rows
        key = [self.kept.rows.column(column).name for column in self.table.key]
        return history.with_validity(self.log.rows.drop([UNIT]), key)

    def repeats_a_key(self, difference: Difference) -> bool:
        """Whether appended rows have the key of a kept one, which only a check on all rows would see."""
        if self.table.merges or not self.key or self.kept.rows is None:
            return False
        return among(self.kept.rows, difference.added, self.key).count() > difference.added.count()

    def _intake(self, sources: dict[str, int], new: Relation | None, *, changed: bool) -> Intake:
        assert self.kept.rows
        rejected = self.rejected.rows and self.rejected.rows.drop([UNIT, ORDER])
        replaced = self.memory.replaced + (self.shadowed.rows.count() if self.shadowed.rows else 0)
        return Intake(self.kept.rows.drop([UNIT]), rejected, replaced, sources, new, changed=changed)

    def _follow_edits(self, arrivals: list[Arrival]) -> None:
        for arrival in arrivals:
            if self.inputs.spec.is_table(arrival.origin, self.name):
                continue
            source = self.inputs.spec.sources[arrival.origin]
            now = {normalise(old): find(new, arrival.rows.types) or new for old, new in source.rename.items()}
            before, self.memory.renames[arrival.origin] = self.memory.renames.get(arrival.origin, now), now
            moves = {before.get(column, column): now.get(column, column) for column in before | now}
            for kept in (self.kept, self.shadowed, self.log) if arrival.edited else ():
                kept.follow_edit(arrival.origin, moves, arrival.rows.types)

    def _align(self, arrivals: list[Arrival]) -> Relation:
        """Give the kept rows and the arrivals one set of columns and types, and the arrivals their order."""
        ordered, self.memory.next_order = one_after_another(
            [a.rows for a in arrivals], self.memory.next_order
        )
        earlier = self.kept.rows
        intact = [unit for arrival in arrivals for unit in arrival.intact]
        if earlier is not None and intact:
            # Rows that were just read again under other options have no say in the types.
            self.kept.rows = earlier = earlier.where(sql("_unit NOT IN ({intact})", intact=intact))
            self.shadowed.rows = self.shadowed.rows and self.shadowed.rows.where(
                sql("_unit NOT IN ({intact})", intact=intact)
            )
        like = stacked([*([earlier] if earlier else []), *ordered], self.context.warner(f"table {self.name}"))
        like = like.select(
            [*like.data_columns, *(column for column in like.types if column not in like.data_columns)]
        )
        for arrival, rows in zip(arrivals, ordered, strict=True):
            arrival.rows = conformed(rows, like)
        return self.kept.shaped(like)

    def _append(self, kept: Relation, arrivals: list[Arrival]) -> tuple[Relation, Relation, None]:
        appender = Appender(
            kept, self.context.draft.earlier(Address("quarantine", self.name)), self.key, self.memory
        )
        changes = [appender.changes(arrival) for arrival in arrivals] or [
            (kept.where(FALSE), kept.where(FALSE))
        ]
        return stack([added for added, _ in changes]), stack([removed for _, removed in changes]), None

    def _merge(
        self, kept: Relation, arrivals: list[Arrival], switched: bool
    ) -> tuple[Relation, Relation, Relation]:
        shadowed, cursor = self.shadowed.shaped(kept), self._cursor(kept)
        batch = [arrival.rows for arrival in arrivals]
        if switched and self.table.deletes:
            kept, shadowed = kept.with_columns({UNIT: cast(0, "INTEGER")}), shadowed.where(FALSE)
            earlier = Merger(kept.where(FALSE), shadowed, self.key, cursor, self.memory).merge(
                kept, snapshot=False
            )
            self.kept.rows = kept = earlier.added
        elif switched:
            # Under another key or kind of load, all kept rows are merged anew.
            batch, kept, shadowed = [kept, shadowed, *batch], kept.where(FALSE), shadowed.where(FALSE)
            self.kept.rows = kept
        self.kept.reshaped |= switched
        merged = Merger(kept, shadowed, self.key, cursor, self.memory).merge(
            stack(batch), snapshot=self.table.deletes
        )
        if (
            self.shadowed.reshaped
            or switched
            or merged.arrived.count()
            or merged.shadowed.count() != shadowed.count()
        ):
            self.shadowed.replace(merged.shadowed)
        if self.table.load == "history":
            self._log(merged, kept, cursor)
        return merged.added, merged.removed, merged.rejected

    def _log(self, merged: Merged, kept: Relation, cursor: Sql | None) -> None:
        now = self.context.report.started_at
        timed = cursor is not None and kept.project({"x": cursor}).column("x").kind is Kind.TIME
        if self.log.rows is None:
            self.log.rows = history.logged(kept, literal(now))
        log = self.log.shaped(kept, history.VALID_FROM, history.DELETED)
        self.log.edit(
            history.new_versions(
                merged, kept, log, cursor if timed and not self.table.deletes else None, now
            ).store()
        )

    def _cursor(self, rows: Relation) -> Sql | None:
        """Versions are compared by cursor only if every origin has one."""
        spec, origins = self.inputs.spec, self.table.from_
        if any(spec.is_table(origin, self.name) or not spec.sources[origin].cursor for origin in origins):
            return None
        cursors = {origin: rows.column(spec.sources[origin].cursor or "").value for origin in origins}
        if len(set(cursors.values())) == 1:
            return cursors[origins[0]]
        return case(
            (sql("{x} = {origin}", x=name(SOURCE), origin=origin), x) for origin, x in cursors.items()
        )

    def _keep_rejected(self, arrivals: list[Arrival], unmergeable: Relation | None) -> None:
        """What a new reading rejects takes the place of what the last reading of those rows did."""
        new = [
            rows
            for rows in (*(a.rejected for a in arrivals), unmergeable)
            if rows is not None and rows.count()
        ]
        earlier = self.rejected.rows
        if earlier is None:
            if new:
                self.rejected.replace(stack(new).drop([ORDER]))
            return
        covered = any_of(arrival.covers(earlier) for arrival in arrivals)
        after = stack([earlier.where(sql("NOT {covered}", covered=covered)), *new]).drop([ORDER]).store()
        before = conformed(earlier, after)
        compared = [column for column in after.types if column != "_row"]
        if after.count() != before.count() or among(after, before, compared, absent=True).count():
            self.rejected.replace(after)
