"""Notices to the pipeline's webhook: a run was blocked, failed, or went well after one that did not."""

import base64
import html
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from prepline.report import LEDGER, RunReport
from prepline.spec.pipeline import PipelineSpec

if TYPE_CHECKING:
    from urllib.request import Request

ANSWER_SECONDS = 5
RETRY_DELAYS = (0.5, 2)
_LONGEST_ERROR = 2500
_HEADLINES = {"blocked": "was blocked", "failed": "failed", "recovered": "has recovered"}


@contextmanager
def announcing(spec: PipelineSpec, report: RunReport, died: list[RunReport]) -> Iterator[None]:
    """Announce the outcome of the run inside. `died` are the runs that it finds killed, which told nobody."""
    try:
        yield
    finally:
        for dead in died:
            if dead.identity in (report.identity, spec.claim.stem) and not _alarm(spec).exists():
                announce(spec, dead)
        announce(spec, report)


def announce(spec: PipelineSpec, report: RunReport) -> None:
    """A notice that fails becomes a warning in the report."""
    if spec.notify is None:
        return
    alarm = _alarm(spec)
    # A full disk may be just what the notice is about.
    with suppress(OSError):
        if not report.ok:
            alarm.parent.mkdir(exist_ok=True)
            alarm.touch()
    if report.ok and not alarm.exists():
        return
    event = "recovered" if report.ok else report.status
    if cause := _post(spec.notify.webhook.get_secret_value(), notice(event, report)):
        report.warn(f"the notice to `notify.webhook` was not delivered: {cause}. Check its address.")
    elif report.ok:
        with suppress(OSError):
            alarm.unlink()


def notice(event: str, report: RunReport) -> dict[str, Any]:
    """Slack reads `text` and the switches beside it. The other fields are for programs."""
    error = report.error and report.error[:_LONGEST_ERROR]
    lines = [f"prepline: {report.pipeline} {_HEADLINES[event]} (run {report.run_id}).", error]
    return {
        "text": html.escape("\n".join(filter(None, [*lines, report.prefect_url])), quote=False),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "event": event,
        "status": report.status,
        "pipeline": report.pipeline,
        "run_id": report.run_id,
        "prefect_url": report.prefect_url,
        "tables": {name: table.model_dump(include=set(LEDGER)) for name, table in report.tables.items()},
    }


def _alarm(spec: PipelineSpec) -> Path:
    """This file stands from a bad run until the recovery is delivered. Not every bad run leaves a record."""
    return spec.own_file("alarm")


def _post(address: str, body: dict[str, Any]) -> str | None:
    """Why it failed, if it did. The address is a secret, which the libraries' own messages may quote."""
    from http.client import HTTPException
    from urllib import request
    from urllib.error import HTTPError

    class NoRedirects(request.HTTPRedirectHandler):
        """A redirected POST would arrive as a GET without its body."""

        def redirect_request(self, *arguments: object) -> None:
            return None

    for delay in (0, *RETRY_DELAYS):
        time.sleep(delay)
        try:
            with request.build_opener(NoRedirects).open(_request(address, body), timeout=ANSWER_SECONDS):
                return None
        except HTTPError as error:
            with error:
                cause = f"it answered with status {error.code}"
            if error.code < 500 and error.code != 429:
                break
        except (OSError, HTTPException, ValueError) as error:
            reason = getattr(error, "reason", error)
            cause = f"it did not answer ({type(reason).__name__})"
            if isinstance(reason, TimeoutError):
                # It may have arrived all the same, and the command should end.
                break
    return cause


def _request(address: str, body: dict[str, Any]) -> "Request":
    from urllib.request import Request

    parts = urlsplit(address)
    account, _, host = parts.netloc.rpartition("@")
    headers = {"Content-Type": "application/json", "User-Agent": "prepline"}
    if account:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(account).encode()).decode()}"
    return Request(parts._replace(netloc=host).geturl(), json.dumps(body).encode(), headers)
