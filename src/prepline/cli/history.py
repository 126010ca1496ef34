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
    """List the pipeline's runs, newest first."""
    from prepline.cli.output import print_records
    from prepline.spec.document import Document
    from prepline.spec.pipeline import claim_in
    from prepline.warehouse.folder import Warehouse
    from prepline.warehouse.history import RunFilter
    from prepline.warehouse.records import RunLog

    claim = claim_in(Document.read(file))
    log = RunLog(Warehouse(claim.warehouse))
    heads = log.heads(limit or None, RunFilter.read(claim))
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
        for report in log.read(head.run_id for head in reversed(heads))
    ]
    print_records(records, form)


def rollback(
    file: File,
    to: Annotated[str | None, typer.Option(metavar="RUN_ID", help="Another release that is kept.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Return to the release that a rollback left.")] = False,
) -> None:
    """Take back the pipeline's last change. The tables of users and of other pipelines stay."""
    from prepline.cli.output import warn
    from prepline.runner.sessions import session_of
    from prepline.warehouse.rollback import roll_back

    session = session_of(file)
    restored = roll_back(session, to=to, undo=undo)
    for warning in session.report.warnings[1:]:
        warn(warning)
    print(
        f"{session.warehouse.path} now holds release {restored} of {session.report.pipeline}. "
        "`rollback --undo` reverses this."
    )


def _first_words(error: str | None) -> str | None:
    text = " ".join((error or "").split())
    return text[: _LONGEST_NOTE - 1] + "…" if len(text) > _LONGEST_NOTE else text
