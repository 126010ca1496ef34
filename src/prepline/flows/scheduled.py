"""One run of a served pipeline, in a process of its own: each starts with fresh memory and today's file."""

import subprocess
from dataclasses import dataclass
from typing import Self
from uuid import UUID

from prefect.client.schemas.responses import FlowRunResponse
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelled

from prepline.flows import children
from prepline.flows.crashes import mark_crashed
from prepline.flows.deployments import SWITCHES, Deployment
from prepline.flows.loading import with_warnings
from prepline.flows.run_process import REPORTED
from prepline.runner.notify import announce
from prepline.runner.run import Run
from prepline.warehouse.records import DIED


@dataclass
class ScheduledRun:
    deployment: Deployment
    id: UUID
    process: subprocess.Popen[bytes]
    dry_run: bool

    @classmethod
    def start(cls, deployment: Deployment, run: FlowRunResponse) -> Self:
        switches = [name for name in SWITCHES if run.parameters.get(name) is True]
        process = children.start(
            "prepline.flows.run_process",
            deployment.spec.file,
            run.id,
            *switches,
            settings=get_current_settings().to_environment_variables(exclude_unset=True),
        )
        return cls(deployment, run.id, process, "dry_run" in switches)

    def outcome(self) -> str | None:
        """How it ended, once it has. A run that was cancelled in Prefect is stopped here."""
        client = self.deployment.client
        ended = self.process.poll() is not None
        try:
            state = client.read_flow_run(self.id).state
        except ObjectNotFound:
            self.stop()
            return "Deleted in Prefect"
        assert state
        if state.is_cancelling() or state.is_cancelled():
            self.stop()
            client.set_flow_run_state(self.id, Cancelled(), force=True)
            return "Cancelled"
        if not ended:
            return None
        self.stop()
        name, message = state.name, state.message
        if not state.is_final():
            name, message = "Crashed", DIED
            if self.process.returncode == -9:
                message += " It was killed, perhaps for lack of memory: set or lower `memory_limit`."
            mark_crashed(client, self.id, message)
        if self.process.returncode != REPORTED and not state.is_completed() and not self.dry_run:
            report = Run(self.deployment.spec).report
            report.status, report.error = "failed", message
            announce(self.deployment.spec, report)
            message = with_warnings(message or "", report)
        return f"{name}: {message}"

    def stop(self) -> None:
        children.stop(self.process)
