"""Sorts the lines of delimited text into rows, malformed lines and what is not data."""

import codecs
import mmap
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, groupby, islice, pairwise
from typing import BinaryIO, NamedTuple, cast

from prepline.errors import counted
from prepline.sources.formats.dialect import WHITESPACE, Dialect, Record
from prepline.sources.formats.encoding import CHUNK
from prepline.sources.formats.footer import (
    NEXT_TABLE_ROWS,
    TAIL_ROWS,
    NextTable,
    data_end,
    is_stray,
    leave_out,
    may_start_table,
    next_table,
)
from prepline.sources.formats.layout import Layout
from prepline.sources.formats.prescan import Chunk
from prepline.sources.formats.shapes import Row
from prepline.sources.parts import LONGEST_RECORD, FileJob, Spool, too_long

MALFORMED = "malformed line"
WRONG_LAYOUT = (
    "The header or the delimiter is probably wrong: set `header`, `delimiter` or `names` on the source."
)
_MOST_NAMES, _TELLING_BYTES = 40, 40
_REMEDY = "Check that this is delimited text."


@dataclass
class TextLayout:
    """What files that begin alike have in common."""

    dialect: Dialect
    layout: Layout
    opening: bytes
    """All that comes before the data."""
    top_lines: list[bytes]
    """The layout's `top_rows` as they are written."""

    @property
    def spool_delimiter(self) -> str:
        return "," if self.dialect.delimiter == WHITESPACE else self.dialect.delimiter

    @cached_property
    def barred(self) -> str:
        """Matches the start of a line that may be a comment or a header, and so needs a closer look."""
        starts = [re.escape(line.decode(errors="replace")) + "[\r\n]" for line in self.top_lines]
        if names := "|".join(map(re.escape, sorted(self.layout.names)[:_MOST_NAMES])):
            starts.append(f'"?(?:{names})"?{re.escape(self.dialect.delimiter)} *"?(?:{names})')
        return "|".join([*starts, "# "])

    @cached_property
    def barred_bytes(self) -> bytes:
        """Matches those lines and a few more, as Python's `re` is slow to compile a long pattern.

        It is much quicker if the first byte rules most lines out.
        """
        names = [name.encode() for name in sorted(self.layout.names)[:_MOST_NAMES]]
        starts = [re.escape(line[:_TELLING_BYTES]) for line in (*self.top_lines, b"# ")]
        if names:
            delimiter = re.escape(self.dialect.delimiter.encode())
            starts.append(b'"?(?:%b)"?%b' % (b"|".join(map(re.escape, names)), delimiter))
        first = re.escape(bytes({text[0] for text in (b'"', b"#", *self.top_lines, *names)}))
        return b"(?=[%b])(?:%b)" % (first, b"|".join(starts))

    @cached_property
    def regular(self) -> re.Pattern[bytes]:
        return self.dialect.regular_lines(len(self.layout.headers), self.barred_bytes)

    @cached_property
    def spanning(self) -> re.Pattern[bytes]:
        return self.dialect.sound_record(len(self.layout.headers), self.barred_bytes)


class _Lines(NamedTuple):
    """Lines that are ready for the spool, or else one record that is not."""

    start: int
    end: int
    number: int
    size: int
    """In lines."""
    text: bytes = b""
    rows: int = 0
    record: Record | None = None


