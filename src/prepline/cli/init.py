from pathlib import Path
from typing import Annotated

import typer

from prepline.cli.options import Settings, written_path


def init(
    data: Annotated[
        list[str] | None, typer.Argument(metavar="DATA…", help="Files, folders, globs or databases.")
    ] = None,
    folder: Annotated[
        Path, typer.Option("--dir", metavar="DIR", callback=written_path, help="Where to write it.")
    ] = Path(),
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Also prepare a training set that predicts this.")
    ] = None,
    settings: Settings = None,
    example: Annotated[bool, typer.Option("--example", help="Write the sample project.")] = False,
) -> None:
    """Write a new project for your data, or the sample project. Nothing is overwritten."""
    import shlex

    from prepline.cli.output import printable, warn
    from prepline.errors import UsageError, counted
    from prepline.scaffold.project import example_files, write_project

    if example == bool(data) or (example and (target or settings)):
        raise UsageError(
            "name the data to write a project for, or say only `--example` for the sample project."
        )
    if data:
        from prepline.scaffold.starter import PIPELINE, starter_project

        pipeline, (files, lines) = PIPELINE, starter_project(data, settings or [], folder, target, warn)
    else:
        pipeline, files, lines = "flows/retail.yaml", example_files(), []
    written = write_project(folder, files)
    lines.append(
        f"Wrote {counted(len(written), 'file')}. Next:\n  prepline run {shlex.quote(str(folder / pipeline))}"
    )
    print(printable("\n".join(lines)))
