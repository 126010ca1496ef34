from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prepline.cli.options import File, Report, ReportFormat, TableName

if TYPE_CHECKING:
    from prepline.commands.row_tracer import CellChange, Explanation, RowTrace

_WIDTH = 80


def explain(
    file: File,
    table: TableName,
    key: Annotated[list[str], typer.Argument(metavar="KEY", help="The key's values, or column=value.")],
    form: ReportFormat = Report.TABLE,
) -> None:
    """Follow one row: where it came from, and each change that each step made."""
    from dataclasses import asdict

    from prepline.cli.output import compact_json, printable
    from prepline.pipeline import Pipeline

    found = Pipeline.from_file(file, judge_checks=False).explain(table, key)
    print(compact_json(asdict(found)) if form is Report.JSON else printable("\n\n".join(_paragraphs(found))))


def _paragraphs(found: "Explanation") -> Iterator[str]:
    for earlier in found.upstream:
        yield from _paragraphs(earlier)
    for way in found.rows:
        yield "\n".join([f"{found.table}: from {way.origin}", *_lines(way)])
    yield from found.notes


def _lines(way: "RowTrace") -> list[str]:
    entries = [("read", _pairs(way.read))]
    for event in way.events:
        lines = [*filter(None, [event.note]), *map(_change, event.changes)]
        entries.append((f"{event.stage}: {event.step}".removeprefix("split: "), lines or ["no change"]))
    entries.append((way.fate, [way.reason] if way.reason else _pairs(way.published or {})))
    width = max(len(title) for title, _ in entries)
    return [
        f"  {'' if place else title:{width}}  {line}"
        for title, lines in entries
        for place, line in enumerate(lines)
    ]


def _change(change: "CellChange") -> str:
    before, after = _value(change.before), _value(change.after)
    return {
        "changed": f"{change.column}: {before} → {after}",
        "added": f"+ {change.column} = {after}",
        "dropped": f"- {change.column}",
        "renamed": f"{change.before} is now {change.after}",
    }[change.action]


def _pairs(row: Mapping[str, Any]) -> list[str]:
    lines = [""]
    for pair in (f"{column} = {_value(value)}" for column, value in row.items()):
        lines += [""] if lines[-1] and len(lines[-1]) + len(pair) > _WIDTH else []
        lines[-1] += f", {pair}" if lines[-1] else pair
    return lines


def _value(value: Any) -> str:
    from prepline.privacy import HIDDEN

    return "missing" if value is None else HIDDEN if value == HIDDEN else repr(value)
