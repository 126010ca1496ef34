"""Notices to a pipeline's webhook. Each is queued once, and stays queued until the webhook accepts it."""

import base64
import html
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from prepline.errors import listing
from prepline.remote.failures import LONGEST_WAIT_SECONDS, retry_after
from prepline.report import LEDGER, Record, RunReport
from prepline.spec.pipeline import PipelineSpec
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.records import DIED, RunLog

MOST_QUEUED = 20
_LONGEST_ERROR = 2500
_MOST_NAMES = 20
_HEADLINES = {
    "blocked": "was blocked",
    "failed": "failed",
    "partial": "failed in part",
    "undelivered": "was published, but not delivered",
    "late": "is late",
    "recovered": "has recovered",
}
# With these a webhook refuses the notice itself, which would hold up all later ones.
_REFUSED = (400, 413, 422)
ANSWER_SECONDS = 5
RETRY_DELAYS = (0.5, 2)


class _State(Record):
    last_run: str | None = None
    """The last run that started. The next one announces it if it was killed."""
    announced: list[str] = []
    """The latest runs whose outcome has been queued."""
    alarm: str | None = None
    """What went wrong last, until a run goes well."""
    queue: list[dict[str, Any]] = []

    def add(self, notice: dict[str, Any]) -> None:
        self.queue = [*self.queue, notice][-MOST_QUEUED:]


class Notifier:
    """Each method also delivers the queue, and returns a warning if it could not."""

    def __init__(self, spec: PipelineSpec, *, silent: bool = False, warehouse_known: bool = True) -> None:
        self._spec, self._notify = spec, None if silent else spec.notify
        # A file that is too broken to name its warehouse keeps its state beside itself, until it is fixed.
        self._beside_file = spec.file and spec.file.with_name(f".{spec.file.name}.alarm")
        self._path = spec.own_file("alarm") if warehouse_known else self._beside_file
        self._warehouse = Warehouse(spec.warehouse_path)
        self._unsaved: _State | None = None

    def run_started(self, report: RunReport) -> None:
        """Call it under the warehouse's lock, once the records of killed runs are closed."""
        if not self._notify:
            return
        with self._state() as state:
            earlier = [state.last_run] if state.last_run else []
            for record in RunLog(self._warehouse).read(earlier):
                if not record.ok:
                    self._add_failure(state, record)
            state.last_run = report.run_id
            announces_earlier_run = state.queue and state.queue[-1]["run_id"] in earlier
        # This run may be killed too, so the notice does not wait for its end.
        if announces_earlier_run:
            self.deliver()

    def run_ended(self, report: RunReport) -> str | None:
        """The warning is also added to the report."""
        with self._state() as state:
            if not report.ok:
                self._add_failure(state, report)
            # What went wrong may be among the tables that the run did not select.
            elif state.alarm and not report.unselected:
                state.alarm = None
                state.add(self._notice("recovered", None, report))
        if warning := self.deliver():
            report.warn(warning)
        return warning

    def run_is_late(self, message: str, report: RunReport | None) -> str | None:
        with self._state() as state:
            state.alarm = message
            state.add({**self._notice("late", message, report), "status": "running"})
        return self.deliver()

    def cannot_run(self, error: str, prefect_url: str | None = None, *, daily: bool = False) -> str | None:
        """For an error that no run recorded. With `daily`, one that repeats is announced once a day."""
        with self._state() as state:
            alarm = f"{date.today()} {error}"
            if not (daily and state.alarm == alarm):
                state.alarm = alarm
                state.add(self._notice("failed", error, None, prefect_url))
        return self.deliver()

    def deliver(self) -> str | None:
        if not self._notify:
            return None
        failure = None
        with self._state() as state:
            while state.queue:
                if refusal := _post(self._notify.webhook.get_secret_value(), state.queue[0]):
                    failure = refusal
                    if refusal.status not in _REFUSED:
                        break
                del state.queue[0]
        if failure is None:
            return None
        retry = " It will be sent again." if state.queue else ""
        return f"the notice to `notify.webhook` was not delivered: {failure.cause}. Check its address.{retry}"

    def _add_failure(self, state: _State, report: RunReport) -> None:
        if report.run_id not in state.announced:
            state.announced = [*state.announced, report.run_id][-MOST_QUEUED:]
            state.alarm = report.run_id
            if report.is_complete:
                state.add(self._notice("undelivered", report.error or DIED, report))
            else:
                state.add(self._notice(report.status, report.error, report))

    def _notice(
        self, event: str, error: str | None, report: RunReport | None, prefect_url: str | None = None
    ) -> dict[str, Any]:
        """Slack reads `text` and the switches beside it. The other fields are for programs."""
        run, link = (f" (run {report.run_id})", report.prefect_url) if report else ("", prefect_url)
        left_out = report.left_out() if report else {"failed": [], "skipped": [], "stale": []}
        in_part = event == "partial" or left_out["skipped"]
        lines = [
            f"prepline: {self._spec.name} {_HEADLINES[event]}{run}.",
            "Nothing new was published." if report and report.nothing_new else "",
            *(
                f"{word}: {listing(names, _MOST_NAMES)}"
                for word, names in left_out.items()
                if names and in_part
            ),
            (error or "")[:_LONGEST_ERROR],
            link,
        ]
        tables, deliveries = (report.tables, report.deliveries) if report else ({}, {})
        return {
            "text": html.escape("\n".join(filter(None, lines)), quote=False),
            "mrkdwn": False,
            "unfurl_links": False,
            "unfurl_media": False,
            "event": "failed" if event in ("partial", "undelivered") else event,
            "status": report.status if report else event,
            "pipeline": self._spec.name,
            "run_id": report.run_id if report else None,
            "prefect_url": link,
            **left_out,
            **(
                {"deliveries": {name: each.status for name, each in deliveries.items()}} if deliveries else {}
            ),
            "tables": {name: table.model_dump(include=set(LEDGER)) for name, table in tables.items()},
        }

    @contextmanager
    def _state(self) -> Iterator[_State]:
        """Locked, and saved afterwards. A full disk may be what a notice is about, so it must not stop one."""
        if not (self._notify and self._path):
            yield _State()
            return
        from filelock import FileLock

        with ExitStack() as stack:
            with suppress(OSError):
                stack.enter_context(FileLock(f"{self._path}.lock"))
            state = self._unsaved or _read(self._path)
            if self._beside_file and self._beside_file != self._path and self._beside_file.exists():
                stray = _read(self._beside_file)
                with suppress(OSError):
                    self._beside_file.unlink()
                    state.alarm, state.queue = stray.alarm or state.alarm, [*state.queue, *stray.queue]
            try:
                yield state
            finally:
                self._unsaved = state
                with suppress(OSError):
                    # `serve` writes it without the warehouse's lock.
                    self._warehouse.write(self._path, state.model_dump_json(), f"{self._path.name}.new")
                    self._unsaved = None


