"""One run of a served pipeline, in a process of its own: each starts with fresh memory and today's file."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from prefect.client.schemas.responses import FlowRunResponse
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Completed, Failed

from prepline.flows import children
from prepline.flows.deployments import Deployment
from prepline.flows.run_process import REPORTED
from prepline.flows.served import ServedPipeline
from prepline.flows.states import is_cancelled, mark_crashed
from prepline.warehouse.records import DIED

# A run is late once it has lasted this many times as long as any recent run, and at least the time below.
_LATE_FACTOR = 3
LATE_SECONDS, LATE_SECONDS_IF_A_TICK_WAITS = 3600, 60
# A cancelled run stops by itself. After this long it gets SIGTERM.
_CANCELLING_SECONDS = 15


class ScheduledRun:
    def __init__(
        self,
        pipeline: ServedPipeline,
        deployment: Deployment,
        run: FlowRunResponse,
        settings: Mapping[str, str],
    ) -> None:
        self.pipeline, self.deployment, self.id = pipeline, deployment, run.id
        self._dry_run = run.parameters.get("dry_run") is True
        self._started = datetime.now(UTC)
        self._usual_seconds = max((load.seconds for load in pipeline.recent_loads()), default=0)
        self._told_late: set[ServedPipeline] = set()
        self._stop_at: float | None = None
        self._process = children.start(
            "prepline.flows.run_process", pipeline.spec.file, run.id, settings=settings
        )

    def announce_if_late(self, to: ServedPipeline) -> None:
        """`to` is this run's pipeline, or another that shares its warehouse."""
        now, tick = datetime.now(UTC), to.next_tick(self._started)
        waits, own = tick is not None and tick <= now, to is self.pipeline
        seconds = (now - self._started).total_seconds()
        least = LATE_SECONDS_IF_A_TICK_WAITS if waits else LATE_SECONDS
        if to in self._told_late or seconds < max(least, _LATE_FACTOR * self._usual_seconds):
            return
        if (waits or (own and not self._dry_run)) and self._process.poll() is None:
            self._told_late.add(to)
            message = (
                f"a run of {self.pipeline.spec.name} has lasted {timedelta(seconds=int(seconds))}, and later "
                "ticks wait until it ends. If it hangs, cancel it in Prefect's UI."
            )
            record = self.pipeline.record_of(self.id)
            to.say(f"Late: {message}")
            to.notify(lambda notifier: notifier.run_is_late(message, record))

    def outcome(self) -> str | None:
        """How it ended, once it has."""
        client = self.deployment.client
        ended = self._process.poll() is not None
        try:
            state = client.read_flow_run(self.id).state
        except ObjectNotFound:
            self.stop()
            return "Deleted in Prefect"
        assert state
        if is_cancelled(state):
            self._stop_at = self._stop_at or time.monotonic() + _CANCELLING_SECONDS
            ended = ended or time.monotonic() > self._stop_at
        if not ended:
            return None
        self.stop()
        if is_cancelled(state):
            client.set_flow_run_state(self.id, Cancelled(message=state.message), force=True)
            return "Cancelled"
        name, message = state.name, state.message or ""
        if not state.is_final():
            if (record := self.pipeline.record_of(self.id)) and record.status != "running":
                # The server was away when the run ended.
                message = f"{record.status}, run {record.run_id}"
                state = (Completed if record.ok else Failed)(message=message)
                name = state.name
                client.set_flow_run_state(self.id, state, force=True)
            else:
                name, message = "Crashed", DIED
                if self._process.returncode == -9:
                    message += " It was killed, perhaps for lack of memory: set or lower `memory_limit`."
                mark_crashed(client, self.id, message)
        if self._process.returncode != REPORTED and not self._dry_run:
            self.pipeline.announce_crash(self.id, message)
        return f"{name}: {message}"

    def stop(self) -> None:
        children.stop(self._process)
