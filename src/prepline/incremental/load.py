"""One incremental load of one table: reads the increments, and applies them to the staged rows."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from prepline.engines import Relation
from prepline.errors import Blocked
from prepline.execution.batch import Batch, Difference, stacked
from prepline.expectations import warming_up
from prepline.incremental import schema_drift
from prepline.incremental.appending import Appender
from prepline.incremental.drift import reference_address
from prepline.incremental.edits import Edits, retract_partial_rows
from prepline.incremental.extractor import Extractor
from prepline.incremental.history import VersionLog
from prepline.incremental.increment import Increment
from prepline.incremental.staging import Staging, conformed
from prepline.incremental.state import Mode
from prepline.incremental.switching import Switch
from prepline.incremental.upsert import MergeLoad
from prepline.names import ORDER, PARTITION, normalise
from prepline.sql import Sql, sql
from prepline.state.origins import Origins
from prepline.warehouse.release import Address


class IncrementalLoad:
    def __init__(self, origins: Origins, stored: dict[str, Any]) -> None:
        self.origins, table, inputs = origins, origins.table, origins.sources.inputs
        self.name, self.inputs, self.context = table, inputs, inputs.context
        self.table, self.warn = inputs.spec.tables[table], self.context.warner(f"table {table}")
        self.staging = Staging(self.context, table, stored)
        self.log = VersionLog(self.context, table, "versions")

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
            merging.write_log(self.log)
        return difference

    def state(self) -> dict[str, Any]:
        return self.staging.state.model_dump()

    def tables(self) -> list[Address]:
        tables = (*self.staging.row_tables, self.staging.rejected)
        return [*(table.address for table in tables if table.rows), reference_address(self.name)]

    def versions(self) -> Relation:
        return self.log.versions(
            self.staging.rows, self.staging.key(self.staging.rows), self._merging().time()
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
            increment.replace_rows(conformed(rows, like))
            self.staging.record_extent("last_row", increment.rows)
        self.staging.current.conformed_to(like)

    def _stage(self, added: Relation, removed: Relation) -> Difference | None:
        """Returns the difference, or None if the other staged rows have changed too."""
        if self.staging.current.needs_rewrite:
            self.staging.current.patch(added, removed)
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
            changed=self.context.draft.objects.touched(f"table:{self.name}"),
        )
