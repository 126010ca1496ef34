"""The encoding of a text file."""

import codecs
import re
from typing import NamedTuple

from prepline.errors import DataError
from prepline.privacy import HIDDEN, sensitive_columns

# chardet rates a few ordinary words higher than this, and lone symbols such as `£`, which it misreads, lower.
_SURE = 0.06
_WINDOWS_1252 = "cp1252"
# Few files are in these, and chardet would take symbols in Windows-1252 for their letters.
_RARE = [f"iso8859-{part}" for part in (3, 4, 10, 14, 15, 16)]


class Encoding(NamedTuple):
    name: str
    warning: str | None = None
    """For a guess, what to tell the user."""


def encoding_of(sample: bytes, remedy: str) -> Encoding:
    """An unsure guess is refused, unless it is Windows-1252, in which most such files are saved."""
    if sample.isascii() and 0 not in sample:
        return Encoding("utf-8")
    import chardet

    # Cells in ASCII say nothing, and would lower the confidence in proportion to their number.
    cells = b" ".join(cell for cell in re.split(rb'[\t\r\n,;"]', sample) if not cell.isascii())
    found = chardet.detect(
        sample if 0 in sample else cells,
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO,
        exclude_encodings=_RARE,
        prefer_superset=True,
    )
    if found["encoding"] is None:
        raise DataError(f"this is not text, Parquet or a workbook. If it is text: {remedy}")
    name = codecs.lookup(found["encoding"]).name
    # A byte-order mark is certain, and bytes are not valid UTF-8 by chance.
    if found["confidence"] == 1 or name.startswith("utf-8"):
        return Encoding(name)
    text, western = (sample.decode(each, errors="replace") for each in (name, _WINDOWS_1252))
    if text == western:
        name = _WINDOWS_1252
    elif found["confidence"] < _SURE:
        raise DataError(
            f"this is not UTF-8, and its encoding is unclear. A line reads {_telling_line(western)} in "
            f"{_WINDOWS_1252} (Windows-1252), and {_telling_line(text)} in {name}. {remedy}"
        )
    return Encoding(
        name, f"is read as {name}, which is a guess. A line then reads {_telling_line(text)}. {remedy}"
    )


def _telling_line(text: str) -> str:
    """What stands around the first character that depends on the encoding."""
    first = re.search(r"[^\x00-\x7f]", text)
    at = first.start() if first else 0
    before, after = (
        re.split("[\r\n]", text[max(0, at - 40) : at])[-1],
        re.split("[\r\n]", text[at : at + 60])[0],
    )
    return HIDDEN if sensitive_columns() else repr(before + after)
