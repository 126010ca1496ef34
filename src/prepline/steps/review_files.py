"""CSV files in which people review and correct values. Cells are read as typed, and rows are only appended."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from prepline.charsets import Encoding, encoding_of
from prepline.engines import Relation
from prepline.errors import DataError
from prepline.names import ROW, normalise
from prepline.sql import cast, name

_MOST_BYTES, _MOST_ROWS = 100_000_000, 1_000_000
# Text that a spreadsheet would run as a formula. Leading quotes match too, so that escaping can be undone.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_NEGATIVE = re.compile(r"-\d+(\.\d+)?(e[+-]?\d+)?")


@dataclass(frozen=True)
class ReviewFile:
    header: list[str]
    """Normalised, as column names are."""
    rows: dict[int, dict[str, str]]
    """By line number, the cells that are not empty."""
    decimal_comma: bool = False
    warning: str | None = None
    """That the encoding is a guess."""


def read_review_file(path: Path) -> ReviewFile:
    text, encoding = _decoded(path)
    delimiter = _delimiter(text)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    rows = {}
    try:
        header = [normalise(name) for name in next(reader, [])]
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error(f"it has more cells than the header. Quote a value that holds {delimiter!r}")
            filled = zip(header, map(str.strip, cells), strict=False)
            if row := {name: _unescaped(cell) for name, cell in filled if cell}:
                rows[reader.line_num] = row
    except csv.Error as error:
        raise DataError(f"line {reader.line_num} cannot be read: {error}.") from None
    return ReviewFile(header, rows, decimal_comma=delimiter == ";", warning=encoding.warning)


def review_file_of(rows: Relation) -> ReviewFile:
    """A workbook or another file that was read as a source."""
    if rows.count() > _MOST_ROWS:
        raise DataError(f"it has over {_MOST_ROWS:,} rows. Bring so many values in by `join`.")
    header = [normalise(column) for column in rows.data_columns]
    texts = [cast(name(column), "VARCHAR") for column in rows.data_columns]
    found = rows.fetch("SELECT {row}, {texts} FROM {rows} ORDER BY 1", row=name(ROW), texts=texts)
    cells = {line: {h: cell for h, cell in zip(header, row, strict=True) if cell} for line, *row in found}
    return ReviewFile(header, cells)


def append_to_review_file(path: Path, rows: Sequence[Mapping[str, str]]) -> None:
    """Add rows under the file's own header, in its own dialect. What it holds stays, byte for byte."""
    text, (encoding, _) = _decoded(path) if path.exists() else ("", Encoding("utf-8"))
    added = io.StringIO(newline="")
    writer = csv.writer(added, delimiter=_delimiter(text))
    if text:
        header = read_review_file(path).header
        added.write("" if text.endswith(("\n", "\r")) else "\r\n")
    else:
        header = list(rows[0])
        # Without this mark, Excel does not take the file for UTF-8.
        added.write("" if path.exists() and path.stat().st_size else "\ufeff")
        writer.writerow(header)
    writer.writerows([_escaped(row.get(name, "")) for name in header] for row in rows)
    try:
        # Only the file's start has a byte-order mark.
        data = added.getvalue().encode(encoding).removeprefix("".encode(encoding))
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(data)
    except UnicodeEncodeError:
        raise DataError(
            f"{path} is in {encoding}, which cannot hold the new rows. Save it as UTF-8."
        ) from None
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror}. Close it if it is open.") from None


def _decoded(path: Path) -> tuple[str, Encoding]:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise DataError(
                f"it is larger than {_MOST_BYTES // 10**6} MB. Bring so many values in by `join`."
            )
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"it cannot be read: {error.strerror}.") from None
    encoding = encoding_of(data, "Save it as UTF-8.")
    return data.decode(encoding.name, errors="replace"), encoding


def _delimiter(text: str) -> str:
    return max(",;\t", key=text.partition("\n")[0].count)


def _escaped(cell: str) -> str:
    return "'" + cell if _FORMULA.match(cell) and not _NEGATIVE.fullmatch(cell) else cell


def _unescaped(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
