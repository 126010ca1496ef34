"""The commands that look at data without a pipeline: `preview` and `profile`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prepline.cli.options import Data, Format, Report, ReportFormat, RowFormat, Settings, written_path
from prepline.errors import counted

if TYPE_CHECKING:
    from prepline.profiling import Profile
    from prepline.sources import Reading

_SHOWN_REJECTS = 5


def preview(
    data: Data,
    limit: Annotated[int, typer.Option(min=0, help="How many rows to print; 0 for all.")] = 20,
    form: RowFormat = Format.TABLE,
    settings: Settings = None,
) -> None:
    """Print the file as a source reads it."""
    from prepline.cli.output import print_rows, say, warn
    from prepline.engines.duck import DuckEngine
    from prepline.sources import connect
    from prepline.sources.discovery import checked_source, root_for, source_options
    from prepline.sql import names

    source, root = checked_source(source_options(data, settings or [])), root_for(data)
    with DuckEngine() as engine:
        reading = connect(source, root).read(engine, name="preview", warn=warn)
        rows, template = reading.rows, "SELECT {columns} FROM {rows} ORDER BY _order LIMIT {limit}"
        print_rows(rows.query(template, columns=names(rows.data_columns), limit=limit or None), form)
        for line in _summary(reading, with_types=form is Format.TABLE):
            say(line)


def _summary(reading: "Reading", *, with_types: bool) -> list[str]:
    rows, lines = reading.rows, []
    if with_types:
        types = ", ".join(f"{column} {rows.types[column]}" for column in rows.data_columns)
        lines.append(f"{counted(rows.count(), 'row')}, {counted(len(rows.data_columns), 'column')}: {types}")
    if reading.rejected:
        lines.append(f"warning: a run would quarantine {counted(reading.rejected.count(), 'row')}:")
        for file, row, reason in reading.rejected.few(["_file", "_row", "_reason"], _SHOWN_REJECTS):
            lines.append(f"  {f'{file}, line' if file else 'row'} {row:,}: {reason}")
    return lines


def profile(
    data: Data,
    form: ReportFormat = Report.TABLE,
    out: Annotated[
        Path | None,
        typer.Option(metavar="PAGE", callback=written_path, help="Write it as a page, such as report.html."),
    ] = None,
    settings: Settings = None,
) -> None:
    """Describe a table: distributions, nulls, outliers, spellings, keys, dependencies and redundancy."""
    from prepline.errors import UsageError

    if out and out.suffix.lower() not in (".html", ".htm"):
        raise UsageError("--out writes a page, so name it like report.html. For JSON, say `--format json`.")
    profiles = _profiles(data, settings or [])
    if out:
        from prepline.dashboard.page import profile_page

        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(profile_page(profiles))
    if form is Report.JSON:
        from dataclasses import asdict

        from prepline.cli.output import compact_json
        from prepline.plain import plain

        records = [plain(asdict(one)) for one in profiles]
        print(compact_json(records if len(records) > 1 else records[0]))
    elif out:
        print(f"Wrote {out}")
    else:
        from prepline.cli.profile_text import profile_text

        print("\n\n\n".join(map(profile_text, profiles)))


def _profiles(data: str, settings: list[str]) -> list["Profile"]:
    from prepline.cli.output import warn
    from prepline.engines.duck import DuckEngine
    from prepline.profiling import profile_rows
    from prepline.sources.discovery import read_tables, root_for, source_options

    with DuckEngine() as engine:
        tables = read_tables(source_options(data, settings), engine, root_for(data), warn)
        return [profile_rows(table.reading.rows, table.title, table.reading.rejected) for table in tables]
