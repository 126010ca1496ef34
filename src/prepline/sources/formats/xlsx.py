"""What the workbook library does not tell about an xlsx sheet, found in one pass over its XML."""

import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from xml.etree import ElementTree

from prepline.errors import DataError, counted, listing
from prepline.sources.formats.encoding import CHUNK
from prepline.sources.parts import MOST_CELLS

_WORKBOOK, _LINKS, _STYLES = "xl/workbook.xml", "xl/_rels/workbook.xml.rels", "xl/styles.xml"
_ERROR = re.compile(rb'<c r="(\w+)"[^>]* t="e"')
_UNCALCULATED = re.compile(
    rb'<c r="(\w+)"(?![^>]* t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
# A cell that has only a style takes no room.
_ROW, _FAR_COLUMN = re.compile(rb'<c r="[A-Z]+(\d+)"[^>/]*>'), re.compile(rb'<c r="([A-Z]{2,3})\d+"[^>/]*>')
_STYLED = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*? s="(\d+)"')
# The parts of a number format for codes: a digit, or text that is shown as it is.
_FORMAT_PART = re.compile(r'(0)|"([^"]*)"|\\(.)|([-/() ])')


@dataclass
class SheetNotes:
    warnings: list[str] = field(default_factory=list)
    """About cells that will be read as nulls."""
    code_formats: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    """By column from 0 and row from 1, the number formats that pad with zeros, such as `00000`."""
    has_merged_cells: bool = False


def padded(digits: str, code_format: str) -> str:
    parts = _FORMAT_PART.findall(code_format)
    places = sum(bool(digit) for digit, *_ in parts)
    digits = digits.zfill(places)
    # The first place takes the digits for which there is no other.
    extra = len(digits) - places + 1
    shown = iter([digits[:extra], *digits[extra:]])
    return "".join(next(shown) if digit else "".join(text) for digit, *text in parts).strip()


def column_letters(number: int) -> str:
    before, last = divmod(number - 1, 26)
    return (column_letters(before) if before else "") + chr(ord("A") + last)


def column_number(letters: str) -> int:
    return reduce(lambda number, letter: number * 26 + ord(letter) - ord("A") + 1, letters, 0)


def inspect_sheet(path: Path, sheet: str) -> SheetNotes:
    """Refuses a sheet whose cells lie too far apart to hold."""
    if not zipfile.is_zipfile(path):
        return SheetNotes(has_merged_cells=True)
    with zipfile.ZipFile(path) as archive:
        if (member := _member(archive, sheet)) not in archive.namelist():
            return SheetNotes(has_merged_cells="xl/workbook.bin" in archive.namelist())
        return _inspect(sheet, _pieces(archive, member), _code_styles(archive))


def _inspect(sheet: str, pieces: Iterator[bytes], styles: dict[bytes, str]) -> SheetNotes:
    notes, errors, formulas, height, width = SheetNotes(), [], [], 1, 26
    for xml in pieces:
        notes.has_merged_cells |= b"mergeCell" in xml
        for letters, row, style in _STYLED.findall(xml) if styles else ():
            if style in styles:
                notes.code_formats[column_number(letters.decode()) - 1][int(row)] = styles[style]
        errors += _ERROR.findall(xml) if b't="e"' in xml else []
        formulas += _UNCALCULATED.findall(xml) if b"<f" in xml else []
        width = max([width, *(column_number(letters.decode()) for letters in set(_FAR_COLUMN.findall(xml)))])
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
    notes.warnings = [
        f"has {counted(len(cells), kind)}, read as missing: {listing(map(bytes.decode, cells))}. {remedy}"
        for cells, kind, remedy in found
        if cells
    ]
    return notes


def _pieces(archive: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    """They end between cells."""
    with archive.open(member) as stream:
        rest = b""
        while chunk := stream.read(CHUNK):
            xml, end, tail = (rest + chunk).rpartition(b"</c>")
            rest = tail[-CHUNK:]
            yield xml + end if end else tail[:-CHUNK]
        yield rest


def _code_styles(archive: zipfile.ZipFile) -> dict[bytes, str]:
    """The formats that pad with zeros, by the number of the cell style."""
    if _STYLES not in archive.namelist():
        return {}
    styles, codes = ElementTree.fromstring(archive.read(_STYLES)), {}
    for entry in styles.iterfind("{*}numFmts/{*}numFmt"):
        code = re.sub(r"\[\$-\w+\]", "", entry.get("formatCode", "")).partition(";")[0]
        digits = sum(bool(digit) for digit, *_ in _FORMAT_PART.findall(code))
        if digits > 1 and not _FORMAT_PART.sub("", code):
            codes[entry.get("numFmtId")] = code
    used = enumerate(style.get("numFmtId") for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(number).encode(): codes[format_id] for number, format_id in used if format_id in codes}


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