class Sorter:
    """Sends each line of one file to the spool, to quarantine or aside."""

    def __init__(self, job: FileJob, file: int, form: TextLayout, spool: Spool, line: int) -> None:
        self.job, self.file, self.form, self.spool = job, file, form, spool
        self.line, self._line_end = line, spool.line_end.encode()
        self._bounded = bool(job.source.last_row)
        self.ended = False
        """Whether another table has begun."""
        self._doubted_until = self._searched_until = 0
        self._body: Callable[[], Iterator[Row]] = lambda: iter(())

    def sort(self, stream: BinaryIO, scanned: Sequence[Chunk] = (), *, whole: bool) -> None:
        """What is `scanned` to be regular is only copied."""
        self._body = partial(_body, stream, self.form)
        if not whole:
            data = whole_lines(stream, 3 * CHUNK)
            self._sort(data, len(data) * 2 // 3)
            return
        for regular, run in _runs(scanned):
            for chunk in run:
                if regular and stream.tell() == chunk.start:
                    self.copy(stream, [chunk])
                # What is not regular is sorted in one go, as far as memory allows.
                while (position := stream.tell()) < chunk.stop and not self.ended:
                    stop = min(position + LONGEST_RECORD, chunk.stop if regular else run[-1].stop)
                    stream.seek(position + self.sort_chunk(stream, stop - position))
                if self.ended:
                    return
        data = b""
        # A record's length is always kept in hand, so that none is judged before its end is seen.
        while len(data := data + stream.read(2 * LONGEST_RECORD - len(data))) == 2 * LONGEST_RECORD:
            data = data[self._sort(data, LONGEST_RECORD) :]
            if self.ended:
                return
        self._sort_to_end(data)

    def copy(self, stream: BinaryIO, regular: Sequence[Chunk]) -> None:
        for chunk in regular:
            lines = stream.read(chunk.stop - chunk.start)
            # All lines of a regular chunk end alike.
            if lines.endswith(b"\r\n") != (self._line_end == b"\r\n"):
                lines = _with_line_end(lines, self._line_end)
            self.spool.add_lines(self.file, self.line, lines, chunk.lines or 0, scanned=True)
            self.line += chunk.lines or 0

    def sort_chunk(self, stream: BinaryIO, size: int) -> int:
        """Sort the records that begin in the next `size` bytes, and give the bytes that they take."""
        return self._sort(stream.read(size + LONGEST_RECORD + 1), size)

    def _sort(self, data: bytes, stop: int) -> int:
        position = self._doubted_until = self._searched_until = 0
        # The latest lines wait, as they are the table's footer if another table follows.
        held: deque[_Lines] = deque()
        while position < stop:
            lines = self._next_lines(data, position, stop)
            if lines.record and (found := self._next_table(data, lines.record)):
                first, (other, end) = held[0] if held else lines, found
                self.line = first.number
                self._end_before(other, data[first.start : end])
                return len(data)
            held.append(lines)
            position, self.line = lines.end, self.line + lines.size
            while len(held) > 1 and self.line - held[1].number > TAIL_ROWS:
                self._send(data, held.popleft())
        for lines in held:
            self._send(data, lines)
        return position

    def _next_lines(self, data: bytes, start: int, stop: int) -> _Lines:
        lines = self._regular(data, start, min(stop, start + CHUNK))
        try:
            lines.decode()
        except UnicodeDecodeError as error:
            lines = lines[: lines.rfind(b"\n", 0, error.start) + 1]
        if lines:
            text = _with_line_end(lines, self._line_end)
            count = text.count(b"\n")
            return _Lines(start, start + len(lines), self.line, count, text, count)
        # A sound record with line breaks in its values needs no cutting either.
        found = self.form.spanning.match(data, start, start + LONGEST_RECORD)
        if found and (text := found[1]).decode(errors="ignore").encode() == text:
            return _Lines(start, found.end(), self.line, len(text.splitlines()), text + self._line_end, 1)
        record = self.form.dialect.record(data, start)
        if self._is_plain_row(record):
            return _Lines(start, record.end, self.line, record.lines, self._written(record.cells), 1)
        return _Lines(start, record.end, self.line, record.lines, record=record)

    def _is_plain_row(self, record: Record) -> bool:
        """A shortcut for dialects whose every line must be cut, as when spaces part the columns."""
        first = record.cells[0].strip() if record.cells else ""
        sound = len(record.cells) == self.spool.width and not record.error
        short = record.end - record.start <= LONGEST_RECORD
        return sound and short and first[:1] not in "#\ufeff" and first not in self.form.layout.first_cells

    def _written(self, cells: Sequence[str]) -> bytes:
        width = self.spool.width
        quoted = [cell.replace('"', '""') for cell in cells[:width]] + [""] * (width - len(cells))
        return ('"' + f'"{self.spool.delimiter}"'.join(quoted) + '"').encode() + self._line_end

    def _send(self, data: bytes, lines: _Lines) -> None:
        if lines.record:
            self._take(data, lines.record, lines.number)
        else:
            self.spool.add_lines(self.file, lines.number, lines.text, lines.rows)

    def _next_table(self, data: bytes, record: Record) -> tuple[NextTable, int] | None:
        """Another table that starts at this record or just below, and its position."""
        if record.start < self._searched_until or self._bounded:
            return None
        rows = numbered(chain([record], self.form.dialect.records(data, record.end)), self.line)
        if not (first := next(rows, None)):
            self._searched_until = len(data)
            return None
        self._searched_until = first[1].end
        if not may_start_table(self.form.layout, first[0]):
            return None
        ahead = [first, *islice(rows, 1)]
        if is_stray(self.form.layout, first[0], ahead[-1][0]):
            return None
        return _next_table(self.form.layout, [*ahead, *islice(rows, NEXT_TABLE_ROWS - 1)])

    def _end_before(self, other: NextTable, data: bytes) -> None:
        leave_out(self.job, self.file, self.form.layout, other)
        self._sort_to_end(data)
        self.ended = True

    def _regular(self, data: bytes, start: int, stop: int) -> bytes:
        form = self.form
        if start >= self._doubted_until:
            lines = data[start : data.rfind(b"\n", start, stop) + 1]
            if form.dialect.are_bare_lines(lines, self.spool.width, form.barred_bytes):
                return lines
            self._doubted_until = stop
        found = form.regular.match(data, start, stop)
        return found[0] if found else b""

    def _sort_to_end(self, data: bytes) -> None:
        data, layout = data.rstrip(b"\r\n\x1a") + b"\n", self.form.layout
        start = self._sort(data, len(data) if self._bounded else last_lines(data, TAIL_ROWS))
        tail = list(numbered(self.form.dialect.records(data, start), self.line))
        if found := _next_table(layout, tail):
            self._end_before(found[0], data[start : found[1]])
            return
        others = {row.number for row, _ in tail if self._kind_if_no_data(row)}
        for row, record in (found for found in tail if found[0].number in others):
            self._take(data, record, row.number)
        tail = [found for found in tail if found[0].number not in others]
        # A line with broken quotes is a record gone wrong, never a note.
        judged = [
            row if not record.error else Row(row.number, ["0"] * self.spool.width) for row, record in tail
        ]
        end = data_end(
            self.job, self.file, layout, judged, None if self.line == layout.first_row else self._body
        )
        for row, record in tail[:end]:
            self._take(data, record, row.number)

    def _kind_if_no_data(self, row: Row) -> str | None:
        layout = self.form.layout
        if layout.repeats_top(row):
            return "repeated header"
        unlike_rows = layout.shape.typed or len(row.cells) != self.spool.width
        return "comment" if row.is_comment and unlike_rows and not layout.shape.values(row) else None

    def _take(self, data: bytes, record: Record, line: int) -> None:
        layout, cells, width = self.form.layout, record.cells, self.spool.width
        if record.end - record.start > LONGEST_RECORD:
            raise too_long(line, _REMEDY)
        if not "".join(cells).strip():
            return
        text = data[record.start : record.end].rstrip(b"\r\n")
        if text.startswith(codecs.BOM_UTF8):
            # Where files were joined, the next one's mark stands before its first quote.
            cells = self.form.dialect.record(text, len(codecs.BOM_UTF8)).cells
        if kind := self._kind_if_no_data(Row(line, [cell.strip() for cell in cells])):
            self.job.set_aside(self.file, line, kind, cells)
        elif record.error or len(cells) < layout.named_width or "".join(cells[width:]).strip():
            reason = record.error or f"{counted(len(cells), 'value')} where {width} are expected"
            self.job.reject(self.file, line, f"{MALFORMED}: {reason}", text.decode(errors="backslashreplace"))
        else:
            self.spool.add_lines(self.file, line, self._written(cells), 1)


def _next_table(layout: Layout, rows: Sequence[tuple[Row, Record]]) -> tuple[NextTable, int] | None:
    other = next_table(layout, [row for row, record in rows if not record.error])
    return other and (other, next(record.start for row, record in rows if row is other.start))


def _body(stream: BinaryIO, form: TextLayout) -> Iterator[Row]:
    """The rows under the header, from wherever the stream stands."""
    with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = len(codecs.BOM_UTF8) if data[:3] == codecs.BOM_UTF8 else 0
        records = form.dialect.records(cast(bytes, data), start)
        yield from (row for row, _ in numbered(records, 1) if row.number >= form.layout.first_row)


def _runs(scanned: Sequence[Chunk]) -> list[tuple[bool, list[Chunk]]]:
    """The chunks that can be copied and those that cannot, up to the last that can.

    The chunk before one that is not regular cannot, as it may end in the footer above another table.
    """
    regular = {chunk for chunk, after in pairwise(scanned) if chunk.lines and (after.lines or after.last)}
    runs = [(key, list(run)) for key, run in groupby(scanned, key=regular.__contains__)]
    return runs[:-1]


def _with_line_end(lines: bytes, line_end: bytes) -> bytes:
    """For whole lines without a line break in a value."""
    if b"\r" in lines:
        lines = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return lines if line_end == b"\n" else lines.replace(b"\n", line_end)


def whole_lines(stream: BinaryIO, size: int = CHUNK // 4) -> bytes:
    """About `size` bytes, and at least two lines."""
    data = stream.read(size)
    if len(data) == size and len(data.splitlines()) < 3:
        size, data = LONGEST_RECORD, data + stream.read(LONGEST_RECORD - size)
    if len(data) < size:
        return data
    if not (end := max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1):
        raise too_long(1, _REMEDY)
    return data[:end]


def last_lines(data: bytes, count: int) -> int:
    line_end, position = b"\n" if b"\n" in data[:-1] else b"\r", len(data) - 1
    for _ in range(count):
        if (position := data.rfind(line_end, 0, position)) < 0:
            break
    return position + 1


def numbered(records: Iterator[Record], line: int) -> Iterator[tuple[Row, Record]]:
    """The records that are not blank, each with its line."""
    apart = False
    for record in records:
        cells = [cell.strip() for cell in record.cells]
        if any(cells):
            yield Row(line, cells, apart), record
        line, apart = line + record.lines, not any(cells)
