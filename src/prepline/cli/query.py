"""The commands that query the release: `query` and `cube`."""

from typing import Annotated

import typer

from prepline.cli.options import File, Format, RowFormat, Variables, overrides_of


def query(
    file: File,
    statement: Annotated[str, typer.Argument(metavar="SQL", help="A query in DuckDB's SQL.")],
    form: RowFormat = Format.TABLE,
    variables: Variables = None,
) -> None:
    """Read the release."""
    from prepline.cli.output import print_rows
    from prepline.spec.document import warehouse_of
    from prepline.warehouse.release import open_release

    with open_release(warehouse_of(file, overrides_of(variables))) as release:
        print_rows(release.query(statement), form)


def cube(
    file: File,
    name: Annotated[str, typer.Argument(metavar="CUBE", help="One of its cubes.")],
    by: Annotated[
        list[str] | None, typer.Option(metavar="LEVELS", help="Levels to group by, such as year,country.")
    ] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="SQL", help="A filter on levels or on the table's columns.")
    ] = None,
    measures: Annotated[list[str] | None, typer.Option(metavar="NAMES", help="Default: all.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Print what would be read, and why.")] = False,
    form: RowFormat = Format.TABLE,
    variables: Variables = None,
) -> None:
    """Ask a cube. The answer comes from the smallest cuboid that can give it."""
    from prepline.cli.output import print_rows, printable
    from prepline.outputs.cubes.routing import definition_in, route
    from prepline.redaction import redacting
    from prepline.spec.document import warehouse_of
    from prepline.sql import aliased, literal
    from prepline.warehouse.release import open_release

    filters = where or []
    condition = " AND ".join(f"({one}\n)" for one in filters) if len(filters) > 1 else "".join(filters)
    with open_release(warehouse_of(file, overrides_of(variables))) as release:
        routed = route(
            name, definition_in(release, name), release.engine, _split(by), condition, _split(measures)
        )
        facts = routed.explanation
        if not explain:
            with redacting(routed.secrets):
                print_rows(routed.answer, form)
        elif form is Format.TABLE:
            print(printable("\n".join(f"{key}: {value}" for key, value in facts.items())))
        else:
            items = aliased({key: literal(value) for key, value in facts.items()})
            print_rows(release.engine.query("SELECT {items}", items=items), form)


def _split(lists: list[str] | None) -> list[str]:
    return [item.strip() for listed in lists or () for item in listed.split(",") if item.strip()]
