"""Writing rows as a sheet of an xlsx file."""

import math
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.errors import DataError
from prepline.sql import case, cast, sql

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
_EXACT_DIGITS = 15
_UNLIKE_PYTHON = {"TIMESTAMP_NS": "isinf({x}) OR epoch_ns({x}) % 1000 <> 0"}


def write_workbook(rows: Relation, engine: DuckEngine, path: Path) -> None:
    if rows.count() > _SHEET_ROWS or len(rows.types) > _SHEET_COLUMNS:
        raise DataError(
            f"a sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns. Use Parquet or CSV."
        )
    values = [rows.column(column) for column in rows.types]
    # Python has no value for a zoned time in nanoseconds.
    as_text = [c.kind is Kind.OTHER or c.type == "TIMESTAMPTZ_NS" for c in values]
    spelled = [cast(c.sql, "VARCHAR") if text else c.value for c, text in zip(values, as_text, strict=True)]
    # The engine would hand over an infinite time as the first or last day, and drop nanoseconds.
    ends = {
        index: case([(sql(_UNLIKE_PYTHON.get(c.type, "isinf({x})"), x=c.sql), cast(c.sql, "VARCHAR"))])
        for index, c in enumerate(values)
        if c.kind is Kind.TIME and not as_text[index]
    }
    query = sql("SELECT {values} FROM {rows}", values=[*spelled, *ends.values()], rows=rows.sql)
    end_at = {index: position for position, index in enumerate(ends, len(values))}
    try:
        with Workbook(
            path, {"constant_memory": True, "remove_timezone": True, "tmpdir": engine.scratch}
        ) as book:
            write, line = _cell_writer(book, book.add_worksheet(), rows.columns), 0
            for index, column in enumerate(rows.columns):
                write(0, index, column)
            for batch in engine.batches(query):
                for line, row in enumerate(batch, line + 1):  # noqa: B020
                    for index, value in enumerate(row[: len(values)]):
                        write(line, index, row[end_at.get(index, index)] or value)
    except FileCreateError as error:
        raise error.args[0] from None


def _cell_writer(book: Any, sheet: Any, columns: list[str]) -> Callable[[int, int, Any], None]:
    """Text is always written as text, so none becomes a formula. So is a value that a cell would alter."""
    day, moment = (book.add_format({"num_format": f}) for f in ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"))
    sheet.freeze_panes(1, 0)
    sheet.set_column(0, len(columns) - 1, 18)

    def write(row: int, column: int, value: Any) -> None:
        if isinstance(value, bool):
            sheet.write_boolean(row, column, value)
        elif isinstance(value, float) and math.isfinite(value):
            sheet.write_number(row, column, _AllDigits(value))
        elif isinstance(value, int | Decimal) and _digits(value) <= _EXACT_DIGITS:
            sheet.write_number(row, column, value)
        elif isinstance(value, date) and value.year > 1900 and not getattr(value, "microsecond", 0) % 1000:
            sheet.write_datetime(row, column, value, day if type(value) is date else moment)
        elif value is not None:
            text = str(value)
            # Excel counts in UTF-16, where a character such as an emoji takes two places.
            if len(text) > _CELL_CHARACTERS // 2 and len(text.encode("utf-16-le")) // 2 > _CELL_CHARACTERS:
                raise DataError(
                    f"row {row} of {columns[column]!r} is too long for a cell. Use Parquet or CSV."
                )
            sheet.write_string(row, column, text)

    return write


def _digits(value: int | Decimal) -> int:
    return len(Decimal(value).normalize().as_tuple().digits)


class _AllDigits(float):
    """XlsxWriter asks for 16 digits, and a double may need 17."""

    def __format__(self, spec: str) -> str:
        return repr(self)
