"""One incremental load of one table: what arrived, set against what was kept."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from prepline.engines import Relation
from prepline.errors import Blocked
from prepline.execution.batch import Batch, Difference, stacked
from prepline.expectations import warming_up
from prepline.incremental import schema_drift
from prepline.incremental.appending import Appender
from prepline.incremental.arrivals import Arrival
from prepline.incremental.drift import reference_address
from prepline.incremental.edits import Edits, retract_cut_rows
from prepline.incremental.extractor import Extractor
from prepline.incremental.history import VersionLog
from prepline.incremental.staging import Staging, conformed
from prepline.incremental.state import Mode
from prepline.incremental.upsert import MergeLoad
from prepline.names import ORDER, PARTITION, normalise
from prepline.sql import Sql, sql
from prepline.state.inputs import Inputs
from prepline.warehouse.release import Address


class IncrementalLoad:
    def __init__(self, table: str, inputs: Inputs, stored: dict[str, Any]) -> None:
        self.name, self.inputs, self.context = table, inputs, inputs.context
        self.table, self.warn = inputs.spec.tables[table], self.context.warner(f"table {table}")
        self.staging = Staging(self.context, table, stored)
        self.log = VersionLog(self.context, table, "versions")

    def extract(self) -> Batch:
        staging, switched, edits = self.staging, self._switch_mode(), Edits(self.staging, self.log)
        renamed = edits.follow_source_names()
        for old, new in renamed.items():
            self.inputs.inherit_schema(new, old)
        reader = Extractor(staging, self.inputs, anew=switched)
        arrivals = reader.snapshot() if self.table.deletes else reader.increments()
        if not (arrivals or switched or renamed):
            return self._batch(arrivals)
        self.inputs.read_joined(self.name)
        has_expectations = any(check.check is None for check in self.table.checks())
        with warming_up() if has_expectations and not self.context.spark else nullcontext():
            return self._batch(arrivals, self._keep_arrivals(arrivals, edits, switched))

    def _keep_arrivals(self, arrivals: list[Arrival], edits: Edits, switched: bool) -> Difference | None:
        staging, merging = self.staging, self._merging(arrivals)
        for arrival in arrivals:
            edits.follow_column_names(arrival)
        # Rows that were read anew are all merged again below, so no cursor is needed yet.
        self._retract_cut_rows([arrival for arrival in arrivals if arrival.anew], None)
        taken_out = [edits.take_out_superseded(arrival) for arrival in arrivals]
        superseded = [rows for parts in taken_out for rows in parts if rows]
        for arrival in arrivals:
            schema_drift.follow_columns(staging, arrival, self.warn)
        self._align(arrivals)
        cursor = merging.cursor() if self.table.merges else None
        self._retract_cut_rows([arrival for arrival in arrivals if not arrival.anew], cursor)
        if self.table.merges:
            if switched or superseded:
                merging.merge_anew(superseded)
            changes = merging.changes()
            for arrival in arrivals:
                schema_drift.refuse_blanking(staging, arrival, merging.merges[-1])
        else:
            were_skipped = [shadowed for _, shadowed in taken_out if shadowed]
            changes = Appender(self.context, staging).changes(arrivals, superseded, were_skipped)
        difference = self._keep(*changes)
        staging.rejected.renew(
            arrivals, [merged.rejected for merged in merging.merges], staging.key(staging.rows)
        )
        if self.table.load == "history":
            merging.write_log(self.log)
        return difference

    def state(self) -> dict[str, Any]:
        return self.staging.state.model_dump()

    def tables(self) -> list[Address]:
        stores = (*self.staging.typed, self.staging.rejected)
        return [*(store.address for store in stores if store.rows), reference_address(self.name)]

    def versions(self) -> Relation:
        return self.log.versions(
            self.staging.rows, self.staging.key(self.staging.rows), self._merging().time()
        )

    def _retract_cut_rows(self, arrivals: Sequence[Arrival], cursor: Sql | None) -> None:
        for arrival in arrivals:
            if cut := retract_cut_rows(self.staging, arrival, cursor):
                self.log.retract(cut, self.staging.key(cut))

    def _merging(self, arrivals: Sequence[Arrival] = ()) -> MergeLoad:
        return MergeLoad(self.staging, arrivals, self.context.report.started_at)

    def _switch_mode(self) -> bool:
        """Whether the kept rows were put together in another way."""
        staging, table, before = self.staging, self.table, self.staging.state.mode
        mode = Mode(
            table.load, [normalise(column) for column in table.key] if table.merges else [], table.deletes
        )
        rewritten = any(
            partition.rewritten and partition.file for partition in staging.state.partitions.values()
        )
        if before and before.deletes and not table.deletes:
            # The kept rows are those of the sources, which are now read partition by partition.
            staging.clear()
            before = None
        elif before and before.key and not table.merges and (rewritten or staging.replaced()):
            raise Blocked(
                f"rows were replaced under `load: {before.load}`, so `append` cannot go on from there. Go "
                "back, or run once with `load: replace` to start from the sources as they are now."
            )
        staging.state.set_mode(mode)
        return before not in (None, mode)

    def _align(self, arrivals: list[Arrival]) -> None:
        """Give the kept rows and the arrivals one set of columns and types, and the arrivals their order."""
        ordered = self.staging.numbered([arrival.rows for arrival in arrivals])
        like = stacked([*(store.rows for store in self.staging.typed if store.rows), *ordered], self.warn)
        like = like.select(dict.fromkeys([*like.data_columns, *like.types]))
        for arrival, rows in zip(arrivals, ordered, strict=True):
            arrival.replace_rows(conformed(rows, like))
            self.staging.note("last_row", arrival.rows)
        self.staging.kept.shaped(like)

    def _keep(self, added: Relation, removed: Relation) -> Difference | None:
        """Gives the difference, unless the other kept rows have changed too."""
        if self.staging.kept.reshaped:
            self.staging.kept.edit(added, removed)
            return None
        added, removed = added.store(), removed.store()
        self.staging.kept.edit(added, removed)
        return Difference(added.drop([PARTITION]), removed.drop([PARTITION]) if removed.count() else None)

    def _batch(self, arrivals: list[Arrival], difference: Difference | None = None) -> Batch:
        staging, rows = self.staging, self.staging.rows.drop([PARTITION])
        return Batch(
            rows,
            rejected=staging.rejected.rows and staging.rejected.rows.drop([PARTITION, ORDER]),
            replaced=staging.replaced(),
            sources=dict.fromkeys(self.table.from_, 0)
            | {arrival.origin: arrival.read for arrival in arrivals},
            snapshot={arrival.origin: arrival.read for arrival in arrivals if self.table.deletes},
            new=difference.added
            if difference
            else rows.where(sql("_order >= {first}", first=staging.first_new)),
            difference=difference,
            changed=self.context.draft.objects.touched(f"table:{self.name}"),
        )
