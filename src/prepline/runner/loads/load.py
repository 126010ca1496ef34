"""One incremental load of one table: what arrived, set against what was kept."""

from typing import Any

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import Blocked
from prepline.names import ORDER, ROW, UNIT, find, normalise
from prepline.runner.context import Difference
from prepline.runner.inputs import Inputs
from prepline.runner.intake import Intake, one_after_another, stacked
from prepline.runner.loads.appending import Appender
from prepline.runner.loads.arrivals import SNAPSHOT, Arrival, Arrivals, of_units
from prepline.runner.loads.drift import reference_address
from prepline.runner.loads.edits import TURN, Edits
from prepline.runner.loads.history import VersionLog
from prepline.runner.loads.kept import Kept, Rejected, conformed
from prepline.runner.loads.memory import LoadMemory, Mode
from prepline.runner.loads.merging import Merged, Merger
from prepline.sql import FALSE, Sql, all_of, any_of, case, cast, sql
from prepline.warehouse.release import Address


class IncrementalLoad:
    def __init__(self, table: str, inputs: Inputs, remembered: dict[str, Any]) -> None:
        self.name, self.inputs, self.context = table, inputs, inputs.context
        self.table, self.warn = inputs.spec.tables[table], self.context.warner(f"table {table}")
        self._stores = [Kept(self.context, table, title) for title in ("rows", "shadowed", "repeated")]
        self.kept, self.shadowed, self.repeated = self._stores
        self.rejected = Rejected(self.context, table, "rejected")
        self.log = VersionLog(self.context, table, "versions")
        self.memory = LoadMemory.model_validate(remembered if self.kept.rows else {})
        self._switched = self._switch_mode()
        self._edits = Edits(inputs.spec, table, self.memory)
        self._merges: list[Merged] = []

    def take_in(self) -> Intake:
        renamed = self._edits.follow_source_names([*self._stores, self.rejected, self.log])
        # A row that was mended in a database may lie behind the cursor.
        reader = Arrivals(self.name, self.inputs, self.memory, self._switched, self.context.refit)
        arrivals = reader.snapshot() if self.table.deletes else reader.increments()
        sources = dict.fromkeys(self.table.from_, 0) | {arrival.origin: arrival.read for arrival in arrivals}
        if not (arrivals or self._switched or renamed):
            return self._intake(sources, None)
        superseded = self._follow_edits(arrivals)
        kept = self._align(arrivals)
        added, removed = (self._merge if self.table.merges else self._append)(kept, arrivals, superseded)
        if patchable := not self.kept.reshaped:
            added, removed = added.store(), removed.store()
        start = self._first_new
        self.kept.edit(added, removed)
        self.rejected.renew(arrivals, [merged.rejected for merged in self._merges], self._key(kept))
        if self.table.load == "history":
            self._log()
        if not patchable:
            return self._intake(sources, self._rows.where(sql("_order >= {start}", start=start)))
        intake = self._intake(sources, added)
        intake.difference = Difference(added.drop([UNIT]), removed.drop([UNIT]) if removed.count() else None)
        return intake

    def tables(self) -> list[Address]:
        stores = (*self._stores, self.rejected)
        return [*(store.address for store in stores if store.rows), reference_address(self.name)]

    def versions(self) -> Relation:
        return self.log.versions(self._rows, self._key(self._rows))

    @property
    def _rows(self) -> Relation:
        assert self.kept.rows
        return self.kept.rows

    def _key(self, rows: Relation) -> list[str]:
        """Under `append`, a key that only the steps make counts as none."""
        if self.table.merges or all(find(column, rows.types) for column in self.table.key):
            return [rows.column(column).name for column in self.table.key]
        return []

    def _intake(self, sources: dict[str, int], new: Relation | None) -> Intake:
        rejected = self.rejected.rows and self.rejected.rows.drop([UNIT, ORDER])
        new, changed = new and new.drop([UNIT]), self.context.draft.touched(f"table:{self.name}")
        return Intake(self._rows.drop([UNIT]), rejected, self._replaced(), sources, new, changed=changed)

    def _switch_mode(self) -> bool:
        """Whether the kept rows were put together in another way."""
        table, before = self.table, self.memory.mode
        mode = Mode(table.load, [normalise(c) for c in table.key] if table.merges else [], table.deletes)
        rewritten = any(unit.rewritten and unit.file for unit in self.memory.units.values())
        if before and before.deletes and not table.deletes:
            # The kept rows are those of the sources, which are now read unit by unit.
            self.memory, before = LoadMemory(), None
            for store in (*self._stores, self.rejected):
                store.reshape(None)
        elif before and before.key and not table.merges and (rewritten or self._replaced()):
            raise Blocked(
                f"rows were replaced under `load: {before.load}`, so `append` cannot go on from there. Go "
                "back, or run once with `load: replace` to start from the sources as they are now."
            )
        self.memory.mode = mode
        return before not in (None, mode)

    def _replaced(self) -> int:
        return self.memory.replaced + sum(store.rows.count() for store in self._stores[1:] if store.rows)

    def _follow_edits(self, arrivals: list[Arrival]) -> list[Relation]:
        """Gives the kept rows that were read anew, and so have left."""
        superseded = []
        for arrival in arrivals:
            self._edits.follow_column_names(arrival, [*self._stores, self.log])
            key = self._key(arrival.rows) if arrival.anew or arrival.edited else []
            *latest, _ = [self._edits.take_superseded(arrival, store, key) for store in self._stores]
            superseded += latest
            for store in (*self._stores, self.log):
                self._edits.follow_types(arrival, store)
        return [rows for rows in superseded if rows]

    def _align(self, arrivals: list[Arrival]) -> Relation:
        """Give the kept rows and the arrivals one set of columns and types, and the arrivals their order."""
        self._first_new = self.memory.next_order
        ordered = self._numbered([arrival.rows for arrival in arrivals])
        like = stacked([*(store.rows for store in self._stores if store.rows), *ordered], self.warn)
        like = like.select([*like.data_columns, *(c for c in like.types if c not in like.data_columns)])
        for arrival, rows in zip(arrivals, ordered, strict=True):
            arrival.rows = conformed(rows, like)
            self._note_extents(arrival.rows, "last_row", ROW)
        return self.kept.shaped(like)

    def _numbered(self, parts: list[Relation]) -> list[Relation]:
        ordered, self.memory.next_order = one_after_another(parts, self.memory.next_order)
        return ordered

    def _note_extents(self, rows: Relation, field: str, column: str) -> None:
        greatest = rows.fetch("SELECT _unit, max({x}) FROM {rows} GROUP BY _unit", x=rows.column(column).sql)
        for number, value in greatest:
            setattr(self.memory.units[number], field, value or 0)

    def _append(
        self, kept: Relation, arrivals: list[Arrival], superseded: list[Relation]
    ) -> tuple[Relation, Relation]:
        quarantined = self.context.draft.earlier(Address("quarantine", self.name))
        appender = Appender(kept, quarantined, self._key(kept), self.memory, self.warn)
        changes = [appender.changes(arrival) for arrival in arrivals] or [(kept.where(FALSE),) * 2]
        added, removed = (stack(parts) for parts in zip(*changes, strict=True))
        if superseded:
            # Rows without a key are known by their `_order`, and keep their side of a split by it.
            turned = self._edits.with_turns(added, superseded, [ROW])
            added = turned.with_columns({ORDER: sql("coalesce(_turn, _order)")}).drop([TURN])
        return added, removed

    def _merge(
        self, kept: Relation, arrivals: list[Arrival], superseded: list[Relation]
    ) -> tuple[Relation, Relation]:
        if self._switched or superseded:
            kept = self._merge_anew(kept, arrivals, superseded)
        batch = stack([arrival.rows for arrival in arrivals] or [kept.where(FALSE)])
        self._note_extents(batch, "turn", ORDER)
        if self.table.deletes:
            merged = self._merger(kept).mirror(batch, [a.rejected for a in arrivals if a.rejected])
        else:
            covered = any_of(all_of([of_units(a.reread), a.covers(kept)]) for a in arrivals)
            merged = self._merger(kept).merge(batch, covered, of_units(n for a in arrivals for n in a.loaded))
        self._merges.append(merged)
        return merged.added, merged.removed

    def _merge_anew(self, kept: Relation, arrivals: list[Arrival], superseded: list[Relation]) -> Relation:
        """Merge all earlier rows again, in the order in which they came. The arrivals keep their news."""
        none = kept.where(FALSE)
        again = stack([none, *(arrival.rows.where(arrival.was_loaded) for arrival in arrivals)])
        turned = self._edits.with_turns(again, [none, *superseded], self._key(kept))
        earlier = self._edits.in_turn(stack([kept, self.shadowed.shaped(kept)]), turned)
        self.shadowed.reshape(None)
        if self.table.deletes:
            earlier = earlier.with_columns({UNIT: cast(SNAPSHOT, "INTEGER")})
            self.memory.units = {SNAPSHOT: self.memory.units[SNAPSHOT]}
            self.rejected.reshape(None)
            self.repeated.reshape(None)
        [earlier] = self._numbered([earlier])
        self._note_extents(earlier, "turn", ORDER)
        self._first_new = self.memory.next_order
        news = self._numbered([a.rows.where(sql("NOT {old}", old=a.was_loaded)) for a in arrivals])
        for arrival, rows in zip(arrivals, news, strict=True):
            arrival.rows = rows
        self._merges.append(self._merger(none).merge(earlier))
        self.kept.reshape(self._merges[-1].added.store())
        return self._rows

    def _merger(self, kept: Relation) -> Merger:
        return Merger(kept, self.shadowed, self.repeated, self._key(kept), self._cursor(kept), self.memory)

    def _log(self) -> None:
        rows, cursor = self._rows, self._cursor(self._rows)
        timed = (
            cursor and not self.table.deletes and rows.project({"x": cursor}).column("x").kind is Kind.TIME
        )
        seen, now = [merged.usable for merged in self._merges], self.context.report.started_at
        self.log.catch_up(rows, seen, self._key(rows), cursor if timed else None, now)

    def _cursor(self, rows: Relation) -> Sql | None:
        """Versions are compared by cursor only if every origin has one."""
        spec, origins = self.inputs.spec, self.table.from_
        if any(spec.is_table(origin, self.name) or not spec.sources[origin].cursor for origin in origins):
            return None
        cursors = {origin: rows.column(spec.sources[origin].cursor or "").value for origin in origins}
        if len(set(cursors.values())) == 1:
            return cursors[origins[0]]
        return case((sql("_source = {origin}", origin=origin), x) for origin, x in cursors.items())
