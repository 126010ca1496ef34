"""One incremental load of one table: what arrived, set against what was kept."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from prepline.engines import Relation
from prepline.errors import Blocked
from prepline.execution.batch import Batch, Difference, stacked
from prepline.expectations import warming_up
from prepline.names import ORDER, UNIT, normalise
from prepline.runner.loads import schema_drift
from prepline.runner.loads.appending import Appender
from prepline.runner.loads.arrivals import Arrival
from prepline.runner.loads.drift import reference_address
from prepline.runner.loads.edits import Edits
from prepline.runner.loads.extractor import Extractor
from prepline.runner.loads.history import VersionLog
from prepline.runner.loads.holdings import Holdings
from prepline.runner.loads.kept import conformed
from prepline.runner.loads.memory import Mode
from prepline.runner.loads.merge_load import MergeLoad
from prepline.runner.loads.partial_rows import retract_cut_rows
from prepline.sql import Sql, sql
from prepline.state.inputs import Inputs
from prepline.warehouse.release import Address


class IncrementalLoad:
    def __init__(self, table: str, inputs: Inputs, remembered: dict[str, Any]) -> None:
        self.name, self.inputs, self.context = table, inputs, inputs.context
        self.table, self.warn = inputs.spec.tables[table], self.context.warner(f"table {table}")
        self.held = Holdings(self.context, table, remembered)
        self.log = VersionLog(self.context, table, "versions")

    def take_in(self) -> Batch:
        held, switched, edits = self.held, self._switch_mode(), Edits(self.held, self.log)
        renamed = edits.follow_source_names()
        for old, new in renamed.items():
            self.inputs.inherit_schema(new, old)
        reader = Extractor(held, self.inputs, anew=switched)
        arrivals = reader.snapshot() if self.table.deletes else reader.increments()
        if not (arrivals or switched or renamed):
            return self._intake(arrivals)
        self.inputs.read_joined(self.name)
        has_expectations = any(check.check is None for check in self.table.checks())
        with warming_up() if has_expectations and not self.context.spark else nullcontext():
            return self._intake(arrivals, self._keep_arrivals(arrivals, edits, switched))

    def _keep_arrivals(self, arrivals: list[Arrival], edits: Edits, switched: bool) -> Difference | None:
        held, merging = self.held, self._merging(arrivals)
        for arrival in arrivals:
            edits.follow_column_names(arrival)
        # Rows that were read anew are all merged again below, so no cursor is needed yet.
        self._retract_cut_rows([arrival for arrival in arrivals if arrival.anew], None)
        taken_out = [edits.take_out_superseded(arrival) for arrival in arrivals]
        superseded = [rows for parts in taken_out for rows in parts if rows]
        for arrival in arrivals:
            schema_drift.follow_columns(held, arrival, self.warn)
        self._align(arrivals)
        cursor = merging.cursor() if self.table.merges else None
        self._retract_cut_rows([arrival for arrival in arrivals if not arrival.anew], cursor)
        if self.table.merges:
            if switched or superseded:
                merging.merge_anew(superseded)
            changes = merging.changes()
            for arrival in arrivals:
                schema_drift.refuse_blanking(held, arrival, merging.merges[-1])
        else:
            were_skipped = [shadowed for _, shadowed in taken_out if shadowed]
            changes = Appender(self.context, held).changes(arrivals, superseded, were_skipped)
        difference = self._keep(*changes)
        held.rejected.renew(arrivals, [merged.rejected for merged in merging.merges], held.key(held.rows))
        if self.table.load == "history":
            merging.write_log(self.log)
        return difference

    def remembered(self) -> dict[str, Any]:
        return self.held.memory.model_dump()

    def tables(self) -> list[Address]:
        stores = (*self.held.typed, self.held.rejected)
        return [*(store.address for store in stores if store.rows), reference_address(self.name)]

    def versions(self) -> Relation:
        return self.log.versions(self.held.rows, self.held.key(self.held.rows), self._merging().time())

    def _retract_cut_rows(self, arrivals: Sequence[Arrival], cursor: Sql | None) -> None:
        for arrival in arrivals:
            if cut := retract_cut_rows(self.held, arrival, cursor):
                self.log.retract(cut, self.held.key(cut))

    def _merging(self, arrivals: Sequence[Arrival] = ()) -> MergeLoad:
        return MergeLoad(self.held, arrivals, self.context.report.started_at)

    def _switch_mode(self) -> bool:
        """Whether the kept rows were put together in another way."""
        held, table, before = self.held, self.table, self.held.memory.mode
        mode = Mode(
            table.load, [normalise(column) for column in table.key] if table.merges else [], table.deletes
        )
        rewritten = any(unit.rewritten and unit.file for unit in held.memory.units.values())
        if before and before.deletes and not table.deletes:
            # The kept rows are those of the sources, which are now read unit by unit.
            held.clear()
            before = None
        elif before and before.key and not table.merges and (rewritten or held.replaced()):
            raise Blocked(
                f"rows were replaced under `load: {before.load}`, so `append` cannot go on from there. Go "
                "back, or run once with `load: replace` to start from the sources as they are now."
            )
        held.memory.mode = mode
        return before not in (None, mode)

    def _align(self, arrivals: list[Arrival]) -> None:
        """Give the kept rows and the arrivals one set of columns and types, and the arrivals their order."""
        ordered = self.held.numbered([arrival.rows for arrival in arrivals])
        like = stacked([*(store.rows for store in self.held.typed if store.rows), *ordered], self.warn)
        like = like.select(dict.fromkeys([*like.data_columns, *like.types]))
        for arrival, rows in zip(arrivals, ordered, strict=True):
            arrival.rows = conformed(rows, like)
            self.held.note("last_row", arrival.rows)
        self.held.kept.shaped(like)

    def _keep(self, added: Relation, removed: Relation) -> Difference | None:
        """Gives the difference, unless the other kept rows have changed too."""
        if self.held.kept.reshaped:
            self.held.kept.edit(added, removed)
            return None
        added, removed = added.store(), removed.store()
        self.held.kept.edit(added, removed)
        return Difference(added.drop([UNIT]), removed.drop([UNIT]) if removed.count() else None)

    def _intake(self, arrivals: list[Arrival], difference: Difference | None = None) -> Batch:
        held, rows = self.held, self.held.rows.drop([UNIT])
        return Batch(
            rows,
            rejected=held.rejected.rows and held.rejected.rows.drop([UNIT, ORDER]),
            replaced=held.replaced(),
            sources=dict.fromkeys(self.table.from_, 0)
            | {arrival.origin: arrival.read for arrival in arrivals},
            snapshot={arrival.origin: arrival.read for arrival in arrivals if self.table.deletes},
            new=difference.added
            if difference
            else rows.where(sql("_order >= {first}", first=held.first_new)),
            difference=difference,
            changed=self.context.draft.touched(f"table:{self.name}"),
        )
