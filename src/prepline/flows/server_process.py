"""The process of a server that `prepline.flows.server` starts. It answers once, on standard output."""

import asyncio
import gc
import os
import signal
import socket
import sys
from contextlib import AsyncExitStack

from prepline.flows.children import end_with_parent
from prepline.flows.server import READY


def main(kind: str, descriptor: str) -> None:
    end_with_parent()
    # Start-up makes millions of objects that never die, and the collector would walk them again and again.
    gc.disable()
    try:
        asyncio.run(_serve(socket.socket(fileno=int(descriptor)), private=kind == "private"))
    except Exception as error:  # noqa: BLE001  (the parent words the message)
        _answer(str(error).partition("\n")[0].encode())
    # Tearing down two thousand modules would keep the parent waiting.
    os._exit(0)


async def _serve(listener: socket.socket, private: bool) -> None:
    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    app = create_app(ephemeral=private)
    # The lifespan is entered below, under a lock and where its errors can be reported.
    config = uvicorn.Config(
        app, lifespan="off", log_config=None, access_log=False, timeout_graceful_shutdown=2
    )
    server = uvicorn.Server(config)
    # From here on SIGTERM must not cut short a migration, or the last write of task runs.
    signal.signal(signal.SIGTERM, server.handle_exit)
    async with AsyncExitStack() as running:
        # Two servers that migrate one database at the same time would both fail, so they take turns.
        with FileLock(get_current_settings().home / "prepline.lock"):
            await running.enter_async_context(app.router.lifespan_context(app))
        gc.freeze()
        gc.enable()
        _answer(READY)
        await server.serve([listener])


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
