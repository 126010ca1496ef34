"""Which lines of delimited text are regular, and the form that each column keeps to."""

import re
from pathlib import Path
from typing import NamedTuple

from prepline.sources.cells import SPACES
from prepline.sources.dialect import DELIMITERS, WHITESPACE, Dialect
from prepline.sources.proofs import Claim, Stretch, is_large
from prepline.sources.proofs.forms import GAP_WORDS, Form, widened

# RE2 has no room for the automaton of more columns. In a wider file only the first few have forms of their
# own; the others share one, and it is the engine that counts them.
_MOST_FORMS, _FEW_FORMS = 48, 8


class Proof(NamedTuple):
    stretches: list[Stretch]
    forms: list[Form]
    """Empty unless all lines are regular."""


def prove(
    path: Path, dialect: Dialect, width: int, *, start: int = 0, line_end: str = "\n", header: bytes = b""
) -> Proof:
    if not is_large(path) or width < 2 or dialect.quote != '"' or dialect.delimiter == WHITESPACE:
        return Proof([], [])
    from prepline.sources.proofs.stretches import judged

    columns = _Columns(dialect, width, line_end, header)
    stretches = list(judged(path, start, line_end, columns.learn))
    return Proof(stretches, columns.forms if all(stretch.lines for stretch in stretches) else [])


class _Columns:
    """Claims the most of every column, and then less whenever a line contradicts that."""

    def __init__(self, dialect: Dialect, width: int, line_end: str, header: bytes) -> None:
        self._dialect, self._width, self._line_end, self._header = dialect, width, line_end, header
        self._gap = re.escape(dialect.delimiter)
        # No form may hold the delimiter.
        self._possible = [
            form
            for form in (list(Form) if dialect.delimiter in DELIMITERS else [Form.TIDY, Form.ANY])
            if (form, dialect.delimiter) != (Form.COMMA, ",")
        ]
        self._forms: list[Form | None] = [None] * (width if width <= _MOST_FORMS else _FEW_FORMS)
        self._filled = set(range(len(self._forms)))

    @property
    def forms(self) -> list[Form]:
        return [self._forms[min(index, len(self._forms) - 1)] or Form.TIDY for index in range(self._width)]

    def learn(self, lines: list[bytes]) -> Claim:
        rows = [cells for cells in map(self._cells, lines) if len(cells) >= self._width]
        last = len(self._forms) - 1
        for index, old in enumerate(self._forms):
            cells = {
                cell for row in rows for cell in row[index : self._width if index == last else index + 1]
            }
            self._forms[index] = widened(old, cells - {"", *GAP_WORDS}, self._possible)
            if "" in cells or self._forms[index] is Form.ANY:
                self._filled.discard(index)
        return Claim(self._line(), None if self._filled and self._is_unlike_header() else self._barred())

    def _cells(self, line: bytes) -> list[str]:
        """With any space around them, which `Dialect.record` may drop."""
        text = line.rstrip(b"\r\n").decode(errors="replace") + "\n"
        found = re.findall(rf'(?:"((?:[^"]++|"")*+)"|(.*?))(?:{self._gap}|\n)', text)
        return [quoted or bare for quoted, bare in found]

    def _line(self) -> str:
        # One column that always has a value rules out blank lines.
        witness = min(self._filled, default=None)
        *cells, last = (
            f"(?:{self._value(form)})" if index == witness else f'(?:{self._value(form)}|""|)'
            for index, form in enumerate(self._forms)
        )
        repeat = "+" if self._width > len(self._forms) else ""
        return f"{self._gap.join(cells)}(?:{self._gap}{last}){repeat}(?:{self._gap})*{self._line_end}"

    def _value(self, form: Form | None) -> str:
        """A cell that is not empty, bare or in quotes."""
        if form is None or form.pattern:
            value = "|".join([form.pattern, *GAP_WORDS] if form else GAP_WORDS)
            return f'{value}|"(?:{value})"'

        def text(barred: str, escape: str = "") -> str:
            inner, edge = (f'(?:[^"\r\n{barred}{spaces}]{escape})' for spaces in ("", SPACES))
            return f"{inner}+" if form is Form.ANY else f"{edge}(?:{inner}*{edge})?"

        quoted = text(r"\\") if self._dialect.backslash else text("", '|""')
        return f'{text(self._gap)}|"{quoted}"'

    def _is_unlike_header(self) -> bool:
        return not self._header or any(
            form and form.pattern and cell not in ("", *GAP_WORDS) and not form.fits(cell)
            for form, cell in zip(self._forms, self._cells(self._header), strict=False)
        )

    def _barred(self) -> str:
        """Blank lines, and the start of another file."""
        header = f"|{re.escape(self._header.decode())}[\r\n]" if self._header else ""
        return f'(?:^|\n)(?:[ \t"\xa0{self._gap}]*[\r\n]|\ufeff{header})'
