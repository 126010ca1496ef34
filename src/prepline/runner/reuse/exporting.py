"""Writing rows to a file that other tools read."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.errors import DataError, UsageError, counted, suggest
from prepline.runner.reuse.destination import readers_of, refuse_overwriting
from prepline.runner.reuse.published import Published
from prepline.sql import cast, name, sql, total

_CODECS = {
    "parquet": ("zstd", "snappy", "gzip", "brotli", "lz4", "none"),
    "csv": ("none", "gzip", "zstd"),
    "xlsx": ("zip",),
}
_CODEC_OF_SUFFIX = {".gz": "gzip", ".zst": "zstd"}
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
_EXACT_DIGITS = 15


@dataclass(frozen=True)
class Exported:
    path: Path
    rows: int
    compression: str
    size: int
    plain_size: int
    """Of the same values as plain delimited text, quotes aside."""

    @property
    def ratio(self) -> float:
        return self.plain_size / self.size

    def __str__(self) -> str:
        return (
            f"Wrote {counted(self.rows, 'row')} to {self.path}: {self.size:,} bytes, against {self.plain_size:,} "
            f"as plain text (compression {self.compression}, ratio {self.ratio:.2f})."
        )


def write_for(
    release: Published, rows: Relation, path: Path, compression: str | None = None, data: Path | None = None
) -> Exported:
    """Write a file, unless the pipeline rests on it or it is the `data` that the rows came from."""
    refuse_overwriting(release.spec, path, data)
    exported = write_file(rows, path, compression)
    for warning in readers_of(release.spec, path):
        release.warn(warning)
    return exported


def write_file(rows: Relation, path: Path, compression: str | None = None) -> Exported:
    """The format follows from the name. An earlier file of that name stands until the new one is whole."""
    form, codec = _format_and_codec(path, compression)
    engine = rows.engine
    assert isinstance(engine, DuckEngine)
    rows = rows.store() if rows.costly else rows
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        if form == "xlsx":
            _write_workbook(rows, engine, aside)
        else:
            template = "COPY (SELECT * FROM {rows}) TO {file} (FORMAT {form}, COMPRESSION {codec})"
            stated = "uncompressed" if codec == "none" else codec
            engine.execute(sql(template, rows=rows.sql, file=str(aside), form=form, codec=stated))
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)
    lengths = [sql("coalesce(strlen({text}), 0) + 1", text=cast(name(c), "VARCHAR")) for c in rows.types]
    count, plain = rows.aggregate([sql("count(*)"), sql("coalesce(sum({row}), 0)", row=total(lengths))])
    return Exported(path, count, codec, path.stat().st_size, plain + len(",".join(rows.types).encode()) + 1)


def _format_and_codec(path: Path, compression: str | None) -> tuple[str, str]:
    implied = _CODEC_OF_SUFFIX.get(path.suffix.lower())
    form = (path.with_suffix("") if implied else path).suffix.lower().removeprefix(".")
    if form not in _CODECS or (implied and form != "csv"):
        raise UsageError(
            f"{path.name} names no format. End it in .parquet, .csv, .csv.gz, .csv.zst or .xlsx."
        )
    codec = (compression or implied or _CODECS[form][0]).lower().replace("uncompressed", "none")
    if codec not in _CODECS[form]:
        raise UsageError(f"{form} has no compression {codec!r}. {suggest(codec, _CODECS[form])}")
    if implied and codec != implied:
        raise UsageError(f"{path.name} names {implied} compression, not {codec}. Change one of the two.")
    return form, codec


def _write_workbook(rows: Relation, engine: DuckEngine, path: Path) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    if rows.count() > _SHEET_ROWS or len(rows.types) > _SHEET_COLUMNS:
        raise DataError(
            f"a sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns. Use Parquet or CSV."
        )
    values = [rows.column(column) for column in rows.types]
    spelled = [cast(c.sql, "VARCHAR") if c.kind is Kind.OTHER else c.value for c in values]
    # The engine would hand over an infinite time as the first or last day.
    ends = {
        index: sql("CASE WHEN isinf({x}) THEN CAST({x} AS VARCHAR) END", x=c.sql)
        for index, c in enumerate(values)
        if c.kind is Kind.TIME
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
        elif _is_exact_number(value):
            sheet.write_number(row, column, value)
        elif isinstance(value, date) and value.year > 1900 and not getattr(value, "microsecond", 0) % 1000:
            sheet.write_datetime(row, column, value, day if type(value) is date else moment)
        elif value is not None:
            if len(text := str(value)) > _CELL_CHARACTERS:
                raise DataError(
                    f"row {row} of {columns[column]!r} is too long for a cell. Use Parquet or CSV."
                )
            sheet.write_string(row, column, text)

    return write


def _is_exact_number(value: Any) -> bool:
    if isinstance(value, int | Decimal):
        return len(Decimal(value).normalize().as_tuple().digits) <= _EXACT_DIGITS
    return isinstance(value, float) and math.isfinite(value)
