"""One table of one run, stage by stage."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from prepline.engines import Relation
from prepline.errors import Blocked, PreplineError
from prepline.expectations.locality import judges_rows_alone
from prepline.names import FOLD, SPLIT, find
from prepline.plain import fingerprint
from prepline.planner import LearnedStep, Plan
from prepline.planner.learned import dump_steps, load_steps
from prepline.privacy import hiding, sensitive_columns
from prepline.report import LEDGER, CheckReport, StageReport, TableReport
from prepline.runner import fingerprints, quarantine
from prepline.runner.context import BuiltTable, Context, Difference
from prepline.runner.freshness import freshness_checks
from prepline.runner.implied import not_emptied_check, volume_check
from prepline.runner.inputs import Inputs, Lent
from prepline.runner.intake import Intake, whole_intake
from prepline.runner.loads.drift import drift_checks, keep_reference
from prepline.runner.loads.history import history_rows
from prepline.runner.loads.load import IncrementalLoad
from prepline.runner.memory import REMEMBERED_RUNS, TableMemory
from prepline.runner.sides import Sides
from prepline.runner.snapshots import as_written, keep_snapshot
from prepline.runner.stages import Stages, enforce
from prepline.runner.writing import TableWriter
from prepline.spec.table import GATES
from prepline.user_sql import looks_across_rows


class TableBuild:
    """An incremental load takes one of three ways, which all give the same table.

    It steps and writes only the rows that differ; or it steps all rows, because a check must see them, and
    writes those that differ; or it builds the table anew.
    """

    def __init__(self, name: str, context: Context, inputs: Inputs) -> None:
        self.name, self.context, self.inputs = name, context, inputs
        self.table, self.owner = context.spec.tables[name], f"table:{name}"
        self.report = context.report.tables[name] = TableReport()
        self.earlier = TableMemory.model_validate(context.draft.earlier_document(self.owner, "memory") or {})
        self.memory = TableMemory(version=context.report.run_id)
        self.warn = context.warner(f"table {name}")
        self.lent = Lent(inputs, name, self.table.max_quarantined)
        self.unchanged = False
        self.sides: Sides | None = None
        self.load: IncrementalLoad | None = None

    def perform(self, stage: str) -> None:
        if self.unchanged:
            return
        with self._stage(stage) as report:
            if stage == "extract":
                self._extract(report)
            elif stage == "split":
                self._split(report)
            elif stage == "write":
                self._write(report)
            else:
                self.stages.steps(report)
                self._gate(report)
        if stage == "write":
            self._keep_snapshot()

    @property
    def plan(self) -> Plan:
        return self.stages.plan

    def _extract(self, report: StageReport) -> None:
        same_setting = self._same_setting()
        intake = self._take_in(same_setting)
        report.checks += freshness_checks(self.name, self.inputs, self.memory)
        if intake is None or (same_setting and not intake.changed):
            self._leave_unchanged(report)
            return
        self.intake = intake
        earlier = self._kept_learning()
        self.difference = (
            intake.difference if same_setting and earlier is not None and self.earlier.row_by_row else None
        )
        self.only_difference = self.difference is not None and self._difference_suffices(self.difference)
        rows = self.difference.added if self.difference and self.only_difference else intake.rows
        plan = Plan(rows, self.table.key, self.table.target, self.context.spec.seed, self.warn, self.lent)
        plan.unique = [rows.column(column).name for column in self.table.key] if self.table.merges else ()
        self.stages = Stages(self.table, plan, self.report, self.context.spec.folder, earlier)
        self._open_ledger()
        report.checks += self._emptied_inputs(
            intake.sources if self.table.load == "replace" or self.table.deletes else {}
        )
        report.checks += self._volume()
        self._gate(report)

    def _same_setting(self) -> bool:
        """Whether all but the rows of `from` is as it was for the last release."""
        spec, memory = self.context.spec, self.memory
        memory.definition = fingerprints.definition(spec, self.name)
        joined = [self.inputs.version(name, self.name) for name in self.table.joined()]
        memory.circumstances = fingerprint(
            [memory.definition, fingerprints.circumstances(spec, self.name), joined]
        )
        return self.context.may_reuse(self.earlier.circumstances, memory.circumstances)

    def _take_in(self, same_setting: bool) -> Intake | None:
        if self.table.load != "replace":
            self.load = IncrementalLoad(self.name, self.inputs, self.earlier.load)
            intake = self.load.take_in()
            self.memory.load = self.load.remembered()
            return intake
        self.memory.origins = fingerprint([self.inputs.version(name, self.name) for name in self.table.from_])
        if same_setting and self.memory.origins == self.earlier.origins:
            return None
        return whole_intake(
            {name: self.inputs.tracked(name, self.name) for name in self.table.from_}, self.warn
        )

    def _kept_learning(self) -> list[LearnedStep] | None:
        same = self.earlier.definition == self.memory.definition and self.earlier.learned_from
        if self.load is None or self.context.refit or not same:
            return None
        return load_steps(self.context.draft.earlier_document(self.owner, "learned"))

    def _difference_suffices(self, difference: Difference) -> bool:
        assert self.load
        checks = [check for gate in GATES for check in self.table.checks_of(gate)]
        return (
            all(judges_rows_alone(check, self.context.spec.folder) for check in checks)
            and not any(step.files() for step in self.table.steps())
            and not self.load.repeats_a_key(difference)
        )

    def _leave_unchanged(self, report: StageReport) -> None:
        self.unchanged, earlier = True, self.earlier
        for entry, count in earlier.ledger.items():
            setattr(self.report, entry, count)
        report.rows, self.report.details["unchanged"] = self.report.kept, True
        self.report.details["built_by"] = earlier.version
        self.context.report.sensitive = sorted({*self.context.report.sensitive, *earlier.sensitive})
        self.context.tables[self.name] = BuiltTable(
            earlier.version, earlier.key, earlier.target, earlier.joins
        )
        remembered = earlier.model_copy(update={"load": self.memory.load})
        self.context.draft.put(self.owner, "memory", remembered.model_dump())
        self._enforce(report)

    def _open_ledger(self) -> None:
        intake, report = self.intake, self.report
        report.sources = intake.sources
        report.quarantined = self.plan.quarantine(intake.rejected) if intake.rejected else 0
        report.merged = intake.replaced
        self.read = intake.rows.count() + report.quarantined + report.merged
        report.read = self.plan.rows.count() + report.quarantined + report.merged
        if self.load:
            report.details["new_rows"] = intake.new.count() if intake.new else 0
            report.details["way"] = (
                "difference" if self.only_difference else "patch" if self.difference else "rebuild"
            )

    def _split(self, report: StageReport) -> None:
        assert self.table.split
        self.sides = Sides(self.context, self.name, self.table.split, self.plan, self.earlier)
        self.sides.mark(self.memory)
        report.rows = self.report.expected
        if not self.only_difference:
            self.report.details["split"] = self.sides.balance(self.plan.rows)

    def _gate(self, report: StageReport) -> None:
        if report.name == "integrate" and not self.table.split:
            self.plan.settle()
        self.stages.gate(report)
        self._enforce(report)
        self._limit_quarantine(self.report.quarantined)

    def _write(self, report: StageReport) -> None:
        writer = self.writer = TableWriter(self.context, self.name, self.plan, self.intake.rows)
        difference = writer.write(self.difference, self.only_difference)
        published = writer.published()
        self._close_ledger(writer)
        report.rows = self.report.kept
        if not self.table.allow_empty:
            report.checks.append(
                not_emptied_check("the table", self.earlier.ledger.get("kept", 0), report.rows)
            )
        report.checks += self._emptied_inputs(self.lent.counts)
        if self.sides and self.only_difference and {SPLIT, FOLD} & published.types.keys():
            self.report.details["split"] = self.sides.balance(published)
        if self.load:
            report.checks += self._finish_load(writer)
        self._enforce(report)
        writer.drop_leftovers(
            self.load.tables() if self.load else [], keeps_sides=bool(self.sides and self.sides.lasting)
        )
        self._remember(difference)

    def _keep_snapshot(self) -> None:
        if self.difference and self.only_difference:
            before, after = self.difference.added, self.plan.rows
        else:
            before = self.intake.rows
            after = as_written(self.writer.published(), self.plan.rows, in_order=self.writer.small)
        with hiding(self.context.report.sensitive):
            keep_snapshot(self.context, self.name, before, after, whole=not self.only_difference)

    def _close_ledger(self, writer: TableWriter) -> None:
        report = self.report
        report.kept = writer.published().count()
        if self.only_difference:
            report.read, report.quarantined = self.read, writer.quarantined.count()
            report.filtered += self.earlier.ledger["filtered"] - writer.removed_filtered
            self._limit_quarantine(report.quarantined, writer.quarantined)
        if report.kept != report.expected:
            raise PreplineError(
                f"the ledger expects {report.expected:,} rows, but there are {report.kept:,}. A step made or lost "
                "rows without saying so, or an expression such as random() gives another answer each time."
            )
        if report.quarantined:
            report.details["quarantine"] = quarantine.summary(writer.quarantined)

    def _finish_load(self, writer: TableWriter) -> list[CheckReport]:
        assert self.load
        replay = replace(self.plan, warn=lambda message: None, counting=False)
        if self.table.load == "history":
            writer.write_beside(
                "history", history_rows(self.load.versions(), self.table, replay, self.context.spec.folder)
            )
        if self.stages.earlier is None:
            keep_reference(self.context, self.name, self.intake.rows, self.plan.learned)
            return []
        return drift_checks(self.context, self.name, self.intake.new, replay)

    def _remember(self, difference: Difference | None) -> None:
        memory, plan, draft = self.memory, self.plan, self.context.draft
        memory.ledger = {entry: getattr(self.report, entry) for entry in LEDGER}
        memory.key, memory.target, memory.sensitive = list(plan.key), plan.target, sorted(sensitive_columns())
        memory.joins = [step for stage in self.report.stages for step in stage.steps if step.step == "join"]
        memory.learned_from = self.report.kept if self.stages.earlier is None else self.earlier.learned_from
        memory.row_by_row = self.load is not None and self._is_row_by_row()
        draft.put(self.owner, "memory", memory.model_dump())
        about = {
            "table": self.name,
            "from": self.table.from_,
            "key": self.table.key,
            "target": self.table.target,
        }
        columns = {column: self.intake.rows.types[column] for column in self.intake.rows.data_columns}
        draft.put(self.owner, "learned", {**dump_steps(plan.learned), **about, "columns": columns})
        self.context.tables[self.name] = BuiltTable(
            memory.version, plan.key, plan.target, memory.joins, difference, self.earlier.version
        )

    def _is_row_by_row(self) -> bool:
        plan, root, rule = (
            self.plan,
            self.context.spec.folder,
            self.table.split and self.table.split.test_where,
        )
        key = {
            self.intake.rows.column(column).name
            for column in self.table.key
            if find(column, self.intake.rows.types)
        }
        sifting = {
            stage.name for stage in self.report.stages if any(c.on_fail == "quarantine" for c in stage.checks)
        }
        return (
            all(step.row_wise and not step.reshapes for step in self.table.steps())
            and not (plan.beside or plan.state or key & plan.written or (self.sides and self.sides.grouped))
            and len(key) == len(self.table.key)
            and not (rule and looks_across_rows(rule))
            and all(
                judges_rows_alone(check, root) for gate in sifting for check in self.table.checks_of(gate)
            )
        )

    def _volume(self) -> list[CheckReport]:
        count = self.report.details["new_rows"] if self.load else self.report.read
        if self.load and not (count and self.earlier.version):
            # A first load, or a rebuild without new rows, says nothing about the usual increment.
            self.memory.volumes = self.earlier.volumes
            return []
        self.memory.volumes = [*self.earlier.volumes, count][-REMEMBERED_RUNS:]
        return volume_check("new rows" if self.load else "rows read", self.earlier.volumes, count)

    def _emptied_inputs(self, counts: dict[str, int]) -> list[CheckReport]:
        self.memory.input_rows = {**self.earlier.input_rows, **self.memory.input_rows, **counts}
        before = {} if self.table.allow_empty else self.earlier.input_rows
        return [
            not_emptied_check(name, before[name], now) for name, now in counts.items() if before.get(name)
        ]

    def _limit_quarantine(self, count: int, rows: Relation | None = None) -> None:
        if count > self.table.max_quarantined * self.read + 1e-9:
            rows = rows or quarantine.quarantine_table(self.plan.quarantined, self.intake.rows)
            self.report.details["quarantine"] = quarantine.summary(rows)
            raise Blocked(quarantine.too_many(rows, self.read, self.table.max_quarantined))

    def _enforce(self, report: StageReport) -> None:
        enforce(report.checks, f"gate {report.name}", self.warn)

    @contextmanager
    def _stage(self, stage: str) -> Iterator[StageReport]:
        # A stage that is tried again replaces its first attempt.
        report, run, started = StageReport(name=stage), self.context.report, time.perf_counter()
        self.report.stages = [*(done for done in self.report.stages if done.name != stage), report]
        with hiding(run.sensitive) as hidden:
            try:
                yield report
            finally:
                run.sensitive = sorted({*run.sensitive, *hidden})
                report.seconds = time.perf_counter() - started
                if stage != "write" and not self.unchanged:
                    self.report.kept = self.report.expected
