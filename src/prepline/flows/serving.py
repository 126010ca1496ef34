"""`prepline serve`: Prefect plans the runs, and this loop takes them, one at a time for each warehouse.

Prefect's own runner would let a killed run hold its slot for minutes, and would run whatever code
the server names.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
from filelock import FileLock, Timeout
from prefect import get_client
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings, temporary_settings

from prepline.errors import PreplineError, UsageError
from prepline.flows.connection import impatiently, prefect_server, unusable, without_account
from prepline.flows.deployments import Deployment
from prepline.flows.scheduled import ScheduledRun
from prepline.flows.server import UiServer
from prepline.spec.pipeline import PipelineSpec

DEFAULT_PORT = 4200
POLL_SECONDS = 2


def serve(specs: Sequence[PipelineSpec], port: int | None, say: Callable[[str], None]) -> None:
    """Until it is interrupted."""
    with ExitStack() as stack:
        for spec in specs:
            stack.enter_context(_served_once(spec))
        keep_up = stack.enter_context(_server(port, say))
        stack.enter_context(prefect_server())
        client = stack.enter_context(get_client(sync_client=True))
        try:
            dispatcher = Dispatcher([Deployment.register(client, spec) for spec in specs], say)
        except httpx.HTTPError as error:
            raise unusable(error) from None
        stack.callback(dispatcher.close)
        for spec in specs:
            assert spec.schedule
            say(f"{spec.name}: {spec.schedule.cron} ({spec.schedule.timezone})")
        say(f"Serving. Prefect's UI is at {without_account(get_current_settings().ui_url)}; Ctrl-C stops.")
        while True:
            keep_up()
            dispatcher.look()
            time.sleep(POLL_SECONDS)


class Dispatcher:
    def __init__(self, deployments: Sequence[Deployment], say: Callable[[str], None]) -> None:
        # Whoever has waited longest comes first, so a slow pipeline cannot starve another of its warehouse.
        self._turns = list(deployments)
        self._running: dict[Path, ScheduledRun] = {}
        self._say = say
        self._connected = True

    def look(self) -> None:
        try:
            self._collect()
            self._launch()
        except httpx.HTTPError:
            if self._connected:
                self._say("The Prefect server does not answer. Runs wait until it does.")
            self._connected = False
        else:
            if not self._connected:
                self._say("The Prefect server answers again.")
            self._connected = True

    def close(self) -> None:
        for run in self._running.values():
            run.stop()
        with impatiently(), suppress(httpx.HTTPError, ObjectNotFound):
            self._collect()
            for deployment in self._turns:
                deployment.pause()

    def _collect(self) -> None:
        for warehouse, run in list(self._running.items()):
            if outcome := run.outcome():
                del self._running[warehouse]
                self._say(f"{time.strftime('%F %T')} {run.deployment.spec.name}: {outcome}")

    def _launch(self) -> None:
        for deployment in list(self._turns):
            warehouse = deployment.spec.warehouse_path
            # Asked also while the warehouse is busy, since that skips the ticks that pile up.
            due = deployment.due()
            if due and warehouse not in self._running and deployment.claim(due):
                self._running[warehouse] = ScheduledRun.start(deployment, due)
                self._turns.remove(deployment)
                self._turns.append(deployment)


@contextmanager
def _served_once(spec: PipelineSpec) -> Iterator[None]:
    lock = spec.own_file("serve")
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise PreplineError(
            f"{spec.file} is being served already. Stop that `prepline serve` first."
        ) from None
    with held:
        yield


@contextmanager
def _server(port: int | None, say: Callable[[str], None]) -> Iterator[Callable[[], None]]:
    """Gives a function that starts our own server anew if it has died."""
    settings = get_current_settings()
    if settings.api.url:
        if port is not None:
            raise UsageError(
                "`--port` is for the server that prepline starts, and you have configured another. "
                "Leave it out, or unset PREFECT_API_URL."
            )
        yield lambda: None
        return
    pages = settings.server.ui.static_directory or settings.home / "ui"
    server = UiServer(DEFAULT_PORT if port is None else port, Path(pages))

    def keep_up() -> None:
        nonlocal server
        if not server.alive:
            server.stop()
            server = UiServer(server.port, Path(pages))
            server.wait_until_ready()
            say("The Prefect server ended, and has been started again.")

    ours: dict[Any, str] = {"api.url": server.api_url, "ui_url": server.address}
    if password := settings.server.api.auth_string:
        ours["api.auth_string"] = password.get_secret_value()
    try:
        server.wait_until_ready()
        with temporary_settings(ours):
            yield keep_up
    finally:
        server.stop()
