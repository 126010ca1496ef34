"""Deleting old flow runs from a server that prepline started. Its database is shared with the user's own flows."""

import time
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import ArtifactFilter, FlowFilter, FlowRunFilter, LogFilter
from prefect.client.schemas.sorting import FlowRunSort

# Only runs with this tag are ever deleted, and they get it only on a server of our own.
EXPIRES = "prepline-expires"
KEPT_RUNS = 100
# A backlog is cleared over several runs, so that none is held up for long.
_AT_ONCE = 10
_LOG_SECONDS = 10
_FINISHED = {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]}}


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
