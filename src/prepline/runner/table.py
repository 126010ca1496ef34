"""Builds one table, stage by stage."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial

from prepline.engines import Relation
from prepline.errors import Blocked, PreplineError, at
from prepline.execution import Dataset, Execution, Executor, LearnedStep, Mode, StepResult, quarantine
from prepline.execution.batch import Batch, Difference, full_batch
from prepline.execution.checks import enforce, not_emptied_check, volume_check
from prepline.execution.dataset import stored_if_any
from prepline.execution.leaks import require_time_orders
from prepline.execution.splitting import balance
from prepline.execution.stages import Gate, stages_of
from prepline.incremental import patching
from prepline.incremental.drift import keep_reference, measure_drift
from prepline.incremental.joined import JoinedInputs
from prepline.incremental.load import IncrementalLoad
from prepline.incremental.lookups import keys_as_read
from prepline.incremental.replay import Replay
from prepline.names import FOLD, SPLIT
from prepline.outputs.snapshots import take_snapshot
from prepline.report import CheckReport, StepReport
from prepline.runner import lint
from prepline.runner.histories import write_history
from prepline.runner.results import BuildResult, Ledger
from prepline.runner.writing import TableWriter
from prepline.spec.run_lineage import TableLineage
from prepline.state.catalog import JoinedSources, catalog_of_run
from prepline.state.inputs import Inputs, freshness_checks
from prepline.state.origins import Origins
from prepline.state.splits import SplitState, split_rows
from prepline.state.store import StateStore
from prepline.state.tables import VOLUMES_KEPT, TableState


@dataclass(frozen=True)
class Extract:
    """The result of the extract stage, from which the other stages start."""

    batch: Batch
    patch: patching.Patch | None
    """None if all rows are to be transformed."""
    patchable: bool
    load: IncrementalLoad | None
    state: TableState
    """The table's next state, with the fields that are known after reading."""
    learned: Sequence[LearnedStep] | None
    """Learned values to keep. Without them, the steps learn."""
    result: BuildResult
    """The result before any row is transformed. A full rebuild starts again from it."""

    @property
    def difference(self) -> Difference | None:
        return self.patch.difference if self.patch else None


