"""One table of one run, stage by stage."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from prepline.errors import QueryError
from prepline.execution import Plan
from prepline.execution.batch import Batch, Difference, full_batch
from prepline.execution.stages import Stages, enforce
from prepline.names import FOLD, SPLIT
from prepline.outputs.snapshots import take_snapshot
from prepline.privacy import hiding
from prepline.report import CheckReport, StageReport, TableReport
from prepline.runner import oversights
from prepline.runner.ledger import Ledger
from prepline.runner.loads import patching
from prepline.runner.loads.drift import drift_checks, keep_reference
from prepline.runner.loads.history import history_rows
from prepline.runner.loads.load import IncrementalLoad
from prepline.runner.loads.replay import Replay
from prepline.runner.sides import Sides
from prepline.runner.usual import Usual
from prepline.runner.writing import TableWriter
from prepline.state.context import Context
from prepline.state.freshness import freshness_checks
from prepline.state.inputs import Inputs, Lent
from prepline.state.store import Recall


class TableBuild:
    """An incremental load steps only the rows that differ, or else all. Both ways give the same table."""

    def __init__(self, name: str, context: Context, inputs: Inputs) -> None:
        self.name, self.context, self.inputs = name, context, inputs
        self.table = context.spec.tables[name]
        self.report = context.report.tables[name] = TableReport()
        self.recall = Recall(name, inputs)
        self.earlier, self.memory = self.recall.earlier, self.recall.memory
        self.usual = Usual(self.earlier, self.memory, self.table.allow_empty)
        self.warn = context.warner(f"table {name}")
        self.lent = Lent(inputs, name, self.table.max_quarantined)
        self.unchanged = self._started = False
        self.sides: Sides | None = None
        self.load: IncrementalLoad | None = None
        self.intake: Batch
        self.difference: Difference | None = None
        """Among the rows as read, where only these are stepped."""
        self._intake_checks: list[CheckReport] = []

    def perform(self, stage: str) -> None:
        if stage == "extract":
            self._take_in()
        if self.unchanged:
            return
        try:
            self._perform(stage)
        except patching.NeedsAllRows:
            self.difference, reached, self.report.stages = None, self.report.stages, []
            for again in reached:
                self._perform(again.name)
        self.context.columns_seen.setdefault(self.name, set()).update(self.plan.rows.types, self.plan.written)
        if stage == "write":
            for warning in oversights.of_table(self.name, self.context, self.intake.rows.data_columns):
                self.warn(warning)
            self._keep_snapshot()

    @property
    def plan(self) -> Plan:
        return self.stages.plan

    def _perform(self, stage: str) -> None:
        with self._stage(stage) as report:
            if stage == "split":
                self._split(report)
            elif stage == "write":
                self._write(report)
            else:
                (self._start if stage == "extract" else self.stages.steps)(report)
                self._gate(report)

    def _take_in(self) -> None:
        with self._stage("extract") as report:
            same_setting = self.recall.same_setting()
            intake = self._read(same_setting)
            report.checks += freshness_checks(self.name, self.inputs, self.memory)
            if intake is None or (same_setting and not intake.changed):
                self.recall.leave_unchanged(self.report)
                self.unchanged, report.rows = True, self.report.kept
                self._enforce(report)
                return
            self.inputs.read_joined(self.name)
            self.intake, self._intake_checks = intake, report.checks + self._usual_intake(intake)
            if same_setting and self.earlier.row_by_row and self.earlier.learned_from:
                self.difference = patching.difference_to_step(self.table, intake)

    def _read(self, same_setting: bool) -> Batch | None:
        if self.table.load != "replace":
            self.load = IncrementalLoad(self.name, self.inputs, self.earlier.load)
            intake = self.load.take_in()
            self.memory.load = self.load.remembered()
            return intake
        if self.recall.same_origins() and same_setting:
            return None
        readings = {name: self.inputs.tracked(name, self.name) for name in self.table.from_}
        return full_batch(readings, self.warn)

    def _usual_intake(self, intake: Batch) -> list[CheckReport]:
        checks = self.usual.inputs_have_rows(intake.snapshot)
        if not self.load:
            return checks + self.usual.volume("rows read", sum(intake.sources.values()))
        new = self.report.details["new_rows"] = intake.new.count() if intake.new else 0
        # A first load, or a rebuild without new rows, says nothing about the usual increment.
        return checks + self.usual.volume("new rows", new if new and self.earlier.load else None)

    def _start(self, report: StageReport) -> None:
        table, spec = self.table, self.context.spec
        rows = self.difference.added if self.difference else self.intake.rows
        target, from_target = self.recall.first_target()
        plan = Plan(rows, table.key, target, spec.seed, self.warn, self.lent, from_target=from_target)
        plan.some_rows = self.difference is not None
        plan.intact = {column: column for column in rows.data_columns}
        plan.unique = [rows.column(column).name for column in table.key] if table.merges else ()
        self.witnesses = patching.Witnesses(self.context, self.name, self.difference)
        self.patchable = patching.may_be_patched(table, rows)
        all_rows = self.witnesses.all_rows if self.patchable else None
        self.stages = Stages(table, plan, self.report, spec.folder, self.recall.kept_learning(), all_rows)
        self._started = True
        self.ledger = Ledger(self.report, self.intake, plan, table.max_quarantined)
        report.checks += self._intake_checks
        if self.load:
            self.report.details["way"] = "difference" if self.difference else "rebuild"

    def _split(self, report: StageReport) -> None:
        assert self.table.split
        self.sides = Sides(self.context, self.name, self.table.split, self.plan, self.earlier)
        self.sides.mark(self.memory)
        self.patchable &= not self.sides.grouped
        rows, classes = self.plan.rows, self.sides.splitter.classes(self.plan.rows)
        if self.patchable:
            rows = self.witnesses.all_rows("split", rows, [*classes, FOLD if FOLD in rows.types else SPLIT])
        report.rows, self.report.details["split"] = self.report.expected, self.sides.balance(rows, classes)

    def _gate(self, report: StageReport) -> None:
        if report.name == "integrate" and not self.table.split:
            self.plan.settle()
        self.stages.gate(report)
        if self.difference:
            patching.review_verdicts(report.checks, self.plan)
        self._enforce(report)
        self.ledger.limit_quarantine()

    def _write(self, report: StageReport) -> None:
        writer = self.writer = TableWriter(self.context, self.name, self.plan, self.intake.rows)
        declared = self.table.model_copy(update={"target": self.recall.first_target()[0]})
        replay, published = Replay(declared, self.plan.learned, self.lent), None
        if self.difference:
            published = writer.patch(self.difference)
            self.witnesses.patch()
            earlier = patching.ledger_of_the_rest(self.earlier, self.difference, writer.vanished, replay)
            self.ledger.carry_over(earlier, writer.quarantined)
        else:
            writer.write_whole()
        self.ledger.close(writer.published(), writer.quarantined)
        report.rows = self.report.kept
        report.checks += self.usual.table_has_rows(report.rows)
        report.checks += self.usual.inputs_have_rows(self.lent.counts)
        report.checks += self._finish_load(self.load, replay) if self.load else []
        self._enforce(report)
        sides = [self.sides.address] if self.sides and self.sides.lasting else []
        writer.drop_leftovers([*(self.load.tables() if self.load else []), *sides, *self.witnesses.rows])
        self.memory.duplicates = self.report.merged - self.intake.replaced
        self.memory.row_by_row = self.patchable and patching.left_rows_traceable(
            self.stages, self.intake.rows
        )
        self.recall.remember(self.stages, self.intake.rows, published)

    def _keep_snapshot(self) -> None:
        if self.difference:
            before, after = self.difference.added, self.plan.rows
        else:
            before = self.intake.rows
            after = self.writer.numbered(self.plan.rows)
        intact = [column for column, first in self.plan.intact.items() if column == first]
        context, owner = self.context, f"table:{self.name}"
        with hiding(context.report.sensitive):
            snapshot = take_snapshot(
                context.spec,
                context.report,
                self.name,
                before,
                after,
                key=context.tables[self.name].key,
                intact=intact,
                earlier=context.draft.earlier_document(owner, "snapshot"),
                whole=not self.difference,
            )
        context.draft.put(owner, "snapshot", snapshot)

    def _finish_load(self, load: IncrementalLoad, replay: Replay) -> list[CheckReport]:
        if self.table.load == "history":
            self.writer.write_beside("history", history_rows(load.versions(), replay))
        if self.stages.earlier is None:
            keep_reference(self.context, self.name, self.intake.rows, replay)
            return []
        return drift_checks(self.context, self.name, self.intake.new, replay)

    def _enforce(self, report: StageReport) -> None:
        enforce(report.checks, f"gate {report.name}", self.warn)

    @contextmanager
    def _stage(self, stage: str) -> Iterator[StageReport]:
        # A stage that is entered again takes the place of its first part or attempt, and adds to its time.
        spent = sum(done.seconds for done in self.report.stages if done.name == stage)
        report, run, started = StageReport(name=stage), self.context.report, time.perf_counter() - spent
        self.report.stages = [*(done for done in self.report.stages if done.name != stage), report]
        with hiding(run.sensitive) as hidden:
            try:
                yield report
            except QueryError as error:
                if self._started:
                    self.plan.blame(error)
                raise
            finally:
                run.sensitive = sorted({*run.sensitive, *hidden})
                report.seconds = time.perf_counter() - started
                if stage != "write" and not self.unchanged:
                    self.report.kept = self.report.expected
