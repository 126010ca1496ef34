import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture(autouse=True)
def _own_prefect_home(tmp_path, monkeypatch):
    """No test may meet the server or the profile of whoever runs it."""
    for name in [name for name in os.environ if name.startswith("PREFECT_") and "ENABLE" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def webhook():
    """Keeps the `notices` that it gets, and answers with the `statuses` in turn, then with 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            server.headers.append(self.headers)
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.send_header("Location", self.path)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.notices, server.headers, server.statuses = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/T0P-SECRET"
        server.events = lambda: [notice["event"] for notice in server.notices]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
