from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from prepline.cli.process import end_cleanly_on_sigterm, keep_prefect_quiet
from prepline.errors import AlreadyServed, UsageError, error_text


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
