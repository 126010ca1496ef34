"""A pipeline's schedule as a Prefect deployment, and the runs that Prefect plans from it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from typing import Self
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.responses import FlowRunResponse, SetStateStatus
from prefect.client.schemas.schedules import CronSchedule
from prefect.states import Cancelled, Pending

from prepline.flows.crashes import UNFINISHED, mark_crashed
from prepline.flows.loading import flow_name
from prepline.spec.pipeline import PipelineSpec
from prepline.spec.schedule import Schedule

# What may be set for a run that is started from Prefect's UI. The file is not among them.
SWITCHES = ("dry_run", "refit")


def prefect_schedule(schedule: Schedule) -> CronSchedule:
    return CronSchedule(cron=schedule.cron, timezone=schedule.timezone)


@dataclass(frozen=True)
class Deployment:
    client: SyncPrefectClient
    spec: PipelineSpec
    id: UUID

    @classmethod
    def register(cls, client: SyncPrefectClient, spec: PipelineSpec) -> Self:
        """Also closes the runs that an earlier `serve` left unfinished."""
        assert spec.schedule
        switches = {name: {"type": "boolean", "title": name, "default": False} for name in SWITCHES}
        found = client.create_deployment(
            flow_id=client.create_flow_from_name(flow_name(spec)),
            # Many projects have a `pipeline.yaml`, and may share a server.
            name=f"serve-{sha256(bytes(spec.warehouse_path)).hexdigest()[:8]}",
            description="Run by `prepline serve`.",
            schedules=[DeploymentScheduleCreate(schedule=prefect_schedule(spec.schedule), active=True)],
            parameter_openapi_schema={"type": "object", "title": "Parameters", "properties": switches},
            tags=["prepline"],
            paused=False,
        )
        for left in client.read_flow_runs(
            deployment_filter=DeploymentFilter(id={"any_": [found]}),
            flow_run_filter=FlowRunFilter(state=UNFINISHED),
        ):
            mark_crashed(client, left.id)
        return cls(client, spec, found)

    def due(self) -> FlowRunResponse | None:
        """The run whose turn it is. Of overdue ticks only the last counts, as it loads all there is."""
        runs = self.client.get_scheduled_flow_runs_for_deployments([self.id], datetime.now(UTC))
        overtaken = [run for run in runs if run.auto_scheduled][:-1]
        for run in overtaken:
            cause = "a later tick took its place."
            self.client.set_flow_run_state(run.id, Cancelled(name="Skipped", message=cause), force=True)
        return next((run for run in runs if run not in overtaken), None)

    def claim(self, run: FlowRunResponse) -> bool:
        """Not if it was cancelled or taken meanwhile."""
        return self.client.set_flow_run_state(run.id, Pending()).status == SetStateStatus.ACCEPT

    def pause(self) -> None:
        self.client.pause_deployment(self.id)
