"""One thin task for each stage. What a stage does is the runner's business."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from prefect import State, Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext

from prepline.errors import Blocked, PassingFault, PreplineError, UsageError
from prepline.runner.run import RETRY_DELAYS, Run, Unit
from prepline.tasks.logs import log_lines


@dataclass
class TaskRuns:
    """The tasks of one run."""

    run: Run
    before_publishing: Callable[[], None]
    ids: dict[Unit, UUID] = field(default_factory=dict)
    """In the order in which they started."""
    blocked: Blocked | None = None
    """The error with its failing rows. The task raises a copy without them."""

    def perform(self, unit: Unit) -> None:
        if context := TaskRunContext.get():
            self.ids[unit] = context.task_run.id
        if unit.stage == "publish":
            self.before_publishing()
        try:
            self.run.perform(unit)
        except Blocked as error:
            self.blocked = error
            raise error.redacted() from None
        finally:
            if lines := list(log_lines(self.run, unit)):
                get_run_logger().info("\n".join(lines))


# Prefect walks and hashes a task's arguments, so the run is not one of them.
_current: ContextVar[TaskRuns] = ContextVar("task_runs")
_TASKS: dict[str, Task[..., None]] = {}


@contextmanager
def working_on(tasks: TaskRuns) -> Iterator[None]:
    token = _current.set(tasks)
    try:
        yield
    except Blocked as error:
        raise tasks.blocked or error from None
    finally:
        _current.reset(token)


def perform(unit: Unit) -> None:
    """Run the task of this unit's stage."""
    _TASKS[unit.stage](unit.name)


def _stage(stage: str, description: str) -> Task[..., None]:
    def work(name: str = "") -> None:
        if (tasks := _current.get(None)) is None:
            raise UsageError(f"the task `{stage}` needs a run. Call it within `prepline.flows.open_run`.")
        tasks.perform(Unit(stage, name))

    # Prefect tells tasks apart by their functions' names.
    work.__name__ = work.__qualname__ = stage
    _TASKS[stage] = task(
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


def _is_transient(task: object, task_run: object, state: State[Any]) -> bool:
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