def _read(path: Path) -> _State:
    try:
        return _State.model_validate_json(path.read_bytes())
    except OSError:
        return _State()
    except ValueError:
        # A needless notice of recovery is better than a missing one.
        return _State(alarm="unknown")


class _Failure(NamedTuple):
    cause: str
    status: int | None = None


class _NoRedirects(HTTPRedirectHandler):
    """A redirected POST would arrive as a GET without its body."""

    def redirect_request(self, *arguments: object) -> None:
        return None


def _post(address: str, body: dict[str, Any]) -> _Failure | None:
    """Returns why it failed, if it did. The address is a secret, so no library's own message is passed on."""
    asked = waited = 0.0
    for delay in (0, *RETRY_DELAYS):
        pause = max(delay, asked)
        waited += pause
        if waited > LONGEST_WAIT_SECONDS:
            break
        time.sleep(pause)
        try:
            with build_opener(_NoRedirects).open(_request(address, body), timeout=ANSWER_SECONDS):
                return None
        except HTTPError as error:
            with error:
                failure = _Failure(f"it answered with status {error.code}", error.code)
            if error.code < 500 and error.code != 429:
                break
            asked = retry_after(error.headers.get("Retry-After", ""))
        except (OSError, HTTPException, ValueError) as error:
            reason = getattr(error, "reason", error)
            failure, asked = _Failure(f"it did not answer ({type(reason).__name__})"), 0
            if isinstance(reason, TimeoutError):
                # The notice may have arrived anyway, and retrying would hold up the command.
                break
    return failure


def _request(address: str, body: dict[str, Any]) -> Request:
    parts = urlsplit(address)
    account, _, host = parts.netloc.rpartition("@")
    headers = {"Content-Type": "application/json", "User-Agent": "prepline"}
    if account:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(account).encode()).decode()}"
    return Request(parts._replace(netloc=host).geturl(), json.dumps(body).encode(), headers)
