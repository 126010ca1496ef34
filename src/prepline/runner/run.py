"""One load: its tasks, in order, from taking the lock to publishing and delivering."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

from prepline.delivery import deliver
from prepline.engines.interrupts import Cancellation, interruptible
from prepline.errors import (
    DataError,
    PassingFault,
    PreplineError,
    RunCancelled,
    UsageError,
    at,
    error_text,
)
from prepline.execution.stages import STAGES
from prepline.notices import Notifier
from prepline.privacy import sensitive_columns
from prepline.redaction import redacting_errors
from prepline.report import DeliveryReport, RunReport
from prepline.runner.declaration import refuse_what_spark_cannot_run
from prepline.runner.outputs import OutputBuild, OutputKind
from prepline.runner.partial import LeftOut, selected
from prepline.runner.publishing import References, publish
from prepline.runner.table import TableBuild
from prepline.spec.engine import Spark, chosen_spark, folder_in
from prepline.spec.nodes import Node, TableNode
from prepline.spec.pipeline import PipelineSpec
from prepline.spec.run_lineage import RunLineage
from prepline.state import ownership, reloading
from prepline.state.context import Context, Range
from prepline.state.inputs import Inputs
from prepline.state.secrets import keeping_secrets
from prepline.warehouse.draft import Draft, ParquetStorage
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.session import Session

TABLE_STAGES = (*STAGES, "write")
OUTPUT_STAGES: dict[str, OutputKind] = {"aggregate": "cube", "sample": "sample", "summarize": "summary"}
# A task that raises `PassingFault` is retried after each of these delays, in seconds.
RETRY_DELAYS = (1, 3, 8)


class Task(NamedTuple):
    stage: str
    name: str = ""
    """The table, cube, sample, summary or delivery."""

    def __str__(self) -> str:
        return f"{self.stage} {self.name}".strip()


@dataclass(frozen=True)
class Options:
    dry_run: bool = False
    """Do everything but publish."""
    refit: bool = False
    """Learn again, also for tables that are loaded incrementally."""
    progress: Callable[[str], None] = lambda message: None
    engine: str | None = None
    """`duckdb` or `spark`, in place of the pipeline's own."""
    select: Sequence[str] = ()
    """The tables and outputs to build, such as `orders+`. By default, all."""
    keep_going: bool = False
    """Publish every branch that passed, also if another did not."""
    reload: Mapping[str, Range] = field(default_factory=dict)
    """The sources to read again."""


