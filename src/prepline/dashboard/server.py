"""Serves the dashboard on the loopback address. The page polls for updates."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock
from typing import Any
from urllib.parse import urlsplit

from prepline.dashboard.content import dashboard_page, gather
from prepline.dashboard.page import as_json
from prepline.dashboard.project import Project
from prepline.errors import PreplineError
from prepline.plain import fingerprint
from prepline.spec.document import modification_times
from prepline.warehouse.records import RunLog

ADDRESS = "127.0.0.1"
# Other host names are refused, against DNS rebinding. Any port is allowed, as a tunnel may change it.
_OWN_HOST = re.compile(r"(?i)(127\.0\.0\.1|localhost)(:[0-9]+)?")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class DashboardServer(ThreadingHTTPServer):
    def __init__(self, file: Path, port: int, overrides: Mapping[str, Any] | None = None) -> None:
        self.file, self._overrides, self._lock = file, overrides, Lock()
        self._project = Project.read(file, overrides)
        self._made_from: object = None
        self._content: dict[str, Any] = {}
        try:
            super().__init__((ADDRESS, port), _Handler)
        except OSError as error:
            raise PreplineError(
                f"port {port} cannot be used: {error.strerror}. Choose another with --port; 0 takes a free one."
            ) from None

    @property
    def url(self) -> str:
        return f"http://{ADDRESS}:{self.server_port}/"

    def content(self) -> dict[str, Any]:
        """Cached until a file changes, and for at most a minute, as a scheduled run may become overdue."""
        with self._lock:
            warehouse = self._project.warehouse
            state = [*map(_stamp, (self.file, warehouse.path, RunLog(warehouse).folder)), time.time() // 60]
            state.append(modification_times(self._project.globs))
            if state != self._made_from:
                self._project = Project.read(self.file, self._overrides)
                content = gather(self._project)
                self._content = {**content, "version": fingerprint({**content, "written_at": None})}
                self._made_from = state
            return self._content


def _stamp(path: Path) -> object:
    with suppress(FileNotFoundError):
        found = path.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns
    return None


class _Handler(BaseHTTPRequestHandler):
    server: DashboardServer
    timeout = 30

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            self._send(HTTPStatus.FORBIDDEN, f"Open {self.server.url}".encode())
        elif address.path not in ("/", "/updates"):
            self._send(HTTPStatus.NOT_FOUND, b"There is only the page at /.")
        else:
            try:
                self._answer(self.server.content(), address.path, known=address.query)
            except (PreplineError, OSError) as error:
                self._send(HTTPStatus.SERVICE_UNAVAILABLE, str(error).encode(errors="replace"))

    def _answer(self, content: dict[str, Any], path: str, known: str) -> None:
        if path == "/":
            self._send(HTTPStatus.OK, dashboard_page(content, served=True), "text/html")
        else:
            update = None if known == content["version"] else {**content, "served": True}
            self._send(HTTPStatus.OK, as_json(update).encode(errors="backslashreplace"), "application/json")

    def _send(self, status: HTTPStatus, body: bytes, kind: str = "text/plain") -> None:
        headers = {**_HEADERS, "Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        # The reader may have closed the tab.
        with suppress(ConnectionError):
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing, because an open page polls every few seconds."""
