import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from prepline.dashboard.content import gather
from prepline.dashboard.page import as_json
from prepline.dashboard.project import Project


@pytest.fixture
def run_and_search():
    """Runs a project, and gives its report and each place that shows a value with `zqsecret` in it."""
    notices = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            notices.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    def run(project, **options):
        from prepline.flows.artifacts import gates_page, ledger_page

        project.spec["notify"] = {"webhook": f"http://127.0.0.1:{server.server_port}/"}
        report = project.run(None, **options)
        records = project.folder.glob("*.prepline/runs/*")
        shown = {
            "report": report.model_dump_json(),
            "records": "".join(path.read_text() for path in records),
            "page": as_json(gather(Project.read(project.file))),
            "artifacts": ledger_page(report) + gates_page(report),
            "notices": json.dumps(notices),
        }
        assert notices or report.ok
        hits = {
            place: re.search("(?is).{0,150}zqsecret", text)
            for place, text in shown.items()
            if "zqsecret" in text.lower()
        }
        return report, {place: hit[0] for place, hit in hits.items()}

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield run
        server.shutdown()
