"""A run's report, for people."""

from collections import Counter
from collections.abc import Sequence

from prepline.cli.output import printable, table_text, warn
from prepline.errors import counted
from prepline.report import LEDGER, CheckReport, RunReport, StageReport, TableReport

_ENDINGS = {
    "published": "Published to {warehouse}",
    "unchanged": "Nothing is new; {warehouse} is unchanged",
    "passed": "Dry run passed; {warehouse} is unchanged",
    "blocked": "Blocked; nothing was published",
    "failed": "Failed; nothing was published",
}


def print_report(report: RunReport, as_json: bool) -> None:
    if report.status == "running":
        return
    print(report.model_dump_json(indent=2) if as_json else printable(summary(report)), flush=True)
    for warning in report.warnings:
        warn(warning)


def summary(report: RunReport) -> str:
    parts = [_table(name, table) for name, table in report.tables.items() if table.read or report.ok]
    outputs = [(o.name, o.kind, o.table, o.rows, _gate(o.checks)) for o in report.outputs.values()]
    if outputs:
        parts.append(table_text(["output", "kind", "from", "rows", "gate"], outputs))
    ending = _ENDINGS[report.status].format(warehouse=report.warehouse)
    link = f"\n{report.prefect_url}" if report.prefect_url else ""
    return "\n\n".join([*parts, f"{ending} ({report.seconds:.1f} s, run {report.run_id}).{link}"])


def _table(name: str, table: TableReport) -> str:
    read, added, *fates = (f"{getattr(table, entry):,} {entry}" for entry in LEDGER)
    ledger = f"{read} + {added} = {' + '.join(fates)}"
    if table.details.get("unchanged"):
        return f"{name}: unchanged\nledger: {ledger}"
    stages = [
        stage for stage in table.stages if stage.steps or stage.checks or stage.name in ("extract", "split")
    ]
    rows = [(stage.name, stage.rows, _work(stage, table), _gate(stage.checks)) for stage in stages]
    return f"{table_text([name, 'rows', 'work', 'gate'], rows)}\nledger: {ledger}"


def _work(stage: StageReport, table: TableReport) -> str:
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


def _gate(checks: Sequence[CheckReport]) -> str:
    def outcome(check: CheckReport) -> str:
        if check.blocks:
            return "FAILED"
        return {"pass": "passed", "fail": "quarantined rows"}.get(check.verdict, "warned")

    return ", ".join(f"{count} {word}" for word, count in Counter(map(outcome, checks)).items())
