"""How delimited text is cut into records and values, and which way a file uses."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice
from typing import NamedTuple

from prepline.sources.cells import is_value

WHITESPACE = "whitespace"
# Text that has one column is read with a delimiter that text does not hold.
NONE = "\x1f"
LINE_END = re.compile(rb"\r*\n|\r|\Z")
# On a tie the earlier wins: commas also stand in numbers and prose.
DELIMITERS = ("\t", ";", "|", ",")
_JUDGED = 100
_COMMENTS = re.compile(rb"\n[#%][^\r\n]*\r?(?=\n)")
_LINE = re.compile(rb"([^\r\n]*+)(?:\r*\n|\r|\Z)")
_FIRST_LINES = re.compile(rb"(?:[^\n]*+\n*+){0,%d}" % (2 * _JUDGED))


class Record(NamedTuple):
    start: int
    end: int
    lines: int
    cells: list[str]
    error: str | None = None


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    backslash: bool = False
    """A quote inside quotes is written with a backslash, not doubled."""

    def record(self, data: bytes, start: int) -> Record:
        """The record at `start`. One with broken quotes is its first line only, so the next lines survive."""
        found = _LINE.match(data, start)
        assert found
        line, end = found[1], found.end()
        if self.delimiter == WHITESPACE and line.lstrip().startswith((b"#", b"%")):
            return Record(start, end, 1, [line.decode(errors="replace")])
        try:
            if self.quote.encode() not in line:
                text = line.decode()
                cells = text.split() if self.delimiter == WHITESPACE else text.split(self.delimiter)
                return Record(start, end, 1, cells)
            if record := self._quoted(data, start):
                return record
            error = "a quote is not closed, or text follows it"
        except UnicodeDecodeError:
            error = "the line is not valid UTF-8; see `encoding`"
        return Record(start, end, 1, [line.decode(errors="replace")], error)

    def records(self, data: bytes, start: int = 0) -> Iterator[Record]:
        while start < len(data):
            record = self.record(data, start)
            yield record
            start = record.end

    def regular_lines(self, width: int, barred: bytes) -> re.Pattern[bytes]:
        """Matches the lines that the engine can take as they are: one record each, not blank or `barred`."""
        return re.compile(b"(?:" + self._sound(width, barred, r"\r\n") + rb"(?:\r?\n|\r(?=[^\r\n])))*+")

    def sound_record(self, width: int, barred: bytes) -> re.Pattern[bytes]:
        """Matches one such record, which may have line breaks in its quotes."""
        return re.compile(b"(" + self._sound(width, barred, "") + rb")\r?\n")

    def _sound(self, width: int, barred: bytes, unquotable: str) -> bytes:
        if self.delimiter == WHITESPACE or self.quote != '"':
            return b"(?!)"
        delimiter = re.escape(self.delimiter)
        bare = (
            rf'[^{delimiter}"\r\n]*+'
            if len(self.delimiter.encode()) == 1
            else rf'(?:(?!{delimiter})[^"\r\n])*+'
        )
        quoted = rf'"[^"\\{unquotable}]*+"' if self.backslash else rf'(?:"[^"{unquotable}]*+")++'
        values = rf"(?:{quoted}|{bare})(?:{delimiter}(?:{quoted}|{bare})){{{width - 1}}}(?:{delimiter})*+"
        blank = rf'(?![ \t"\xc2\xa0{delimiter}]*+[\r\n])(?!\xef\xbb\xbf)'.encode()
        return blank + b"(?!" + barred + b")" + values.encode()

    def are_bare_lines(self, lines: bytes, width: int, barred: bytes) -> bool:
        """A quicker check that lines are regular, where they have no quotes and none begins with a delimiter."""
        delimiter = self.delimiter.encode()
        if len(delimiter) > 1 or self.quote != '"' or not lines:
            return False
        punctuation = lines.translate(None, bytes(set(range(256)) - {*delimiter, *b'"\r\n'}))
        line = delimiter * (width - 1) + (b"\r\n" if punctuation.endswith(b"\r\n") else b"\n")
        count = len(punctuation) // len(line)
        if punctuation != line * count or (b"\r" in line and lines.count(b"\r\n") != count):
            return False
        return not re.search(
            rb"\n(?:[\s\xc2\xef" + re.escape(delimiter) + b"]|" + barred + b")", b"\n" + lines
        )

    def _quoted(self, data: bytes, start: int) -> Record | None:
        cells, position = [], start
        while found := self._value.match(data, position):
            quoted, bare, delimiter = found.groups()
            cells.append(bare.decode() if quoted is None else self._unescaped(quoted.decode()))
            position = found.end()
            if delimiter is None:
                lines = 1 + len(data[start:position].rstrip(b"\r\n").splitlines()[1:])
                return Record(start, position, lines, cells)
        return None

    def _unescaped(self, text: str) -> str:
        if self.backslash:
            return re.sub(rf"\\([\\{self.quote}])", r"\1", text)
        return text.replace(self.quote * 2, self.quote)

    @cached_property
    def _value(self) -> re.Pattern[bytes]:
        q, spaced = self.quote, self.delimiter == WHITESPACE
        delimiter = r"[ \t]++(?![\r\n]|\Z)" if spaced else re.escape(self.delimiter)
        padding = "".join(space for space in " \t" if not self.delimiter.startswith(space))
        pad = "(?:(?![ \t]*[^ \t\r\n])[ \t])*" if spaced else f"[{padding}]*+"
        inner = rf"(?:[^{q}\\]++|\\.)*+" if self.backslash else rf"(?:[^{q}]++|{q}{q})*+"
        bare = (
            rf"(?:(?!{delimiter})[^\r\n])*+" if len(self.delimiter.encode()) > 1 else rf"[^{delimiter}\r\n]*+"
        )
        lead = r"[ \t]*+" if spaced else pad
        value = rf"{lead}(?:{q}({inner}){q}{pad}|(?!{q})({bare}))(?:({delimiter})|\r*\n|\r|\Z)"
        return re.compile(value.encode(), re.DOTALL)


def find_dialect(head: bytes, delimiter: str | None) -> Dialect:
    head = _COMMENTS.sub(b"", b"\n" + head).lstrip(b"\r\n") or head
    top = found[0] if (found := _FIRST_LINES.match(head)) else head
    delimiters = [delimiter] if delimiter else [each for each in DELIMITERS if each.encode() in top]
    candidates = [Dialect(each) for each in delimiters]
    if b'\\"' in top:
        candidates += [Dialect(each, backslash=True) for each in delimiters]
    if b"'" in top:
        candidates += [Dialect(each, quote="'") for each in delimiters]
    scores = {}
    for candidate in candidates:
        scores[candidate] = _score(candidate, head)
        if scores[candidate] >= (1, 0):
            # No later one can do better.
            break
    best = max(scores, key=lambda candidate: scores[candidate], default=None)
    if not delimiter and (not best or scores[best][0] < 0.5) and _is_spaced_table(head):
        return Dialect(WHITESPACE)
    if best and (delimiter or scores[best][0]):
        single = Dialect(best.delimiter, quote="'")
        return single if single in candidates and _has_single_quoted_names(best, head) else best
    return Dialect(NONE)


def _filled(dialect: Dialect, head: bytes) -> list[Record]:
    records = islice(dialect.records(head), _JUDGED)
    return [record for record in records if len(record.cells) > 1 or "".join(record.cells).strip()]


def _score(dialect: Dialect, head: bytes) -> tuple[float, float]:
    """The share of records that this dialect cuts to one length, and how little punctuation it leaves."""
    records = _filled(dialect, head)
    lengths = [len(record.cells) for record in records]
    cut = Counter(length for length in lengths if length > 1)
    if not cut:
        return 0, 0
    usual, count = cut.most_common(1)[0]
    if lengths[0] == 1 and not _is_table_under_title(records, lengths.index(usual)):
        return 0, 0
    # Rows may end in a delimiter where the header does not.
    agreeing = count + (lengths[0] != usual and lengths[0] > 1)
    first_cells = records[lengths.index(usual)].cells
    leftovers = sum(other in cell for cell in first_cells for other in DELIMITERS[:3])
    return agreeing / len(lengths), -leftovers


def _is_table_under_title(records: list[Record], first: int) -> bool:
    """Or is it one column, some of whose values hold the delimiter?"""
    cells, below = records[first].cells, records[first + 1 :]
    alike = sum(len(record.cells) >= len(cells) for record in below)
    spaced = records[first].start > records[first - 1].end
    if spaced or records[0].cells[0].startswith("#"):
        return alike >= min(1, len(below))
    if not alike or (len(cells) == 2 and any(map(is_value, cells))):
        return False
    prose = all(cell.startswith(" ") for cell in cells[1:])
    rows = below[:1] if prose else [record for record in below[:10] if len(record.cells) == len(cells)]
    named = not any(map(is_value, cells)) and any(is_value(cell) for row in rows for cell in row.cells)
    return named or (not prose and alike >= len(below) * 0.7)


def _has_single_quoted_names(dialect: Dialect, head: bytes) -> bool:
    cells = next((record.cells for record in _filled(dialect, head) if len(record.cells) > 1), [])
    return bool(cells) and all(re.fullmatch(r"\s*'.*'\s*", cell) for cell in cells)


def _is_spaced_table(head: bytes) -> bool:
    """Whether spaces cut most lines alike, into numbers, quoted text or aligned columns."""
    records = _filled(Dialect(WHITESPACE), head)
    runs = (list(run) for _, run in groupby(records, key=lambda record: len(record.cells)))
    longest = max(runs, key=len, default=[])
    width = len(longest[0].cells) if longest else 0
    # Ten rows alike are no chance, however long the text above them.
    alike = longest if len(longest) >= 10 else [record for record in records if len(record.cells) == width]
    if width < 2 or len(alike) < 2 or len(alike) < min(10, len(records) / 2):
        return False
    within = (record for record in records if alike[0].start < record.start < alike[-1].start)
    if any(len(record.cells) > width for record in within) and is_aligned(head):
        # Fixed-width text, some of whose values hold spaces.
        return False
    first, *rows = (record.cells for record in alike)
    # `12 Mill Lane` and `555 0101` are one value each.
    numbers = [[cell for cell in row if re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", cell)] for row in rows]
    counted = sum(len(row) >= 2 for row in numbers) >= len(rows) * 0.9
    evident = not any(map(is_value, first)) or any("." in cell for cell in numbers[0]) or is_aligned(head)
    quoted = re.match(rb'"[^"]*" "', head)
    return bool(quoted) or (counted and evident) or (len(alike) == len(records) and is_aligned(head))


def is_aligned(head: bytes) -> bool:
    """Whether lines are padded with spaces, so that a column starts or ends at one place in all of them."""
    lines = [line for line in head.decode(errors="replace").splitlines()[:_JUDGED] if line.strip()]
    # Titles and notes keep to no columns.
    lines = lines[len(lines) // 4 : len(lines) - len(lines) // 4]
    paddings = (list(re.finditer(r"(?<=\S)(  +)\S+", line)) for line in lines)
    edges = (
        {edge for found in line for edge in enumerate((*found.span(1), found.end()))} for line in paddings
    )
    counts = Counter(edge for line in edges for edge in line)
    return len(lines) > 1 and max(counts.values(), default=0) >= len(lines) * 0.8
