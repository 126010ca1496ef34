"""Takes the runs that are due, one at a time for each warehouse.

Prefect's own runner would let a killed run hold its slot for minutes, and would run whatever code
the server names.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings

from prepline.flows.connection import impatiently
from prepline.flows.retention import EXPIRES, delete_old_runs
from prepline.flows.scheduled import ScheduledRun
from prepline.flows.served import ServedPipeline


class Dispatcher:
    def __init__(
        self, client: SyncPrefectClient, pipelines: Sequence[ServedPipeline], own_server: bool
    ) -> None:
        self._client, self._own_server = client, own_server
        self._tags = ["prepline", EXPIRES] if own_server else ["prepline"]
        self._settings = get_current_settings().to_environment_variables(exclude_unset=True)
        # Whoever has waited longest comes first, so a slow pipeline cannot starve another of its warehouse.
        self._turns = list(pipelines)
        self._running: dict[Path, ScheduledRun] = {}
        for pipeline in pipelines:
            pipeline.deployment(client, self._tags)

    def look(self) -> None:
        """Raises `httpx.HTTPError` if the server does not answer. The next call then does what was left."""
        for pipeline in self._turns:
            pipeline.reload()
            if run := self._running.get(pipeline.spec.warehouse_path):
                run.announce_if_late(pipeline)
        with impatiently():
            self._collect()
            for pipeline in list(self._turns):
                try:
                    self._launch(pipeline)
                except ObjectNotFound:
                    # Its deployment was deleted in Prefect.
                    pipeline.register_again()

    def close(self) -> None:
        for run in self._running.values():
            run.stop()
        with impatiently(), suppress(httpx.HTTPError, ObjectNotFound):
            self._collect()
            for pipeline in self._turns:
                pipeline.pause()

    def _collect(self) -> None:
        for warehouse, run in list(self._running.items()):
            if outcome := run.outcome():
                del self._running[warehouse]
                run.pipeline.say(outcome)
                run.pipeline.retry_loading()
                if self._own_server:
                    with suppress(ObjectNotFound):
                        delete_old_runs(self._client, run.deployment.flow)

    def _launch(self, pipeline: ServedPipeline) -> None:
        deployment, warehouse = pipeline.deployment(self._client, self._tags), pipeline.spec.warehouse_path
        pipeline.plan(deployment)
        # Asked also while the warehouse is busy, since that skips the ticks that pile up.
        due = deployment.due()
        if due and warehouse not in self._running and deployment.claim(due):
            self._running[warehouse] = ScheduledRun(pipeline, deployment, due, self._settings)
            self._turns.remove(pipeline)
            self._turns.append(pipeline)
