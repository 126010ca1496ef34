"""Steps are lazy, so a step may fail in a later task than its own. The tasks' states are then corrected."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Failed

from prepline.errors import QueryError
from prepline.tasks.stages import TaskRuns

_RECORDING_SECONDS = 20


@contextmanager
def correcting_task_states(client: SyncPrefectClient, tasks: TaskRuns) -> Iterator[None]:
    try:
        yield
    except QueryError as error:
        if error.stage and tasks.ids:
            *_, last = tasks.ids
            faulty = last._replace(stage=error.stage)
            if faulty != last and faulty in tasks.ids:
                with suppress(httpx.HTTPError, ObjectNotFound):
                    _wait_until_recorded(client, tasks.ids[last])
                    client.set_task_run_state(tasks.ids[faulty], Failed(message=str(error)), force=True)
                    cause = f"a step of the task `{faulty}` failed."
                    client.set_task_run_state(tasks.ids[last], Cancelled(message=cause), force=True)
        raise


def _wait_until_recorded(client: SyncPrefectClient, task_run: UUID) -> None:
    """The server records task runs in the background, in order."""
    deadline = time.monotonic() + _RECORDING_SECONDS
    while time.monotonic() < deadline:
        with suppress(ObjectNotFound):
            if (state := client.read_task_run(task_run).state) and state.is_final():
                return
        time.sleep(0.2)
