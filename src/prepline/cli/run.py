"""The commands that load data: `run` and `serve`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from prepline.cli.options import File
from prepline.cli.process import end_cleanly_on_sigterm, keep_prefect_quiet, progress
from prepline.errors import AlreadyServed, UsageError, error_text


def run(
    file: File,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Do everything but publish.")] = False,
    refit: Annotated[bool, typer.Option("--refit", help="Learn anew, also for incremental loads.")] = False,
    direct: Annotated[bool, typer.Option("--direct", help="Run the same stages without Prefect.")] = False,
    engine: Annotated[
        str | None, typer.Option("--engine", help="duckdb or spark, in place of the file's `engine`.")
    ] = None,
) -> None:
    """Run one load."""
    if not direct:
        from prepline.flows.server import start_early

        keep_prefect_quiet()
        start_early()
    end_cleanly_on_sigterm()
    from prepline.cli.output import warn
    from prepline.cli.summary import print_report
    from prepline.runner.broken_files import announcing_errors
    from prepline.runner.declaration import load_pipeline
    from prepline.runner.run import Options, Run, drive
    from prepline.spec.pipeline import PipelineSpec

    with progress() as show:
        with announcing_errors(file, warn, silent=dry_run):
            load = Run(load_pipeline(file, PipelineSpec), Options(dry_run, refit, show, engine))
        try:
            if direct:
                drive(load)
            else:
                from prepline.flows import run_in_flow

                run_in_flow(load)
        finally:
            show(None)
            print_report(load.report, as_json)


def serve(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Pipeline files with a `schedule`.")],
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help="Of the Prefect server that is started if none is configured: 4200."
        ),
    ] = None,
) -> None:
    """Run the pipelines on their schedules, until stopped."""
    started = datetime.now(UTC)
    end_cleanly_on_sigterm(status=0)
    keep_prefect_quiet()
    from prepline.cli.output import say, warn
    from prepline.pipeline import Pipeline
    from prepline.runner.broken_files import notifier_of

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

        serving.serve(pipelines, port, say, started)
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
