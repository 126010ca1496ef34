"""A served pipeline as a Prefect deployment, and the flow runs that wait their turn there."""

import socket
from collections.abc import Collection
from datetime import UTC, datetime

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import FlowRunResponse, SetStateStatus
from prefect.client.schemas.schedules import CronSchedule
from prefect.states import Cancelled, Pending, Scheduled

from prepline.flows.loading import Parameters, flow_name
from prepline.flows.states import UNFINISHED
from prepline.plain import fingerprint
from prepline.spec.pipeline import PipelineSpec
from prepline.spec.schedule import Schedule

_TICK = "prepline tick"


def prefect_schedule(schedule: Schedule) -> CronSchedule:
    """For the UI's upcoming runs and its pause switch. Prefect misreads some ranges, so it gets plain lists."""
    times = schedule.parsed(datetime.now(UTC))
    days = _listed({"L" if day == times.LAST else day for day in times.days}, range(1, 32))
    weekdays = _listed(
        {day % 7 if isinstance(day, int) else f"{day[0] % 7}#{day[1]}" for day in times.weekdays}, range(7)
    )
    if not times.day_and and "*" in (days, weekdays):
        days = weekdays = "*"
    minutes, hours = _listed(times.minutes, range(60)), _listed(times.hours, range(24))
    fields = [minutes, hours, days, _listed(times.months, range(1, 13)), weekdays]
    if times.seconds != {0}:
        fields.append(_listed(times.seconds, range(60)))
    either_day = not times.day_and or "*" in (days, weekdays)
    return CronSchedule(cron=" ".join(fields), timezone=schedule.timezone, day_or=either_day)


def _listed(values: Collection[object], every: range) -> str:
    if all(value in values for value in every):
        return "*"
    return ",".join(sorted(map(str, values), key=lambda value: value.zfill(2)))


class Deployment:
    def __init__(
        self, client: SyncPrefectClient, spec: PipelineSpec, tags: Collection[str], keep_going: bool
    ) -> None:
        """Creates or updates it. A schedule that was paused in the UI stays paused."""
        schedules = [prefect_schedule(spec.schedule)] if spec.schedule else []
        self.client, self.flow = client, client.create_flow_from_name(flow_name(spec))
        self.id = client.create_deployment(
            flow_id=self.flow,
            # Many projects and machines have a `pipeline.yaml`, and may share a server.
            name=f"serve-{fingerprint([socket.gethostname(), spec.warehouse_path, spec.identity])[:8]}",
            description=f"Run by `prepline serve` on {socket.gethostname()}.",
            schedules=[
                DeploymentScheduleCreate(schedule=schedule, slug="schedule") for schedule in schedules
            ],
            parameters={"keep_going": keep_going},
            parameter_openapi_schema=Parameters.model_json_schema(),
            tags=list(tags),
            paused=False,
        )
        self._claiming: FlowRunResponse | None = None

    def unfinished(self) -> list[FlowRun]:
        return self._runs(FlowRunFilter(state=UNFINISHED))

    def has_run_for(self, tick: datetime) -> bool:
        """In any state: a tick that was cancelled in advance stays cancelled."""
        return bool(self._runs(FlowRunFilter(expected_start_time={"after_": tick, "before_": tick})))

    def add_run_for(self, tick: datetime) -> None:
        self.client.create_flow_run_from_deployment(
            self.id, state=Scheduled(scheduled_time=tick), idempotency_key=f"{_TICK} {self.id} {tick}"
        )

    def is_paused(self) -> bool:
        deployment = self.client.read_deployment(self.id)
        return deployment.paused or not any(schedule.active for schedule in deployment.schedules)

    def due(self) -> FlowRunResponse | None:
        """The next run to start. Of several overdue ticks only the last runs, since it loads everything."""
        runs = self.client.get_scheduled_flow_runs_for_deployments([self.id], datetime.now(UTC))
        ticks = [run for run in runs if run.auto_scheduled or (run.idempotency_key or "").startswith(_TICK)]
        for run in ticks[:-1]:
            cause = "a later tick took its place."
            self.client.set_flow_run_state(run.id, Cancelled(name="Skipped", message=cause), force=True)
        return self._claiming or next((run for run in runs if run not in ticks[:-1]), None)

    def claim(self, run: FlowRunResponse) -> bool:
        """Returns False if it was cancelled meanwhile. If the answer is lost, `due` gives the same run again."""
        self._claiming = run
        state = self.client.read_flow_run(run.id).state
        claimed = state is not None and state.is_pending()
        if state and state.is_scheduled():
            claimed = self.client.set_flow_run_state(run.id, Pending()).status == SetStateStatus.ACCEPT
        self._claiming = None
        return claimed

    def pause(self) -> None:
        self.client.pause_deployment(self.id)

    def _runs(self, wanted: FlowRunFilter) -> list[FlowRun]:
        return self.client.read_flow_runs(
            deployment_filter=DeploymentFilter(id={"any_": [self.id]}), flow_run_filter=wanted
        )
