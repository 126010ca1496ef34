"""Child processes that end with their parent, however it ends."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from typing import Any

# How long a child may take to end by itself. A first migration of Prefect's database is not cut short.
GRACE_SECONDS = 30


def start(
    module: str, *arguments: object, settings: Mapping[str, str] = {}, **options: Any
) -> subprocess.Popen[bytes]:
    """Run a module that calls `end_with_parent`. In its own session, it gets no Ctrl-C but ours."""
    # -P keeps files in the working folder from standing in for libraries.
    command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    environment = {**os.environ, **settings}
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, env=environment, start_new_session=True, **options
    )


def stop(child: subprocess.Popen[bytes]) -> None:
    child.terminate()
    try:
        child.wait(GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
    assert child.stdin
    child.stdin.close()


def end_with_parent(seconds: float = GRACE_SECONDS) -> None:
    """The system closes our standard input when the parent dies, even by `kill -9`."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)
        threading.Event().wait(seconds)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
