"""The commands that use what a release has learned."""

from pathlib import Path
from typing import Annotated

import typer

from prepline.cli.options import File, Format, RowFormat, TableName


def show(
    file: File,
    table: TableName,
    as_sql: Annotated[bool, typer.Option("--sql", help="Print the steps as one query.")] = False,
) -> None:
    """Print a table's learned values, as JSON."""
    from prepline.cli.output import compact_json, warn
    from prepline.spec.document import warehouse_of
    from prepline.warehouse.release import open_release

    if as_sql:
        from prepline.pipeline import Pipeline

        print(Pipeline.from_file(file, judge_checks=False).sql(table, warn=warn))
        return
    with open_release(warehouse_of(file)) as release:
        print(compact_json(release.learned(table)))


def apply(
    file: File,
    table: TableName,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A file of new rows.")],
    source: Annotated[str | None, typer.Option(metavar="NAME", help="Read the file as this source.")] = None,
    inverse: Annotated[
        bool, typer.Option("--inverse", help="Undo scaling, encoding and projections.")
    ] = False,
    out: Annotated[Path | None, typer.Option(metavar="PATH", help="Write Parquet, CSV or xlsx.")] = None,
    form: RowFormat = Format.TABLE,
) -> None:
    """Apply a table's learned steps to new data: one row out for each row in."""
    from prepline.cli.output import print_rows, warn
    from prepline.commands.apply import apply_steps
    from prepline.commands.export import write_for
    from prepline.commands.published import published
    from prepline.pipeline import Pipeline

    with published(Pipeline.from_file(file, judge_checks=False), warn) as release:
        rows = apply_steps(release, table, data, source=source, inverse=inverse)
        if out:
            print(write_for(release, rows, out, data=data))
        else:
            print_rows(rows, form)


def export(
    file: File,
    table: TableName,
    out: Annotated[Path, typer.Option(metavar="PATH", help="A .parquet, .csv, .csv.gz or .xlsx file.")],
    compression: Annotated[
        str | None, typer.Option(metavar="CODEC", help="Such as zstd, gzip or none.")
    ] = None,
    split: Annotated[str | None, typer.Option(metavar="SPLIT", help="Only the train or test rows.")] = None,
    fold: Annotated[
        int | None, typer.Option(metavar="K", help="Learn without fold K, and mark it test.")
    ] = None,
) -> None:
    """Write a table to a file."""
    from prepline.cli.output import warn
    from prepline.pipeline import Pipeline

    pipeline = Pipeline.from_file(file, judge_checks=False)
    print(pipeline.export(table, out, compression=compression, split=split, fold=fold, warn=warn))
