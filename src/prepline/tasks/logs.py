"""What a task logs: names and counts, but no value from the rows."""

import re
from collections.abc import Iterator, Sequence

from prepline.errors import counted
from prepline.privacy import HIDDEN, hiding, is_sensitive
from prepline.report import LEDGER, CheckReport, StepReport, TableReport
from prepline.runner.run import OUTPUT_STAGES, Run, Task

_MOST_CHECKS = 50
_PARTITION = re.compile(r"([^/=]+)=[^/]*(?=/)")


def log_lines(run: Run, task: Task) -> Iterator[str]:
    """For a task that failed, the lines cover what it had finished."""
    report = run.report
    if task.stage == "publish":
        if report.status != "running":
            yield f"{report.status}{', with nothing new' if report.nothing_new else ''}: {report.warehouse}"
        yield from (f"{word}: {', '.join(names)}" for word, names in report.left_out().items() if names)
    elif task.stage == "deliver":
        if delivery := report.deliveries.get(task.name):
            yield f"{delivery.status}: {delivery.place}"
            yield from (f"{table}: {counted(rows, 'row')}" for table, rows in delivery.sent.items())
    elif kind := OUTPUT_STAGES.get(task.stage):
        if output := report.outputs.get(f"{kind}:{task.name}"):
            yield f"{counted(output.rows, 'row')}{', unchanged' if output.details.get('unchanged') else ''}"
            yield from _verdicts(output.checks)
    elif table := report.tables.get(task.name):
        declared = run.spec.tables[task.name]
        if inputs := {
            "extract": declared.from_ or run.spec.dag.tables[task.name].queried(),
            "integrate": run.spec.dag.tables[task.name].joined(),
        }.get(task.stage):
            yield from _files(run, list(inputs))
        yield from _stage_lines(table, task.stage)


def _files(run: Run, sources: Sequence[str]) -> Iterator[str]:
    for source in sources:
        found = run.report.sources.get(source, {})
        if files := found.get("files"):
            count = found.get("file_count", len(files))
            more = f" and {count - len(files):,} more" if count > len(files) else ""
            # A partition folder's name holds a column's value.
            with hiding(run.report.sensitive):
                labels = [_PARTITION.sub(_without_sensitive_value, file) for file in files]
            yield f"{source}: read {counted(count, 'file')}: {', '.join(labels)}{more}"


def _without_sensitive_value(folder: re.Match[str]) -> str:
    return f"{folder[1]}={HIDDEN}" if is_sensitive(folder[1]) else folder[0]


def _stage_lines(table: TableReport, name: str) -> Iterator[str]:
    for stage in (stage for stage in table.stages if stage.name == name):
        if table.details.get("unchanged"):
            yield f"unchanged: {counted(table.kept, 'row')}"
        elif name == "extract":
            yield from (f"{counted(rows, 'row')} from {source}" for source, rows in table.sources.items())
        elif name == "write":
            yield ", ".join(f"{getattr(table, entry):,} {entry}" for entry in LEDGER)
        else:
            yield from map(_step, stage.steps)
            yield counted(table.expected, "row")
        yield from _verdicts(stage.checks)


def _step(step: StepReport) -> str:
    counts = [f"{rows:,} {entry}" for entry in LEDGER if (rows := getattr(step, entry, 0))]
    if cells := sum(column.get("changed", 0) for column in step.counts.values()):
        counts.append(f"{counted(cells, 'cell')} changed")
    return f"step {step.step}: {', '.join(counts) or 'done'}"


def _verdicts(checks: Sequence[CheckReport]) -> Iterator[str]:
    for check in sorted(checks, key=worst_first)[:_MOST_CHECKS]:
        rows = f" ({counted(check.failing_rows, 'failing row')})" if check.failing_rows else ""
        yield f"{verdict(check)}: {check.description}{rows}"
    if len(checks) > _MOST_CHECKS:
        yield f"and {counted(len(checks) - _MOST_CHECKS, 'more check')}"


def worst_first(check: CheckReport) -> tuple[bool, bool]:
    return not check.blocks, check.verdict == "pass"


def verdict(check: CheckReport) -> str:
    return f"{check.verdict} ({check.on_fail})" if check.verdict in ("fail", "error") else check.verdict
