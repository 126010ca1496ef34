"""The commands for reviewing a pipeline before it is run: `test`, `diff` and `graph`."""

from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from prepline.cli.options import File, Report, ReportFormat, Select, Variables, overrides_of
from prepline.errors import PreplineError, counted, listing

if TYPE_CHECKING:
    from prepline.commands.diff import ColumnDiff, Diff, Example
    from prepline.commands.unit_tests import UnitTestResult

_MOST_ROWS = 20


def test(
    file: File, select: Select = None, variables: Variables = None, form: ReportFormat = Report.TABLE
) -> None:
    """Run the tables' `tests`. No source is read."""
    from dataclasses import asdict

    from prepline.cli.output import compact_json, printable
    from prepline.commands.offline import load_offline
    from prepline.pipeline import Pipeline
    from prepline.plain import plain

    report = load_offline(file, Pipeline, overrides_of(variables)).test(select=select or ())
    failed = [result for result in report.tests if not result.ok]
    if form is Report.JSON:
        print(
            compact_json(plain({"ok": report.ok, "tests": [{"ok": t.ok, **asdict(t)} for t in report.tests]}))
        )
    elif not report.tests:
        print(f"There are no tests{' of these tables' if select else ''}. Add `tests` to a table in {file}.")
    else:
        total = counted(len(report.tests), "test")
        ending = f"{len(failed):,} of {total} failed." if failed else f"{total} passed."
        print(printable("\n\n".join([*("\n".join(_failure(result)) for result in failed), ending])))
    if failed:
        raise typer.Exit(1)


def _failure(result: "UnitTestResult") -> Iterator[str]:
    from prepline.cli.output import table_text

    yield f"{result.place} failed" + (f": {result.description}" if result.description else "")
    if result.error:
        yield f"  {result.error}"
    sides = {"missing": result.missing, "unexpected": result.unexpected}
    if shown := [(side, row) for side, rows in sides.items() for row in rows[:_MOST_ROWS]]:
        cells = [[side, *("null" if v is None else str(v) for v in row.values())] for side, row in shown]
        yield from (f"  {line}" for line in table_text(["", *shown[0][1]], cells).splitlines())
    if more := len(result.missing) + len(result.unexpected) - len(shown):
        yield f"  and {more:,} more"
    yield from (f"  {note}" for note in result.notes)


def diff(
    file: File,
    against: Annotated[
        str | None,
        typer.Option(metavar="RUN_ID", help="Compare the release with this kept one, and run nothing."),
    ] = None,
    select: Select = None,
    variables: Variables = None,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
    form: ReportFormat = Report.TABLE,
) -> None:
    """Show what a run would change, and publish nothing."""
    from dataclasses import asdict

    from prepline.cli.output import compact_json, printable, say, warn
    from prepline.commands.offline import load_offline
    from prepline.pipeline import Pipeline

    as_json, overrides = as_json or form is Report.JSON, overrides_of(variables)
    pipeline = (
        load_offline(file, Pipeline, overrides) if against else Pipeline.from_file(file, vars=overrides)
    )
    try:
        found = pipeline.diff(against, select=select or ())
    except PreplineError as error:
        if error.report is None:
            raise
        if as_json:
            print(compact_json({"status": error.report.status, "error": str(error), "tables": {}}))
        say(f"A run would {'be blocked' if error.report.status == 'blocked' else 'fail'}: {error}")
        raise typer.Exit(error.exit_status) from None
    if as_json:
        print(compact_json({"status": "compared", **asdict(found)}))
    else:
        print(printable("\n".join(_diff_lines(found, since=bool(against)))))
    for warning in found.warnings:
        warn(warning)


def _diff_lines(found: "Diff", *, since: bool) -> Iterator[str]:
    differing = {name: table for name, table in found.tables.items() if table.status != "unchanged"}
    for name, table in differing.items():
        counts = f"{table.added:,} added, {table.changed:,} changed, {table.removed:,} removed"
        if table.status != "changed":
            yield f"{name}: {table.status}, {counted(table.added + table.removed, 'row')}"
            continue
        yield f"{name}: {counts} ({f'by {listing(table.key)}' if table.key else 'as whole rows'})"
        yield from (
            f"  column {column}: {_column_change(change)}" for column, change in table.columns.items()
        )
        yield from (f"  {_example(example)}" for example in table.examples)
    yield from (f"{owner.replace(':', ' ', 1)}: {status}" for owner, status in found.outputs.items())
    share = f"{len(differing):,} of {counted(len(found.tables), 'table')}"
    yield f"{share} changed since release {found.against}." if since else f"A run would change {share}."


def _column_change(change: "ColumnDiff") -> str:
    of_type = {
        "new": [f"new, {change.after}"],
        "dropped": ["dropped"],
        "retyped": [f"{change.before} → {change.after}"],
    }.get(change.status, [])
    return ", ".join(
        [*of_type, *([f"changed in {counted(change.changed, 'row')}"] if change.changed else [])]
    )


def _example(example: "Example") -> str:
    from prepline.cli.learned import value_text

    sign = {"added": "+", "changed": "~", "removed": "-"}[example.change]
    row = listing(f"{column} = {value_text(value)}" for column, value in example.row.items())
    changes = listing(
        f"{c} {value_text(old)} → {value_text(example.after[c])}" for c, old in example.before.items()
    )
    return f"{sign} {row}: {changes}" if changes else f"{sign} {row}"


class GraphFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MERMAID = "mermaid"


def graph(
    file: File,
    focus: Annotated[
        str | None, typer.Argument(metavar="[TABLE[.COLUMN]]", help="Only what is above and below this.")
    ] = None,
    form: Annotated[
        GraphFormat, typer.Option("--format", case_sensitive=False, help="How to print it.")
    ] = GraphFormat.TEXT,
    variables: Variables = None,
) -> None:
    """Print the dependencies, or one column's lineage. No source is read."""
    from dataclasses import asdict

    from prepline.cli.output import compact_json, printable, say
    from prepline.commands.offline import load_offline
    from prepline.pipeline import Pipeline

    found = load_offline(file, Pipeline, overrides_of(variables)).graph(focus)
    if form is GraphFormat.JSON:
        print(compact_json(asdict(found)))
        return
    print(printable(found.text() if form is GraphFormat.TEXT else found.mermaid()))
    for note in found.notes:
        say(note)
