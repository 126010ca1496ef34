"""Where the table is among the rows of a file or sheet: its header, and what stands above it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from typing import NamedTuple

from prepline.errors import DataError
from prepline.names import normalise
from prepline.sources.cells import is_value, is_word, kind_of_cell
from prepline.sources.options import FileSource
from prepline.sources.parts import FileJob, check_columns

HEAD_ROWS = 200
_NEARBY = 30
_RULE = re.compile(r"(:?[-–—=][-–—=+: ]*)?")
_UNIT = re.compile(
    r"[(\[].*[)\]]|in \S+|[%$€£¥°‰].{0,3}|\S{1,5}/\S{1,5}|[kmcµn]?[gmlsw][²³23]?|k?wh|[kmh]?pa|k?hz|"
    r"eur|usd|gbp|chf|pcs|units?|years?|days?|hours?|h|min|sec|lbs?|ft|deg\w*|ppm|percent|count|[ymd/.-]{8,10}",
    re.IGNORECASE,
)


class Row(NamedTuple):
    number: int
    cells: Sequence[str]
    """Without space around them."""

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def extent(self) -> int:
        """The position of the last value."""
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1]), 0)

    def cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""


@dataclass
class Layout:
    headers: list[str]
    header: Row | None
    first_row: int
    """The number of the row from which on there is data."""
    typed: list[int]
    """The columns that mostly hold numbers, dates or booleans."""
    set_aside: list[tuple[Row, str]] = field(default_factory=list)
    doubt: str | None = None

    @property
    def named_width(self) -> int:
        return Row(0, self.headers).extent or len(self.headers)

    def report(self, job: FileJob, file: int) -> None:
        for row, kind in self.set_aside:
            job.set_aside(file, row.number, kind, row.cells)
        if self.doubt:
            job.warn(f"{job.labels[file]} {self.doubt}")


def find_layout(rows: Sequence[Row], source: FileSource) -> Layout:
    """`rows` are the first ones that are not blank."""
    check_columns(max(len(row.cells) for row in rows[:2]))
    if not isinstance(source.header, bool) and source.header:
        start = _numbered(rows, source.header)
        layout = _under(_Head(rows[start:]), rows[start:], merging=False)
        # The user has said where the table starts, so what stands above needs no warning.
        rows, start = rows[start:], 0
    elif source.header is False:
        start = _titles(rows) if rows[0].filled == 1 and len(rows[0].cells) == 1 else 0
        layout = _without_header(_Head(rows), rows[start:])
    else:
        start = _titles(rows)
        layout = _judged(rows[start:], source)
        if layout.doubt and start and _could_head(rows[start - 1], rows[start]):
            start -= 1
            layout = _under(_Head(rows[start:]), rows[start:])
    layout.set_aside[:0] = [(row, "title") for row in rows[:start]]
    if source.names:
        _rename(layout, source.names, rows[start:])
    return layout


class _Head:
    def __init__(self, rows: Sequence[Row]) -> None:
        self.length = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
        body = [row for row in rows[1:] if len(row.cells) == self.length and row.filled > (self.length > 2)]
        # Titles and header rows come first, so the later rows say best what the columns hold.
        self.body = body[min(len(body) // 2, _NEARBY) :][:20]
        self.typed = [index for index in range(self.length) if self._is_typed(index)]

    def names_columns(self, row: Row) -> bool:
        """Whether it has words, and no values, where the rows below have values."""
        cells = [row.cell(index) for index in self.typed]
        return any(map(is_word, cells)) and not any(map(is_value, cells))

    def holds_data(self, row: Row) -> bool:
        full = len(row.cells) == self.length and row.filled * 2 > self.length
        return full and any(is_value(row.cell(index)) for index in self.typed)

    def _is_typed(self, index: int) -> bool:
        cells = [row.cells[index] for row in self.body]
        return sum(map(is_value, cells)) > sum(map(is_word, cells))


def _could_head(row: Row, below: Row) -> bool:
    """A header with few names looks like a title, until no better one follows."""
    return below.number == row.number + 1 and len(row.cells) == len(below.cells)


def _numbered(rows: Sequence[Row], number: int) -> int:
    for index, row in enumerate(rows):
        if row.number == number:
            return index
    raise DataError(f"`header` names row {number}, which is empty or past the end. Rows count from 1.")


def _titles(rows: Sequence[Row]) -> int:
    head = _Head(rows)
    return next(index for index in range(len(rows)) if not _is_title(head, rows[index : index + _NEARBY]))


def _is_title(head: _Head, rows: Sequence[Row]) -> bool:
    row, below = rows[0], rows[1:]
    if not below:
        return False
    widest = max((other.filled for other in below if len(other.cells) >= head.length), default=0)
    over_index = not row.cell(0) and row.filled == widest - 1 and head.holds_data(below[0])
    if row.filled == 1 and widest > 1 and not over_index:
        # Unless it is a table's one name, with ragged lines or a remark beside it further down.
        return sum(other.filled > 1 for other in below) * 2 >= len(below) or any(
            map(head.names_columns, below)
        )
    if head.names_columns(row) and head.holds_data(below[0]) and below[0].number == row.number + 1:
        return len(row.cells) < head.length and _has_rival(head, row, below)
    short = row.filled * 2 <= widest or len(row.cells) != head.length
    apart = below[0].number > row.number + 1 or row.cell(0).startswith("#") or row.cell(0).endswith(":")
    return _has_rival(head, row, below) or (short and apart and not head.holds_data(below[0]))


def _has_rival(head: _Head, row: Row, below: Sequence[Row]) -> bool:
    """Whether a better header comes before the data does."""
    data_seen = False
    spaced = len(below) > 2 and all(b.number > a.number + 1 for a, b in pairwise(below))
    for before, other in pairwise([row, *below]):
        apart = other.number > before.number + 1 and not spaced
        if head.names_columns(other) and len(other.cells) >= head.length - 1 and (apart or not data_seen):
            fuller = other.filled - bool(other.cell(0)) > row.filled - bool(row.cell(0))
            if fuller and _completes(row, other) and not apart and before is row and row.filled > 1:
                return False
            remark = len(row.cells) != len(other.cells) or row.cell(0).startswith("#") or apart
            if fuller or (remark and other.filled * 2 > head.length and not _are_units(head, other)):
                return True
        data_seen |= head.holds_data(other)
    return False


def _completes(upper: Row, lower: Row) -> bool:
    """Whether two rows are one header, with names that span several columns above names for each."""
    names = [cell for cell in lower.cells if cell]
    wanting = len(set(names)) < len(names) or any(upper.cell(i) and not c for i, c in enumerate(lower.cells))
    spanning = any(cell and not upper.cell(i) for i, cell in enumerate(lower.cells) if i)
    return len(upper.cells) == len(lower.cells) and wanting and spanning


def _judged(rows: Sequence[Row], source: FileSource) -> Layout:
    head, first = _Head(rows), rows[0]
    if source.header is True:
        return _under(head, rows)
    repeats_names = {normalise(cell) for cell in first.cells} & {normalise(n) for n in source.names or ()}
    if source.names and not repeats_names and not head.names_columns(first):
        return _without_header(head, rows)
    if repeats_names or not _is_data(head, first):
        return _under(head, rows)
    layout = _without_header(head, rows)
    layout.doubt = (
        f"seems to have no header, so its columns are numbered. Give `names` or `header: false`, or "
        f"`header: {first.number}` if that row does hold the names."
    )
    return layout


def _is_data(head: _Head, row: Row) -> bool:
    cells = {index: row.cell(index) for index in head.typed if kind_of_cell(row.cell(index)) != "null"}
    if not cells or any(map(is_word, cells.values())):
        return False
    # Wide tables are headed by years, dates or positions.
    counting, labels = [str(number) for number in range(len(cells) + 1)], list(cells.values())
    if len(labels) > 2 and (labels == counting[:-1] or (labels == counting[1:] and 0 not in cells)):
        return False
    return not all(
        _flavour(cell) not in {_flavour(other.cells[index]) for other in head.body}
        for index, cell in cells.items()
    ) and not (len(cells) > 1 and _are_rising_years(labels))


def _flavour(cell: str) -> str:
    return "year" if re.fullmatch(r"(19|20)\d\d", cell) else kind_of_cell(cell)


def _are_rising_years(cells: list[str]) -> bool:
    return all(_flavour(cell) == "year" for cell in cells) and cells == sorted(set(cells))


def _without_header(head: _Head, rows: Sequence[Row]) -> Layout:
    return Layout([""] * head.length, None, rows[0].number, head.typed)


def _under(head: _Head, rows: Sequence[Row], *, merging: bool = True) -> Layout:
    header = rows[0]
    layout = Layout(list(header.cells), header, header.number + 1, head.typed)
    for row in rows[1:3]:
        if _is_rule(row, header):
            layout.set_aside.append((row, "dashes under the header"))
            layout.first_row = row.number + 1
            continue
        if not head.names_columns(row) or row in head.body or len(row.cells) > len(header.cells):
            break
        if merging and row is rows[1] and _completes(header, row):
            layout.headers = _merged(header, row)
            layout.set_aside.append((row, "second header row, joined to the names"))
        elif _are_units(head, row):
            layout.set_aside.append((row, "units or second header row"))
        else:
            break
        layout.first_row = row.number + 1
    if _lacks_name_for_row_labels(header, rows[1:]):
        layout.headers.insert(0, "")
    return layout


def _is_rule(row: Row, header: Row) -> bool:
    """A line that underlines the names, or units for columns that have none. It holds no value."""
    long = row.filled > 1 or len(row.cell(0)) > 2
    return long and row.number == header.number + 1 and all(map(_RULE.fullmatch, row.cells))


def _are_units(head: _Head, row: Row) -> bool:
    words = [row.cell(index) for index in head.typed if is_word(row.cell(index))]
    if all(_UNIT.fullmatch(word) for word in words):
        return len(words) > 1 or not any(is_word(cell) and not _UNIT.fullmatch(cell) for cell in row.cells)
    # Words in one or two columns may be a row of data with remarks in place of numbers.
    return len(set(words)) == len(head.typed) >= max(2, min(3, head.length))


def _merged(upper: Row, lower: Row) -> list[str]:
    names, group = [], ""
    for above, below in zip_longest(upper.cells, lower.cells, fillvalue=""):
        group = above or (group if below else "")
        names.append(f"{group} {below}".strip())
    return names


def _lacks_name_for_row_labels(header: Row, body: Sequence[Row]) -> bool:
    """As R writes tables: each row starts with its number, and the header has no name for that."""
    numbered = all(row.cell(0) == str(number) for number, row in enumerate(body, 1))
    return len(body) > 1 and numbered and all(row.extent == len(header.cells) + 1 for row in body)


def _rename(layout: Layout, names: Sequence[str], rows: Sequence[Row]) -> None:
    extent = max((row.extent for row in rows if len(row.cells) == len(layout.headers)), default=0)
    if not extent <= len(names) <= len(layout.headers):
        raise DataError(f"`names` has {len(names)} names, but there are {extent} columns.")
    layout.headers = list(names)
