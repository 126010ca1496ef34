"""One incremental load of one table: reads the increments, and applies them to the staged rows."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from prepline.engines import Relation
from prepline.engines.stacking import conformed, stack
from prepline.errors import Blocked
from prepline.execution.batch import Batch, Difference, stacked
from prepline.execution.matching import among, paired, text_of, without
from prepline.expectations import warming_up
from prepline.incremental import schema_drift
from prepline.incremental.appending import Appender, read_differently
from prepline.incremental.drift import reference_address
from prepline.incremental.edits import Edits, retract_partial_rows
from prepline.incremental.extractor import Extractor
from prepline.incremental.history import VersionLog
from prepline.incremental.increment import SNAPSHOT, Increment, in_partitions
from prepline.incremental.staging import Staging, StagingTable
from prepline.incremental.state import Mode, Partition
from prepline.incremental.upsert import MergeLoad
from prepline.names import ORDER, PARTITION, normalise
from prepline.spec.table import QUERY
from prepline.sql import Sql, case, cast, name, sql
from prepline.state.origins import Origins
from prepline.warehouse.release import Address


@dataclass
class Switch:
    """The rows of the origins that left become those of one that came, which then counts as edited."""

    staging: Staging
    log: StagingTable
    arrived: list[str] = field(default_factory=list)
    inherited: int | None = None
    """The partition that holds those rows."""

    def hand_over(self) -> None:
        staging, state = self.staging, self.staging.state
        pairs = [
            (old, new)
            for new in staging.table.origins
            for old in state.origins
            if new not in state.origins and old not in staging.table.origins and self._overlap(old, new)
        ]
        if not pairs:
            return
        left, self.arrived = {old for old, _ in pairs}, list(dict.fromkeys(new for _, new in pairs))
        former = {n: p for n, p in state.partitions.items() if p.origin in left and n != SNAPSHOT}
        if former:
            self.inherited = state.new_partition(Partition(origin=self.arrived[0], rewritten=True))
            self._move(former, self.inherited)
        state.replace_origins(left, self.arrived)

    def take_out_repeated(self, increments: Sequence[Increment]) -> list[Relation]:
        """Removes and returns the inherited rows that other partitions, such as files, bring again."""
        if self.inherited is None:
            return []
        inherited = in_partitions([self.inherited])
        others = [
            increment
            for increment in increments
            if increment.origin in self.arrived and self.inherited not in increment.reread | increment.loaded
        ]
        if not others:
            return []
        kept, brought = self.staging.rows.where(inherited), stack([increment.rows for increment in others])
        key = self.staging.key(brought)
        by = key or [column for column in kept.filled(kept.data_columns) if column in brought.types]
        kept, brought = (rows.with_columns({"_key": text_of(rows, by)}) for rows in (kept, brought))
        repeated = among(
            kept, brought if key else paired(kept, brought, ["_key"]), ["_key" if key else ORDER]
        )
        repeated = repeated.drop(["_key"]).store()
        if not key and repeated.count() < min(kept.count(), brought.count()):
            raise read_differently(others[0].origin)
        self.staging.current.set_rows(without(self.staging.rows, repeated))
        if self.staging.table.merges:
            # They are merged in the place of the inherited rows, so their earlier versions are not news.
            for increment in others:
                increment.count_as_loaded()
        return [repeated]

    def _overlap(self, old: str, new: str) -> bool:
        """Whether the two origins may give the same rows."""
        if QUERY in (old, new):
            return True
        spec, was_a_table = self.staging.spec, not self.staging.state.origins[old].place
        if was_a_table and not spec.is_table(old, self.staging.name):
            # It may have been renamed.
            return not self.staging.source(new)
        both_sources = not was_a_table and self.staging.source(new)
        return not both_sources and bool(self._sources_of(old) & self._sources_of(new))

    def _sources_of(self, origin: str) -> set[str]:
        maker = self.staging.spec.maker(origin, self.staging.name)
        return self.staging.spec.dag.sources_of(maker) if maker else {origin}

    def _move(self, former: dict[int, Partition], number: int) -> None:
        """Replaced and unreadable rows are dropped, as the new origin brings again those that still exist."""
        staging, theirs = self.staging, in_partitions(former)
        moved = {PARTITION: cast(case([(theirs, number)], name(PARTITION)), "INTEGER")}
        for table in (staging.current, self.log):
            table.set_rows(table.rows and table.rows.with_columns(moved))
        for table in (staging.shadowed, staging.repeated, staging.rejected):
            table.set_rows(table.rows and table.rows.where(sql("NOT {theirs}", theirs=theirs)))


class IncrementalLoad:
    def __init__(self, origins: Origins, stored: dict[str, Any]) -> None:
        self.origins, table, inputs = origins, origins.table, origins.sources.inputs
        self.name, self.inputs, self.context = table, inputs, inputs.context
        self.table, self.warn = inputs.spec.tables[table], self.context.warner(f"table {table}")
        self.staging = Staging(self.context, table, stored)
        self.log = VersionLog(self.context, table, "versions")
        self.unwritten: dict[Address, Relation] = {}
        """The staged rows, if they are still to be written."""

    def extract(self) -> Batch:
        staging, new_mode, edits = self.staging, self._switch_mode(), Edits(self.staging, self.log)
        renamed = edits.follow_source_names()
        for old, new in renamed.items():
            self.inputs.inherit_schema(new, old)
        switch = Switch(staging, self.log)
        switch.hand_over()
        reader = Extractor(staging, self.origins, full_read=new_mode)
        increments = reader.snapshot() if self.table.deletes else reader.increments()
        if not (increments or new_mode or renamed or switch.arrived):
            return self._batch(increments)
        self.inputs.read_joined(self.name)
        has_expectations = any(check.needs_great_expectations for check in self.table.checks())
        with warming_up() if has_expectations and not self.context.spark else nullcontext():
            return self._batch(increments, self._apply(increments, edits, switch, new_mode))

    def _apply(
        self, increments: list[Increment], edits: Edits, switch: Switch, new_mode: bool
    ) -> Difference | None:
        staging, merging = self.staging, self._merging(increments)
        for increment in increments:
            edits.follow_column_names(increment)
        # Rows that were read again are all merged again below, so no cursor is needed yet.
        self._retract_partial_rows([increment for increment in increments if increment.full_read], None)
        repeated = switch.take_out_repeated(increments)
        taken_out = [edits.take_out_superseded(increment) for increment in increments]
        superseded = [*repeated, *(rows for parts in taken_out for rows in parts if rows)]
        for increment in increments:
            schema_drift.follow_columns(staging, increment, self.warn)
        self._align(increments)
        cursor = merging.cursor() if self.table.merges else None
        self._retract_partial_rows([increment for increment in increments if not increment.full_read], cursor)
        if self.table.merges:
            if new_mode or superseded:
                merging.merge_all_again(superseded)
            changes = merging.changes()
            for increment in increments:
                schema_drift.refuse_blanking(staging, increment, merging.merges[-1])
        else:
            were_skipped = [shadowed for _, shadowed in taken_out if shadowed]
            changes = Appender(self.context, staging).changes(increments, superseded, were_skipped)
        difference = self._stage(*changes)
        staging.rejected.renew(
            increments, [merged.rejected for merged in merging.merges], staging.key(staging.rows)
        )
        if self.table.load == "history":
            merging.write_log(self.log, difference)
        return difference

    def state(self) -> dict[str, Any]:
        return self.staging.state.model_dump()

    def tables(self) -> list[Address]:
        tables = (*self.staging.row_tables, self.staging.rejected)
        return [*(table.address for table in tables if table.rows), reference_address(self.name)]

    def versions(self, keys: Relation | None = None) -> Relation:
        """Of these keys, or else of all."""
        return self.log.versions(
            self.staging.rows, self.staging.key(self.staging.rows), self._merging().time(), keys
        )

    def _retract_partial_rows(self, increments: Sequence[Increment], cursor: Sql | None) -> None:
        for increment in increments:
            if cut := retract_partial_rows(self.staging, increment, cursor):
                self.log.retract(cut, self.staging.key(cut))

    def _merging(self, increments: Sequence[Increment] = ()) -> MergeLoad:
        return MergeLoad(self.staging, increments, self.context.report.started_at)

    def _switch_mode(self) -> bool:
        """Records the load mode. Returns True if the staged rows were loaded in another mode."""
        staging, table, before = self.staging, self.table, self.staging.state.mode
        mode = Mode(
            table.load, [normalise(column) for column in table.key] if table.merges else [], table.deletes
        )
        rewritten = any(
            partition.rewritten and partition.file for partition in staging.state.partitions.values()
        )
        if before and before.deletes and not table.deletes:
            # The staged rows are those of the sources, which are now read partition by partition.
            staging.clear()
            before = None
        elif before and before.key and not table.merges and (rewritten or staging.replaced()):
            raise Blocked(
                f"rows were replaced under `load: {before.load}`, so `append` cannot go on from there. Go "
                "back, or run once with `load: replace` to start from the sources as they are now."
            )
        staging.state.set_mode(mode)
        return before not in (None, mode)

    def _align(self, increments: list[Increment]) -> None:
        """Give the staged rows and the increments one set of columns and types, and the increments their order."""
        ordered = self.staging.numbered([increment.rows for increment in increments])
        like = stacked(
            [*(table.rows for table in self.staging.row_tables if table.rows), *ordered], self.warn
        )
        like = like.select(dict.fromkeys([*like.data_columns, *like.types]))
        for increment, rows in zip(increments, ordered, strict=True):
            increment.replace_rows(conformed(rows, like.types))
            self.staging.record_extent("last_row", increment.rows)
        self.staging.current.conformed_to(like)

    def _stage(self, added: Relation, removed: Relation) -> Difference | None:
        """Returns the difference, or None if the other staged rows have changed too."""
        if (current := self.staging.current).needs_rewrite:
            rows = current.patched(added, removed)
            if rows.costly:
                current.overwrite(rows)
            else:
                # They are written with the table, so that the two can share their columns.
                current.set_rows(rows)
                self.unwritten = {current.address: rows}
            return None
        added, removed = added.store(), removed.store()
        self.staging.current.patch(added, removed)
        return Difference(added.drop([PARTITION]), removed.drop([PARTITION]) if removed.count() else None)

    def _batch(self, increments: list[Increment], difference: Difference | None = None) -> Batch:
        staging, rows = self.staging, self.staging.rows.drop([PARTITION])
        return Batch(
            rows,
            rejected=staging.rejected.rows and staging.rejected.rows.drop([PARTITION, ORDER]),
            replaced=staging.replaced(),
            sources=dict.fromkeys(self.table.origins, 0)
            | {increment.origin: increment.read for increment in increments},
            snapshot={increment.origin: increment.read for increment in increments if self.table.deletes},
            new=difference.added
            if difference
            else rows.where(sql("_order >= {first}", first=staging.first_new)),
            difference=difference,
            changed=bool(self.unwritten) or self.context.draft.objects.touched(f"table:{self.name}"),
        )
