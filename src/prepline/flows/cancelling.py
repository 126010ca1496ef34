"""Stopping a run that is cancelled in Prefect, which by itself stops only the processes that its workers start."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from threading import Event, Thread
from uuid import UUID

import httpx
from prefect import State, get_client
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run

from prepline.engines.interrupts import Cancellation
from prepline.flows.connection import impatiently

_POLL_SECONDS = 2


def is_cancelled(state: State[object] | None) -> bool:
    return state is not None and (state.is_cancelling() or state.is_cancelled())


@contextmanager
def watching(cancellation: Cancellation) -> Iterator[Callable[[], None]]:
    """Watches the current flow run, and those that called it. Gives a function that looks at once."""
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
    with suppress(httpx.HTTPError, ObjectNotFound), impatiently(), get_client(sync_client=True) as client:
        return any(is_cancelled(client.read_flow_run(UUID(one)).state) for one in flow_runs)
    return False
