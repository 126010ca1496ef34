"""The commands that write and validate a project: `init`, `check` and `schema`."""

from pathlib import Path
from typing import Annotated

import typer

from prepline.cli.options import File, Settings, Variables, overrides_of, written_path
from prepline.imports import without_collecting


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
    from prepline.scaffold import example_files, write_project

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


def check(file: File, variables: Variables = None) -> None:
    """Validate the pipeline file and its column names, loading nothing."""
    with without_collecting(freeze=True):
        from prepline.commands.check import column_errors
        from prepline.errors import DataError, counted
        from prepline.pipeline import Pipeline
        from prepline.spec.document import Document

        pipeline = Pipeline.from_file(file, vars=overrides_of(variables))
    if errors := column_errors(pipeline):
        raise DataError(Document.read(file, pipeline.overrides).error(errors).message)
    steps = sum(len(list(table.steps())) for table in pipeline.tables.values())
    parts = {"source": len(pipeline.sources), "table": len(pipeline.tables), "step": steps}
    print(f"{file} is valid: {', '.join(counted(count, noun) for noun, count in parts.items())}.")


def schema() -> None:
    """Print the pipeline file's JSON Schema, for editors."""
    import json

    from prepline.spec.pipeline import json_schema

    print(json.dumps(json_schema(), indent=1))
