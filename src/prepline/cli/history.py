"""The commands about earlier runs: `runs`, `rollback` and `dashboard`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prepline.cli.options import File, Format, RowFormat, Variables, overrides_of, written_path
from prepline.errors import PreplineError, UsageError

if TYPE_CHECKING:
    from prepline.report import DeliveryReport, RunReport

_LONGEST_NOTE = 80
DEFAULT_PORT = 8350


def runs(
    file: File,
    limit: Annotated[int, typer.Option(min=0, help="The latest N; 0 for all.")] = 50,
    form: RowFormat = Format.TABLE,
    variables: Variables = None,
) -> None:
    """List the pipeline's runs, newest first."""
    from prepline.cli.output import print_records
    from prepline.spec.document import Document
    from prepline.spec.pipeline import claim_in
    from prepline.warehouse.folder import Warehouse
    from prepline.warehouse.history import RunFilter
    from prepline.warehouse.records import RunLog

    claim = claim_in(Document.read(file, overrides_of(variables)))
    log = RunLog(Warehouse(claim.warehouse))
    heads = log.heads(limit or None, RunFilter.read(claim))
    records = [
        {
            "run_id": report.run_id,
            "started_at": f"{report.started_at:%Y-%m-%d %H:%M:%S}Z",
            "status": report.status,
            "seconds": round(report.seconds, 1),
            "kept": _rows_kept(report),
            "quarantined": sum(table.quarantined for table in report.tables.values()),
            "warnings": len(report.warnings),
            "error": _first_words(report.error) if form is Format.TABLE else report.error,
        }
        for report in log.read(head.run_id for head in reversed(heads))
    ]
    print_records(records, form)


def _rows_kept(report: "RunReport") -> int | None:
    """Of a partial run, those of the tables that it published."""
    if not (report.is_complete or report.status == "partial"):
        return None
    held_back = {*report.failed, *report.skipped}
    return sum(table.kept for name, table in report.tables.items() if name not in held_back)


def rollback(
    file: File,
    to: Annotated[str | None, typer.Option(metavar="RUN_ID", help="Another release that is kept.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Return to the release that a rollback left.")] = False,
    variables: Variables = None,
) -> None:
    """Take back the pipeline's last change. The tables of users and of other pipelines stay."""
    from prepline.cli.output import warn
    from prepline.delivery.catching_up import Deliveries
    from prepline.spec.document import Document
    from prepline.spec.pipeline import Keep, claim_in
    from prepline.warehouse.rollback import roll_back
    from prepline.warehouse.session import Session

    # Only these settings are validated, so that a rollback works when the rest of the file is broken.
    document = Document.read(file, overrides_of(variables))
    keep = Keep.model_validate(document.values(["keep"])[0].get("keep") or {})
    session = Session(claim_in(document), keep_releases=keep.releases, keep_runs=keep.runs)

    def send(report: "RunReport") -> None:
        if "deliver" in document.tree:
            try:
                Deliveries.in_document(document).send_after_rollback(report)
            except UsageError as error:
                report.warn(f"the deliveries stay pending until `prepline deliver` or the next run: {error}")

    restored = roll_back(session, to=to, undo=undo, deliver=send)
    for warning in session.report.warnings[1:]:
        warn(warning)
    print(
        f"{session.warehouse.path} now holds release {restored} of {session.report.pipeline}. "
        "`rollback --undo` reverses this."
    )
    _print_deliveries(session.report.deliveries)


def deliver(
    file: File,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Replace what another pipeline or warehouse has delivered.")
    ] = False,
    variables: Variables = None,
) -> None:
    """Send the release to each destination that lacks it. No source is read."""
    from prepline.cli.output import say, warn
    from prepline.delivery.catching_up import Deliveries
    from prepline.spec.document import Document
    from prepline.warehouse.folder import Warehouse

    deliveries = Deliveries.in_document(Document.read(file, overrides_of(variables)))
    if not (deliveries.valid or deliveries.invalid):
        raise UsageError(f"{file} has no `deliver`. Add one, such as {{lake: {{path: marts}}}}.")
    with Warehouse(deliveries.claim.warehouse).locked(lambda: say("waiting for a run to end")):
        reports = deliveries.send_on_request(warn, take_over=take_over)
    _print_deliveries(reports)
    if causes := [report.error for report in reports.values() if report.error]:
        raise PreplineError("\n".join(causes))


def _print_deliveries(reports: "dict[str, DeliveryReport]") -> None:
    from prepline.cli.output import printable
    from prepline.cli.run_summary import delivery_line

    for name, report in reports.items():
        print(printable(delivery_line(name, report)))


def _first_words(error: str | None) -> str | None:
    text = " ".join((error or "").split())
    return text[: _LONGEST_NOTE - 1] + "…" if len(text) > _LONGEST_NOTE else text


def dashboard(
    file: File,
    out: Annotated[
        Path | None, typer.Option(metavar="PAGE", callback=written_path, help="Write the page to this file.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help=f"Serve on this port; 0 takes a free one. Default: {DEFAULT_PORT}."
        ),
    ] = None,
    data_docs: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", callback=written_path, help="Also build Great Expectations' Data Docs there."
        ),
    ] = None,
    variables: Variables = None,
) -> None:
    """The data-quality dashboard: one offline page, written to a file or served on 127.0.0.1."""
    from prepline.cli.output import say, warn
    from prepline.dashboard.content import dashboard_page, gather, write_data_docs
    from prepline.dashboard.project import Project

    if out and port is not None:
        raise UsageError("--out writes the page and --port serves it. Give one of them.")
    overrides = overrides_of(variables)
    project = Project.read(file, overrides)
    if out and out.resolve() in (file.resolve(), project.warehouse.path):
        raise UsageError(f"the page would replace {out}. Name a file such as dashboard.html.")
    if data_docs:
        say(f"Wrote {write_data_docs(project, data_docs)}")
    if out is None:
        _serve(file, DEFAULT_PORT if port is None else port, overrides)
        return
    content = gather(project)
    if content["release_error"]:
        warn(f"the page shows the runs without the release: {content['release_error']}")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(dashboard_page(content))
    say(f"Wrote {out}")


def _serve(file: Path, port: int, overrides: dict[str, str]) -> None:
    from prepline.cli.output import say
    from prepline.dashboard.server import DashboardServer

    with DashboardServer(file, port, overrides) as server, suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        say("The page follows new runs. Press Ctrl-C to stop.")
        server.serve_forever()
