"""The process of a server that `prepline.flows.server` starts. It answers once, on standard output."""

import asyncio
import gc
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from prepline.flows.children import end_with_parent
from prepline.flows.server import READY
from prepline.flows.startup import build_validators_on_first_use, for_recording_alone

_ROUTES_OF_A_RUN = ("/flows", "/flow_runs", "/events", "/logs", "/artifacts")


def main(kind: str, descriptor: str) -> None:
    end_with_parent()
    gc.disable()
    if kind == "private":
        for_recording_alone()
        build_validators_on_first_use()
    try:
        asyncio.run(_serve(socket.socket(fileno=int(descriptor)), private=kind == "private"))
    except Exception as error:  # noqa: BLE001  (the parent words the message)
        _answer(str(error).partition("\n")[0].encode())
    # Tearing down two thousand modules would keep the parent waiting.
    os._exit(0)


async def _serve(listener: socket.socket, private: bool) -> None:
    import uvicorn
    from prefect.server.api import server as api
    from sqlalchemy.orm import configure_mappers

    # FastAPI builds each router that a request passes on its way to the right one.
    api.API_ROUTERS = sorted(api.API_ROUTERS, key=lambda router: router.prefix not in _ROUTES_OF_A_RUN)  # type: ignore[assignment]
    app = api.create_app(ephemeral=private)
    configure_mappers()
    config = uvicorn.Config(
        app, lifespan="off", log_config=None, access_log=False, timeout_graceful_shutdown=2
    )
    server = uvicorn.Server(config)
    # From here on there is work that must not be cut short.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    async with AsyncExitStack() as running:
        async with _migrated():
            await running.enter_async_context(
                _recording(app) if private else app.router.lifespan_context(app)
            )
        gc.freeze()
        gc.enable()
        _answer(READY)
        await server.serve([listener])


@asynccontextmanager
async def _migrated() -> AsyncIterator[None]:
    """Two servers that set one database up at the same time would both fail, so they take turns."""
    from filelock import FileLock
    from prefect.settings import get_current_settings

    from prepline.flows.database import migrate

    with FileLock(get_current_settings().home / "prepline.lock"):
        await migrate()
        yield


@asynccontextmanager
async def _recording(app: Any) -> AsyncIterator[None]:
    """Only the service that records tasks. The others poll all the time, at the cost of the load."""
    from docket import Docket, Worker
    from prefect.server.services.task_run_recorder import TaskRunRecorder

    recorder = TaskRunRecorder()
    # Its only task gives no result.
    no_results: Any = object()
    async with Docket(url="memory://", result_storage=no_results) as app.api_app.state.docket:
        recording = asyncio.create_task(recorder.start())
        await recorder.started_event.wait()
        yield
        await recorder.stop()
        await recording
        # The logs of deleted flow runs are deleted from this queue.
        if (await app.api_app.state.docket.snapshot()).total_tasks:
            async with Worker(app.api_app.state.docket, schedule_automatic_tasks=False) as worker:
                await worker.run_until_finished()


def _answer(verdict: bytes) -> None:
    """The parent reads up to the end, which comes when the pipe is replaced."""
    try:
        os.write(1, verdict)
    except BrokenPipeError:
        return
    finally:
        os.dup2(2, 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