class Run:
    """Within `open`, perform each of the `units` in order. The report is complete once `open` is left."""

    def __init__(self, spec: PipelineSpec, options: Options | None = None) -> None:
        self.spec, self.options = spec, options or Options()
        self._selected = selected(spec.dag, self.options.select)
        reloading.check_sources(spec, self.options.reload, self._selected)
        self._parquet = parquet_storage(spec, chosen_spark(spec.engine, self.options.engine))
        self.session = Session(spec.claim, keep_releases=spec.keep.releases, keep_runs=spec.keep.runs)
        self.report = self.session.report
        self.report.record_unselected(node.name for node in spec.dag.nodes() if node not in self._selected)
        self._lineage = RunLineage(spec)
        self.report.add_sensitive(self._lineage.sensitive)
        self.cancellation = Cancellation()
        self._tables: dict[str, TableBuild] = {}
        self._error: Exception | None = None
        self._retry_at = 0.0

    @property
    def draft(self) -> Draft:
        """While the run is open."""
        return self._context.draft

    def units(self) -> list[Task]:
        """The run's tasks, in the order in which they must be performed."""
        building = (task for node in self._selected for task in self._tasks_of(node))
        return [*building, Task("publish"), *(Task("deliver", name) for name in self._deliveries)]

    @property
    def _deliveries(self) -> list[str]:
        return [] if self.options.dry_run else list(self.spec.deliver)

    def _tasks_of(self, node: Node) -> list[Task]:
        if not isinstance(node, TableNode):
            return [Task(stage, node.name) for stage, kind in OUTPUT_STAGES.items() if kind == node.kind]
        return [Task(stage, node.name) for stage in TABLE_STAGES if stage != "split" or node.splits]

    def node_of(self, task: Task) -> Node:
        kind = OUTPUT_STAGES.get(task.stage)
        return self.spec.dag.outputs[kind, task.name] if kind else self.spec.dag.tables[task.name]

    @contextmanager
    def open(self) -> Iterator["Run"]:
        """An error inside ends the run as blocked or failed, and carries the report as `.report`."""
        waiting = f"waiting for another run of {self.spec.warehouse_path.name}"
        notifier = Notifier(self.spec, silent=self.options.dry_run)
        with ExitStack() as stack:
            stack.callback(notifier.run_ended, self.report)
            with self.cancellation.scope():
                draft = stack.enter_context(
                    self.session.open(
                        self.spec.memory_limit, lambda: self.options.progress(waiting), self._parquet
                    )
                )
            stack.enter_context(keeping_secrets(self.spec, draft))
            self._context = Context(
                self.spec,
                draft,
                self.report,
                self._lineage,
                self.options.refit,
                self.options.dry_run,
                reloading.typed_ranges(self.spec, self.options.reload, draft),
            )
            ownership.claim_declared(self._context)
            notifier.run_started(self.report)
            self._inputs = Inputs(self._context)
            self._left_out = LeftOut(self._inputs, self._selected)
            stack.callback(self._inputs.release_snapshots)
            self._waiting = self.units()
            yield self
            if self.report.status == "running":
                raise PreplineError(f"the run was left before `{self._waiting[0]}`, so nothing is published.")
            # A flow that calls the tasks itself may end with `publish`, and must fail as any other does.
            self._deliver_all(partial(_perform_with_retries, self))
            self._raise_failures()

    def perform_all(self, perform: Callable[[Task], None]) -> None:
        """Calls `perform` for each task. After a failure, it goes on with all that does not depend on it."""
        while (task := self._waiting[0]).stage != "publish":
            self._error = None
            try:
                perform(task)
            except Exception:
                # What is not the task's own error, or would strike every task, ends the run.
                if self._error is None or isinstance(self._error, RunCancelled | OSError):
                    raise
                self._give_up(task, self._error)
        if self._left_out.errors and not self.options.keep_going:
            References(self._inputs, self._left_out).check_once()
            raise self._left_out.error()
        perform(task)
        self._deliver_all(perform)
        self._raise_failures()

    def _deliver_all(self, perform: Callable[[Task], None]) -> None:
        """One that fails holds up no other."""
        while self._waiting:
            self._error = None
            try:
                perform(self._waiting[0])
            except Exception:
                if self._error is None or isinstance(self._error, RunCancelled):
                    raise
                del self._waiting[0]

    def _raise_failures(self) -> None:
        """For a run that has published. Its exit status is 1, whatever kind of error it had."""
        causes = [delivery.error for delivery in self.report.deliveries.values() if delivery.error]
        if not (causes or self._left_out.errors):
            return
        error = self._left_out.error() if self._left_out.errors else None
        if isinstance(error, DataError) and not causes:
            raise error
        message = "\n".join([*map(error_text, filter(None, [error])), *causes])
        self.report.end(self.report.status, message)
        without_rows = getattr(error, "without_rows", None)
        raise PreplineError(message, without_rows and "\n".join([without_rows, *causes]))

    def _give_up(self, task: Task, error: Exception) -> None:
        self._left_out.hold_back(self.node_of(task), error)
        self._tables.pop(task.name, None)
        if isinstance(error, PassingFault):
            # Each other table of that source would wait through the same retries.
            for node in self._selected:
                if node not in self._left_out and self._reads_later(node, self._inputs.unreachable):
                    self._left_out.skip(node)
        self._waiting = [
            t
            for t in self._waiting
            if t.stage in ("publish", "deliver") or self.node_of(t) not in self._left_out
        ]

    def _reads_later(self, node: Node, source: str | None) -> bool:
        return source in self.spec.dag.own_sources(node) and self._tasks_of(node)[0] in self._waiting

    def perform(self, task: Task) -> None:
        try:
            self._perform(task)
        except Exception as error:
            # Prefect is given a copy without the failing rows.
            self._error = error
            self._retry_at = time.monotonic() + (error.retry_after if isinstance(error, PassingFault) else 0)
            if task.stage == "deliver" and task in self._waiting[:1]:
                self._record_failed_delivery(task.name, error)
            raise

    def _record_failed_delivery(self, name: str, error: Exception) -> None:
        cause = str(error) if isinstance(error, PreplineError) else f"delivery {name}: {error_text(error)}"
        place = self.spec.deliver[name].place
        self.report.record_delivery(name, DeliveryReport(status="failed", place=place, error=cause))

    def _perform(self, task: Task) -> None:
        if task not in self._waiting[:1]:
            raise UsageError(f"`{task}` is out of order. The order is: {', '.join(map(str, self._waiting))}.")
        if (wait := self._retry_at - time.monotonic()) > 0:
            self.options.progress(f"waiting {wait:.0f} s more, as the server has asked")
            time.sleep(wait)
        self.options.progress(str(task))
        table = task.name if task.stage in TABLE_STAGES else None
        with self._lineage.hiding(table), _hiding_third_party_messages(task), redacting_errors():
            self.cancellation.check()
            if task.stage == "publish":
                # Once it has begun, publishing is not cancelled.
                publish(self._inputs, self.session, self._left_out, keep_going=self.options.keep_going)
                self._announce_deliveries()
            elif task.stage == "deliver":
                self._deliver(task.name)
            else:
                with self.cancellation.scope(), interruptible(self._context.engine.connection.interrupt):
                    self._build(task)
        self._inputs.release_snapshots(self._read_later())
        del self._waiting[0]

    def _announce_deliveries(self) -> None:
        """If the process is killed during one, its record still shows what was left to do."""
        for name in self._deliveries:
            self.report.record_delivery(name, DeliveryReport(place=self.spec.deliver[name].place))
        if self._deliveries:
            self.session.save_record()

    def _deliver(self, name: str) -> None:
        spec, report = self.spec, self.report
        sent = deliver(
            name,
            spec.deliver[name],
            spec.claim,
            root=spec.folder,
            sensitive=self._lineage.sensitive,
            warn=report.warn,
            memory_limit=spec.memory_limit,
        )
        report.record_delivery(name, sent)

    def _build(self, task: Task) -> None:
        if kind := OUTPUT_STAGES.get(task.stage):
            with at(f"{kind} {task.name}"):
                OutputBuild(kind, task.name, self._inputs).perform()
        else:
            self._perform_for_table(task)

    def _perform_for_table(self, task: Task) -> None:
        if task.stage == "extract":
            self._tables[task.name] = TableBuild(task.name, self._inputs)
        with at(f"table {task.name}"):
            self._tables[task.name].perform(task.stage)
        if task.stage == "extract":
            self._inputs.release({*self.spec.dag.tables[task.name].joined(), *self._read_later()})
        elif task.stage == "write":
            del self._tables[task.name]

    def _read_later(self) -> Iterator[str]:
        """Sources only: a table may have the name of one that has been read."""
        for task in self._waiting[1:]:
            yield from self._sources_read.get(task, ())

    @cached_property
    def _sources_read(self) -> dict[Task, list[str]]:
        """By the first task of each table and output, and by `publish` for `references`."""
        graph = self.spec.dag
        read = {self._tasks_of(node)[0]: list(graph.own_sources(node)) for node in self._selected}
        referred = (to.table for node in self._selected for _, _, to in node.references())
        return read | {Task("publish"): [name for name in referred if not graph.maker(name)]}


