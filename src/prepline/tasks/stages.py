"""One Prefect task for each stage, and what it logs: names and counts, but no value from the rows."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

import prefect
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext

from prepline.errors import Blocked, PassingFault, PreplineError, UsageError, counted
from prepline.privacy import HIDDEN, hiding, is_sensitive
from prepline.report import LEDGER, CheckReport, StepReport, TableReport
from prepline.runner.run import OUTPUT_STAGES, RETRY_DELAYS, Run, Task

_MOST_CHECKS = 50
_PARTITION = re.compile(r"([^/=]+)=[^/]*(?=/)")


@dataclass
class TaskRuns:
    """The tasks of one run."""

    run: Run
    before_publishing: Callable[[], None]
    ids: dict[Task, UUID] = field(default_factory=dict)
    """In the order in which they started."""
    blocked: Blocked | None = None
    """The error with its failing rows. The task raises a copy without them."""
    redacted: Blocked | None = None

    def perform(self, task: Task) -> None:
        if context := TaskRunContext.get():
            self.ids[task] = context.task_run.id
        if task.stage == "publish":
            self.before_publishing()
        try:
            self.run.perform(task)
        except Blocked as error:
            self.blocked, self.redacted = error, error.redacted()
            raise self.redacted from None
        finally:
            if lines := list(log_lines(self.run, task)):
                prefect.get_run_logger().info("\n".join(lines))


# Prefect walks and hashes a task's arguments, so the run is not one of them.
_current: ContextVar[TaskRuns] = ContextVar("task_runs")
_TASKS: dict[str, prefect.Task[..., None]] = {}


@contextmanager
def working_on(tasks: TaskRuns) -> Iterator[None]:
    token = _current.set(tasks)
    try:
        yield
    except Blocked as error:
        raise (tasks.blocked if error is tasks.redacted and tasks.blocked else error) from None
    finally:
        _current.reset(token)


def perform(unit: Task) -> None:
    """Call the Prefect task for one of `run.units()`."""
    _TASKS[unit.stage](unit.name)


def _stage(stage: str, description: str) -> prefect.Task[..., None]:
    def work(name: str = "") -> None:
        if (tasks := _current.get(None)) is None:
            raise UsageError(f"the task `{stage}` needs a run. Call it within `prepline.flows.open_run`.")
        tasks.perform(Task(stage, name))

    # Prefect tells tasks apart by their functions' names.
    work.__name__ = work.__qualname__ = stage
    _TASKS[stage] = prefect.task(
        name=stage,
        description=description,
        task_run_name=stage if stage == "publish" else f"{stage} {{name}}",
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=list(RETRY_DELAYS),
        retry_condition_fn=_is_transient,
    )(work)
    return _TASKS[stage]


def _is_transient(task: object, task_run: object, state: prefect.State[Any]) -> bool:
    return isinstance(state.data, PassingFault)


def _without_traceback(record: logging.LogRecord) -> bool:
    """Our errors explain themselves, and their causes may quote passwords or sensitive values."""
    if record.exc_info and isinstance(error := record.exc_info[1], PreplineError):
        record.msg, record.args, record.exc_info = str(error), (), None
    return True


for _logger in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
    logging.getLogger(_logger).addFilter(_without_traceback)

extract = _stage("extract", "Read a table's sources, and pass their gate.")
integrate = _stage("integrate", "Join, match and fuse.")
split = _stage("split", "Set test rows or folds apart.")
clean = _stage("clean", "Impute missing values, and treat noise and outliers.")
transform = _stage("transform", "Derive, scale, encode and discretize.")
reduce = _stage("reduce", "Select and project columns.")
write = _stage("write", "Write a table to the draft of the release.")
aggregate = _stage("aggregate", "Build a cube.")
sample = _stage("sample", "Draw a sample.")
summarize = _stage("summarize", "Build a summary.")
publish = _stage("publish", "Make the draft the release, all at once.")


def log_lines(run: Run, task: Task) -> Iterator[str]:
    """For a task that failed, the lines cover what it had finished."""
    report = run.report
    if task.stage == "publish":
        if report.ok:
            yield f"{report.status}: {report.warehouse}"
    elif kind := OUTPUT_STAGES.get(task.stage):
        if output := report.outputs.get(f"{kind}:{task.name}"):
            yield f"{counted(output.rows, 'row')}{', unchanged' if output.details.get('unchanged') else ''}"
            yield from _verdicts(output.checks)
    elif table := report.tables.get(task.name):
        declared = run.spec.tables[task.name]
        if inputs := {
            "extract": declared.from_ or run.spec.graph.tables[task.name].queried(),
            "integrate": run.spec.graph.tables[task.name].joined(),
        }.get(task.stage):
            yield from _files(run, list(inputs))
        yield from _stage_lines(table, task.stage)


def _files(run: Run, sources: Sequence[str]) -> Iterator[str]:
    for source in sources:
        found = run.report.sources.get(source, {})
        if files := found.get("files"):
            count = found.get("file_count", len(files))
            more = f" and {count - len(files):,} more" if count > len(files) else ""
            # A partition folder's name holds a column's value.
            with hiding(run.report.sensitive):
                labels = [_PARTITION.sub(_without_sensitive_value, file) for file in files]
            yield f"{source}: read {counted(count, 'file')}: {', '.join(labels)}{more}"


def _without_sensitive_value(folder: re.Match[str]) -> str:
    return f"{folder[1]}={HIDDEN}" if is_sensitive(folder[1]) else folder[0]


def _stage_lines(table: TableReport, name: str) -> Iterator[str]:
    for stage in (stage for stage in table.stages if stage.name == name):
        if table.details.get("unchanged"):
            yield f"unchanged: {counted(table.kept, 'row')}"
        elif name == "extract":
            yield from (f"{counted(rows, 'row')} from {source}" for source, rows in table.sources.items())
        elif name == "write":
            yield ", ".join(f"{getattr(table, entry):,} {entry}" for entry in LEDGER)
        else:
            yield from map(_step, stage.steps)
            yield counted(table.expected, "row")
        yield from _verdicts(stage.checks)


def _step(step: StepReport) -> str:
    counts = [f"{rows:,} {entry}" for entry in LEDGER if (rows := getattr(step, entry, 0))]
    if cells := sum(column.get("changed", 0) for column in step.counts.values()):
        counts.append(f"{counted(cells, 'cell')} changed")
    return f"step {step.step}: {', '.join(counts) or 'done'}"


def _verdicts(checks: Sequence[CheckReport]) -> Iterator[str]:
    for check in sorted(checks, key=worst_first)[:_MOST_CHECKS]:
        rows = f" ({counted(check.failing_rows, 'failing row')})" if check.failing_rows else ""
        yield f"{verdict(check)}: {check.description}{rows}"
    if len(checks) > _MOST_CHECKS:
        yield f"and {counted(len(checks) - _MOST_CHECKS, 'more check')}"


def worst_first(check: CheckReport) -> tuple[bool, bool]:
    return not check.blocks, check.verdict == "pass"


def verdict(check: CheckReport) -> str:
    return f"{check.verdict} ({check.on_fail})" if check.verdict in ("fail", "error") else check.verdict
