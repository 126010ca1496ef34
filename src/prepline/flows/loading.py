"""The flow of one load."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import httpx
from prefect import Flow, State, flow
from prefect.context import FlowRunContext
from prefect.settings import get_current_settings
from prefect.states import Completed, Failed
from prefect.utilities.urls import url_for

from prepline.errors import Blocked, PreplineError, UsageError
from prepline.flows import artifacts
from prepline.flows.connection import prefect_server, unusable, without_account
from prepline.flows.crashes import leaving_a_trace
from prepline.flows.server import ServerError, is_private
from prepline.report import RunReport
from prepline.runner.declaration import load_pipeline, verify_pipeline
from prepline.runner.run import Options, Run
from prepline.spec.pipeline import PipelineSpec
from prepline.tasks.stages import perform, working_on

# Whatever Prefect's settings say: a second try needs a new `Run`, and results would be stored as pickles.
_FLOW_OPTIONS: dict[str, Any] = {"retries": 0, "persist_result": False}


@flow(name="prepline", **_FLOW_OPTIONS)
def load(file: str, dry_run: bool = False, refit: bool = False) -> State[Any]:
    """One load of a prepline pipeline file. Called, it gives the run's report or raises the run's fault."""
    return _outcome(lambda: drive(Run(load_pipeline(file, PipelineSpec), Options(dry_run, refit))))


def run_in_flow(run: Run) -> RunReport:
    """Perform the run in a flow that is named after its pipeline. Inside another flow, that is a subflow."""
    faults: list[Exception] = []

    def work() -> RunReport:
        try:
            return drive(run)
        except Exception as fault:
            faults.append(fault)
            raise

    try:
        with prefect_server():
            pipeline_flow(flow_name(run.spec), work)(return_state=True)
    except (ServerError, httpx.HTTPError) as error:
        if run.report.status == "running":
            # Opened only to be recorded and announced, like any other run that fails.
            with run.open():
                raise error if isinstance(error, ServerError) else unusable(error) from None
        run.report.warn("the Prefect server stopped answering, so it may still show this run as running.")
    if faults:
        raise faults[0]
    if not run.report.ok:
        raise PreplineError("Prefect did not start the run. See the flow run's state there.")
    return run.report


@contextmanager
def open_run(pipeline: PipelineSpec, *, dry_run: bool = False, refit: bool = False) -> Iterator[Run]:
    """Within your own flow: hold the warehouse while you call `prepline.tasks`, and attach the artifacts."""
    if pipeline.file is None:
        verify_pipeline(pipeline)
    with _opened(Run(pipeline, Options(dry_run, refit))) as run:
        yield run


def pipeline_flow(name: str, work: Callable[[], RunReport]) -> Flow[[], State[Any]]:
    def pipeline() -> State[Any]:
        return _outcome(work)

    return Flow(pipeline, name=name, validate_parameters=False, **_FLOW_OPTIONS)


def flow_name(spec: PipelineSpec) -> str:
    """Prefect refuses these characters."""
    return re.sub("[/%&<>]", "-", spec.name)


def _outcome(work: Callable[[], RunReport]) -> State[Any]:
    """A fault that left the flow would be pickled to Prefect's storage, failing rows and all."""
    try:
        report = work()
    except Exception as fault:  # noqa: BLE001  (the state carries it to the caller)
        ended = getattr(fault, "report", None)
        cause = str(fault) if isinstance(fault, PreplineError) else f"{type(fault).__name__}: {fault}"
        name = "Blocked" if isinstance(fault, Blocked) else "Failed"
        return Failed(name=name, message=with_warnings(cause, ended), data=fault)
    return Completed(message=with_warnings(f"{report.status}, run {report.run_id}", report), data=report)


def with_warnings(message: str, report: RunReport | None) -> str:
    return "\nwarning: ".join([message, *(report.warnings[-20:] if report else [])])


def drive(run: Run) -> RunReport:
    with _opened(run):
        for unit in run.units():
            perform(unit)
    return run.report


@contextmanager
def _opened(run: Run) -> Iterator[Run]:
    context = FlowRunContext.get()
    if context is None or context.flow_run is None:
        raise UsageError("`open_run` needs a Prefect flow. Call it in a function that has `@flow`.")
    api_url = get_current_settings().api.url
    if api_url and not is_private(api_url):
        run.report.prefect_url = without_account(url_for(context.flow_run))
    try:
        with run.open(), leaving_a_trace(run.session.warehouse, context), working_on(run):
            yield run
    finally:
        try:
            artifacts.attach(run.report, context)
        except httpx.HTTPError:
            run.report.warn("the Prefect server did not take this run's artifacts.")
