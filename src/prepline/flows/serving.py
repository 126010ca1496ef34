"""`prepline serve`: the loop, and the Prefect server that it depends on."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import httpx
from prefect import get_client
from prefect.settings import get_current_settings, temporary_settings

from prepline.errors import UsageError
from prepline.flows.connection import impatiently, prefect_server, unusable, without_account
from prepline.flows.dispatcher import Dispatcher
from prepline.flows.served import Console, ServedPipeline
from prepline.flows.server import UiServer
from prepline.runner.notify import Notifier
from prepline.spec.pipeline import PipelineSpec

DEFAULT_PORT = 4200
POLL_SECONDS = 2
OUTAGE_SECONDS = 30
REDELIVERY_SECONDS = 120


def serve(
    specs: Sequence[PipelineSpec], port: int | None, say: Callable[[str], None], started: datetime
) -> None:
    """Until it is interrupted. Ticks count from `started`, since getting here takes seconds."""
    with ExitStack() as stack:
        console = Console(say, stack.enter_context(ThreadPoolExecutor(1)))
        pipelines = [stack.enter_context(closing(ServedPipeline(spec, started, console))) for spec in specs]
        server = stack.enter_context(_own_server(port))
        stack.enter_context(prefect_server())
        with impatiently():
            client = get_client(sync_client=True)
        stack.enter_context(client)
        try:
            dispatcher = stack.enter_context(closing(Dispatcher(client, pipelines, server is not None)))
        except httpx.HTTPError as error:
            raise unusable(error) from None
        for spec in specs:
            say(f"{spec.name}: {spec.schedule}")
        say(f"Serving. Prefect's UI is at {without_account(get_current_settings().ui_url)}; Ctrl-C stops.")
        monitor, redeliver_at = _Monitor(server, pipelines, say), 0.0
        while True:
            with monitor.watching():
                dispatcher.look()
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
                else f"scheduled runs wait, because {unusable(error)}"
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
    try:
        server.wait_until_ready()
        with temporary_settings(ours):
            yield server
    finally:
        server.stop()
