from pathlib import Path
from typing import Annotated

import typer

from prepline.cli.process import end_cleanly_on_sigterm, keep_prefect_quiet
from prepline.errors import UsageError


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
    end_cleanly_on_sigterm(status=0)
    keep_prefect_quiet()
    from prepline.cli.output import say
    from prepline.pipeline import Pipeline

    # A file that is named twice is served once.
    pipelines = [Pipeline.from_file(file) for file in {file.resolve(): file for file in files}.values()]
    for pipeline in pipelines:
        if pipeline.schedule is None:
            raise UsageError(f'{pipeline.file} has no `schedule`. Add one, such as {{cron: "0 2 * * *"}}.')
    from prepline.flows import serving

    serving.serve(pipelines, port, say)
