"""A run's ledger and gate results, as Prefect artifacts."""

import re
from collections.abc import Iterable, Sequence
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate

from prepline.report import LEDGER, RunReport
from prepline.tasks.logs import verdict, worst_first

MOST_ROWS = 500
_LONGEST_CELL = 2000
# All that Markdown, HTML or an automatic link could act on.
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#!$@:]|(?<=www)\.", re.IGNORECASE)


def attach(report: RunReport, client: SyncPrefectClient, flow_run: UUID) -> None:
    name = re.sub("[^a-z0-9]+", "-", report.pipeline.lower()).strip("-") or "pipeline"
    for title, page in (("ledger", ledger_page(report)), ("gates", gates_page(report))):
        artifact = ArtifactCreate(
            key=f"{name}-{title}",
            type="markdown",
            description=f"The {title} of run {report.run_id}",
            data=page,
            flow_run_id=flow_run,
        )
        client.create_artifact(artifact)


def ledger_page(report: RunReport) -> str:
    ledgers = [(name, *(getattr(table, entry) for entry in LEDGER)) for name, table in report.tables.items()]
    outputs = [(output.name, output.kind, output.table, output.rows) for output in report.outputs.values()]
    parts = [
        f"# {_text(report.pipeline)}: {report.status}",
        f"Cause: {_text(report.error)}" if report.error else "",
        "Nothing new was published." if report.nothing_new else "",
        *(f"{word.title()}: {_names(names)}" for word, names in report.left_out().items() if names),
        f"Not selected: {_names(report.unselected)}" if report.unselected else "",
        _table(["table", *LEDGER], ledgers),
        _table(["output", "kind", "from", "rows"], outputs),
        _table(["delivery", "status"], [(name, each.status) for name, each in report.deliveries.items()]),
        _table(["warning"], [[warning] for warning in report.warnings]),
    ]
    return "\n\n".join(filter(None, parts))


def gates_page(report: RunReport) -> str:
    """The worst first. Failing rows are left out: they stay on the machine that has the data."""
    checks = sorted(report.checks(), key=lambda found: worst_first(found[2]))
    rows = [(table, gate, c.description, verdict(c), c.observed, c.failing_rows) for table, gate, c in checks]
    table = _table(["table", "gate", "check", "verdict", "observed", "failing rows"], rows)
    return f"# Gates of {_text(report.pipeline)}\n\n{table or 'No check ran.'}"


def _table(header: Sequence[str], rows: Sequence[Iterable[object]]) -> str:
    if not rows:
        return ""
    cells = [header, ["---"] * len(header), *(map(_text, row) for row in rows[:MOST_ROWS])]
    more = f"\n\nAnd {len(rows) - MOST_ROWS:,} more." if len(rows) > MOST_ROWS else ""
    return "\n".join(f"| {' | '.join(row)} |" for row in cells) + more


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(_text, names))


def _text(value: object) -> str:
    text = "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
    text = "".join(c if c.isprintable() else " " for c in text[:_LONGEST_CELL])
    return _MARKUP.sub(r"\\\g<0>", text)
