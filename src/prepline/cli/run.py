from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from prepline.cli.options import File
from prepline.cli.process import end_cleanly_on_sigterm, keep_prefect_quiet
from prepline.imports import uncollected

if TYPE_CHECKING:
    from prepline.runner.run import Run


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
    with uncollected():
        if not direct:
            from prepline.flows.server import start_early

            keep_prefect_quiet()
            start_early()
        end_cleanly_on_sigterm()
        from prepline.cli.output import warn
        from prepline.cli.progress import progress
        from prepline.cli.summary import print_report
        from prepline.runner.broken_files import announcing_errors
        from prepline.runner.declaration import load_pipeline
        from prepline.runner.run import Options, Run
        from prepline.spec.pipeline import PipelineSpec

    with progress() as show:
        with uncollected(), announcing_errors(file, warn, silent=dry_run):
            load = Run(load_pipeline(file, PipelineSpec), Options(dry_run, refit, show, engine))
            drive = _driver(direct, has_plugins=bool(load.spec.plugins))
        try:
            drive(load)
        finally:
            show(None)
            print_report(load.report, as_json)


def _driver(direct: bool, has_plugins: bool) -> Callable[["Run"], object]:
    if direct:
        from prepline.runner.run import drive

        return drive
    if not has_plugins:
        from prepline.flows.startup import for_recording_alone

        for_recording_alone()
    from prepline.flows import run_in_flow

    return run_in_flow
