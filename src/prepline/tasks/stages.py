"""One Prefect task for each stage, and the dependencies between their runs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

import prefect
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext
from prefect.utilities.annotations import opaque

from prepline.errors import PassingFault, PreplineError, UsageError
from prepline.runner.run import RETRY_DELAYS, Run, Task
from prepline.spec.nodes import Node
from prepline.spec.table import STEP_STAGES
from prepline.tasks.logs import log_lines


class TaskRuns:
    """The tasks of one run. With `merging`, a stage that has nothing to do is part of the task before it."""

    def __init__(self, run: Run, before_publishing: Callable[[], None], *, merging: bool) -> None:
        self.run, self._before_publishing = run, before_publishing
        self.ids: dict[Task, UUID] = {}
        """In the order in which they started."""
        self.completed: set[Task] = set()
        self.errors: dict[Task, PreplineError] = {}
        """Of the tasks that failed, as Prefect got them: without failing rows."""
        self._with_rows: dict[PreplineError, PreplineError] = {}
        self._last_states: dict[Node, prefect.State[Any]] = {}
        self._published: list[prefect.State[Any]] = []
        self._merged: dict[Task, list[Task]] = {}
        for unit in run.units():
            if not (merging and self._is_idle(unit)):
                self._merged[unit] = stages = []
            stages.append(unit)

    def call(self, task: Task) -> None:
        """Runs its Prefect task, after those that it depends on, and raises its error."""
        # `publish` also follows the tasks that failed. `opaque` keeps Prefect from walking a state's fields.
        upstream = [
            opaque(state) if state.is_completed() else prefect.allow_failure(state)
            for state in self._upstream(task)
        ]
        state = _TASKS[task.stage](task.name, wait_for=upstream, return_state=True)
        if task in self._merged and task.stage not in ("publish", "deliver"):
            self._last_states[self.run.node_of(task)] = state
        if task.stage == "publish":
            self._published = [state]
        state.result()

    def perform(self, task: Task) -> None:
        if context := TaskRunContext.get():
            self.ids[task] = context.task_run.id
        if task.stage == "publish":
            self._before_publishing()
        self.errors.pop(task, None)
        # A retry goes on with the stage that failed. The run refuses a task that is out of order.
        stages = self._merged.get(task) or [task]
        try:
            while stages:
                self.run.perform(stages[0])
                del stages[0]
            self.completed.add(task)
        except PreplineError as error:
            self.errors[task] = error.redacted() if error.without_rows else error
            if not error.without_rows:
                raise
            self._with_rows[self.errors[task]] = error
            raise self.errors[task] from None
        finally:
            if lines := list(log_lines(self.run, task)):
                prefect.get_run_logger().info("\n".join(lines))

    def with_rows(self, error: PreplineError) -> PreplineError:
        """The error that a task raised a copy of, or else the error itself."""
        return self._with_rows.get(error, error)

    def _upstream(self, task: Task) -> list[prefect.State[Any]]:
        graph, states = self.run.spec.dag, self._last_states
        if task.stage == "publish":
            read = {graph.tables[parent] for node in states for parent in graph.parents(node)}
            return [state for node, state in states.items() if node not in read]
        if task.stage == "deliver":
            return self._published
        if task not in self._merged:
            return []
        node = self.run.node_of(task)
        before = [node] if node in states else [graph.tables[parent] for parent in graph.parents(node)]
        return [states[other] for other in before if other in states]

    def _is_idle(self, unit: Task) -> bool:
        """A table with `from` has a task for every stage, which users' automations may wait for."""
        if unit.stage not in STEP_STAGES or (table := self.run.spec.tables[unit.name]).sql is None:
            return False
        checks_key = unit.stage == "integrate" and table.key
        return not (table.steps_of(unit.stage) or table.checks_of(unit.stage) or checks_key)


# Prefect walks and hashes a task's arguments, so the run is not one of them.
_current: ContextVar[TaskRuns] = ContextVar("task_runs")
_TASKS: dict[str, prefect.Task[..., None]] = {}


@contextmanager
def working_on(tasks: TaskRuns) -> Iterator[None]:
    token = _current.set(tasks)
    try:
        yield
    except PreplineError as error:
        if (original := tasks.with_rows(error)) is error:
            raise
        raise original from None
    finally:
        _current.reset(token)


def perform(unit: Task) -> None:
    """Call the Prefect task for one of `run.units()`."""
    _tasks_for(unit.stage).call(unit)


def _tasks_for(stage: str) -> TaskRuns:
    if (tasks := _current.get(None)) is None:
        raise UsageError(f"the task `{stage}` needs a run. Call it within `prepline.flows.open_run`.")
    return tasks


def _stage(stage: str, description: str) -> prefect.Task[..., None]:
    def work(name: str = "") -> None:
        _tasks_for(stage).perform(Task(stage, name))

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
deliver = _stage("deliver", "Send the tables of the release to PostgreSQL or to Parquet files.")
