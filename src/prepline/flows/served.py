"""One pipeline file under `prepline serve`: its lock, its ticks, its edits and its notices."""

from collections.abc import Callable, Collection
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

from filelock import BaseFileLock, FileLock, Timeout
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import ObjectNotFound

from prepline.errors import AlreadyServed, PreplineError, error_text
from prepline.flows.connection import link_to
from prepline.flows.deployments import Deployment
from prepline.flows.states import mark_crashed
from prepline.notices import Notifier
from prepline.report import RunReport
from prepline.runner.declaration import load_pipeline
from prepline.spec.document import Document, modification_times
from prepline.spec.pipeline import PipelineSpec
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.records import DIED, RunLog

_RECENT_RUNS = 50


@dataclass(frozen=True)
class Console:
    say: Callable[[str], None]
    sender: Executor
    """Sends the notices in order, so that a slow webhook holds up no run."""


class ServedPipeline:
    def __init__(
        self, spec: PipelineSpec, started: datetime, console: Console, keep_going: bool = False
    ) -> None:
        self.spec, self._console, self._keep_going = spec, console, keep_going
        self._lock = _locked(spec)
        self._globs: list[str] = []
        self._loaded: object = None
        self._load_error: str | None = None
        self._registered: Deployment | None = None
        self._outdated = self._checked_for_crashes = False
        # The ticks up to this time have their flow runs. It is kept, so that later ticks are made up for.
        self._planned_until = started
        with suppress(OSError, ValueError):
            saved = datetime.fromisoformat(spec.own_file("planned").read_text())
            self._planned_until = min(saved, started)
        self._save()

    def deployment(self, client: SyncPrefectClient, tags: Collection[str]) -> Deployment:
        """On first use it also closes the runs that an earlier `serve` left unfinished."""
        if self._registered is None or self._outdated:
            earlier, current = self._registered, Deployment(client, self.spec, tags, self._keep_going)
            if earlier and earlier.id != current.id:
                with suppress(ObjectNotFound):
                    earlier.pause()
            self._registered, self._outdated = current, False
        if not self._checked_for_crashes:
            for left in self._registered.unfinished():
                if left.parameters.get("dry_run") is not True:
                    self.announce_crash(left.id, DIED)
                mark_crashed(client, left.id)
            self._checked_for_crashes = True
        return self._registered

    def register_again(self) -> None:
        self._outdated = True

    def plan(self, deployment: Deployment) -> None:
        """Give the ticks that have come a flow run. Prefect plans none for the past, or for a repeated hour."""
        now = datetime.now(UTC)
        while (tick := self.next_tick(self._planned_until)) and tick <= now:
            if deployment.has_run_for(tick):
                self._planned_until = tick
                continue
            if deployment.is_paused():
                self.say("Skipped: the schedule is paused in Prefect.")
            else:
                # One run makes up for all the ticks until now.
                deployment.add_run_for(tick)
            break
        self._planned_until = now
        self._save()

    def next_tick(self, after: datetime) -> datetime | None:
        return self.spec.schedule.next_tick(after) if self.spec.schedule else None

    def reload(self) -> None:
        """Follow an edit. While the file is broken, the last schedule is kept, so that its runs fail visibly."""
        assert self.spec.file
        try:
            if (version := self._version()) == self._loaded:
                return
            self._loaded = version
            self._globs = Document.read(self.spec.file).globs()
            # An edit may have named other files. The text is still the one from before they were looked up.
            self._loaded = version[0], self._version()[1]
            self._switch_to(load_pipeline(self.spec.file, PipelineSpec, judge_checks=False))
            self._load_error = None
        except (PreplineError, OSError) as error:
            if self._load_error != error_text(error):
                self._load_error = error_text(error)
                self.say(f"The schedule stays as it was. {self._load_error}")

    def retry_loading(self) -> None:
        """The error may have been in another file, such as a plugin."""
        if self._load_error:
            self._loaded = None

    def recent_loads(self) -> list[RunReport]:
        """Its latest good runs of all tables. A run of a few says nothing about how long a load takes."""
        runs = RunLog(Warehouse(self.spec.warehouse_path)).heads()
        loads = [run for run in runs if run.identity == self.spec.identity and not run.unselected]
        return [run for run in loads if run.is_complete or run.status == "partial"][-_RECENT_RUNS:]

    def recent_runs(self) -> list[RunReport]:
        return RunLog(Warehouse(self.spec.warehouse_path)).heads(_RECENT_RUNS)

    def record_of(self, flow_run: UUID) -> RunReport | None:
        """None until the run has the warehouse's lock."""
        runs = reversed(self.recent_runs())
        return next((run for run in runs if (run.prefect_url or "").endswith(str(flow_run))), None)

    def announce_crash(self, flow_run: UUID, message: str) -> None:
        record, link = self.record_of(flow_run), link_to(flow_run)
        if record is None:
            self.notify(lambda notifier: notifier.cannot_run(message, link))
        elif not record.ok:
            crashed = record.model_copy(update={"status": "failed", "error": message})
            ended = crashed if record.status == "running" else record
            self.notify(lambda notifier: notifier.run_ended(ended))

    def notify(self, send: Callable[[Notifier], str | None]) -> None:
        def work(notifier: Notifier) -> None:
            if warning := send(notifier):
                self.say(f"warning: {warning}")

        self._console.sender.submit(work, Notifier(self.spec))

    def say(self, message: str) -> None:
        self._console.say(f"{self.spec.name}: {message}")

    def pause(self) -> None:
        """Prefect would go on planning runs that nobody takes."""
        if self._registered:
            self._registered.pause()

    def close(self) -> None:
        self._lock.release()

    def _version(self) -> tuple[bytes, dict[str, int]]:
        """The pipeline file's text, and the time of each file that it includes or takes a query from."""
        assert self.spec.file
        return self.spec.file.read_bytes(), modification_times(self._globs)

    def _switch_to(self, spec: PipelineSpec) -> None:
        moved = spec.own_file("serve") != Path(self._lock.lock_file)
        if moved:
            lock, self._lock = self._lock, _locked(spec)
            lock.release()
        if moved or spec.schedule != self.spec.schedule:
            self.register_again()
            self.say(f"The schedule is now {spec.schedule or 'off'}.")
        self.spec = spec

    def _save(self) -> None:
        with suppress(OSError):
            self.spec.own_file("planned").write_text(self._planned_until.isoformat())


def _locked(spec: PipelineSpec) -> BaseFileLock:
    lock = FileLock(spec.own_file("serve"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise AlreadyServed(
            f"{spec.file} is being served already. Stop that `prepline serve` first."
        ) from None
    return lock
