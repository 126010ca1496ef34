"""Which Prefect server a flow talks to."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Lock
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.context import FlowRunContext, SettingsContext, TaskRunContext, get_settings_context
from prefect.events.clients import PrefectEventsClient
from prefect.events.worker import EventsWorker, emit_events_to_cloud
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings
from prefect.utilities.urls import url_for
from pydantic import SecretStr

from prepline.flows.server import HOST, ServerError, private_server, stop_private_server

_ANSWER_SECONDS = 10
# Prefect's five retries take a minute for each request, and the end of a run makes several.
_RETRIES = 3
_users: set[object] = set()
_counting = Lock()


@contextmanager
def prefect_server() -> Iterator[None]:
    """Flows that are called inside use the configured server, or else a private one on 127.0.0.1."""
    if FlowRunContext.get() or TaskRunContext.get():
        yield
    else:
        with _configured() if get_current_settings().api.url else _private(), _delivering():
            yield


def check_server() -> None:
    try:
        with without_retries(), get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise server_error(error) from None


@contextmanager
def without_retries() -> Iterator[None]:
    with _settings(client={"max_retries": 0}, api={"request_timeout": float(_ANSWER_SECONDS)}):
        yield


def _settings(**sections: dict[str, Any]) -> SettingsContext:
    """As `temporary_settings`, which takes a tenth of a second to read and validate all settings again."""
    context = get_settings_context()
    changed = {name: getattr(context.settings, name).model_copy(update=new) for name, new in sections.items()}
    return SettingsContext(profile=context.profile, settings=context.settings.model_copy(update=changed))


def server_error(error: Exception) -> ServerError:
    cause, remedy = "does not answer", "Start it, or correct PREFECT_API_URL or your profile"
    if isinstance(error, httpx.HTTPStatusError):
        status = error.response.status_code
        cause, remedy = f"answers with status {status}", "Check its log, and that its address ends in /api"
        if status in (401, 403):
            remedy = "Check PREFECT_API_KEY or PREFECT_API_AUTH_STRING"
    shown = without_credentials(get_current_settings().api.url) or HOST
    return ServerError(
        f"the Prefect server at {shown} {cause}. {remedy}; or run without Prefect: `prepline run --direct`."
    )


def link_to(flow_run: UUID) -> str | None:
    return without_credentials(url_for("flow-run", obj_id=flow_run))


def without_credentials(url: str | None) -> str | None:
    return url and re.sub("(?<=//)[^/]*@", "", url, count=1)


@contextmanager
def _configured() -> Iterator[None]:
    with _counting:
        if not _users:
            stop_private_server()
    check_server()
    chosen = "max_retries" in get_current_settings().client.model_fields_set
    with _settings(client={} if chosen else {"max_retries": _RETRIES}):
        yield


@contextmanager
def _private() -> Iterator[None]:
    server = private_server()
    server.wait_until_ready()
    with _settings(
        api={"url": server.api_url, "auth_string": SecretStr(server.password)},
        client={
            "max_retries": _RETRIES,
            "csrf_support_enabled": False,
            "server_version_check_enabled": False,
        },
    ):
        yield


@contextmanager
def _delivering() -> Iterator[None]:
    """Task runs and logs are sent by background workers, each tied to one server. The last user drains them."""
    user = object()
    with _counting:
        if not _users and not emit_events_to_cloud():
            # By default each event waits seven seconds for a server that has gone, and the process cannot end.
            # An event that was not sent goes again with the next one.
            EventsWorker.set_client_override(PrefectEventsClient, reconnection_attempts=1)
        _users.add(user)
    try:
        yield
    finally:
        with _counting:
            _users.remove(user)
            if not _users:
                EventsWorker.set_client_override(None)
                _deliver()


def _deliver() -> None:
    # Under an event loop, as in a notebook, Prefect would hand back a coroutine and not wait.
    with ThreadPoolExecutor() as threads:
        for worker in (EventsWorker, APILogWorker):
            threads.submit(worker.drain_all, _ANSWER_SECONDS)
