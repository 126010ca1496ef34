"""A process that is killed cannot tell Prefect so. Whoever comes next does."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from prepline.warehouse.folder import Warehouse
from prepline.warehouse.records import DIED

UNFINISHED = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}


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
def leaving_a_trace(warehouse: Warehouse, client: SyncPrefectClient, flow_run: UUID) -> Iterator[None]:
    """Under the warehouse's lock, a trace that is still there was left by a run that died."""
    trace = warehouse.folder / "flow_run"
    # That run may have used another server, or be this one on its second try.
    with suppress(FileNotFoundError, ValueError, ObjectNotFound, httpx.HTTPError):
        if (dead := UUID(trace.read_text())) != flow_run:
            mark_crashed(client, dead)
    trace.write_text(str(flow_run))
    try:
        yield
    finally:
        trace.unlink(missing_ok=True)
