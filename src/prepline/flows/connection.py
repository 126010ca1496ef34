"""Which Prefect server a flow talks to."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

import httpx
from prefect import get_client
from prefect.context import FlowRunContext, TaskRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings, temporary_settings

from prepline.flows.server import HOST, ServerError, private_server, stop_private_server

_ANSWER_SECONDS = 10
_users: set[object] = set()
_counting = Lock()


@contextmanager
def prefect_server() -> Iterator[None]:
    """Flows that are called inside use the configured server, or else a private one on 127.0.0.1."""
    if FlowRunContext.get() or TaskRunContext.get():
        yield
    elif get_current_settings().api.url:
        with _delivering():
            check_server()
            yield
    else:
        with _delivering(), _private():
            yield


def check_server() -> None:
    try:
        # Prefect's own client would go on trying for a minute.
        patience = {"client.max_retries": 0, "api.request_timeout": _ANSWER_SECONDS}
        with temporary_settings(patience), get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise unusable(error) from None


def unusable(error: Exception) -> ServerError:
    cause, remedy = "does not answer", "Start it, or correct PREFECT_API_URL or your profile"
    if isinstance(error, httpx.HTTPStatusError):
        status = error.response.status_code
        cause, remedy = (
            f"answers with status {status}",
            "Check that it is well, and that its address has /api",
        )
        if status in (401, 403):
            remedy = "Check PREFECT_API_KEY or PREFECT_API_AUTH_STRING"
    shown = without_account(get_current_settings().api.url) or HOST
    return ServerError(
        f"the Prefect server at {shown} {cause}. {remedy}; or run without Prefect: `prepline run --direct`."
    )


def without_account(url: str | None) -> str | None:
    return url and re.sub("(?<=//)[^/]*@", "", url, count=1)


@contextmanager
def _private() -> Iterator[None]:
    server = private_server()
    server.wait_until_ready()
    settings = {
        "api.url": server.api_url,
        "api.auth_string": server.password,
        "client.csrf_support_enabled": False,
        "client.server_version_check_enabled": False,
    }
    with temporary_settings(settings):
        yield


@contextmanager
def _delivering() -> Iterator[None]:
    """Task records and logs are sent in the background, by workers that keep to the server they first met."""
    user = object()
    with _counting:
        if not _users and get_current_settings().api.url:
            stop_private_server()
        _users.add(user)
    try:
        yield
    finally:
        with _counting:
            _users.remove(user)
            if not _users:
                EventsWorker.drain_all(timeout=_ANSWER_SECONDS)
                APILogWorker.drain_all(timeout=_ANSWER_SECONDS)
