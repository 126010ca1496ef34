from typing import Annotated

import typer

from prepline.cli.options import File, Format, RowFormat


def query(
    file: File,
    statement: Annotated[str, typer.Argument(metavar="SQL", help="A query in DuckDB's SQL.")],
    form: RowFormat = Format.TABLE,
) -> None:
    """Read the release."""
    from prepline.cli.output import print_rows
    from prepline.spec.document import warehouse_of
    from prepline.warehouse.release import open_release

    with open_release(warehouse_of(file)) as release:
        print_rows(release.query(statement), form)
