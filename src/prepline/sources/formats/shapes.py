"""A row of a file or sheet, and the shape that the rows of one table share."""

import re
from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

from prepline.sources.cells import is_value, is_word, kind_of_cell

SAMPLE_ROWS, HEADER_ROWS = 20, 6
_YEAR = re.compile(r"(1[89]|20|21)\d\d")


class Row(NamedTuple):
    number: int
    cells: list[str]
    """Without space around them."""
    apart: bool = False
    """Whether a blank row stands right above."""

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def extent(self) -> int:
        """The position of the last value."""
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1]), 0)

    @property
    def is_comment(self) -> bool:
        """`#` alone may name a column, and `#1` may be a value."""
        first = self.cell(0)
        return first.startswith(("# ", "#\t", "##")) or (first == "#" and self.filled == 1)

    @property
    def is_remark(self) -> bool:
        """A comment, or a line such as `Account:,123`."""
        return self.is_comment or self.cell(0).endswith(":")

    def cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""


class Shape:
    """What the rows of a block have in common."""

    def __init__(self, block: Sequence[Row]) -> None:
        self.width = len(block[-1].cells)
        # Titles come first and fill few cells, so the fuller and later rows say best what the columns hold.
        self.filled = median_high(row.filled for row in block)
        full = [row for row in block if row.filled >= self.filled]
        self.sample = full[min(len(full) // 2, HEADER_ROWS) :][:SAMPLE_ROWS]
        padded = ((row.cells + [""] * self.width)[: self.width] for row in self.sample)
        columns = (list(map(kind_of_cell, column)) for column in zip(*padded, strict=True))
        self.typed = [
            index
            for index, kinds in enumerate(columns)
            if kinds.count("word") * 2 < len(kinds) - kinds.count("null")
        ]
        """The columns that mostly hold values."""

    def values(self, row: Row) -> list[str]:
        return [row.cell(index) for index in self.typed if is_value(row.cell(index))]

    def words(self, row: Row) -> list[str]:
        """Those that stand where the block has values."""
        return [row.cell(index) for index in self.typed if is_word(row.cell(index))]

    def is_balance(self, row: Row) -> bool:
        """A thin row of a label and amounts, whose label stands where the table has dates."""
        words = [index for index, cell in enumerate(row.cells) if is_word(cell)]
        if not words or row.filled >= self.filled or not any(map(is_value, row.cells)):
            return False
        if any(row.cells[: words[0]]) or row.cells[words[0]].islower():
            # A remark in a row of data, such as `pending`.
            return False
        dated = all(kind_of_cell(other.cell(words[0])) == "datetime" for other in self.sample)
        return dated and (len(words) == 1 or len(row.cells) < self.width - 1)

    def fits(self, row: Row) -> bool:
        """A header may lack a name for the row labels, and either side may end in a delimiter."""
        return len(row.cells) >= self.width - 1 and row.extent <= self.width

    def is_named_by(self, row: Row) -> bool:
        """Whether the row has words in place of the values, or else years or dates, as wide tables do."""
        values = {index: row.cell(index) for index in self.typed if is_value(row.cell(index))}
        if not values:
            return bool(self.words(row))
        others = (other for other in self.sample if other is not row)
        periods = len(values) > 1 and all(_flavour(cell) in ("year", "datetime") for cell in values.values())
        return periods and not any(
            all(_flavour(other.cell(index)) == _flavour(cell) for index, cell in values.items())
            for other in others
        )

    def holds_data(self, row: Row) -> bool:
        if any(_flavour(row.cell(index)) == "number" for index in self.typed):
            return True
        return bool(self.values(row)) and not self.is_named_by(row)

    def may_be_headed_by(self, row: Row) -> bool:
        """For the top row, it is enough that it is unlike the others."""
        values = {index: row.cell(index) for index in self.typed if is_value(row.cell(index))}
        if not values or self.words(row) or self.is_named_by(row):
            return True
        counting, labels = [str(number) for number in range(len(values) + 1)], list(values.values())
        if len(labels) > 2 and (labels == counting[:-1] or (labels == counting[1:] and 0 not in values)):
            return True
        others = (self.values(other) for other in self.sample if other is not row)
        if _are_rising_years(labels) and not any(map(_are_rising_years, others)):
            return True
        return all(
            _flavour(cell) not in {_flavour(other.cell(index)) for other in self.sample}
            for index, cell in values.items()
        )


def _flavour(cell: str) -> str:
    return "year" if _YEAR.fullmatch(cell) else kind_of_cell(cell)


def _are_rising_years(cells: list[str]) -> bool:
    return len(cells) > 1 and all(map(_YEAR.fullmatch, cells)) and cells == sorted(set(cells))
