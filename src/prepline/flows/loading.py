"""The flow of one load, and its parameters."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import httpx
from prefect import Flow, State, flow, get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import Abort, ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Completed, Failed
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from prepline.errors import Blocked, PreplineError, RunCancelled, UsageError, error_text, listing, suggest
from prepline.flows import artifacts
from prepline.flows.connection import link_to, prefect_server, server_error
from prepline.flows.server import ServerError, is_private
from prepline.flows.states import (
    EXPIRES,
    any_cancelled,
    correcting_task_states,
    delete_old_runs,
    noting_flow_run,
    watching_for_cancellation,
)
from prepline.report import RunReport
from prepline.runner.declaration import announcing_errors, load_pipeline, verify_pipeline
from prepline.runner.run import Options, Run
from prepline.spec.pipeline import PipelineSpec
from prepline.tasks.stages import TaskRuns, perform, working_on
from prepline.variables import Value

# Whatever Prefect's settings say: a second try needs a new `Run`, and results would be stored as pickles.
_FLOW_OPTIONS: dict[str, Any] = {"retries": 0, "persist_result": False}


class Parameters(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    dry_run: bool = Field(default=False, description="Do everything but publish.")
    refit: bool = Field(default=False, description="Learn again, also for incremental loads.")
    keep_going: bool = Field(default=False, description="Publish every branch that passed.")
    select: list[str] | str | None = Field(default=None, description="Only these tables, such as orders+.")
    vars: dict[str, Value] | None = Field(default=None, description="Values for the file's `vars`.")


def run_options(*, dry_run: bool, refit: bool, keep_going: bool, select: list[str] | str | None) -> Options:
    # A field that is left empty in Prefect's form selects everything.
    selectors = [select] if select and isinstance(select, str) else list(select or ())
    return Options(dry_run=dry_run, refit=refit, keep_going=keep_going, select=selectors)


def served_run(file: str, given: Mapping[str, Any]) -> Run:
    """Only declared variables may be set, so that the server cannot replace a value from the environment."""
    try:
        parameters = Parameters.model_validate(given)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        if name not in Parameters.model_fields:
            raise UsageError(
                f"there is no parameter {name!r}. {suggest(name, Parameters.model_fields)}"
            ) from None
        forms = {"select": "a list of names", "vars": "a mapping of names to texts, numbers, true or false"}
        raise UsageError(f"the parameter `{name}` must be {forms.get(name, 'true or false')}.") from None
    if parameters.vars:
        declared = load_pipeline(file, PipelineSpec, judge_checks=False).vars
        if unknown := [name for name in parameters.vars if name not in declared]:
            raise UsageError(
                f"the parameter `vars` sets {unknown[0]!r}, which the file's `vars` do not declare. "
                f"{suggest(unknown[0], declared)}"
            )
    spec = load_pipeline(file, PipelineSpec, overrides=parameters.vars)
    return Run(spec, run_options(**parameters.model_dump(exclude={"vars"})))


@flow(name="prepline", **_FLOW_OPTIONS)
def load(
    file: str,
    dry_run: bool = False,
    refit: bool = False,
    select: list[str] | str | None = None,
    vars: dict[str, Value] | None = None,
    keep_going: bool = False,
) -> State[Any]:
    """One load of a prepline pipeline file. Called, it returns the run's report or raises its error."""

    def work() -> RunReport:
        with announcing_errors(Path(file), get_run_logger().warning, silent=dry_run):
            options = run_options(dry_run=dry_run, refit=refit, keep_going=keep_going, select=select)
            run = Run(load_pipeline(file, PipelineSpec, overrides=vars), options)
        return drive(run)

    return _outcome(work)


def run_in_flow(run: Run) -> RunReport:
    """Perform the run in a flow that is named after its pipeline. Inside another flow, that is a subflow."""
    errors: list[Exception] = []

    def work() -> RunReport:
        try:
            return drive(run)
        except Exception as error:
            errors.append(error)
            raise

    try:
        with prefect_server():
            pipeline_flow(flow_name(run.spec), work)(return_state=True)
    except (ServerError, httpx.HTTPError) as error:
        if run.report.status == "running":
            # Opened only to be recorded and announced, like any other run that fails.
            with run.open():
                raise error if isinstance(error, ServerError) else server_error(error) from None
        run.report.warn("the Prefect server stopped answering, so it may still show this run as running.")
    if errors:
        raise errors[0]
    if not run.report.ok:
        with run.open():
            raise PreplineError("Prefect did not start the run. See the flow run's state there.")
    return run.report


@contextmanager
def open_run(
    pipeline: PipelineSpec,
    *,
    dry_run: bool = False,
    refit: bool = False,
    select: list[str] | str | None = None,
    vars: Mapping[str, Any] | None = None,
    keep_going: bool = False,
) -> Iterator[Run]:
    """Within your own flow: hold the warehouse while you call `prepline.tasks`, and attach the artifacts."""
    if vars:
        overrides, file = {**pipeline.overrides, **vars}, pipeline.file
        pipeline = (
            load_pipeline(file, type(pipeline), overrides=overrides)
            if file
            else pipeline.with_vars(overrides)
        )
    if pipeline.file is None:
        verify_pipeline(pipeline)
    options = run_options(dry_run=dry_run, refit=refit, keep_going=keep_going, select=select)
    try:
        with _opened(Run(pipeline, options), merging=False) as run:
            yield run
    except RunCancelled as error:
        # Any other exception would make Prefect replace the state with `Failed`.
        _force(Cancelled(message=str(error)))
        raise Abort(str(error)) from None


