"""The commands that load data, `run` and `serve`, with their progress display and summary."""

import os
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from threading import Timer
from typing import TYPE_CHECKING, Annotated

import typer

from prepline.cli.options import File
from prepline.cli.output import printable, say, table_text, warn
from prepline.errors import AlreadyServed, UsageError, counted, error_text

if TYPE_CHECKING:
    from prepline.report import CheckReport, RunReport, StageReport, TableReport

# In a log, only work that lasts this long gets a line.
_SECONDS_WORTH_A_LINE = 2
_ENDINGS = {
    "published": "Published to {warehouse}",
    "unchanged": "Nothing is new; {warehouse} is unchanged",
    "passed": "Dry run passed; {warehouse} is unchanged",
    "blocked": "Blocked; nothing was published",
    "failed": "Failed; nothing was published",
}


def run(
    file: File,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Do everything but publish.")] = False,
    refit: Annotated[bool, typer.Option("--refit", help="Learn again, also for incremental loads.")] = False,
    direct: Annotated[bool, typer.Option("--direct", help="Run the same stages without Prefect.")] = False,
    engine: Annotated[
        str | None, typer.Option("--engine", help="duckdb or spark, in place of the file's `engine`.")
    ] = None,
) -> None:
    """Run one load."""
    if not direct:
        from prepline.flows.server import start_early

        _keep_prefect_quiet()
        start_early()
    _end_cleanly_on_sigterm()
    from prepline.runner.declaration import announcing_errors, load_pipeline
    from prepline.runner.run import Options, Run, drive
    from prepline.spec.pipeline import PipelineSpec

    with _progress() as show:
        with announcing_errors(file, warn, silent=dry_run):
            load = Run(load_pipeline(file, PipelineSpec), Options(dry_run, refit, show, engine))
        try:
            if direct:
                drive(load)
            else:
                from prepline.flows import run_in_flow

                run_in_flow(load)
        finally:
            show(None)
            _print_report(load.report, as_json)


def serve(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Pipeline files with a `schedule`.")],
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help="Of the Prefect server that is started if none is configured: 4200."
        ),
    ] = None,
) -> None:
    """Run the pipelines on their schedules, until stopped."""
    started = datetime.now(UTC)
    _end_cleanly_on_sigterm(status=0)
    _keep_prefect_quiet()
    from prepline.pipeline import Pipeline
    from prepline.runner.declaration import notifier_of

    # A file that is named twice is served once.
    files = list({file.resolve(): file for file in files}.values())
    try:
        pipelines = [Pipeline.from_file(file) for file in files]
        for pipeline in pipelines:
            if pipeline.schedule is None:
                raise UsageError(
                    f'{pipeline.file} has no `schedule`. Add one, such as {{cron: "0 2 * * *"}}.'
                )
        from prepline.flows import serving

        serving.serve(pipelines, port, say, started)
    except AlreadyServed:
        # No tick is lost, so there is nothing to announce.
        raise
    except Exception as error:
        message = f"`prepline serve` has stopped, so no scheduled run will start. {error_text(error)}"
        for notifier in filter(None, map(notifier_of, files)):
            # A supervisor may start it again every few seconds.
            if warning := notifier.cannot_run(message, daily=True):
                warn(warning)
        raise


@contextmanager
def _progress() -> Iterator[Callable[[str | None], None]]:
    """Yields a function that shows the current task. Passing None ends the display."""
    show = _spinner() if sys.stderr.isatty() else _lines()
    try:
        yield show
    finally:
        show(None)


def _spinner() -> Callable[[str | None], None]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = display.add_task("starting")
    display.start()
    return lambda work: display.update(task, description=printable(work)) if work else display.stop()


def _lines() -> Callable[[str | None], None]:
    pending: list[Timer] = []

    def show(work: str | None) -> None:
        while pending:
            pending.pop().cancel()
        if work:
            pending.append(Timer(_SECONDS_WORTH_A_LINE, say, [f"… {work}"]))
            pending[0].start()

    return show


def _end_cleanly_on_sigterm(status: int = 128 + signal.SIGTERM) -> None:
    """As on Ctrl-C: the run is recorded, and its scratch files are removed."""
    from prepline.engines.interrupts import interrupt_queries_on_signals

    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(status))
    interrupt_queries_on_signals()


def _keep_prefect_quiet() -> None:
    """The command words its own messages. Prefect's log still goes to its server."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")


def _print_report(report: "RunReport", as_json: bool) -> None:
    if report.status == "running":
        return
    print(report.model_dump_json(indent=2) if as_json else printable(summary(report)), flush=True)
    for warning in report.warnings:
        warn(warning)


def summary(report: "RunReport") -> str:
    parts = [_table(name, table) for name, table in report.tables.items() if table.read or report.ok]
    outputs = [(o.name, o.kind, o.table, o.rows, _gate(o.checks)) for o in report.outputs.values()]
    if outputs:
        parts.append(table_text(["output", "kind", "from", "rows", "gate"], outputs))
    ending = _ENDINGS[report.status].format(warehouse=report.warehouse)
    link = f"\n{report.prefect_url}" if report.prefect_url else ""
    return "\n\n".join([*parts, f"{ending} ({report.seconds:.1f} s, run {report.run_id}).{link}"])


def _table(name: str, table: "TableReport") -> str:
    from prepline.report import LEDGER

    read, added, *fates = (f"{getattr(table, entry):,} {entry}" for entry in LEDGER)
    ledger = f"{read} + {added} = {' + '.join(fates)}"
    if table.details.get("unchanged"):
        return f"{name}: unchanged\nledger: {ledger}"
    stages = [
        stage for stage in table.stages if stage.steps or stage.checks or stage.name in ("extract", "split")
    ]
    rows = [(stage.name, stage.rows, _work(stage, table), _gate(stage.checks)) for stage in stages]
    return f"{table_text([name, 'rows', 'work', 'gate'], rows)}\nledger: {ledger}"


def _work(stage: "StageReport", table: "TableReport") -> str:
    if stage.name == "extract":
        return ", ".join(f"{rows:,} from {source}" for source, rows in table.sources.items())
    if stage.name == "split":
        splits = table.details.get("split", {}).get("rows", {})
        return (
            counted(len(splits), "fold")
            if "1" in splits
            else ", ".join(f"{n:,} {s}" for s, n in splits.items())
        )
    return ", ".join(dict.fromkeys(step.step for step in stage.steps))


def _gate(checks: Sequence["CheckReport"]) -> str:
    def outcome(check: "CheckReport") -> str:
        if check.blocks:
            return "FAILED"
        return {"pass": "passed", "fail": "quarantined rows"}.get(check.verdict, "warned")

    return ", ".join(f"{count} {word}" for word, count in Counter(map(outcome, checks)).items())
