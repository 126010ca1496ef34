"""The process of a run that `prepline.flows.scheduled` starts."""

import gc
import signal
import sys
from contextlib import suppress
from uuid import UUID

from prepline.engines.interrupts import interrupt_queries_on_signals
from prepline.flows.children import end_with_parent

# The exit status of a run that came far enough to record and announce its own outcome.
REPORTED = 0
# Its server may have died with the parent, and is not waited for longer than this.
_LAST_SECONDS = 5


def main(file: str, flow_run: str) -> int:
    end_with_parent(_LAST_SECONDS)
    gc.set_threshold(200_000, 50, 100)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    interrupt_queries_on_signals()
    import httpx
    from prefect import get_client
    from prefect.exceptions import PrefectSignal
    from prefect.flow_engine import run_flow

    from prepline.flows.connection import prefect_server
    from prepline.flows.loading import drive, pipeline_flow, served_run
    from prepline.flows.server import ServerError
    from prepline.runner.run import Run

    runs: list[Run] = []

    def prepare() -> Run:
        runs.append(served_run(file, planned.parameters))
        return runs[0]

    with (
        suppress(KeyboardInterrupt, PrefectSignal, ServerError, httpx.HTTPError),
        prefect_server(),
        get_client(sync_client=True) as client,
    ):
        planned = client.read_flow_run(UUID(flow_run))
        flow = pipeline_flow(client.read_flow(planned.flow_id).name, lambda: drive(prepare()))
        run_flow(flow, planned.model_copy(update={"parameters": {}}), return_type="state")
    return REPORTED if runs and runs[0].report.status != "running" else 1


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        sys.exit(main(*sys.argv[1:]))
    sys.exit(1)
