"""Workbooks. Each cell is printed in a plain form, and then typed as any text is."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import chain, groupby, islice, pairwise
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from prepline.errors import DataError, at, counted, listing, suggest
from prepline.sources.cells import is_word, kind_of_cell
from prepline.sources.formats.footer import (
    NEXT_TABLE_ROWS,
    TAIL_ROWS,
    NextTable,
    data_end,
    leave_out,
    may_start_table,
    name_doubts,
    next_table,
)
from prepline.sources.formats.layout import HEAD_ROWS, Layout, find_layout
from prepline.sources.formats.line_pattern import spooled_part
from prepline.sources.formats.shapes import Row
from prepline.sources.formats.xlsx import SheetNotes, column_letters, column_number, inspect_sheet, padded
from prepline.sources.naming import first_release_types
from prepline.sources.parts import LARGEST_WORKBOOK, FileJob, Holds, Part, Spool

_BATCH = 5_000


def read_workbooks(job: FileJob, files: Sequence[int]) -> list[Part]:
    tables: dict[tuple[str, ...], tuple[Spool, set[int]]] = {}
    for file in files:
        with at(job.labels[file]):
            cells = _Cells(job, *_sheet(job, file))
            rows = cells.rows()
            if not (head := list(islice(rows, HEAD_ROWS + (job.source.header or 0)))):
                job.warn(f"{job.labels[file]} has no value in that sheet or range.")
                continue
            layout = _layout(job, file, head)
            if not job.source.range and not job.schema.get("columns"):
                _refuse_tables_side_by_side(layout, cells.left)
            spool, fractions = tables.setdefault(
                tuple(layout.headers), (Spool(job, len(layout.headers)), set())
            )
            cells.keep_stored_numbers(layout.headers)
            body = islice(_below_header(layout, chain(head, rows)), job.head)
            for batch in _data(job, file, layout, body, cells):
                for row in batch:
                    spool.note(file, row.number, 1)
                spool.write_rows(cells.as_shown(row, layout.headers) for row in batch)
            if cells.repeated_numbers:
                job.warn(
                    f"{job.labels[file]} has merged cells whose number now stands in each of their rows, so a "
                    f"sum counts it more than once: {listing(cells.repeated_numbers.values())}."
                )
            fractions |= cells.fractions
    return [
        spooled_part(
            spool, headers, [Holds.PRINTED if n in fractions else Holds.WRITTEN for n in range(spool.width)]
        )
        for headers, (spool, fractions) in tables.items()
    ]


def _opened(path: Path) -> Any:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        return CalamineWorkbook.from_path(path)
    except CalamineError:
        # Given a path, the library goes by its suffix, which may be that of another kind of workbook.
        with suppress(CalamineError), path.open("rb") as file:
            return CalamineWorkbook.from_filelike(file)
        raise


def visible_sheets(path: Path) -> list[str]:
    from python_calamine import CalamineError, SheetTypeEnum, SheetVisibleEnum

    # The reader says what is wrong with a broken file.
    with suppress(CalamineError), _opened(path) as book:
        shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        return [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == shown]
    return []


def _layout(job: FileJob, file: int, head: list[Row]) -> Layout:
    source = job.source
    if source.range and source.header is not True and source.header and source.header < head[0].number:
        # Before the range, `header` can only be meant to count within it.
        source = source.model_copy(update={"header": head[0].number + source.header - 1})
    layout = find_layout(head, source, types_known=job.knows_types)
    layout.report(job, file)
    return layout


def _refuse_tables_side_by_side(layout: Layout, left: int) -> None:
    """An empty column may be a spacer, unless the cells beyond it have their own labels and number of rows."""
    rows, headers = layout.first_rows, layout.headers
    empty = [not name and not any(row.cell(n) for row in rows) for n, name in enumerate(headers)]
    sides = [list(side) for is_empty, side in groupby(range(len(headers)), empty.__getitem__) if not is_empty]
    for first, second in pairwise(side for side in sides if len(side) > 1):
        filled = [[any(map(row.cell, side)) for row in rows] for side in (first, second)]
        heights = [sum(each) for each in filled]
        solid = all(all(each[: sum(each)]) for each in filled) and min(heights) > 1
        if solid and abs(heights[0] - heights[1]) > 1 and is_word(rows[0].cell(second[0])):
            a, b, c, d = (column_letters(left + n + 1) for n in (first[0], first[-1], second[0], second[-1]))
            raise DataError(
                f"there are two tables side by side. Choose one with `range: {a}:{b}` or `range: {c}:{d}`, "
                f"or read them as one with `range: {a}:{d}`."
            )


def _below_header(layout: Layout, rows: Iterator[Row]) -> Iterator[Row]:
    return (row for row in rows if row.number >= layout.first_row)


def _data(
    job: FileJob, file: int, layout: Layout, body: Iterator[Row], cells: "_Cells"
) -> Iterator[list[Row]]:
    """In batches, without the footer and repeated headers."""
    rows, whole, bounded = list(islice(body, _BATCH)), True, job.source.last_row
    while True:
        if not bounded and (other := _next_table(layout, rows)):
            leave_out(job, file, layout, other)
            rows, body = rows[: rows.index(other.start)], iter(())
        rows = _without_repeated_headers(job, file, layout, rows)
        above, tail = rows[:-TAIL_ROWS], rows[-TAIL_ROWS:]
        if whole:
            name_doubts(job, file, layout, above)
        yield above
        whole &= not above
        if not (more := list(islice(body, _BATCH))):
            break
        rows = tail + more
    again = None if whole else lambda: _below_header(layout, cells.rows())
    yield tail if bounded or job.head else tail[: data_end(job, file, layout, tail, again)]


def _next_table(layout: Layout, rows: Sequence[Row]) -> NextTable | None:
    starts = (n for n, row in enumerate(rows) if row.apart or row.cells[0] in layout.names)
    found = (
        next_table(layout, rows[n : n + NEXT_TABLE_ROWS]) for n in starts if may_start_table(layout, rows[n])
    )
    return next(filter(None, found), None)


def _without_repeated_headers(job: FileJob, file: int, layout: Layout, rows: list[Row]) -> list[Row]:
    repeated = {row.number: row for row in rows if layout.repeats_top(row)}
    for row in repeated.values():
        job.set_aside(file, row.number, "repeated header", row.cells)
    return [row for row in rows if row.number not in repeated] if repeated else rows


def _sheet(job: FileJob, file: int) -> tuple[Any, SheetNotes]:
    from python_calamine import CalamineError, SheetTypeEnum, SheetVisibleEnum

    path = job.files[file]
    try:
        _check_size(path)
        with _opened(path) as book:
            sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            shown = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
            wanted = job.source.sheet
            names = (shown or book.sheet_names) if wanted is None else [_named(wanted, book.sheet_names)]
            sheet, notes = _first_table(path, book, names)
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        raise DataError(
            f"this is not a workbook that can be read ({error}). It may be cut off, locked with a password, "
            "or of another `format`."
        ) from None
    job.warn(*(f"{job.labels[file]} {text}" for text in notes.warnings))
    if wanted is None and len(shown) > 1:
        others = listing(repr(other) for other in shown if other != sheet.name)
        job.warn(f"{job.labels[file]}: sheet {sheet.name!r} is read, not {others}. Choose with `sheet`.")
    job.report(sheet=sheet.name)
    return sheet, notes


def _first_table(path: Path, book: Any, names: Sequence[str]) -> tuple[Any, SheetNotes]:
    """A cover sheet of a few lines gives way to a later one that holds a table."""
    passed = []
    for name in names:
        notes = inspect_sheet(path, name)
        sheet = book.get_sheet_by_name(name, load_merged_cells=notes.has_merged_cells)
        if sheet.height > 1 and (sheet.width > 1 or sheet.height > 10):
            return sheet, notes
        passed.append((sheet, notes))
    return next((each for each in passed if each[0].start is not None), passed[0])


def _check_size(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_WORKBOOK:
                limit = LARGEST_WORKBOOK // 2**30
                raise DataError(f"unpacked, the workbook is over the limit of {limit} GB. Save it as CSV.")


def _named(wanted: int | str, names: list[str]) -> str:
    alike = [name for name in names if name.strip().lower() == str(wanted).strip().lower()]
    if alike:
        return str(wanted) if wanted in names else alike[0]
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    hint = suggest(wanted, names) if isinstance(wanted, str) else f"Sheets count from 1: {listing(names)}."
    raise DataError(f"`sheet` is {wanted!r}, which is none of its {counted(len(names), 'sheet')}. {hint}")


class _Cells:
    """The rows of a sheet's range that are not blank, as text."""

    def __init__(self, job: FileJob, sheet: Any, notes: SheetNotes) -> None:
        self._job, self._sheet = job, sheet
        self._decimal = job.source.decimal or "."
        self.fractions: set[int] = set()
        """The columns in which some number cell has a fraction."""
        self.repeated_numbers: dict[tuple[int, int], str] = {}
        """Where each merged number is, in words."""
        self.left = left = self._columns()[0] if sheet.start else 0
        self._code_formats = {column - left: rows for column, rows in notes.code_formats.items()}
        merged = sheet.merged_cell_ranges if notes.has_merged_cells else []
        self._merged_down: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """By its first row, the column and the last row of each cell that is merged over several rows."""
        for (top, column), (bottom, _) in merged:
            if bottom > top and column >= left:
                self._merged_down[top + 1].append((column - left, bottom + 1))
        self._carried: dict[int, tuple[str, int, int]] = {}

    def rows(self) -> Iterator[Row]:
        if self._sheet.start is None:
            return
        top, bottom, apart = self._job.source.first_row - 1, self._job.source.last_row, False
        left, right = self._columns()
        # The rows come from the first one of the sheet, but from its first column that is used.
        first_used = self._sheet.start[1]
        before = [""] * max(0, min(first_used, right) - left)
        columns = slice(max(0, left - first_used), max(0, right - first_used))
        for number, row in enumerate(islice(self._sheet.iter_rows(), top, bottom), top + 1):
            cells = before.copy()
            for value in row[columns]:
                if type(value) is not float:
                    cells.append(_PRINTERS.get(type(value), str)(value))
                elif value.is_integer() and abs(value) < 2**53:
                    cells.append(str(int(value)))
                else:
                    self.fractions.add(len(cells))
                    cells.append(repr(value).replace(".", self._decimal))
            if any(cells):
                yield Row(number, cells, apart)
                apart = False
            else:
                apart = True

    def keep_stored_numbers(self, headers: Sequence[str]) -> None:
        """Codes with their zeros would not match those that 0.1.0 stored without."""
        for column, stored in enumerate(
            first_release_types(self._job, headers) if self._code_formats else ()
        ):
            if stored and self._code_formats.pop(column, None):
                self._job.keep_first_reading(headers[column], "without the leading zeros that its cells show")

    def as_shown(self, row: Row, headers: Sequence[str]) -> list[str]:
        """With the leading zeros of codes, and the values of cells that are merged down from a row above."""
        cells = row.cells[: len(headers)]
        for column, formats in self._code_formats.items():
            if row.number in formats and 0 <= column < len(cells) and cells[column].isdecimal():
                cells[column] = padded(cells[column], formats[row.number])
        if self._merged_down:
            self._fill_merged(row.number, cells, headers)
        return cells

    def _fill_merged(self, number: int, cells: list[str], headers: Sequence[str]) -> None:
        for column, (value, first, last) in self._carried.items():
            if number <= last:
                cells[column] = value
                if kind_of_cell(value) == "number":
                    self.repeated_numbers[first, column] = f"{headers[column]!r} in row {first:,}"
        for column, last in self._merged_down.get(number, ()):
            if column < len(cells):
                self._carried[column] = cells[column], number, last

    def _columns(self) -> tuple[int, int]:
        first, last, *_ = [*re.findall("[A-Z]+", self._job.source.range or ""), "", ""]
        left = column_number(first) - 1 if first else self._sheet.start[1]
        return left, column_number(last) if last else self._sheet.end[1] + 1


def _duration(value: timedelta) -> str:
    minutes, seconds = divmod(abs(value.total_seconds()), 60)
    clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return f"-{clock}" if value < timedelta() else clock


_PRINTERS: dict[type, Callable[[Any], str]] = {
    str: str.strip,
    bool: lambda value: "TRUE" if value else "FALSE",
    datetime: lambda value: value.isoformat(sep=" "),
    timedelta: _duration,
}
