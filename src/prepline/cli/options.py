"""Arguments that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


File = Annotated[Path, typer.Argument(metavar="FILE", help="The pipeline file.")]
TableName = Annotated[str, typer.Argument(metavar="TABLE", help="One of its tables.")]
RowFormat = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print the rows.")]
