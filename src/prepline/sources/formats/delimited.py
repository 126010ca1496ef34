"""Delimited text. Python finds the table and takes out malformed lines; the engine reads the rest."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from prepline.errors import DataError, at
from prepline.sources.formats.dialect import NONE, WHITESPACE, find_dialect
from prepline.sources.formats.encoding import CHUNK, TextFile, text_file
from prepline.sources.formats.footer import TAIL_ROWS, find_footer, name_totals, says_total
from prepline.sources.formats.layout import HEAD_ROWS, find_layout
from prepline.sources.formats.lines import Sorter, TextLayout, last_lines, numbered, whole_lines
from prepline.sources.formats.proofs import Proof, prove, spooled_part, trust
from prepline.sources.parts import FileJob, Holds, Part, Span, Spool, delimited_rows


def read_delimited(job: FileJob, files: Sequence[int]) -> list[Part]:
    reader = Reader(job)
    for file in files:
        with at(job.labels[file]):
            reader.add(file, text_file(job, job.files[file]))
    return reader.parts()


class Reader:
    def __init__(self, job: FileJob) -> None:
        self.job = job
        self._formats: list[TextLayout] = []
        self._spools: dict[tuple[str, ...], Spool] = {}
        self._trusted: list[Part] = []

    def add(self, file: int, text: TextFile) -> None:
        if not (found := self.examine(file, text)):
            return
        form, head = found
        start, proof = text.start + len(form.opening), Proof([], [])
        if trust(self.job, text.path):
            width, line_end = len(form.layout.headers), "\r\n" if head.endswith(b"\r\n") else "\n"
            proof = prove(text.path, form.dialect, width, start=start, line_end=line_end, header=form.header)
            if proof.forms and _ends_with_data(text.path, form):
                self._trusted.append(self._as_it_is(file, text.path, form, line_end, proof))
                return
        with text.path.open("rb") as stream:
            stream.seek(start)
            Sorter(self.job, file, form, self.spool(form), form.layout.first_row).sort(
                stream, proof.stretches, whole=text.whole
            )

    def examine(self, file: int, text: TextFile) -> tuple[TextLayout, bytes] | None:
        """The file's format and its first lines, unless it is empty."""
        with text.path.open("rb") as stream:
            stream.seek(text.start)
            head = whole_lines(stream)
        if not head.strip(b" \t\r\n\x1a"):
            self.job.warn(f"{self.job.labels[file]} is empty.")
            return None
        form = self._format(file, head)
        self._report(file, text, form)
        return form, head

    def parts(self) -> list[Part]:
        spooled = [
            spooled_part(spool, key[1:], [Holds.WRITTEN] * spool.width, spool.delimiter)
            for key, spool in self._spools.items()
        ]
        return [*spooled, *self._trusted]

    def _format(self, file: int, head: bytes) -> TextLayout:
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
        found = numbered(dialect.records(head, start), 2 if hint else 1)
        records = list(islice(found, HEAD_ROWS + above))
        rows = [row for row, record in records if not record.error or row is records[0][0]]
        if not rows:
            raise DataError("the file holds separators but no values.")
        layout = find_layout(rows, source)
        if (error := records[0][1].error) and layout.header is rows[0]:
            raise DataError(f"the header in line {rows[0].number} cannot be read: {error}.")
        if dialect.delimiter == NONE and (other := re.search("[,;\t|]", layout.headers[0])):
            doubt = (
                f"is read as one column, although its header holds {other[0]!r}. If whole lines are in quotes, "
                "save the file again; else set `delimiter`."
            )
            layout = replace(layout, doubt=doubt)
        before = [(row, record) for row, record in records if row.number < layout.first_row]
        first_row = 2 if hint else 1
        if before:
            first_row, start = before[-1][0].number + before[-1][1].lines, before[-1][1].end
        header = next(
            (head[r.start : r.end].rstrip(b"\r\n") for row, r in before if row is layout.header), b""
        )
        name_totals(self.job, file, rows[len(before) : -TAIL_ROWS])
        self._formats.append(TextLayout(dialect, replace(layout, first_row=first_row), head[:start], header))
        return self._formats[-1]

    def _report(self, file: int, text: TextFile, form: TextLayout) -> None:
        job, layout = self.job, form.layout
        layout.report(job, file)
        found = {
            "delimiter": None if form.dialect.delimiter == NONE else form.dialect.delimiter,
            "encoding": text.encoding,
            "header": layout.header.number if layout.header else False,
        }
        if found not in job.details.setdefault("dialects", []):
            job.details["dialects"].append(found)

    def spool(self, form: TextLayout) -> Spool:
        delimiter = "," if form.dialect.delimiter == WHITESPACE else form.dialect.delimiter
        key = (delimiter, *form.layout.headers)
        if key not in self._spools:
            self._spools[key] = Spool(self.job, len(form.layout.headers), delimiter)
        return self._spools[key]

    def _as_it_is(self, file: int, path: Path, form: TextLayout, line_end: str, proof: Proof) -> Part:
        headers, first, delimiter = form.layout.headers, form.layout.first_row, form.dialect.delimiter
        rows = delimited_rows(self.job.engine, path, len(headers), delimiter, line_end, skip=first - 1)
        span = Span(file, first, sum(stretch.lines or 0 for stretch in proof.stretches))
        return Part(rows, headers, [Holds.WRITTEN] * len(headers), [span], delimiter, forms=proof.forms)


def _ends_with_data(path: Path, form: TextLayout) -> bool:
    with path.open("rb") as stream:
        stream.seek(-min(CHUNK, path.stat().st_size // 2), os.SEEK_END)
        tail = stream.read().partition(b"\n")[2].rstrip(b"\r\n") + b"\n"
    last = [row for row, _ in numbered(form.dialect.records(tail, last_lines(tail, TAIL_ROWS)), 0)]
    return not find_footer(form.layout, last, whole=False) and not any(map(says_total, last))
