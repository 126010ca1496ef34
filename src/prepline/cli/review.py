"""The commands for reviewing a pipeline before it is run: `test`, `diff` and `graph`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer

from prepline.cli.options import File, Report, ReportFormat, Select, Variables, overrides_of
from prepline.errors import counted

if TYPE_CHECKING:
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
