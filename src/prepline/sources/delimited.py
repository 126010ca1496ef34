"""Delimited text. Python finds the table and takes out malformed lines; the engine reads the rest."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import BinaryIO

from prepline.errors import DataError, at, counted
from prepline.sources.dialect import NONE, WHITESPACE, Dialect, Record, find_dialect
from prepline.sources.encoding import CHUNK, TextFile, chunks, text_file
from prepline.sources.footer import TAIL_ROWS, data_end, find_footer, name_totals, says_total
from prepline.sources.layout import HEAD_ROWS, Layout, Row, find_layout
from prepline.sources.limits import LONGEST_RECORD, too_long
from prepline.sources.parts import Holds, Job, Misjudged, Part, Span, Spool, delimited_rows

_REMEDY = "Check that this is delimited text."


@dataclass
class Format:
    """What files that begin alike have in common."""

    dialect: Dialect
    layout: Layout
    opening: bytes
    """All that comes before the data."""
    header: bytes

    @cached_property
    def regular(self) -> re.Pattern[bytes]:
        return self.dialect.regular_lines(len(self.layout.headers), self.header)


def read_delimited(job: Job, files: Sequence[int]) -> list[Part]:
    reader = Reader(job)
    for file in files:
        with at(job.labels[file]):
            reader.add(file, text_file(job, job.files[file]))
    return reader.parts()


class Reader:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._formats: list[Format] = []
        self._spools: dict[tuple[str, ...], Spool] = {}
        self._trusted: list[Part] = []

    def add(self, file: int, text: TextFile) -> None:
        if not (found := self.examine(file, text)):
            return None
        form, head = found
        if part := self._as_it_is(file, text, form, head):
            return self._trusted.append(part)
        with text.path.open("rb") as stream:
            stream.seek(text.start + len(form.opening))
            return Sorter(self.job, file, form, self.spool(form)).sort(stream, whole=text.whole)

    def examine(self, file: int, text: TextFile) -> tuple[Format, bytes] | None:
        """The file's format and its first lines, unless it is empty."""
        with text.path.open("rb") as stream:
            stream.seek(text.start)
            head = _whole_lines(stream)
        if not head.strip(b" \t\r\n\x1a"):
            self.job.warnings.append(f"{self.job.labels[file]} is empty.")
            return None
        form = self._format(file, head)
        self._report(file, text, form)
        return form, head

    def parts(self) -> list[Part]:
        spooled = [
            Part(spool.rows(), list(key[1:]), [Holds.WRITTEN] * spool.width, spool.spans, spool.delimiter)
            for key, spool in self._spools.items()
        ]
        return [*spooled, *self._trusted]

    def _format(self, file: int, head: bytes) -> Format:
        known = (form for form in self._formats[-20:] if form.header and head.startswith(form.opening))
        if form := next((form for form in known if form.opening.endswith((b"\n", b"\r"))), None):
            return form
        source = self.job.source
        # Excel's own way to name the delimiter.
        hint = re.match(rb'"?sep=([^\r\n"])"?(?:\r?\n|\r)', head)
        start = hint.end() if hint else 0
        above = source.header - 1 if source.header and not hint else 0
        judged = b"".join(head.splitlines(keepends=True)[above:]) if above else head[start:]
        dialect = find_dialect(judged, source.delimiter or (hint[1].decode("latin-1") if hint else None))
        found = _numbered(dialect.records(head, start), 2 if hint else 1)
        records = list(islice(found, HEAD_ROWS + above))
        rows = [row for row, record in records if not record.fault or row is records[0][0]]
        if not rows:
            raise DataError("the file holds separators but no values.")
        layout = find_layout(rows, source)
        if (fault := records[0][1].fault) and layout.header is rows[0]:
            raise DataError(f"the header in line {rows[0].number} cannot be read: {fault}.")
        if dialect.delimiter == NONE and (mark := re.search("[,;\t|]", layout.headers[0])):
            layout.doubt = (
                f"is read as one column, although its header holds {mark[0]!r}. If whole lines are in quotes, "
                "save the file again; else set `delimiter`."
            )
        before = [(row, record) for row, record in records if row.number < layout.first_row]
        if before:
            layout.first_row, start = before[-1][0].number + before[-1][1].lines, before[-1][1].end
        else:
            layout.first_row = 2 if hint else 1
        header = next(
            (head[r.start : r.end].rstrip(b"\r\n") for row, r in before if row is layout.header), b""
        )
        name_totals(self.job, file, rows[len(before) : -TAIL_ROWS])
        self._formats.append(Format(dialect, layout, head[:start], header))
        return self._formats[-1]

    def _report(self, file: int, text: TextFile, form: Format) -> None:
        job, layout = self.job, form.layout
        layout.report(job, file)
        found = {
            "delimiter": None if form.dialect.delimiter == NONE else form.dialect.delimiter,
            "encoding": text.encoding,
            "header": layout.header.number if layout.header else False,
        }
        if found not in job.details.setdefault("dialects", []):
            job.details["dialects"].append(found)

    def spool(self, form: Format) -> Spool:
        delimiter = "," if form.dialect.delimiter == WHITESPACE else form.dialect.delimiter
        key = (delimiter, *form.layout.headers)
        if key not in self._spools:
            self._spools[key] = Spool(self.job, len(form.layout.headers), delimiter)
        return self._spools[key]

    def _as_it_is(self, file: int, text: TextFile, form: Format, head: bytes) -> Part | None:
        """A large file that begins and ends well is not copied. Reading starts over if the engine objects."""
        job, layout, size = self.job, form.layout, text.path.stat().st_size
        if not job.may_trust or not text.whole or size < 2 * CHUNK or len(layout.headers) < 2:
            return None
        with text.path.open("rb") as stream:
            stream.seek(size - CHUNK // 16)
            ending = stream.read()
        body = ending.rstrip(b"\r\n")
        tail = body.partition(b"\n")[2] + b"\n"
        if not (form.regular.fullmatch(head, len(form.opening)) and form.regular.fullmatch(tail)):
            return None
        last = [row for row, _ in _numbered(form.dialect.records(tail), 0)][-TAIL_ROWS:]
        if find_footer(layout, last, whole=False) or any(map(says_total, last)):
            return None
        line_end, width = "\r\n" if head.endswith(b"\r\n") else "\n", len(layout.headers)
        skip, blank = layout.first_row - 1, ending.count(b"\n", len(body)) - 1
        spans = [Span(file, skip + 1, 0)]

        def measure() -> None:
            spans[0] = Span(file, skip + 1, _count_lines(text, form) - blank - skip)

        job.measuring.append(job.background.submit(measure))
        rows = delimited_rows(job.engine, text.path, width, form.dialect.delimiter, line_end, skip=skip)
        return Part(rows, layout.headers, [Holds.WRITTEN] * width, spans, form.dialect.delimiter)


class Sorter:
    """Sends each line of one file to the spool, to quarantine or aside."""

    def __init__(self, job: Job, file: int, form: Format, spool: Spool) -> None:
        self.job, self.file, self.form, self.spool = job, file, form, spool
        self.line = form.layout.first_row
        self._doubted_until = 0

    def sort(self, stream: BinaryIO, *, whole: bool) -> None:
        if not whole:
            data = _whole_lines(stream, 3 * CHUNK)
            self._sort(data, len(data) * 2 // 3)
            return
        data = b""
        # A record's length is always kept in hand, so that none is judged before its end is seen.
        while len(data := data + stream.read(2 * LONGEST_RECORD - len(data))) == 2 * LONGEST_RECORD:
            data = data[self._sort(data, LONGEST_RECORD) :]
        data = data.rstrip(b"\r\n\x1a") + b"\n"
        self._sort_tail(data, self._sort(data, _last_lines(data, TAIL_ROWS)))

    def sort_stretch(self, stream: BinaryIO, size: int) -> int:
        """Sort the records that begin in the next `size` bytes, and give the bytes that they take."""
        return self._sort(stream.read(size + LONGEST_RECORD + 1), size)

    def _sort(self, data: bytes, stop: int) -> int:
        position = self._doubted_until = 0
        while position < stop:
            if end := self._pass_regular(data, position, stop):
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
        plain = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in lines else lines
        count = plain.count(b"\n")
        self.spool.add_lines(self.file, self.line, plain, count)
        self.line += count
        return start + len(lines)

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
        tail = list(_numbered(self.form.dialect.records(data, start), self.line))
        # A line with faulty quotes is a record gone wrong, never a note.
        judged = [
            row if not record.fault else Row(row.number, ["0"] * self.spool.width) for row, record in tail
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
        elif record.fault or len(cells) < layout.named_width or "".join(cells[width:]).strip():
            reason = record.fault or f"{counted(len(cells), 'value')} where {width} are expected"
            self.job.reject(
                self.file, line, f"malformed line: {reason}", text.decode(errors="backslashreplace")
            )
        else:
            quoted = [cell.replace('"', '""') for cell in cells[:width]] + [""] * (width - len(cells))
            written = '"' + f'"{self.spool.delimiter}"'.join(quoted) + '"\n'
            self.spool.add_lines(self.file, line, written.encode(), 1)


def _whole_lines(stream: BinaryIO, size: int = CHUNK // 4) -> bytes:
    """About `size` bytes, and at least two lines."""
    data = stream.read(size)
    if len(data) == size and len(data.splitlines()) < 3:
        size, data = LONGEST_RECORD, data + stream.read(LONGEST_RECORD - size)
    if len(data) < size:
        return data
    if not (end := max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1):
        raise too_long(1, _REMEDY)
    return data[:end]


def _last_lines(data: bytes, count: int) -> int:
    line_end, position = b"\n" if b"\n" in data[:-1] else b"\r", len(data) - 1
    for _ in range(count):
        if (position := data.rfind(line_end, 0, position)) < 0:
            break
    return position + 1


def _numbered(records: Iterator[Record], line: int) -> Iterator[tuple[Row, Record]]:
    """The records that are not blank, each with its line."""
    for record in records:
        cells = [cell.strip() for cell in record.cells]
        if any(cells):
            yield Row(line, cells), record
        line += record.lines


def _count_lines(text: TextFile, form: Format) -> int:
    lines = headers = 0
    carried = b""
    for chunk in chunks(text.path):
        lines += chunk.count(b"\n")
        if form.header:
            reach = len(form.header) - 1
            headers += chunk.count(form.header) + (form.header in carried + chunk[:reach])
            carried = chunk[-reach:]
    if headers > 1:
        # Files were put end to end.
        raise Misjudged
    return lines
