"""Printing: results to standard output, messages to standard error."""

import csv
import json
import re
import shutil
import sys
import time
import unicodedata
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from prepline.cli.options import Format
from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.sql import Sql, cast, name, names, sql

if TYPE_CHECKING:
    from prepline.engines import Relation

MOST_TABLE_ROWS = 10_000
_WIDEST_CELL = 60
_LONGEST_JSON_LINE = 100
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_timestamps = False


def use_timestamps() -> None:
    """From now on each message starts with the time, also the error that ends the command."""
    global _timestamps
    _timestamps = True


def say(message: str) -> None:
    prefix = time.strftime("%Y-%m-%d %H:%M:%S ") if _timestamps else ""
    print(prefix + printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def printable(text: str) -> str:
    """Users' text may not steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def print_rows(rows: "Relation", form: Format) -> None:
    """In the order that the relation's own query gives."""
    if form is Format.TABLE:
        _print_as_table(rows)
        return
    from prepline.engines.duck import DuckEngine

    engine = rows.engine
    assert isinstance(engine, DuckEngine)
    # The engine spells values exactly and fast, and a result that fails halfway prints nothing.
    file = engine.scratch / "result"
    if form is Format.CSV:
        columns, options = names(rows.types), Sql("FORMAT csv, HEADER")
    else:
        columns, options = [_for_json(rows.column(c)) for c in rows.types], Sql("FORMAT json, ARRAY true")
    template = "COPY (SELECT {columns} FROM {rows}) TO {file} ({options})"
    engine.execute(sql(template, columns=columns, rows=rows.sql, file=str(file), options=options))
    sys.stdout.flush()
    with file.open("rb") as result:
        shutil.copyfileobj(result, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def print_records(records: Sequence[Mapping[str, object]], form: Format) -> None:
    """For the few rows that do not come from an engine."""
    if form is Format.JSON:
        print(json.dumps(records, indent=1))
    elif not records:
        say("There are none.")
    elif form is Format.CSV:
        csv.writer(sys.stdout, lineterminator="\n").writerows([records[0], *(r.values() for r in records)])
    else:
        print(table_text(list(records[0]), [list(record.values()) for record in records]))


def compact_json(value: object, indent: str = "") -> str:
    """Indented, with whatever fits kept on one line."""
    flat, inner = json.dumps(value, ensure_ascii=False), indent + "  "
    if len(indent) + len(flat) <= _LONGEST_JSON_LINE or not isinstance(value, dict | list):
        return flat
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + compact_json(item, inner) for item in value) + f"\n{indent}]"
    entries = (f"{inner}{compact_json(key)}: {compact_json(item, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}"


def table_text(header: Sequence[str], rows: Sequence[Sequence[object]], right: Sequence[bool] = ()) -> str:
    """Aligned columns. Numbers stand to the right, unless `right` says which columns do."""
    right = right or [any(isinstance(row[i], int | float) for row in rows) for i in range(len(header))]
    cells = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])

    def padded(text: str, width: int, to_right: bool) -> str:
        padding = " " * (width - _width(text))
        return padding + text if to_right else text + padding

    return "\n".join("  ".join(map(padded, row, widths, right)).rstrip() for row in cells)


def _print_as_table(rows: "Relation") -> None:
    texts = [cast(name(column), "VARCHAR") for column in rows.types]
    found = rows.fetch("SELECT {texts} FROM {rows} LIMIT {most}", texts=texts, most=MOST_TABLE_ROWS + 1)
    numbers = [Column(*item).kind is Kind.NUMBER for item in rows.types.items()]
    shortened = [[_shortened(value) for value in row] for row in found] if sys.stdout.isatty() else found
    print(table_text(rows.columns, shortened[:MOST_TABLE_ROWS], numbers))
    if len(found) > MOST_TABLE_ROWS:
        say(f"These are the first {MOST_TABLE_ROWS:,} rows. `--format csv` prints all.")


def _for_json(column: Column) -> Sql:
    """JSON has no NaN and no infinity."""
    if column.type not in FLOAT_TYPES:
        return column.sql
    template = "CASE WHEN isinf({x}) THEN to_json(CAST({x} AS VARCHAR)) ELSE to_json({value}) END AS {x}"
    return sql(template, x=column.sql, value=column.value)


def _shortened(text: str | None) -> str | None:
    return text if text is None or len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 1] + "…"


def _cell(value: object) -> str:
    text = "" if value is None else f"{value:,}" if type(value) is int else str(value)
    return printable(text).replace("\n", "\\n")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
