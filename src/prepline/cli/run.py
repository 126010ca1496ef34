from typing import Annotated

import typer

from prepline.cli.options import File
from prepline.cli.process import end_cleanly_on_sigterm, keep_prefect_quiet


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
    end_cleanly_on_sigterm()
    if not direct:
        from prepline.flows.server import start_early

        keep_prefect_quiet()
        start_early()

    from prepline.cli.progress import progress
    from prepline.cli.summary import print_report
    from prepline.pipeline import Pipeline
    from prepline.runner.direct import drive
    from prepline.runner.run import Options, Run

    with progress() as show:
        load = Run(Pipeline.from_file(file), Options(dry_run, refit, show, engine))
        try:
            if direct:
                drive(load)
            else:
                from prepline.flows import run_in_flow

                run_in_flow(load)
        finally:
            show(None)
            print_report(load.report, as_json)