def pipeline_flow(name: str, work: Callable[[], RunReport]) -> Flow[[], State[Any]]:
    def pipeline() -> State[Any]:
        # The caller has the report, and Prefect would walk all of it in search of futures.
        return _outcome(work, with_report=False)

    # No result is stored. Without a place for results, Prefect would first ask the server for one.
    results = get_current_settings().results.local_storage_path
    return Flow(pipeline, name=name, validate_parameters=False, result_storage=results, **_FLOW_OPTIONS)


def flow_name(spec: PipelineSpec) -> str:
    """Prefect refuses these characters."""
    return re.sub("[/%&<>]", "-", spec.name)


def _outcome(work: Callable[[], RunReport], *, with_report: bool = True) -> State[Any]:
    """An error that left the flow would be pickled to Prefect's storage, failing rows and all."""
    state: State[Any]
    try:
        report = work()
        message = with_warnings(f"{report.status}, run {report.run_id}", report)
        state = Completed(message=message, data=report if with_report else None)
    except Exception as error:  # noqa: BLE001  (the state carries it to the caller)
        ended = error.report if isinstance(error, PreplineError) else None
        message = with_warnings("\n".join([_without_rows(error), *_left_out(ended)]), ended)
        state = (Cancelled if isinstance(error, RunCancelled) else Failed)(message=message, data=error)
        if isinstance(error, Blocked):
            # A state's event has the state's name, and automations wait for `prefect.flow-run.Failed`.
            _force(state)
            return Failed(name="Blocked", message=message, data=error)
    # A cancellation may have come too late, and Prefect would keep the run in `Cancelling`.
    if not _on_private_server() and any_cancelled([str(_current()[1].id)]):
        _force(state)
    return state


def _force(state: State[Any]) -> None:
    client, flow_run = _current()
    with suppress(httpx.HTTPError, ObjectNotFound):
        client.set_flow_run_state(flow_run.id, State(type=state.type, message=state.message), force=True)


def _without_rows(error: BaseException) -> str:
    return error_text(error.redacted() if isinstance(error, PreplineError) else error)


def _left_out(report: RunReport | None) -> Iterator[str]:
    if report and report.status == "partial":
        yield f"partial, run {report.run_id}"
    if report and (report.skipped or report.status == "partial"):
        yield from (f"{word}: {listing(names, 50)}" for word, names in report.left_out().items() if names)


def with_warnings(message: str, report: RunReport | None) -> str:
    return "\nwarning: ".join([message, *(report.warnings[-20:] if report else [])])


def drive(run: Run) -> RunReport:
    """In a flow run that is prepline's own."""
    client, flow_run = _current()
    # A subflow's run belongs to the history of the user's flow.
    expires = _on_private_server() and flow_run.parent_task_run_id is None

    def name_flow_run() -> None:
        if flow_run.name != run.report.run_id:
            flow_run.name = run.report.run_id
            tags = [*flow_run.tags, EXPIRES] if expires else None
            with suppress(httpx.HTTPError):
                client.update_flow_run(flow_run.id, name=flow_run.name, tags=tags)

    try:
        with _opened(run, merging=True):
            # A run takes its id once it has the warehouse's lock.
            name_flow_run()
            run.perform_all(perform)
    finally:
        name_flow_run()
        if expires:
            with suppress(httpx.HTTPError, ObjectNotFound):
                delete_old_runs(client, flow_run.flow_id)
    return run.report


@contextmanager
def _opened(run: Run, *, merging: bool) -> Iterator[Run]:
    client, flow_run = _current()
    # Nobody else can reach the private server, to open a link or to cancel a run.
    private = _on_private_server()
    if not private:
        run.report.link_to_prefect(link_to(flow_run.id))
    cause = None
    try:
        watching = nullcontext(lambda: None) if private else watching_for_cancellation(run.cancellation)
        with watching as look_for_cancellation:
            tasks = TaskRuns(run, look_for_cancellation, merging=merging)
            with (
                correcting_task_states(client, tasks),
                run.open(),
                noting_flow_run(run.session.warehouse, client, flow_run.id),
                working_on(tasks),
            ):
                yield run
    except PreplineError as error:
        cause = _without_rows(error)
        raise
    finally:
        try:
            artifacts.attach(
                run.report.model_copy(update={"error": cause or run.report.error}), client, flow_run.id
            )
        except httpx.HTTPError:
            run.report.warn("the Prefect server did not take this run's artifacts.")


def _current() -> tuple[SyncPrefectClient, FlowRun]:
    context = FlowRunContext.get()
    if context is None or context.flow_run is None:
        raise UsageError("`open_run` needs a Prefect flow. Call it in a function that has `@flow`.")
    assert isinstance(context.client, SyncPrefectClient)
    return context.client, context.flow_run


def _on_private_server() -> bool:
    api_url = get_current_settings().api.url
    return not api_url or is_private(api_url)
