"""What `run` prints at its end: each stage of a few tables, or one screen for many."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from prepline.cli.output import table_text
from prepline.errors import counted
from prepline.report import (
    LEDGER,
    CheckReport,
    DeliveryReport,
    OutputReport,
    RunReport,
    StageReport,
    TableReport,
)

_MOST_TABLES_IN_DETAIL = 8
_WIDTH = 100
# What failed, was skipped or is stale matters more than what was built, and needs the room.
_MOST_GRID_LINES, _MOST_GRID_LINES_BESIDE_FAILURES = 14, 4
_MOST_LIST_LINES = 2
_ENDINGS = {
    "published": "Published to {warehouse}",
    "partial": "Published in part to {warehouse}",
    "unchanged": "Nothing is new; {warehouse} is unchanged",
    "passed": "Dry run passed; {warehouse} is unchanged",
    "blocked": "Blocked; nothing was published",
    "failed": "Failed; nothing was published",
}
_NOTHING_NEW = "Failed in part, and the rest has nothing new; {warehouse} is unchanged"
_OF_A_TABLE = re.compile(r"table (?P<name>[^:,]+)(?P<text>[:,].*)", re.DOTALL)


def summary(report: RunReport) -> str:
    few = len({*report.tables, *report.skipped, *report.stale}) <= _MOST_TABLES_IN_DETAIL
    parts = list(_in_detail(report) if few else _in_brief(report))
    # The worst comes last, where the eye is when the command ends.
    left_out = [_listed(word, names) for word, names in reversed(report.left_out().items())]
    parts.append(_lines(_listed("not selected", report.unselected, 1), *left_out))
    parts.append(_lines(*(delivery_line(*each) for each in report.deliveries.items())))
    ending = (_NOTHING_NEW if report.nothing_new else _ENDINGS[report.status]).format(
        warehouse=report.warehouse
    )
    parts.append(_lines(f"{ending} ({report.seconds:.1f} s, run {report.run_id}).", report.prefect_url or ""))
    return "\n\n".join(filter(None, parts))


def delivery_line(name: str, delivery: DeliveryReport) -> str:
    if delivery.status == "delivered":
        sent = f"{counted(len(delivery.sent), 'table')}, {counted(sum(delivery.sent.values()), 'row')}"
        unchanged = f"; {len(delivery.unchanged):,} unchanged" * bool(delivery.unchanged)
        return f"delivery {name}: sent {sent}{unchanged} ({delivery.place})"
    return f"delivery {name}: {delivery.status}"


def merged_warnings(warnings: Sequence[str]) -> list[str]:
    """A warning that several tables share is given once, with all their names."""
    tables: dict[str, list[str]] = {}
    for warning in warnings:
        if found := _OF_A_TABLE.fullmatch(warning):
            tables.setdefault(found["text"], []).append(found["name"])
        else:
            tables[warning] = []
    return [
        f"{'table' if len(names) == 1 else 'tables'} {', '.join(names)}{text}" if names else text
        for text, names in tables.items()
    ]


def _in_detail(report: RunReport) -> Iterator[str]:
    yield from (
        _table(name, table) for name, table in report.tables.items() if table.read or report.is_complete
    )
    if outputs := [(o.name, o.kind, o.table, o.rows, _gate(o.checks)) for o in report.outputs.values()]:
        yield table_text(["output", "kind", "from", "rows", "gate"], outputs)


def _in_brief(report: RunReport) -> Iterator[str]:
    held = {*report.failed, *report.skipped}
    tables = {
        name: table for name, table in report.tables.items() if name not in held and _is_finished(table)
    }
    outputs = [output for output in report.outputs.values() if output.name not in held]
    rows = [(name, table.kept) for name, table in tables.items() if not _is_unchanged(table)]
    rows += [(f"{output.kind} {output.name}", output.rows) for output in outputs if not _is_unchanged(output)]
    if rows:
        verb = "built" if report.status in ("published", "partial") else "passed, but not published"
        most_lines = _MOST_GRID_LINES_BESIDE_FAILURES if held or report.stale else _MOST_GRID_LINES
        yield _lines(f"{verb} ({len(rows):,}), with their rows:", *_grid(rows, most_lines))
    unchanged = [name for name, table in tables.items() if _is_unchanged(table)]
    unchanged += [output.name for output in outputs if _is_unchanged(output)]
    totals = {entry: sum(getattr(table, entry) for table in tables.values()) for entry in LEDGER}
    quarantined = sorted(((table.quarantined, name) for name, table in tables.items()), reverse=True)
    warned = [found["name"] for found in map(_OF_A_TABLE.fullmatch, report.warnings) if found]
    verdicts = _gate([check for _, _, check in report.checks()])
    yield _lines(
        _listed("unchanged", unchanged, _MOST_LIST_LINES),
        f"ledger: {_ledger(totals)}" if tables else "",
        verdicts and f"checks: {verdicts}",
        _listed("with quarantined rows", [f"{name} {n:,}" for n, name in quarantined if n], _MOST_LIST_LINES),
        _listed("with warnings", list(dict.fromkeys(warned))),
    )


def _is_unchanged(result: TableReport | OutputReport) -> bool:
    return bool(result.details.get("unchanged"))


def _is_finished(table: TableReport) -> bool:
    return _is_unchanged(table) or any(stage.name == "write" for stage in table.stages)


def _grid(rows: Sequence[tuple[str, int]], most_lines: int) -> list[str]:
    """Names and counts in as many columns as fit."""
    cells = table_text(["", ""], rows).splitlines()[2:]
    columns = max(1, (_WIDTH + 2) // (max(map(len, cells)) + 4))
    shown = cells[: columns * most_lines]
    height = -(-len(shown) // columns)
    more = [f"  and {len(cells) - len(shown):,} more"] if len(cells) > len(shown) else []
    return ["  " + "    ".join(shown[line::height]) for line in range(height)] + more


def _listed(label: str, names: Sequence[str], most_lines: int | None = None) -> str:
    """Wrapped between the names. Without `most_lines`, none is left out."""
    if not names:
        return ""
    lines = [f"{label} ({len(names):,}):"]
    for index, name in enumerate(names):
        if len(f"{lines[-1]} {name}, …") > _WIDTH:
            if len(lines) == most_lines:
                lines[-1] += " …"
                break
            lines.append(" ")
        lines[-1] += f" {name}," if index < len(names) - 1 else f" {name}"
    return _lines(*lines)


def _lines(*lines: str) -> str:
    return "\n".join(filter(None, lines))


def _ledger(counts: Mapping[str, int]) -> str:
    read, added, *fates = (f"{counts[entry]:,} {entry}" for entry in LEDGER)
    return f"{read} + {added} = {' + '.join(fates)}"


def _table(name: str, table: TableReport) -> str:
    ledger = _ledger(table.model_dump(include=set(LEDGER)))
    if _is_unchanged(table):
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
        return {"pass": "passed", "fail": "quarantining"}.get(check.verdict, "warned")

    return ", ".join(f"{count} {word}" for word, count in Counter(map(outcome, checks)).items())
