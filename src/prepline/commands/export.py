"""Writes rows to a file that other tools read, but never over one that the pipeline needs."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

from prepline.columns import Kind
from prepline.commands.published import Published
from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.errors import DataError, UsageError, counted, suggest
from prepline.sources import connect
from prepline.spec.document import local_path
from prepline.spec.pipeline import PipelineSpec
from prepline.sql import case, cast, name, sql
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.storage import own_folders

_CODECS = {
    "parquet": ("zstd", "snappy", "gzip", "brotli", "lz4", "none"),
    "csv": ("none", "gzip", "zstd"),
    "xlsx": ("zip",),
}
_CODEC_OF_SUFFIX = {".gz": "gzip", ".zst": "zstd"}
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
_EXACT_DIGITS = 15
_UNLIKE_PYTHON = {"TIMESTAMP_NS": "isinf({x}) OR epoch_ns({x}) % 1000 <> 0"}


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
    """Write a file, unless the pipeline depends on it or it is the `data` that the rows came from."""
    refuse_overwriting(release.spec, path, data)
    exported = write_file(rows, path, compression)
    for warning in readers_of(release.spec, path):
        release.warn(warning)
    return exported


def write_file(rows: Relation, path: Path, compression: str | None = None) -> Exported:
    """The format follows from the name. An existing file is replaced only once the new one is complete."""
    form, codec = _format_and_codec(local_path(path), compression)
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
    lengths = [sql("sum(strlen({text}))", text=cast(name(column), "VARCHAR")) for column in rows.types]
    count, *sizes = rows.aggregate([sql("count(*)"), *lengths])
    header, separators = len("".join(rows.types).encode()), (count + 1) * len(sizes)
    return Exported(path, count, codec, path.stat().st_size, header + sum(filter(None, sizes)) + separators)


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


def refuse_overwriting(spec: PipelineSpec, out: Path, data: Path | None = None) -> None:
    """`data` is a further file that the command reads."""
    if out.is_dir():
        raise UsageError(f"{out} is a folder. Name a file in it.")
    if any(map(out.resolve().is_relative_to, own_folders(Warehouse(spec.warehouse_path)))):
        raise UsageError(f"{out} is in the warehouse's own folder. Name another file.")
    if not out.exists():
        return
    for path, role in (*_needed(spec), (data, "the file that is read")):
        if path and path.exists() and path.samefile(out):
            raise UsageError(f"{out} is {role}, and would be overwritten. Name another file.")


def readers_of(spec: PipelineSpec, out: Path) -> Iterator[str]:
    """A warning for each glob that matches a file just written."""
    for path, role in _needed(spec):
        if path and path.name == out.name and path.exists() and path.samefile(out):
            yield f"{out} is now {role}, so the next run would load it. Move it elsewhere."


def _needed(spec: PipelineSpec) -> Iterator[tuple[Path | None, str]]:
    yield spec.warehouse_path, "the warehouse"
    yield spec.file, "the pipeline file"
    for title, source in spec.sources.items():
        role = f"a file of the source {title!r}"
        # A release can be exported although a source is gone.
        with suppress(DataError):
            yield from ((path, role) for path in connect(source, spec.folder).local_files())
    for table in spec.tables.values():
        for step in table.steps():
            yield from ((spec.folder / file, f"read by the step {step.step_name()}") for file in step.files())


def _write_workbook(rows: Relation, engine: DuckEngine, path: Path) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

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
