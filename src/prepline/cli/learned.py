"""The commands that use what a release has learned: `show`, `apply`, `export` and `explain`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prepline.cli.options import (
    File,
    Format,
    Report,
    ReportFormat,
    RowFormat,
    TableName,
    Variables,
    overrides_of,
)

if TYPE_CHECKING:
    from prepline.commands.row_tracer import CellChange, Explanation, RowTrace
    from prepline.pipeline import Pipeline

_WIDTH = 80


def show(
    file: File,
    table: TableName,
    as_sql: Annotated[bool, typer.Option("--sql", help="Print the steps as one query.")] = False,
    variables: Variables = None,
) -> None:
    """Print a table's learned values, as JSON."""
    from prepline.cli.output import compact_json, warn
    from prepline.spec.document import warehouse_of
    from prepline.warehouse.release import open_release

    if as_sql:
        print(_pipeline(file, variables).sql(table, warn=warn))
        return
    with open_release(warehouse_of(file, overrides_of(variables))) as release:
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
    variables: Variables = None,
) -> None:
    """Apply a table's learned steps to new data: one row out for each row in."""
    from prepline.cli.output import print_rows, warn
    from prepline.commands.apply import apply_steps
    from prepline.commands.export import write_for
    from prepline.commands.published import published

    with published(_pipeline(file, variables), warn) as release:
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
    variables: Variables = None,
) -> None:
    """Write a table to a file."""
    from prepline.cli.output import warn

    pipeline = _pipeline(file, variables)
    print(pipeline.export(table, out, compression=compression, split=split, fold=fold, warn=warn))


def explain(
    file: File,
    table: TableName,
    key: Annotated[list[str], typer.Argument(metavar="KEY", help="The key's values, or column=value.")],
    form: ReportFormat = Report.TABLE,
    variables: Variables = None,
) -> None:
    """Follow one row: where it came from, and each change that each step made."""
    from dataclasses import asdict

    from prepline.cli.output import compact_json, printable

    found = _pipeline(file, variables).explain(table, key)
    print(compact_json(asdict(found)) if form is Report.JSON else printable("\n\n".join(_paragraphs(found))))


def _pipeline(file: Path, variables: list[str] | None) -> "Pipeline":
    from prepline.pipeline import Pipeline

    return Pipeline.from_file(file, judge_checks=False, vars=overrides_of(variables))


def _paragraphs(found: "Explanation") -> Iterator[str]:
    for earlier in found.upstream:
        yield from _paragraphs(earlier)
    for trace in found.rows:
        yield "\n".join([f"{found.table}: from {trace.origin}", *_lines(trace)])
    yield from found.notes


def _lines(trace: "RowTrace") -> list[str]:
    entries = [("read", _pairs(trace.read))]
    for event in trace.events:
        lines = [*filter(None, [event.note]), *map(_change, event.changes)]
        entries.append((f"{event.stage}: {event.step}".removeprefix("split: "), lines or ["no change"]))
    entries.append((trace.fate, [trace.reason] if trace.reason else _pairs(trace.published or {})))
    width = max(len(title) for title, _ in entries)
    return [
        f"  {'' if place else title:{width}}  {line}"
        for title, lines in entries
        for place, line in enumerate(lines)
    ]


def _change(change: "CellChange") -> str:
    before, after = value_text(change.before), value_text(change.after)
    return {
        "changed": f"{change.column}: {before} → {after}",
        "added": f"+ {change.column} = {after}",
        "dropped": f"- {change.column}",
        "renamed": f"{change.before} is now {change.after}",
    }[change.action]


def _pairs(row: Mapping[str, Any]) -> list[str]:
    lines = [""]
    for pair in (f"{column} = {value_text(value)}" for column, value in row.items()):
        lines += [""] if lines[-1] and len(lines[-1]) + len(pair) > _WIDTH else []
        lines[-1] += f", {pair}" if lines[-1] else pair
    return lines


def value_text(value: Any) -> str:
    from prepline.privacy import HIDDEN

    return "missing" if value is None else HIDDEN if value == HIDDEN else repr(value)
