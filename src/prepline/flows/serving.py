"""`prepline serve`: the loop that starts due runs, and the Prefect server that it depends on."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings, temporary_settings

from prepline.errors import UsageError
from prepline.flows.connection import prefect_server, server_error, without_credentials, without_retries
from prepline.flows.scheduled import ScheduledRun
from prepline.flows.served import Console, ServedPipeline
from prepline.flows.server import UiServer
from prepline.flows.states import EXPIRES, delete_old_runs
from prepline.notices import Notifier
from prepline.spec.pipeline import PipelineSpec

DEFAULT_PORT = 4200
POLL_SECONDS = 2
OUTAGE_SECONDS = 30
REDELIVERY_SECONDS = 120


def serve(
    specs: Sequence[PipelineSpec],
    port: int | None,
    say: Callable[[str], None],
    started: datetime,
    keep_going: bool,
) -> None:
    """Until it is interrupted. Ticks count from `started`, since getting here takes seconds."""
    with ExitStack() as stack:
        console = Console(say, stack.enter_context(ThreadPoolExecutor(1)))
        pipelines = [
            stack.enter_context(closing(ServedPipeline(spec, started, console, keep_going))) for spec in specs
        ]
        server = stack.enter_context(_own_server(port))
        stack.enter_context(prefect_server())
        with without_retries():
            client = get_client(sync_client=True)
        stack.enter_context(client)
        try:
            dispatcher = stack.enter_context(closing(Dispatcher(client, pipelines, server is not None)))
        except httpx.HTTPError as error:
            raise server_error(error) from None
        for spec in specs:
            say(f"{spec.name}: {spec.schedule}")
        say(
            f"Serving. Prefect's UI is at {without_credentials(get_current_settings().ui_url)}; Ctrl-C stops."
        )
        monitor, redeliver_at = _Monitor(server, pipelines, say), 0.0
        while True:
            with monitor.watching():
                dispatcher.poll()
            if time.monotonic() > redeliver_at:
                redeliver_at = time.monotonic() + REDELIVERY_SECONDS
                for pipeline in pipelines:
                    pipeline.notify(Notifier.deliver)
            time.sleep(POLL_SECONDS)


class _Monitor:
    """Announces a server that does not answer. If it is ours, starts it again."""

    def __init__(
        self, server: UiServer | None, pipelines: Sequence[ServedPipeline], say: Callable[[str], None]
    ) -> None:
        self._server, self._pipelines, self._say = server, pipelines, say
        self._silent_since: float | None = None
        self._announced = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        if self._server and not self._server.alive:
            self._server.restart()
            self._say("The Prefect server ended, and has been started again.")
        asked = time.monotonic()
        try:
            yield
        except httpx.HTTPError as error:
            if self._silent_since is None:
                self._silent_since = asked
                self._say("The Prefect server does not answer. Runs wait until it does.")
            if time.monotonic() - self._silent_since >= OUTAGE_SECONDS:
                self._outage(error)
        else:
            if self._silent_since is not None:
                self._say("The Prefect server answers again.")
            self._silent_since, self._announced = None, False

    def _outage(self, error: httpx.HTTPError) -> None:
        if not self._announced:
            self._announced = True
            message = (
                f"the Prefect server of `prepline serve` has not answered for {OUTAGE_SECONDS} seconds, and is "
                "being started again. Scheduled runs wait until it answers."
                if self._server
                else f"scheduled runs wait, because {server_error(error)}"
            )
            for pipeline in self._pipelines:
                pipeline.notify(lambda notifier: notifier.cannot_run(message))
        if self._server:
            self._server.restart()
            self._silent_since = time.monotonic()
            self._say("The Prefect server did not answer, and has been started again.")


@contextmanager
def _own_server(port: int | None) -> Iterator[UiServer | None]:
    """None if the user has configured one."""
    settings = get_current_settings()
    if settings.api.url:
        if port is not None:
            raise UsageError(
                "`--port` is for the server that prepline starts, and you have configured another. "
                "Leave it out, or unset PREFECT_API_URL."
            )
        yield None
        return
    pages = settings.server.ui.static_directory or settings.home / "ui"
    server = UiServer(DEFAULT_PORT if port is None else port, Path(pages))
    ours: dict[Any, str] = {"api.url": server.api_url, "ui_url": server.address}
    if password := settings.server.api.auth_string:
        ours["api.auth_string"] = password.get_secret_value()
    with closing(server), temporary_settings(ours):
        server.wait_until_ready()
        yield server


class Dispatcher:
    """Starts the runs that are due, one at a time for each warehouse.

    Prefect's own runner would let a killed run hold its slot for minutes, and would run whatever code
    the server names.
    """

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

    def poll(self) -> None:
        """Raises `httpx.HTTPError` if the server does not answer. The next call then does what was left."""
        for pipeline in self._turns:
            pipeline.reload()
            if run := self._running.get(pipeline.spec.warehouse_path):
                run.announce_if_late(pipeline)
        with without_retries():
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
        with without_retries(), suppress(httpx.HTTPError, ObjectNotFound):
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
