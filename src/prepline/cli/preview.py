from typing import TYPE_CHECKING, Annotated

import typer

from prepline.cli.options import Data, Format, RowFormat, Settings
from prepline.errors import counted

if TYPE_CHECKING:
    from prepline.sources import Reading

_SHOWN_FAULTS = 5


def preview(
    data: Data,
    limit: Annotated[int, typer.Option(min=0, help="How many rows to print; 0 for all.")] = 20,
    form: RowFormat = Format.TABLE,
    settings: Settings = None,
) -> None:
    """Print the file as a source reads it."""
    from prepline.cli.output import print_rows, say
    from prepline.engines.duck import DuckEngine
    from prepline.sources import connect
    from prepline.sources.discovery import checked_source, root_for, source_options
    from prepline.sql import names

    source, root = checked_source(source_options(data, settings or [])), root_for(data)
    with DuckEngine() as engine:
        reading = connect(source, root).read(
            engine, name="preview", warn=lambda text: say(f"warning: {text}")
        )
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
        for file, row, reason in reading.rejected.few(["_file", "_row", "_reason"], _SHOWN_FAULTS):
            lines.append(f"  {f'{file}, line' if file else 'row'} {row:,}: {reason}")
    return lines
