"""Workbooks. Each cell is printed in a plain form, and then typed as any text is."""

import posixpath
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import reduce
from itertools import chain, islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from prepline.errors import DataError, at, counted, listing, suggest
from prepline.sources.formats.encoding import CHUNK
from prepline.sources.formats.footer import TAIL_ROWS, data_end, name_totals
from prepline.sources.formats.layout import HEAD_ROWS, Layout, Row, find_layout
from prepline.sources.formats.proofs import spooled_part
from prepline.sources.parts import LARGEST_WORKBOOK, MOST_CELLS, FileJob, Holds, Part, Spool

_BATCH = 5_000


def read_workbooks(job: FileJob, files: Sequence[int]) -> list[Part]:
    tables: dict[tuple[str, ...], tuple[Spool, set[int]]] = {}
    for file in files:
        with at(job.labels[file]):
            cells = _Cells(job, _sheet(job, file))
            rows = cells.rows()
            if not (head := list(islice(rows, HEAD_ROWS + (job.source.header or 0)))):
                job.warn(f"{job.labels[file]} has no value in that sheet or range.")
                continue
            layout = _layout(job, file, head)
            spool, fractions = tables.setdefault(
                tuple(layout.headers), (Spool(job, len(layout.headers)), set())
            )
            body = (row for row in chain(head, rows) if row.number >= layout.first_row)
            _spool(job, file, layout, islice(body, job.head), spool)
            fractions |= cells.fractions
    return [
        spooled_part(
            spool, headers, [Holds.PRINTED if n in fractions else Holds.WRITTEN for n in range(spool.width)]
        )
        for headers, (spool, fractions) in tables.items()
    ]


def visible_sheets(path: Path) -> list[str]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    # The reader says what is wrong with a broken file.
    with suppress(CalamineError), CalamineWorkbook.from_path(path) as book:
        shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        return [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == shown]
    return []


def _layout(job: FileJob, file: int, head: list[Row]) -> Layout:
    source = job.source
    if source.range and source.header is not True and source.header and source.header < head[0].number:
        # Before the range, `header` can only be meant to count within it.
        source = source.model_copy(update={"header": head[0].number + source.header - 1})
    layout = find_layout(head, source)
    layout.report(job, file)
    return layout


def _spool(job: FileJob, file: int, layout: Layout, body: Iterator[Row], spool: Spool) -> None:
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


def _sheet(job: FileJob, file: int) -> Any:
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
    job.warn(*(f"{job.labels[file]} {text}" for text in warnings))
    if wanted is None and len(shown) > 1:
        others = listing(repr(other) for other in shown if other != sheet.name)
        job.warn(f"{job.labels[file]}: sheet {sheet.name!r} is read, not {others}. Choose with `sheet`.")
    job.report(sheet=sheet.name)
    return sheet


def _first_table(path: Path, book: Any, names: Sequence[str]) -> tuple[Any, list[str]]:
    """A cover sheet of a few lines gives way to a later one that holds a table."""
    passed = []
    for name in names:
        warnings = _inspect_sheet(path, name)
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

    def __init__(self, job: FileJob, sheet: Any) -> None:
        self._sheet, self._range = sheet, job.source.range or ""
        self._decimal = job.source.decimal or "."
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
                    cells.append(repr(value).replace(".", self._decimal))
            if any(cells):
                yield Row(number, cells)

    def _bounds(self) -> tuple[tuple[int, int], tuple[int | None, int]]:
        first, last, *_ = [*re.findall(r"([A-Z]+)(\d*)", self._range), ("", ""), ("", "")]
        left = _column_number(first[0]) - 1 if first[0] else self._sheet.start[1]
        right = _column_number(last[0]) if last[0] else self._sheet.end[1] + 1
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


# The workbook library passes over some problems in silence, so a sheet's XML is searched before it is loaded.
_WORKBOOK, _LINKS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_ERROR = re.compile(rb'<c r="(\w+)"[^>]* t="e"')
_UNCALCULATED = re.compile(
    rb'<c r="(\w+)"(?![^>]* t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
# A cell that has only a style takes no room.
_ROW, _FAR_COLUMN = re.compile(rb'<c r="[A-Z]+(\d+)"[^>/]*>'), re.compile(rb'<c r="([A-Z]{2,3})\d+"[^>/]*>')


def _column_number(letters: str) -> int:
    return reduce(lambda number, letter: number * 26 + ord(letter) - ord("A") + 1, letters, 0)


def _inspect_sheet(path: Path, sheet: str) -> list[str]:
    """Warnings about cells that will be read as nulls. Refuses a sheet whose cells lie too far apart to hold."""
    errors, formulas, height, width = [], [], 1, 26
    for xml in _sheet_xml(path, sheet):
        errors += _ERROR.findall(xml) if b't="e"' in xml else []
        formulas += _UNCALCULATED.findall(xml) if b"<f" in xml else []
        width = max([width, *(_column_number(letters.decode()) for letters in set(_FAR_COLUMN.findall(xml)))])
        height = max([height, *map(int, _ROW.findall(xml[-20_000:]) or _ROW.findall(xml))])
    if height * width > MOST_CELLS:
        raise DataError(
            f"sheet {sheet!r} spans {height:,} rows and {width:,} columns, over the limit of "
            f"{MOST_CELLS:,} cells. Delete the stray cells, or save it as CSV."
        )
    found = [
        (errors, "error cell", "Fix the formulas to keep their values."),
        (formulas, "uncalculated formula", "Open and save the workbook in a spreadsheet program."),
    ]
    return [
        f"has {counted(len(cells), kind)}, read as missing: {listing(map(bytes.decode, cells))}. {remedy}"
        for cells, kind, remedy in found
        if cells
    ]


def _sheet_xml(path: Path, sheet: str) -> Iterator[bytes]:
    """In pieces that end between cells. Other formats than xlsx give none."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if (member := _member(archive, sheet)) not in archive.namelist():
            return
        with archive.open(member) as stream:
            rest = b""
            while chunk := stream.read(CHUNK):
                xml, end, tail = (rest + chunk).rpartition(b"</c>")
                rest = tail[-CHUNK:]
                yield xml + end


def _member(archive: zipfile.ZipFile, sheet: str) -> str:
    if not {_WORKBOOK, _LINKS} <= set(archive.namelist()):
        return ""
    entries = ElementTree.fromstring(archive.read(_WORKBOOK)).iterfind(".//{*}sheet")
    ids = [
        value for e in entries if e.get("name") == sheet for key, value in e.items() if key.endswith("}id")
    ]
    links = ElementTree.fromstring(archive.read(_LINKS))
    targets = (link.get("Target", "") for link in links if link.get("Id") in ids)
    return posixpath.normpath(posixpath.join("/xl", next(targets, ""))).lstrip("/")
