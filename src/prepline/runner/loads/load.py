"""One incremental load of one table: what arrived, set against what was kept."""

from contextlib import nullcontext
from typing import Any

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import Blocked
from prepline.expectations import warming_up
from prepline.names import ORDER, ROW, UNIT, normalise
from prepline.runner.context import Difference
from prepline.runner.inputs import Inputs
from prepline.runner.intake import Intake, stacked
from prepline.runner.loads.appending import Appender
from prepline.runner.loads.arrivals import Arrival, Arrivals
from prepline.runner.loads.drift import reference_address
from prepline.runner.loads.edits import TURN, Edits, with_turns
from prepline.runner.loads.history import VersionLog
from prepline.runner.loads.holdings import Holdings
from prepline.runner.loads.kept import conformed
from prepline.runner.loads.memory import Mode
from prepline.runner.loads.merge_load import MergeLoad
from prepline.sql import FALSE, sql
from prepline.warehouse.release import Address


class IncrementalLoad:
    def __init__(self, table: str, inputs: Inputs, remembered: dict[str, Any]) -> None:
        self.name, self.inputs, self.context = table, inputs, inputs.context
        self.table, self.warn = inputs.spec.tables[table], self.context.warner(f"table {table}")
        self.held = Holdings(self.context, table, remembered)
        self.log = VersionLog(self.context, table, "versions")

    def take_in(self) -> Intake:
        held, switched, edits = self.held, self._switch_mode(), Edits(self.held, self.log)
        renamed = edits.follow_source_names()
        reader = Arrivals(self.name, self.inputs, held.memory, anew=switched)
        arrivals = reader.snapshot() if self.table.deletes else reader.increments()
        if not (arrivals or switched or renamed):
            return self._intake(arrivals)
        has_expectations = any(check.check is None for check in self.table.checks())
        with warming_up() if has_expectations and not self.context.spark else nullcontext():
            return self._intake(arrivals, self._keep_arrivals(arrivals, edits, switched))

    def _keep_arrivals(self, arrivals: list[Arrival], edits: Edits, switched: bool) -> Difference | None:
        held = self.held
        superseded = [rows for arrival in arrivals for rows in edits.follow(arrival)]
        self._align(arrivals)
        merging = MergeLoad(held, arrivals)
        if self.table.merges and (switched or superseded):
            merging.merge_anew(superseded)
        difference = self._keep(
            *(merging.changes() if self.table.merges else self._appended(arrivals, superseded))
        )
        held.rejected.renew(arrivals, [merged.rejected for merged in merging.merges], held.key(held.rows))
        if self.table.load == "history":
            merging.write_log(self.log, self.context.report.started_at)
        return difference

    def remembered(self) -> dict[str, Any]:
        return self.held.memory.model_dump()

    def tables(self) -> list[Address]:
        stores = (*self.held.typed, self.held.rejected)
        return [*(store.address for store in stores if store.rows), reference_address(self.name)]

    def versions(self) -> Relation:
        return self.log.versions(self.held.rows, self.held.key(self.held.rows))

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

    def _appended(self, arrivals: list[Arrival], superseded: list[Relation]) -> tuple[Relation, Relation]:
        kept, quarantined = self.held.rows, self.context.draft.earlier(Address("quarantine", self.name))
        appender = Appender(kept, quarantined, self.held.key(kept), self.held.memory, self.warn)
        changes = [appender.changes(arrival) for arrival in arrivals] or [
            (kept.where(FALSE), kept.where(FALSE))
        ]
        added, removed = (stack(parts) for parts in zip(*changes, strict=True))
        if superseded:
            # Rows without a key are known by their `_order`, and keep their side of a split by it.
            turned = with_turns(added, superseded, [ROW])
            added = turned.with_columns({ORDER: sql("coalesce(_turn, _order)")}).drop([TURN])
        return added, removed

    def _keep(self, added: Relation, removed: Relation) -> Difference | None:
        """Gives the difference, unless the other kept rows have changed too."""
        if self.held.kept.reshaped:
            self.held.kept.edit(added, removed)
            return None
        added, removed = added.store(), removed.store()
        self.held.kept.edit(added, removed)
        return Difference(added.drop([UNIT]), removed.drop([UNIT]) if removed.count() else None)

    def _intake(self, arrivals: list[Arrival], difference: Difference | None = None) -> Intake:
        held, rows = self.held, self.held.rows.drop([UNIT])
        return Intake(
            rows,
            rejected=held.rejected.rows and held.rejected.rows.drop([UNIT, ORDER]),
            replaced=held.replaced(),
            sources=dict.fromkeys(self.table.from_, 0)
            | {arrival.origin: arrival.read for arrival in arrivals},
            new=difference.added
            if difference
            else rows.where(sql("_order >= {first}", first=held.first_new)),
            difference=difference,
            changed=self.context.draft.touched(f"table:{self.name}"),
        )
