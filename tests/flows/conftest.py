import json
import os
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from flow_support import PREPLINE, Api, free_port, started, until


@pytest.fixture(autouse=True)
def _own_prefect_home(tmp_path, monkeypatch, request):
    """No test may meet the server or the profile of whoever runs it."""
    for name in [name for name in os.environ if name.startswith("PREFECT_") and "ENABLE" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    if request.node.get_closest_marker("slow"):
        shutil.copytree(request.getfixturevalue("migrated_prefect_home"), tmp_path / "prefect")


@pytest.fixture
def webhook():
    """Keeps the `notices` that it gets, and answers with the `statuses` in turn, then with 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            server.headers.append(self.headers)
            server.times.append(time.time())
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            if server.retry_after:
                self.send_header("Retry-After", server.retry_after)
            self.send_header("Location", self.path)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.notices, server.headers, server.statuses = [], [], []
        server.times, server.retry_after = [], None
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/T0P-SECRET"
        server.events = lambda: [notice["event"] for notice in server.notices]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def _real_server(tmp_path_factory, migrated_prefect_home):
    home, port = tmp_path_factory.mktemp("server"), free_port()
    shutil.copytree(migrated_prefect_home, home, dirs_exist_ok=True)
    prefect = Path(PREPLINE).with_name("prefect")
    command = [prefect, "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    environment |= {
        "PREFECT_HOME": str(home),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
    }
    with (
        (home / "log").open("w") as log,
        started(*command, stdout=log, stderr=log, env=environment) as process,
    ):
        api = Api(port, process)

        def answers():
            try:
                return api.listed("flows") == []
            except httpx.ConnectError:
                return False

        until(answers)
        yield api


@pytest.fixture
def api(_real_server, _own_prefect_home, monkeypatch):
    """A configured server. The tests share it, so each gives its pipelines names of their own."""
    monkeypatch.setenv("PREFECT_API_URL", _real_server.url)
    return _real_server