class TableBuild:
    """An incremental load transforms only the changed rows if it can, and else all. The table is the same."""

    def __init__(self, name: str, inputs: Inputs) -> None:
        self.name, self.inputs, self.context = name, inputs, inputs.context
        self.table, self._has_warned = inputs.spec.tables[name], False
        self.result = BuildResult()
        self._store = StateStore(name, inputs)
        self._joined = JoinedSources(inputs, self.table.max_quarantined)
        self._lookups = JoinedInputs(name, inputs, self._store.earlier)
        self._origins = Origins(name, self._joined)
        self._extract: Extract
        self._cache: patching.CheckColumnCache
        self._writer: TableWriter
        self._split = SplitState()

    def warn(self, message: str) -> None:
        self._has_warned = True
        self.context.warner(f"table {self.name}")(message)

    def perform(self, stage: str) -> None:
        if stage == "extract":
            with self._stage(stage):
                self._read()
        if self.result.state is not None:
            return
        if not self._advance(stage):
            # The changed rows are not enough after all, so the stages so far are repeated with all rows.
            reached = [done.name for done in self.result.stages]
            self._extract, self.result = replace(self._extract, patch=None), self._extract.result
            for again in reached:
                self._advance(again)

    def _advance(self, stage: str) -> bool:
        """Returns False if the stage needs all rows but has only the changed ones."""
        with self._stage(stage):
            if stage == "extract":
                self._begin()
            enough = {"split": self._assign_split, "write": self._write}.get(stage, self._transform)()
        self.context.note_columns(self.name, [*self._execution.data.rows.types, *self._execution.written])
        if enough and stage == "write":
            for warning in lint.of_table(self.name, self.context, self._extract.batch.rows.data_columns):
                self.warn(warning)
            self._keep_snapshot()
        return enough

    @property
    def _execution(self) -> Execution:
        assert self.result.execution
        return self.result.execution

    def _read(self) -> None:
        table, store, load = self.table, self._store, None
        state = store.declared()
        same_inputs = store.may_reuse(state)
        batch: Batch | None = None
        if table.load != "replace":
            self.context.lineage.recall_fields(store.earlier.sensitive)
            load = IncrementalLoad(self._origins, store.earlier.load)
            batch = load.extract()
            state = state.having(load=load.state())
        else:
            state = state.having(origins=self._origins.fingerprint())
            if not same_inputs or state.origins != store.earlier.origins:
                readings = {origin: self._origins.read(origin) for origin in table.origins}
                batch = replace(full_batch(readings, self.warn), difference=self._difference_of_parent())
        self._check(freshness_checks(self.name, self.inputs, state))
        if batch is None or (same_inputs and not batch.changed):
            self._leave_unchanged(store.earlier.having(load=state.load))
            return
        self.inputs.read_joined(self.name)
        state = state.having(subquery_columns=catalog_of_run(self._joined, self.name).subquery_columns())
        self.context.lineage.observe_inputs(self.name, state.subquery_columns)
        self.context.lineage.require_no_leak(self.name)
        state = self._check_volume(batch, state)
        patchable = patching.may_be_patched(self.context, self.name, batch.rows)
        self._extract = Extract(
            batch=batch,
            patch=self._plan_patch(batch, state) if patchable else None,
            patchable=patchable,
            load=load,
            state=state,
            learned=store.reusable_learned(state),
            result=self.result,
        )

    def _difference_of_parent(self) -> Difference | None:
        [parent, *others] = self.table.origins
        return None if others else self._origins.difference(parent, self._store.earlier.parents.get(parent))

    def _plan_patch(self, batch: Batch, state: TableState) -> patching.Patch | None:
        if (batch.changed and batch.difference is None) or not self._store.may_patch(state):
            return None
        # The steps report a joined source's unreadable rows, so this catalog must not do it before them.
        catalog = replace(catalog_of_run(self._joined, self.name), source=lambda n: self.inputs.whole(n).rows)
        target, _ = self._store.initial_target(batch.rows)
        replay = Replay(self.table, target, self._store.earlier_learned(), catalog)
        return patching.plan(self.name, batch, self._lookups.changes(state), replay)

    def _leave_unchanged(self, state: TableState) -> None:
        self._store.save_unchanged(state)
        ledger = Ledger(**state.ledger)
        self.result = replace(self.result, ledger=ledger, state=state).with_stage(rows=ledger.kept)
        self.result = self.result.with_details(unchanged=True, built_by=state.version)
        self._enforce()

    def _check_volume(self, batch: Batch, state: TableState) -> TableState:
        """Compares what was read with earlier runs. Returns the state with this run's counts."""
        earlier = self._store.earlier
        self._check_inputs(batch.snapshot)
        state = state.having(volumes=earlier.volumes, input_rows=earlier.input_rows | batch.snapshot)
        what, count = "rows read", sum(batch.sources.values())
        if self.table.load != "replace":
            what, count = "new rows", batch.new.count() if batch.new else 0
            self.result = self.result.with_details(new_rows=count)
            # A first load, a backfill or a rebuild without new rows says nothing about the usual increment.
            if not (count and earlier.load) or self.context.reloads_input_of(self.name):
                return state
        self._check(volume_check(what, earlier.volumes, count))
        return state.having(volumes=[*earlier.volumes, count][-VOLUMES_KEPT:])

    def _check_inputs(self, counts: Mapping[str, int]) -> None:
        before = {} if self.table.allow_empty else self._store.earlier.input_rows
        self._check([not_emptied_check(n, before[n], now) for n, now in counts.items() if before.get(n)])

    def _begin(self) -> None:
        table, batch, difference = self.table, self._extract.batch, self._extract.difference
        rows = difference.added if difference else batch.rows
        self.context.lineage.observe_query(self.name, batch.rows.data_columns)
        require_time_orders(self.context.lineage.time_orders_of_query(self.name), batch.rows)
        data = Dataset.of(rows, table.key, *self._store.initial_target(self._extract.batch.rows))
        if table.merges:
            data = replace(data, unique=[rows.column(column).name for column in table.key])
        self._cache = patching.CheckColumnCache(self.context, self.name, difference)
        rejected, count = stored_if_any(batch.rejected)
        ledger = Ledger(read=rows.count() + count + batch.replaced, quarantined=count, merged=batch.replaced)
        self.result = replace(
            self.result,
            ledger=ledger.balanced(),
            total_read=batch.rows.count() + count + batch.replaced if difference else ledger.read,
            sources=batch.sources,
            execution=Execution(data, quarantined=[rejected] if rejected else []),
        )
        if self._extract.load or self._extract.patchable:
            self.result = self.result.with_details(way="difference" if difference else "rebuild")

    def _transform(self) -> bool:
        table, extract, stage = self.table, self._extract, self.result.stage.name
        all_rows = partial(self._cache.all_rows, stage) if extract.patchable else None
        # With a split, the integrated rows are materialized later, together with their assignment.
        materializing = stage == "integrate" and not table.split
        catalog = catalog_of_run(self._joined, self.name)
        gate = Gate(table, stage, catalog, all_rows, materializing)
        # A retried task skips the steps that it has finished.
        actions = stages_of(table, extract.learned or (), {stage: gate})[stage][
            len(self.result.stage.steps) :
        ]
        mode = Mode("refresh" if extract.learned else "learn", some_rows=extract.difference is not None)
        lineage = TableLineage(self.context.lineage, self.name)
        executor = Executor(mode, catalog, self.context.spec.seed, self.warn, lineage)
        for step in executor.run(self._execution.data, actions, stage):
            self.result = self.result.followed_by(step)
        if extract.difference:
            checks = self.result.stage.checks
            if self._cache.is_stale or any(check.verdict == "error" for check in checks):
                return False
            checks = patching.without_empty_warnings(checks, self._execution.data.rows)
            if extract.load is None and any(check.verdict != "pass" for check in checks):
                # Under `replace`, a verdict is about all rows.
                return False
            self.result = self.result.with_stage(checks=checks)
        self._enforce()
        self._limit_quarantine()
        return True

    def _assign_split(self) -> bool:
        with self._execution.data.blaming():
            data, self._split = split_rows(self.context, self.name, self._execution.data, self._store.earlier)
            self.result = self.result.followed_by(StepResult(data, StepReport(step="split")))
            rows, classes = data.rows, self._split.classes
            if self._patchable:
                rows = self._cache.all_rows("split", rows, [*classes, FOLD if FOLD in rows.types else SPLIT])
            if self._cache.is_stale:
                return False
            with at("split"):
                sizes = balance(rows, classes, self.context.warner(f"table {self.name}, split"))
        self.result = self.result.with_details(split=sizes)
        return True

    @property
    def _patchable(self) -> bool:
        return self._extract.patchable and not self._split.grouped

    def _write(self) -> bool:
        extract, execution, published, history = self._extract, self._execution, None, None
        writer = self._writer = TableWriter(self.context, self.name, execution, extract.batch.rows)
        replay = self._replay()
        with execution.data.blaming():
            if extract.patch is None:
                writer.write_whole(extract.load.unwritten if extract.load else {})
            elif published := writer.patch(extract.patch.difference):
                self._cache.patch()
                rest = patching.ledger_of_the_rest(
                    self._store.earlier, extract.patch, writer.vanished, replay
                )
                self._carry_over(rest, writer.quarantined)
            else:
                return False
            self._close_ledger(writer.published(), writer.quarantined)
            if not self.table.allow_empty:
                before = self._store.earlier.ledger.get("kept", 0)
                self._check([not_emptied_check("the table", before, self.result.ledger.kept)])
            self._check_inputs(self._joined.counts)
            if extract.load and self.table.load == "history":
                history = write_history(extract.load, writer, replay, extract.patch)
            if extract.load:
                self._follow_drift(replay)
        self._enforce()
        kept = [*(extract.load.tables() if extract.load else []), *self._split.tables, *self._cache.rows]
        state = self._final_state()
        if state.row_by_row:
            kept += self._lookups.keep_sources(state, patched=extract.patch is not None)
        writer.drop_leftovers(kept)
        self._store.save(state, execution.data.learned, extract.batch.rows, published, history)
        self.result = replace(self.result, state=state)
        return True

    def _replay(self) -> Replay:
        catalog = catalog_of_run(self._joined, self.name)
        target, _ = self._store.initial_target(self._extract.batch.rows)
        return Replay(self.table, target, self._execution.data.learned, catalog)

    def _follow_drift(self, replay: Replay) -> None:
        batch = self._extract.batch
        if self._extract.learned is None:
            keep_reference(self.context, self.name, batch.rows, replay)
        elif drift := measure_drift(self.context, self.name, batch.new, replay):
            self.result = self.result.with_details(drift=drift.distances).with_checks([drift.check])

    def _final_state(self) -> TableState:
        extract, execution, ledger = self._extract, self._execution, self.result.ledger
        data, split = execution.data, self._split
        steps = zip(data.learned, (step for stage in self.result.stages for step in stage.steps), strict=True)
        # A patch reports on its own rows alone, but under `replace` every run reports on all of them.
        must_report = extract.load is None and (self._has_warned or ledger.quarantined)
        return extract.state.having(
            ledger=asdict(ledger),
            duplicates=ledger.merged - extract.batch.replaced,
            input_rows=extract.state.input_rows | self._joined.counts,
            key=list(data.key),
            target=data.target,
            from_target=list(data.from_target),
            sensitive=sorted(self.context.lineage.sensitive),
            joins=[report for learned, report in steps if learned.step.inputs()],
            split=split.fingerprint,
            classes=bool(split.classes),
            trained=list(split.trained),
            learned_from=ledger.kept if extract.learned is None else self._store.earlier.learned_from,
            row_by_row=self._patchable
            and not must_report
            and patching.rows_are_traceable(self.table, execution, extract.batch.rows),
            keys_as_read=keys_as_read(self.table, execution, extract.batch.rows.types),
        )

    def _keep_snapshot(self) -> None:
        difference, data = self._extract.difference, self._execution.data
        if difference:
            before, after = difference.added, data.rows
        else:
            before, after = self._extract.batch.rows, self._writer.numbered(data.rows)
        intact = [column for column, first in data.intact.items() if column == first]
        context, owner = self.context, f"table:{self.name}"
        snapshot = take_snapshot(
            context.spec,
            context.report,
            self.name,
            before,
            after,
            key=data.key,
            intact=intact,
            earlier=context.draft.documents.earlier(owner, "snapshot"),
            whole=not difference,
        )
        context.draft.documents.put(owner, "snapshot", snapshot)

    def _carry_over(self, rest: Mapping[str, int], quarantined: Relation) -> None:
        """Adds the `filtered` and `merged` counts of the rows that this run did not transform."""
        ledger = self.result.ledger
        ledger = replace(
            ledger,
            read=self.result.total_read,
            quarantined=quarantined.count(),
            filtered=ledger.filtered + rest["filtered"],
            merged=ledger.merged + rest["merged"],
        )
        self.result = replace(self.result, ledger=ledger)
        self._limit_quarantine(quarantined)

    def _limit_quarantine(self, rows: Relation | None = None) -> None:
        share, read = self.table.max_quarantined, self.result.total_read
        if self.result.ledger.quarantined > share * read + 1e-9:
            rows = rows or quarantine.quarantine_table(self._execution.quarantined, self._extract.batch.rows)
            self.result = self.result.with_details(quarantine=quarantine.summary(rows))
            raise Blocked(quarantine.too_many(rows, read, share))

    def _close_ledger(self, published: Relation, quarantined: Relation) -> None:
        ledger = replace(self.result.ledger, kept=published.count())
        self.result = replace(self.result, ledger=ledger)
        if ledger.kept != ledger.expected:
            raise PreplineError(
                f"the ledger expects {ledger.expected:,} rows, but there are {ledger.kept:,}. A step made or "
                "lost rows without saying so, or an expression such as random() gives another answer each time."
            )
        self.result = self.result.with_stage(rows=ledger.kept)
        if ledger.quarantined:
            self.result = self.result.with_details(quarantine=quarantine.summary(quarantined))

    def _check(self, checks: Sequence[CheckReport]) -> None:
        self.result = self.result.with_checks(checks)

    def _enforce(self) -> None:
        enforce(self.result.stage.checks, f"gate {self.result.stage.name}", self.warn)

    @contextmanager
    def _stage(self, stage: str) -> Iterator[None]:
        """Times the stage, and records its result so far in the run's report even if it fails."""
        self.result, run = self.result.entering(stage), self.context.report
        started = time.perf_counter() - self.result.stage.seconds
        try:
            yield
        finally:
            run.add_sensitive(self.context.lineage.sensitive)
            self.result = self.result.with_stage(seconds=time.perf_counter() - started)
            run.record_table(self.name, self.result.report())
