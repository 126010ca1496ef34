"""The delimited files that have the same columns, which the engine reads in one query and in their order.

The `Sorter` judges every file, and skips what the pre-scan has found regular. A file from which it takes nothing out
is read in place. The rows of any other are copied to a spool, which stands in for it.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from prepline.errors import at
from prepline.sources.formats import prescan
from prepline.sources.formats.encoding import TextFile, first_bytes
from prepline.sources.formats.footer import TAIL_ROWS
from prepline.sources.formats.line_pattern import Columns
from prepline.sources.formats.lines import Sorter, TextLayout, last_lines
from prepline.sources.formats.prescan import Chunk
from prepline.sources.parts import LONGEST_RECORD, FileJob, Holds, Part, Span, Spool, delimited_rows


class Text(NamedTuple):
    """A file whose table has been found."""

    file: int
    content: TextFile
    form: TextLayout
    line_end: str

    @property
    def start(self) -> int:
        """Of the rows."""
        return self.content.start + len(self.form.opening)


class Batch:
    def __init__(self, job: FileJob, texts: Sequence[Text]) -> None:
        self.job, self.texts = job, texts
        self._sizes = {text.file: text.content.path.stat().st_size for text in texts}
        self._is_large = prescan.is_large(sum(self._sizes.values()))
        largest = max(texts, key=lambda text: self._sizes[text.file])
        self._headers, self._delimiter = largest.form.layout.headers, largest.form.spool_delimiter
        self._columns = Columns(self._delimiter, len(self._headers))
        # One query has one line end, and skips as many lines in each file.
        in_place = self._is_worth_scanning(largest)
        self._line_end = largest.line_end if in_place else "\n"
        self._skip = largest.form.layout.first_row - 1 if in_place else 0
        self._inputs: list[Spool | tuple[Path, Span]] = []

    def read(self) -> Part:
        scanned = self._scanned()
        for text in self.texts:
            with at(self.job.labels[text.file]):
                self._add(text, scanned.get(text.file, []))
        paths, spans, proven = [], [], self._is_large
        for each in self._inputs:
            if isinstance(each, Spool):
                paths.append(each.written())
                spans += each.spans
                proven = proven and self._columns.scan_spool(each)
            else:
                paths.append(each[0])
                spans.append(each[1])
        width, forms = len(self._headers), self._columns.forms if proven else ()
        rows = delimited_rows(self.job.engine, paths, width, self._delimiter, self._line_end, skip=self._skip)
        return Part(rows, self._headers, [Holds.WRITTEN] * width, spans, self._delimiter, forms=forms)

    def _is_worth_scanning(self, text: Text) -> bool:
        """The engine takes longer to open a very small file than Python does to copy it."""
        dialect = text.form.dialect
        usual = dialect.quote == '"' and dialect.delimiter == self._delimiter and len(self._headers) > 1
        large = self._is_large and self._sizes[text.file] >= prescan.CHUNK_SIZE
        return self.job.may_trust and usual and large

    def _scanned(self) -> dict[int, list[Chunk]]:
        found: dict[int, list[Chunk]] = {}
        worthwhile = filter(self._is_worth_scanning, self.texts)
        for _, group in groupby(worthwhile, key=lambda text: (id(text.form), text.line_end)):
            alike = list(group)
            cut = {text.file: self._chunks(text) for text in alike}
            chunks = [chunk for each in cut.values() for chunk in each]
            scanned = self._columns.scan(chunks, alike[0].line_end, alike[0].form)
            found |= {file: [next(scanned) for _ in each] for file, each in cut.items()}
        return found

    def _chunks(self, text: Text) -> list[Chunk]:
        """The last one holds the lines among which the `Sorter` looks for a footer."""
        path = text.content.path
        size = self.job.rely_on(path).st_size
        with path.open("rb") as stream:
            for length in _doubling(2**14, LONGEST_RECORD):
                start = stream.seek(max(text.start, size - length))
                if tail := last_lines(stream.read(length).rstrip(b"\r\n\x1a") + b"\n", TAIL_ROWS):
                    last = Chunk(path, start + tail, size, last=True, teaches=False)
                    return [*prescan.chunks_of(path, text.start, last.start), last]
        return []

    def _add(self, text: Text, chunks: Sequence[Chunk]) -> None:
        form, first = text.form, text.form.layout.first_row
        with text.content.path.open("rb") as stream:
            if not (chunks and all(chunk.lines for chunk in chunks) and self._opens_alike(text)):
                stream.seek(text.start)
                Sorter(self.job, text.file, form, self._spool(), first).sort(
                    stream, chunks, whole=text.content.whole
                )
                return
            *body, last = chunks
            size, tail = sum(chunk.lines or 0 for chunk in body), self._new_spool()
            stream.seek(last.start)
            Sorter(self.job, text.file, form, tail, first + size).sort(stream, whole=True)
            if tail.spans == [Span(text.file, first + size, last.lines or 0)]:
                self._inputs.append((last.path, Span(text.file, first, size + tail.spans[0].size)))
                return
            stream.seek(text.start)
            Sorter(self.job, text.file, form, self._spool(), first).copy(stream, body)
            self._spool().append(tail)

    def _opens_alike(self, text: Text) -> bool:
        """Whether the engine, skipping as in the other files, comes to this one's first row."""
        *lines, rest = first_bytes(text.content.path, text.start).split(self._line_end.encode())
        plain = not any(b"\r" in line or b"\n" in line or line.count(b'"') % 2 for line in lines)
        return plain and (text.line_end, len(lines)) == (self._line_end, self._skip) and not (lines and rest)

    def _spool(self) -> Spool:
        if not self._inputs or not isinstance(spool := self._inputs[-1], Spool):
            self._inputs.append(spool := self._new_spool(self._skip))
        return spool

    def _new_spool(self, skip: int = 0) -> Spool:
        return Spool(self.job, len(self._headers), self._delimiter, self._line_end, skip)


def _doubling(first: int, most: int) -> Iterator[int]:
    while first <= most:
        yield first
        first *= 2
