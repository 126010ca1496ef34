"""The formats of files. To add one, write its reader in this package and list it in `FORMATS`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from prepline.sources.archives import COMPRESSED_SUFFIXES, without_codec
from prepline.sources.formats.delimited import read_delimited
from prepline.sources.formats.encoding import first_bytes
from prepline.sources.formats.json import read_json
from prepline.sources.formats.parquet import read_parquet
from prepline.sources.formats.workbooks import read_workbooks, visible_sheets
from prepline.sources.parts import FileJob, Part


@dataclass(frozen=True)
class Format:
    title: str
    """What messages call it."""
    read: Callable[[FileJob, Sequence[int]], list[Part]]
    """Reads the job's files at these positions."""
    suffixes: tuple[str, ...]
    options: tuple[str, ...] = ()
    """The layout options that apply. The others are refused."""
    signature: bytes = b""
    """First bytes by which a file is recognised under any name."""
    binary: bool = False
    sheets: Callable[[Path], list[str]] | None = None
    """Lists the values of `sheet` in a file that can hold several tables."""


PARQUET = Format("Parquet", read_parquet, (".parquet", ".pq"), signature=b"PAR1\x15", binary=True)
WORKBOOK = Format(
    "a workbook",
    read_workbooks,
    (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"),
    ("sheet", "range", "header", "names"),
    binary=True,
    sheets=visible_sheets,
)
JSON = Format("JSON", read_json, (".json", ".jsonl", ".ndjson", ".geojson"), ("records", "encoding"))
DELIMITED = Format(
    "delimited text", read_delimited, (".csv", ".tsv"), ("range", "header", "names", "delimiter", "encoding")
)
FORMATS = (PARQUET, WORKBOOK, JSON, DELIMITED)


def format_of(path: Path, stated: str | None = None) -> Format:
    """The `stated` one, or the first whose suffix or signature the file has. Any other is delimited text."""
    suffix = f".{stated}" if stated else PurePath(without_codec(path.name.lower())).suffix
    if suffix == ".xls" and not stated and not _is_binary(path):
        # Many sites give their text and HTML downloads this name, so that Excel opens them.
        return DELIMITED
    for each in FORMATS:
        signed = each.signature and not stated and first_bytes(path, len(each.signature)) == each.signature
        if suffix in each.suffixes or signed:
            return each
    return DELIMITED


def _is_binary(path: Path) -> bool:
    """An xls file is an OLE container, and its successors are zip archives. One without a byte yet counts too."""
    start = first_bytes(path, 4)
    return any(signature.startswith(start) for signature in (b"\xd0\xcf\x11\xe0", b"PK\x03\x04"))


def is_plain_text(file: str) -> bool:
    """By its name alone. Only such a file can be read while its last line is half written."""
    binary = (suffix for each in FORMATS if each.binary for suffix in each.suffixes)
    return not file.lower().endswith((*binary, *COMPRESSED_SUFFIXES))
