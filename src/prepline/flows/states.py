"""Maintains Prefect's records of flow runs: sets the states that it cannot work out, and deletes old runs."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from threading import Event, Thread
from uuid import UUID

import httpx
from prefect import State, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import ArtifactFilter, FlowFilter, FlowRunFilter, LogFilter, TaskRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Crashed, Failed

from prepline.engines.interrupts import Cancellation
from prepline.errors import QueryError
from prepline.flows.connection import without_retries
from prepline.runner.run import Task
from prepline.tasks.stages import TaskRuns
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.records import DIED

_POLL_SECONDS = 2
UNFINISHED = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
_RECORDING_SECONDS = 20
# Only runs with this tag are ever deleted, and they get it only on a server of our own.
EXPIRES = "prepline-expires"
KEPT_RUNS = 100
# A backlog is cleared over several runs, so that none is held up for long.
_AT_ONCE = 10
_LOG_SECONDS = 10
_FINISHED = {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]}}


def is_cancelled(state: State[object] | None) -> bool:
    return state is not None and (state.is_cancelling() or state.is_cancelled())


@contextmanager
def watching_for_cancellation(cancellation: Cancellation) -> Iterator[Callable[[], None]]:
    """Polls the current flow run and its parents, and yields a function that polls at once.

    Prefect itself stops only the processes that its workers start.
    """
    watched = {flow_run.id}
    with suppress(httpx.HTTPError, ObjectNotFound):
        watched |= {flow_run.parent_flow_run_id, flow_run.root_flow_run_id} - {None}
    ended = Event()

    def look() -> None:
        if cancellation.requested or any_cancelled(watched):
            cancellation.request()

    def watch() -> None:
        while not ended.wait(_POLL_SECONDS):
            look()

    Thread(target=copy_context().run, args=[watch], daemon=True).start()
    try:
        yield look
    finally:
        ended.set()


def any_cancelled(flow_runs: Iterable[str]) -> bool:
    """False if the server does not answer."""
    with suppress(httpx.HTTPError, ObjectNotFound), without_retries(), get_client(sync_client=True) as client:
        return any(is_cancelled(client.read_flow_run(UUID(one)).state) for one in flow_runs)
    return False


def mark_crashed(client: SyncPrefectClient, flow_run: UUID, message: str = DIED) -> None:
    state = client.read_flow_run(flow_run).state
    if state and not state.is_final():
        client.set_flow_run_state(flow_run, Crashed(message=message), force=True)
    for task_run in client.read_task_runs(
        flow_run_filter=FlowRunFilter(id={"any_": [flow_run]}),
        task_run_filter=TaskRunFilter(state=UNFINISHED),
    ):
        client.set_task_run_state(task_run.id, Crashed(message=message), force=True)


@contextmanager
def noting_flow_run(warehouse: Warehouse, client: SyncPrefectClient, flow_run: UUID) -> Iterator[None]:
    """Keeps the flow run's id in a file while it runs. A file that is already there names a killed run.

    Call it under the warehouse's lock.
    """
    note = warehouse.folder / "flow_run"
    # That run may have used another server, or be this one on its second try.
    with suppress(FileNotFoundError, ValueError, ObjectNotFound, httpx.HTTPError):
        if (dead := UUID(note.read_text())) != flow_run:
            mark_crashed(client, dead)
    note.write_text(str(flow_run))
    try:
        yield
    finally:
        note.unlink(missing_ok=True)


@contextmanager
def correcting_task_states(client: SyncPrefectClient, tasks: TaskRuns) -> Iterator[None]:
    """Marks the task that is at fault as failed, where the error arose in a later one."""
    try:
        yield
    except Exception:
        if corrections := dict(_corrections(tasks)):
            with suppress(httpx.HTTPError, ObjectNotFound):
                _wait_until_recorded(client, [*tasks.ids.values()][-1])
                for task, state in corrections.items():
                    client.set_task_run_state(tasks.ids[task], state, force=True)
        raise


def _corrections(tasks: TaskRuns) -> Iterator[tuple[Task, State[object]]]:
    # A lazy step may fail in a later task than its own.
    for task, error in tasks.errors.items():
        if isinstance(error, QueryError) and error.stage:
            at_fault = task._replace(stage=error.stage)
            if at_fault != task and at_fault in tasks.ids:
                yield at_fault, Failed(message=str(error))
                yield task, Cancelled(message=f"a step of the task `{at_fault}` failed.")
    # References are checked once all tables are written.
    report = tasks.run.report
    for table in report.failed:
        if (write := Task("write", table)) in tasks.completed:
            checks = [
                check.description for name, _, check in report.checks() if name == table and check.blocks
            ]
            yield write, Failed(message=f"table {table} failed its `references`. {'; '.join(checks)}".strip())


def _wait_until_recorded(client: SyncPrefectClient, task_run: UUID) -> None:
    """The server records task runs in the background, in order."""
    deadline = time.monotonic() + _RECORDING_SECONDS
    while time.monotonic() < deadline:
        with suppress(ObjectNotFound):
            if (state := client.read_task_run(task_run).state) and state.is_final():
                return
        time.sleep(0.2)


def delete_old_runs(client: SyncPrefectClient, flow: UUID) -> None:
    """The server deletes a run's task runs and logs with it, but not its artifacts."""
    expired = client.read_flow_runs(
        flow_filter=FlowFilter(id={"any_": [flow]}),
        flow_run_filter=FlowRunFilter(tags={"all_": [EXPIRES]}, state=_FINISHED),
        sort=FlowRunSort.EXPECTED_START_TIME_DESC,
        offset=KEPT_RUNS,
        limit=_AT_ONCE,
    )
    for old in expired:
        for artifact in client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [old.id]})):
            client.delete_artifact(artifact.id)
        client.delete_flow_run(old.id)
    # Logs are deleted in the background, and a private server may be about to end.
    logs = LogFilter(flow_run_id={"any_": [old.id for old in expired]})
    deadline = time.monotonic() + _LOG_SECONDS
    while expired and client.read_logs(logs, limit=1) and time.monotonic() < deadline:
        time.sleep(0.1)
