"""Starting a Prefect server of our own. Nothing heavy is imported here, so that it starts early."""

import atexit
import errno
import os
import secrets
import selectors
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from urllib.request import getproxies

from prepline.errors import PreplineError
from prepline.flows import children

HOST = "127.0.0.1"
READY = b"ready"
_PORT_SECONDS = 5
_START_SECONDS = 600


class ServerError(PreplineError):
    """Prefect's server cannot be reached or started."""


class Server:
    """A server process on Prefect's own database, so `prefect server start` shows its runs later."""

    def __init__(self, listener: socket.socket, kind: str, settings: Mapping[str, str]) -> None:
        self.port: int = listener.getsockname()[1]
        self.address = f"http://{HOST}:{self.port}"
        self.api_url = f"{self.address}/api"
        self._kind, self._settings = kind, settings
        _bypass_proxies()
        self._start(listener)

    def _start(self, listener: socket.socket) -> None:
        self._verdict: bytes | None = None
        with listener:
            self._process = children.start(
                "prepline.flows.server_process",
                self._kind,
                listener.fileno(),
                settings=self._settings,
                pass_fds=[listener.fileno()],
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL if self._kind == "private" else None,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_ready(self) -> None:
        if self._verdict is None:
            assert self._process.stdout
            with self._process.stdout as answer, selectors.DefaultSelector() as waiting:
                waiting.register(answer, selectors.EVENT_READ)
                answered = waiting.select(_START_SECONDS)
                self._verdict = answer.read() if answered else b"it was not ready after ten minutes"
        if self._verdict != READY:
            self.close()
            cause = self._verdict.decode(errors="replace") or "its process ended"
            raise ServerError(
                f"Prefect's server did not start: {cause}. Set PREFECT_HOME to a new folder that you can "
                "write to, or run without Prefect: `prepline run --direct`."
            )

    def close(self) -> None:
        children.stop(self._process)
        assert self._process.stdout
        self._process.stdout.close()


class PrivateServer(Server):
    """For this process alone: a free port, and a password that no other user can read."""

    def __init__(self) -> None:
        self.password = f"prepline:{secrets.token_urlsafe()}"
        settings = {
            "PREFECT_SERVER_API_AUTH_STRING": self.password,
            "PREFECT_SERVER_API_BASE_PATH": "/api",
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_SERVER_API_CSRF_PROTECTION_ENABLED": "false",
            "PREFECT_SERVER_DOCKET_URL": "memory://",
            # It only records runs. These would take time from the load, or act on the user's automations.
            "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
            "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
            "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
            "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
            "PREFECT_SERVER_EVENTS_STREAM_OUT_ENABLED": "false",
            "PREFECT_SERVER_LOGS_STREAM_OUT_ENABLED": "false",
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_ENABLED": "true",
            # Task runs are written every second and at the end. One by one they would lag, and be lost.
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100000",
        }
        super().__init__(socket.create_server((HOST, 0)), "private", settings)


class UiServer(Server):
    """With the scheduler and the UI, as `prefect server start` gives it."""

    def __init__(self, port: int, pages: Path) -> None:
        listener = _listen(port)
        settings = {
            "PREFECT_SERVER_API_BASE_PATH": "/api",
            "PREFECT_SERVER_UI_API_URL": "/api",
            # Else Prefect writes the UI's pages into its own package, and lets any web page call the API.
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(pages),
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://{HOST}:{listener.getsockname()[1]}",
        }
        super().__init__(listener, "ui", settings)

    def restart(self) -> None:
        # A frozen process would not heed SIGTERM.
        self._process.kill()
        self.close()
        self._start(_listen(self.port))
        self.wait_until_ready()


def _listen(port: int) -> socket.socket:
    # The server of a `serve` that was just killed takes a moment to let go.
    deadline = time.monotonic() + _PORT_SECONDS
    while True:
        try:
            return socket.create_server((HOST, port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                raise ServerError(
                    f"port {port} cannot be used: {os.strerror(error.errno or 0)}. Choose another with "
                    f"`--port`; to use a Prefect server there, set PREFECT_API_URL=http://{HOST}:{port}/api."
                ) from None
            time.sleep(0.2)


_private: list[PrivateServer] = []
_starting = threading.Lock()


def private_server() -> PrivateServer:
    """One serves all the runs of this process."""
    with _starting:
        if not (_private and _private[-1].alive):
            _private.append(PrivateServer())
        return _private[-1]


def is_private(api_url: str) -> bool:
    return any(server.api_url == api_url for server in _private)


def start_early() -> None:
    """Start the private server while this process imports. If another is configured, it is stopped unused."""
    profiles = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser() / "profiles.toml"
    if profiles.is_file() and b"PREFECT_API_URL" in profiles.read_bytes():
        return
    if not os.environ.get("PREFECT_API_URL") and "prefect" not in sys.modules:
        private_server()


@atexit.register
def stop_private_server() -> None:
    while _private:
        _private.pop().close()


def _bypass_proxies() -> None:
    """Prefect's clients would send even requests for this machine through a configured proxy."""
    proxies = getproxies()
    exempt = [host for host in proxies.pop("no", "").split(",") if host]
    if proxies and not {HOST, "*"} & set(exempt):
        os.environ["no_proxy"] = ",".join([*exempt, HOST])
