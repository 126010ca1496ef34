"""The commands about earlier runs."""

from typing import Annotated

import typer

from prepline.cli.options import File, Format, RowFormat

_LONGEST_NOTE = 80


def runs(
    file: File,
    limit: Annotated[int, typer.Option(min=0, help="The latest N; 0 for all.")] = 50,
    form: RowFormat = Format.TABLE,
) -> None:
    """List the runs, newest first."""
    from itertools import islice

    from prepline.cli.output import print_records
    from prepline.spec.document import warehouse_of
    from prepline.warehouse.folder import Warehouse
    from prepline.warehouse.records import RunLog

    records = [
        {
            "run_id": report.run_id,
            "started_at": f"{report.started_at:%Y-%m-%d %H:%M:%S}Z",
            "status": report.status,
            "seconds": round(report.seconds, 1),
            "kept": sum(table.kept for table in report.tables.values()) if report.ok else None,
            "quarantined": sum(table.quarantined for table in report.tables.values()),
            "warnings": len(report.warnings),
            "error": _first_words(report.error) if form is Format.TABLE else report.error,
        }
        for report in islice(RunLog(Warehouse(warehouse_of(file))).newest_first(), limit or None)
    ]
    print_records(records, form)


def rollback(
    file: File,
    to: Annotated[str | None, typer.Option(metavar="RUN_ID", help="Another release that is kept.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Return to the release that a rollback left.")] = False,
) -> None:
    """Go back to the release before. Tables that users made stay."""
    from prepline.runner.sessions import session_of
    from prepline.warehouse.rollback import roll_back

    session = session_of(file)
    restored = roll_back(session, to=to, undo=undo)
    print(f"{session.warehouse.path} now holds release {restored}. `rollback --undo` reverses this.")


def _first_words(error: str | None) -> str | None:
    text = " ".join((error or "").split())
    return text[: _LONGEST_NOTE - 1] + "…" if len(text) > _LONGEST_NOTE else text