def drive(run: Run, inspect: Callable[[Draft], None] = lambda draft: None) -> RunReport:
    """Performs a run without Prefect. `inspect` sees the draft of a dry run before it is discarded."""
    with run.open():
        run.perform_all(partial(_perform_with_retries, run))
        inspect(run.draft)
    return run.report


def _perform_with_retries(run: Run, task: Task) -> None:
    for delay in RETRY_DELAYS:
        try:
            return run.perform(task)
        except PassingFault as error:
            run.options.progress(f"{error} Trying again in {delay} s.")
            time.sleep(delay)
    return run.perform(task)


@contextmanager
def _hiding_third_party_messages(task: Task) -> Iterator[None]:
    """A plugin's or a library's error may quote a `sensitive` value, which would reach records and notices."""
    try:
        yield
    except Exception as error:
        if isinstance(error, PreplineError | OSError) or not sensitive_columns():
            raise
        raise PreplineError(
            f"{task}: {type(error).__name__}. Its details may quote a `sensitive` value; `--debug` shows them."
        ) from error


def parquet_storage(spec: PipelineSpec, spark: Spark | None) -> ParquetStorage | None:
    """Spark always keeps tables in Parquet files. What it cannot run is refused here, before any data is read."""
    if spark is None:
        return ParquetStorage(folder_in(spec.folder, spec.storage)) if spec.storage else None
    from prepline.engines.spark.session import check_installed

    check_installed()
    refuse_what_spark_cannot_run(spec)
    from prepline.engines.spark.engine import SparkEngine

    warehouse = Warehouse(spec.warehouse_path)
    folder = spec.storage or spark.storage or warehouse.default_storage
    config = {key: value.get_secret_value() for key, value in spark.config.items()}
    cluster = partial(SparkEngine, master=spark.master, config=config, scratch=warehouse.scratch)
    return ParquetStorage(folder_in(spec.folder, folder), cluster)
