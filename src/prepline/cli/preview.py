from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prepline.cli.options import Format, RowFormat
from prepline.errors import UsageError, counted

if TYPE_CHECKING:
    from prepline.sources import Reading
    from prepline.spec.source import Source

_SHOWN_FAULTS = 5


def preview(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A file, a glob or a database's URL.")],
    limit: Annotated[int, typer.Option(min=0, help="How many rows to print; 0 for all.")] = 20,
    form: RowFormat = Format.TABLE,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="OPTION=VALUE", help="An option of a source, such as sheet=Orders."),
    ] = None,
) -> None:
    """Print the file as a source reads it."""
    from prepline.cli.output import print_rows, say
    from prepline.engines.duck import DuckEngine
    from prepline.sources import read_source
    from prepline.sql import names

    source = _source(data, settings or [])
    # Messages name files from the root, which for a file elsewhere would be a long way round.
    root = Path(data).parent if Path(data).is_absolute() and Path(data).parent.is_dir() else Path()
    with DuckEngine() as engine:
        reading = read_source(
            source, engine, name="preview", root=root, warn=lambda text: say(f"warning: {text}")
        )
        rows, template = reading.rows, "SELECT {columns} FROM {rows} ORDER BY _order LIMIT {limit}"
        print_rows(rows.query(template, columns=names(rows.data_columns), limit=limit or None), form)
        for line in _summary(reading, with_types=form is Format.TABLE):
            say(line)


def _source(data: str, settings: list[str]) -> "Source":
    from pydantic import ValidationError

    from prepline.errors import suggest
    from prepline.spec.source import Source

    options: dict[str, Any] = {"url" if "://" in data else "path": data}
    for setting in settings:
        option, equals, value = setting.partition("=")
        if not equals or option not in Source.model_fields:
            raise UsageError(
                f"--set takes OPTION=VALUE. {suggest(option, Source.model_fields.keys() - {'frame'})}"
            )
        options[option] = (
            _parsed(option, value) if value.startswith(("[", "{")) or option == "header" else value
        )
    try:
        return Source.model_validate(options)
    except ValidationError as error:
        fault = error.errors()[0]
        place = f"--set {fault['loc'][0]}: " if fault["loc"] else ""
        raise UsageError(f"{place}{fault['msg'].removeprefix('Value error, ')}.") from None


def _parsed(option: str, text: str) -> object:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError:
        raise UsageError(f"--set {option}: write a list as [a, b] and a mapping as {{a: b}}.") from None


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
