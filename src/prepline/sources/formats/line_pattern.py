"""The pattern of a regular line of delimited text, with a form for each column."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from prepline.sources.cells import NULL_WORDS, OUTER_SPACES, Form, widened
from prepline.sources.formats.dialect import DELIMITERS
from prepline.sources.formats.lines import TextLayout
from prepline.sources.formats.prescan import Chunk, LinePattern, chunks_of, is_large, scan
from prepline.sources.parts import Holds, Part, Spool

# RE2 has no room for the automaton of more columns. In a wider file only the first few have forms of their
# own; the others share one, and it is the engine that counts them.
_MOST_FORMS, _FEW_FORMS = 48, 8


class Columns:
    """Gives each column the narrowest form, and widens it whenever a line contradicts that."""

    def __init__(self, delimiter: str, width: int) -> None:
        self._width, self._delimiter = width, re.escape(delimiter)
        # No form may hold the delimiter.
        texts = [Form.TIDY, Form.ANY] if " " in delimiter else [Form.TIDY, Form.PADDED, Form.ANY]
        self._possible = [
            form
            for form in (list(Form) if delimiter in DELIMITERS else texts)
            if (form, delimiter) != (Form.COMMA, ",")
        ]
        self._forms: list[Form | None] = [None] * (width if width <= _MOST_FORMS else _FEW_FORMS)
        self._filled = set(range(len(self._forms)))

    @property
    def forms(self) -> list[Form]:
        return [self._forms[min(index, len(self._forms) - 1)] or Form.TIDY for index in range(self._width)]

    def scan(self, chunks: Sequence[Chunk], line_end: str, form: TextLayout) -> Iterator[Chunk]:
        return scan(chunks, line_end, partial(self._learn, line_end=line_end, form=form))

    def scan_spool(self, spool: Spool) -> bool:
        """Whether the forms hold for the lines that no scan has seen yet."""
        chunks = [chunk for ends in spool.unscanned for chunk in chunks_of(spool.path, *ends)]
        learn = partial(self._learn, line_end=spool.line_end, form=None)
        return self._width > 1 and all(chunk.lines for chunk in scan(chunks, spool.line_end, learn))

    def _learn(self, lines: list[bytes], line_end: str, form: TextLayout | None) -> LinePattern:
        """Without a `form`, the lines are a spool's, and so all are rows."""
        if form:
            lines = [line for line in lines if line.rstrip(b"\r\n") not in form.top_lines]
        rows = [cells for cells in map(self._cells, lines) if len(cells) >= self._width and any(cells)]
        last = len(self._forms) - 1
        for index, old in enumerate(self._forms):
            cells = {
                cell for row in rows for cell in row[index : self._width if index == last else index + 1]
            }
            self._forms[index] = widened(old, cells - {"", *NULL_WORDS}, self._possible)
            if "" in cells or self._forms[index] is Form.ANY:
                self._filled.discard(index)
        line = self._line(bool(form and form.dialect.backslash)) + line_end
        if not form:
            return LinePattern(line)
        # A second pattern takes a second pass, and mostly the forms rule out all that it would.
        needless = self._filled and self._rule_out(form.top_lines)
        return LinePattern(line, None if needless else self._barred(form), b"# ")

    def _cells(self, line: bytes) -> list[str]:
        """With any space around them, which `Dialect.record` may drop."""
        text = line.rstrip(b"\r\n").decode(errors="replace") + "\n"
        found = re.findall(rf'(?:"((?:[^"]++|"")*+)"|(.*?))(?:{self._delimiter}|\n)', text)
        return [quoted or bare for quoted, bare in found]

    def _line(self, backslash: bool) -> str:
        # One column that always has a value rules out blank lines.
        witness = min(self._filled, default=None)
        *cells, last = (
            f"(?:{value})" if index == witness else f'(?:{value}|""|)'
            for index, value in enumerate(self._value(form, backslash) for form in self._forms)
        )
        repeat = "+" if self._width > len(self._forms) else ""
        return f"{self._delimiter.join(cells)}(?:{self._delimiter}{last}){repeat}(?:{self._delimiter})*"

    def _value(self, form: Form | None, backslash: bool) -> str:
        """A cell that is not empty, bare or in quotes."""
        if form is None or form.pattern:
            value = "|".join([form.pattern, *NULL_WORDS] if form else NULL_WORDS)
            return f'{value}|"(?:{value})"'

        def text(barred: str, escape: str = "") -> str:
            inner, edge = (f'(?:[^"\r\n{barred}{spaces}]{escape})' for spaces in ("", OUTER_SPACES))
            padding = " *" if form is Form.PADDED else ""
            return f"{inner}+" if form is Form.ANY else f"{padding}{edge}(?:{inner}*{edge})?{padding}"

        quoted = text(r"\\") if backslash else text("", '|""')
        return f'{text(self._delimiter)}|"{quoted}"'

    def _rule_out(self, top_lines: Sequence[bytes]) -> bool:
        """Whether the forms take neither a title nor the header, even with its names in another order."""
        *titles, header = [self._cells(line) for line in top_lines] or [[]]
        full = (cells for cells in titles if len(cells) >= len(self._forms) and cells[min(self._filled)])
        return not header or all(map(self._misfits, [header, *full]))

    def _misfits(self, cells: Sequence[str]) -> bool:
        return any(
            form and form.pattern and cell not in ("", *NULL_WORDS) and not form.fits(cell)
            for form, cell in zip(self._forms, cells, strict=False)
        )

    def _barred(self, form: TextLayout) -> str:
        """Blank lines, and the start of another file or table."""
        return f'(?:^|\n)(?:[ \t"\xa0{self._delimiter}]*[\r\n]|\ufeff|{form.barred})'


def spooled_part(spool: Spool, headers: Sequence[str], holds: list[Holds]) -> Part:
    rows, columns = spool.rows(), Columns(spool.delimiter, spool.width)
    proven = is_large(spool.size) and columns.scan_spool(spool)
    return Part(rows, list(headers), holds, spool.spans, forms=columns.forms if proven else ())
