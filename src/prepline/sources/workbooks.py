"""Workbooks. Each cell is printed in one plain spelling, and then typed as any text is."""

import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any

from prepline.errors import DataError, at, counted, listing, suggest
from prepline.sources.footer import TAIL_ROWS, data_end, name_totals
from prepline.sources.layout import HEAD_ROWS, Layout, Row, find_layout
from prepline.sources.limits import LARGEST_WORKBOOK
from prepline.sources.parts import Holds, Job, Part, Spool
from prepline.sources.sheet_xml import column_number, inspect_sheet

_BATCH = 5_000


def read_workbooks(job: Job, files: Sequence[int]) -> list[Part]:
    tables: dict[tuple[str, ...], tuple[Spool, set[int]]] = {}
    for file in files:
        with at(job.labels[file]):
            cells = _Cells(job, _sheet(job, file))
            rows = cells.rows()
            if not (head := list(islice(rows, HEAD_ROWS + (job.source.header or 0)))):
                job.warnings.append(f"{job.labels[file]} has no value in that sheet or range.")
                continue
            layout = _layout(job, file, head)
            spool, fractions = tables.setdefault(
                tuple(layout.headers), (Spool(job, len(layout.headers)), set())
            )
            body = (row for row in chain(head, rows) if row.number >= layout.first_row)
            _spool(job, file, layout, islice(body, job.head), spool)
            fractions |= cells.fractions
    return [
        spool.part(headers, [Holds.PRINTED if n in fractions else Holds.WRITTEN for n in range(spool.width)])
        for headers, (spool, fractions) in tables.items()
    ]


def _layout(job: Job, file: int, head: list[Row]) -> Layout:
    source = job.source
    if source.range and source.header is not True and source.header and source.header < head[0].number:
        # Before the range, `header` can only be meant to count within it.
        source = source.model_copy(update={"header": head[0].number + source.header - 1})
    layout = find_layout(head, source)
    layout.report(job, file)
    return layout


def _spool(job: Job, file: int, layout: Layout, body: Iterator[Row], spool: Spool) -> None:
    def write(rows: Sequence[Row]) -> None:
        for row in rows:
            spool.note(file, row.number, 1)
        spool.write_rows(row.cells[: spool.width] for row in rows)

    pending, whole = list(islice(body, _BATCH)), True
    name_totals(job, file, pending[:-TAIL_ROWS])
    while more := list(islice(body, _BATCH)):
        write(pending[:-TAIL_ROWS])
        pending, whole = pending[-TAIL_ROWS:] + more, False
    above, tail = pending[:-TAIL_ROWS], pending[-TAIL_ROWS:]
    # A range that names its last row says where the table ends.
    bounded = re.search(r":[A-Z]+\d", job.source.range or "") or job.head
    write(
        above + tail[: len(tail) if bounded else data_end(job, file, layout, tail, whole=whole and not above)]
    )


def _sheet(job: Job, file: int) -> Any:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    path = job.files[file]
    try:
        _check_size(path)
        with CalamineWorkbook.from_path(path) as book:
            sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            shown = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
            wanted = job.source.sheet
            names = (shown or book.sheet_names) if wanted is None else [_named(wanted, book.sheet_names)]
            sheet, warnings = _first_table(path, book, names)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DataError(
            f"this is not a workbook that can be read ({error}). It may be cut off, locked with a password, "
            "or text under another name."
        ) from None
    job.warnings += [f"{job.labels[file]} {text}" for text in warnings]
    if wanted is None and len(shown) > 1:
        others = listing(repr(other) for other in shown if other != sheet.name)
        job.warnings.append(
            f"{job.labels[file]}: sheet {sheet.name!r} is read, not {others}. Choose with `sheet`."
        )
    job.details["sheet"] = sheet.name
    return sheet


def _first_table(path: Path, book: Any, names: Sequence[str]) -> tuple[Any, list[str]]:
    """A cover sheet of a few lines gives way to a later one that holds a table."""
    passed = []
    for name in names:
        warnings = inspect_sheet(path, name)
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.height > 1 and (sheet.width > 1 or sheet.height > 10):
            return sheet, warnings
        passed.append((sheet, warnings))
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

    def __init__(self, job: Job, sheet: Any) -> None:
        self._sheet, self._range = sheet, job.source.range or ""
        self._mark = job.source.decimal or "."
        self.fractions: set[int] = set()
        """The columns in which some number cell has a fraction."""

    def rows(self) -> Iterator[Row]:
        if self._sheet.start is None:
            return
        (top, left), (bottom, right) = self._bounds()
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
                    cells.append(repr(value).replace(".", self._mark))
            if any(cells):
                yield Row(number, cells)

    def _bounds(self) -> tuple[tuple[int, int], tuple[int | None, int]]:
        first, last, *_ = [*re.findall(r"([A-Z]+)(\d*)", self._range), ("", ""), ("", "")]
        left = column_number(first[0]) - 1 if first[0] else self._sheet.start[1]
        right = column_number(last[0]) if last[0] else self._sheet.end[1] + 1
        return (int(first[1] or 1) - 1, left), (int(last[1]) if last[1] else None, right)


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
