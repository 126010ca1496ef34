"""The commands that load data, `run` and `serve`, with their progress display."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prepline.cli.options import File, Select, Variables, overrides_of
from prepline.cli.output import printable, say, use_timestamps, warn
from prepline.errors import AlreadyServed, UsageError, error_text
from prepline.imports import without_collecting

if TYPE_CHECKING:
    from prepline.report import RunReport


def run(
    file: File,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Do everything but publish.")] = False,
    refit: Annotated[bool, typer.Option("--refit", help="Learn again, also for incremental loads.")] = False,
    direct: Annotated[bool, typer.Option("--direct", help="Run the same stages without Prefect.")] = False,
    engine: Annotated[
        str | None, typer.Option("--engine", help="duckdb or spark, in place of the file's `engine`.")
    ] = None,
    select: Select = None,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Publish every branch that passed, also if another did not.")
    ] = False,
    reload: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE", help="Read this source again, as for a backfill.")
    ] = None,
    first: Annotated[
        str | None, typer.Option("--from", metavar="X", help="For --reload: the cursor's first value.")
    ] = None,
    last: Annotated[
        str | None, typer.Option("--to", metavar="Y", help="For --reload: the cursor's last value.")
    ] = None,
    variables: Variables = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only warnings and errors.")] = False,
) -> None:
    """Run one load."""
    if not sys.stderr.isatty():
        use_timestamps()
    if (first or last) and not reload:
        raise UsageError("`--from` and `--to` need `--reload SOURCE`.")
    if not direct:
        from prepline.flows.server import start_early

        _keep_prefect_quiet()
        start_early()
    _end_cleanly_on_sigterm()
    with _progress(quiet) as show:
        with without_collecting(freeze=True):
            from prepline.runner.declaration import announcing_errors, load_pipeline
            from prepline.runner.run import Options, Run, drive
            from prepline.spec.pipeline import PipelineSpec
            from prepline.state.context import Range

            with announcing_errors(file, warn, silent=dry_run):
                spec = load_pipeline(file, PipelineSpec, overrides=overrides_of(variables))
                reloads = dict.fromkeys(reload or (), Range(first, last))
                load = Run(spec, Options(dry_run, refit, show, engine, select or (), keep_going, reloads))
            if not direct:
                from prepline.flows import run_in_flow
        try:
            if direct:
                drive(load)
            else:
                run_in_flow(load)
        finally:
            show(None)
            _print_report(load.report, as_json, quiet)


def serve(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Pipeline files with a `schedule`.")],
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help="Of the Prefect server that is started if none is configured: 4200."
        ),
    ] = None,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Let each run publish every branch that passed.")
    ] = False,
) -> None:
    """Run the pipelines on their schedules, until stopped."""
    use_timestamps()
    started = datetime.now(UTC)
    _end_cleanly_on_sigterm(status=0)
    _keep_prefect_quiet()
    from prepline.pipeline import Pipeline
    from prepline.runner.declaration import notifier_of

    # A file that is named twice is served once.
    files = list({file.resolve(): file for file in files}.values())
    try:
        pipelines = [Pipeline.from_file(file) for file in files]
        for pipeline in pipelines:
            if pipeline.schedule is None:
                raise UsageError(
                    f'{pipeline.file} has no `schedule`. Add one, such as {{cron: "0 2 * * *"}}.'
                )
        from prepline.flows import serving

        serving.serve(pipelines, port, say, started, keep_going)
    except AlreadyServed:
        # No tick is lost, so there is nothing to announce.
        raise
    except Exception as error:
        message = f"`prepline serve` has stopped, so no scheduled run will start. {error_text(error)}"
        for notifier in filter(None, map(notifier_of, files)):
            # A supervisor may start it again every few seconds.
            if warning := notifier.cannot_run(message, daily=True):
                warn(warning)
        raise


@contextmanager
def _progress(quiet: bool) -> Iterator[Callable[[str | None], None]]:
    """Yields a function that shows the current task. Passing None ends the display."""
    show = (lambda work: None) if quiet else _spinner() if sys.stderr.isatty() else _log_delay
    try:
        yield show
    finally:
        show(None)


def _spinner() -> Callable[[str | None], None]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = display.add_task("starting")
    display.start()
    return lambda work: display.update(task, description=printable(work)) if work else display.stop()


def _log_delay(work: str | None) -> None:
    """A log gets no line for a task, only for what holds the run up: a wait for the lock, or a retry."""
    from prepline.runner.run import OUTPUT_STAGES, TABLE_STAGES

    if work and work.partition(" ")[0] not in (*TABLE_STAGES, *OUTPUT_STAGES, "publish", "deliver"):
        say(work)


def _end_cleanly_on_sigterm(status: int = 128 + signal.SIGTERM) -> None:
    """As on Ctrl-C: the run is recorded, and its scratch files are removed."""
    from prepline.engines.interrupts import interrupt_queries_on_signals

    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(status))
    interrupt_queries_on_signals()


def _keep_prefect_quiet() -> None:
    """The command words its own messages. Prefect's log still goes to its server."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")


def _print_report(report: "RunReport", as_json: bool, quiet: bool) -> None:
    from prepline.cli.run_summary import merged_warnings, summary

    if report.status == "running":
        return
    # Warnings come first, so that they never push the summary off the screen.
    for warning in merged_warnings(report.warnings):
        warn(warning)
    if as_json:
        print(report.model_dump_json(indent=2), flush=True)
    elif not quiet:
        print(printable(summary(report)), flush=True)
    elif report.skipped:
        warn(f"skipped because of a failure: {', '.join(report.skipped)}.")
