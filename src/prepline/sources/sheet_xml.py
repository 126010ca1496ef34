"""What the workbook library passes over in silence, found by searching a sheet's XML before it is loaded."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from xml.etree import ElementTree

from prepline.errors import DataError, counted, listing
from prepline.sources.encoding import CHUNK
from prepline.sources.limits import MOST_CELLS

_WORKBOOK, _LINKS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_ERROR = re.compile(rb'<c r="(\w+)"[^>]* t="e"')
_UNCALCULATED = re.compile(
    rb'<c r="(\w+)"(?![^>]* t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
# A cell that has only a style takes no room.
_ROW, _FAR_COLUMN = re.compile(rb'<c r="[A-Z]+(\d+)"[^>/]*>'), re.compile(rb'<c r="([A-Z]{2,3})\d+"[^>/]*>')


def column_number(letters: str) -> int:
    return reduce(lambda number, letter: number * 26 + ord(letter) - ord("A") + 1, letters, 0)


def inspect_sheet(path: Path, sheet: str) -> list[str]:
    """Warnings about cells that will come as gaps. Refuses a sheet whose cells lie too far apart to hold."""
    errors, formulas, height, width = [], [], 1, 26
    for xml in _sheet_xml(path, sheet):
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
        (errors, "error cell", "Mend the formulas to keep their values."),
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
