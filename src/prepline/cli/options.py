"""Arguments that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from prepline.errors import UsageError


def written_path(path: Path | None) -> Path | None:
    """The callback of an option that names where to write."""
    from prepline.spec.document import local_path

    return path and local_path(path)


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


class Report(StrEnum):
    TABLE = "table"
    JSON = "json"


File = Annotated[Path, typer.Argument(metavar="FILE", help="The pipeline file.")]
TableName = Annotated[str, typer.Argument(metavar="TABLE", help="One of its tables.")]
RowFormat = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print the rows.")]
ReportFormat = Annotated[Report, typer.Option("--format", case_sensitive=False, help="How to print it.")]
Data = Annotated[str, typer.Argument(metavar="DATA", help="A file, a glob or a database's URL.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="OPTION=VALUE", help="An option of a source, such as sheet=Orders."),
]
Select = Annotated[
    list[str] | None,
    typer.Option(
        "--select",
        "-s",
        metavar="NAME",
        help="Only this table; NAME+ adds what reads it, and +NAME what it reads.",
    ),
]
Variables = Annotated[
    list[str] | None, typer.Option("--var", metavar="NAME=VALUE", help="A value for ${NAME} in the file.")
]


def overrides_of(variables: list[str] | None) -> dict[str, str]:
    pairs = [variable.partition("=") for variable in variables or ()]
    if bare := [name for name, equals, _ in pairs if not equals]:
        raise UsageError(f"`--var {bare[0]}` has no value. Write `--var {bare[0]}=VALUE`.")
    return {name.strip(): value for name, _, value in pairs}
