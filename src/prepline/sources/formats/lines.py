"""Sorts the lines of delimited text into rows, malformed lines and what is not data."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO

from prepline.errors import counted
from prepline.sources.formats.dialect import Dialect, Record
from prepline.sources.formats.encoding import CHUNK
from prepline.sources.formats.footer import TAIL_ROWS, data_end
from prepline.sources.formats.layout import Layout, Row
from prepline.sources.formats.proofs import Stretch
from prepline.sources.parts import LONGEST_RECORD, FileJob, Spool, too_long

_REMEDY = "Check that this is delimited text."


@dataclass
class TextLayout:
    """What files that begin alike have in common."""

    dialect: Dialect
    layout: Layout
    opening: bytes
    """All that comes before the data."""
    header: bytes

    @cached_property
    def regular(self) -> re.Pattern[bytes]:
        return self.dialect.regular_lines(len(self.layout.headers), self.header)

    @cached_property
    def spanning(self) -> re.Pattern[bytes]:
        return self.dialect.sound_record(len(self.layout.headers), self.header)


class Sorter:
    """Sends each line of one file to the spool, to quarantine or aside."""

    def __init__(self, job: FileJob, file: int, form: TextLayout, spool: Spool, line: int) -> None:
        self.job, self.file, self.form, self.spool = job, file, form, spool
        self.line = line
        self._doubted_until = 0

    def sort(self, stream: BinaryIO, proven: Sequence[Stretch] = (), *, whole: bool) -> None:
        """What is `proven` to be regular is only copied."""
        if not whole:
            data = whole_lines(stream, 3 * CHUNK)
            self._sort(data, len(data) * 2 // 3)
            return
        for start, stop, lines in proven[:-1]:
            if lines and stream.tell() == start:
                self._pass(stream.read(stop - start), lines)
            elif (position := stream.tell()) < stop:
                stream.seek(position + self.sort_stretch(stream, stop - position))
        data = b""
        # A record's length is always kept in hand, so that none is judged before its end is seen.
        while len(data := data + stream.read(2 * LONGEST_RECORD - len(data))) == 2 * LONGEST_RECORD:
            data = data[self._sort(data, LONGEST_RECORD) :]
        data = data.rstrip(b"\r\n\x1a") + b"\n"
        self._sort_tail(data, self._sort(data, last_lines(data, TAIL_ROWS)))

    def sort_stretch(self, stream: BinaryIO, size: int) -> int:
        """Sort the records that begin in the next `size` bytes, and give the bytes that they take."""
        return self._sort(stream.read(size + LONGEST_RECORD + 1), size)

    def _sort(self, data: bytes, stop: int) -> int:
        position = self._doubted_until = 0
        while position < stop:
            if end := self._pass_regular(data, position, stop) or self._pass_spanning(data, position):
                position = end
            else:
                record = self.form.dialect.record(data, position)
                self._take(data, record, self.line)
                position, self.line = record.end, self.line + record.lines
        return position

    def _pass_regular(self, data: bytes, start: int, stop: int) -> int | None:
        lines = self._regular(data, start, min(stop, start + CHUNK))
        try:
            lines.decode()
        except UnicodeDecodeError as error:
            lines = lines[: lines.rfind(b"\n", 0, error.start) + 1]
        if not lines:
            return None
        self._pass(lines)
        return start + len(lines)

    def _pass_spanning(self, data: bytes, start: int) -> int | None:
        """A sound record with line breaks in its values needs no cutting either."""
        found = self.form.spanning.match(data, start, start + LONGEST_RECORD)
        if not found or (record := found[1]).decode(errors="ignore").encode() != record:
            return None
        self.spool.add_lines(self.file, self.line, record + b"\n", 1)
        self.line += len(record.splitlines())
        return found.end()

    def _pass(self, lines: bytes, count: int = 0) -> None:
        plain = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in lines else lines
        count = count or plain.count(b"\n")
        self.spool.add_lines(self.file, self.line, plain, count)
        self.line += count

    def _regular(self, data: bytes, start: int, stop: int) -> bytes:
        form = self.form
        if start >= self._doubted_until:
            lines = data[start : data.rfind(b"\n", start, stop) + 1]
            if form.dialect.are_bare_lines(lines, self.spool.width) and not (
                form.header and form.header in lines
            ):
                return lines
            self._doubted_until = stop
        found = form.regular.match(data, start, stop)
        return found[0] if found else b""

    def _sort_tail(self, data: bytes, start: int) -> None:
        whole = self.line == self.form.layout.first_row
        tail = list(numbered(self.form.dialect.records(data, start), self.line))
        # A line with broken quotes is a record gone wrong, never a note.
        judged = [
            row if not record.error else Row(row.number, ["0"] * self.spool.width) for row, record in tail
        ]
        end = data_end(self.job, self.file, self.form.layout, judged, whole=whole)
        for row, record in tail[:end]:
            self._take(data, record, row.number)

    def _take(self, data: bytes, record: Record, line: int) -> None:
        layout, cells, width = self.form.layout, record.cells, self.spool.width
        if record.end - record.start > LONGEST_RECORD:
            raise too_long(line, _REMEDY)
        if not "".join(cells).strip():
            return
        text = data[record.start : record.end].rstrip(b"\r\n")
        if text.removeprefix(b"\xef\xbb\xbf") == self.form.header and (layout.typed or width > 1):
            self.job.set_aside(self.file, line, "repeated header", cells)
        elif record.error or len(cells) < layout.named_width or "".join(cells[width:]).strip():
            reason = record.error or f"{counted(len(cells), 'value')} where {width} are expected"
            self.job.reject(
                self.file, line, f"malformed line: {reason}", text.decode(errors="backslashreplace")
            )
        else:
            quoted = [cell.replace('"', '""') for cell in cells[:width]] + [""] * (width - len(cells))
            written = '"' + f'"{self.spool.delimiter}"'.join(quoted) + '"\n'
            self.spool.add_lines(self.file, line, written.encode(), 1)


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
    for record in records:
        cells = [cell.strip() for cell in record.cells]
        if any(cells):
            yield Row(line, cells), record
        line += record.lines
