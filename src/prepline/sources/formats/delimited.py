"""Delimited text. Python finds the table and takes out malformed lines; the engine reads the rest."""

import mmap
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path

from prepline.errors import DataError, UsageError, at
from prepline.sources.cells import is_word
from prepline.sources.formats.batches import Batch, Text
from prepline.sources.formats.dialect import (
    LINE_END,
    NONE,
    WHITESPACE,
    Dialect,
    Record,
    find_dialect,
    is_aligned,
)
from prepline.sources.formats.encoding import CHUNK, TextFile, text_file
from prepline.sources.formats.footer import TAIL_ROWS, name_doubts
from prepline.sources.formats.layout import HEAD_ROWS, find_layout
from prepline.sources.formats.lines import WRONG_LAYOUT, TextLayout, numbered, whole_lines
from prepline.sources.formats.shapes import Row, Shape
from prepline.sources.naming import first_release_type
from prepline.sources.parts import FileJob, Part

_OTHER_FORMATS = {
    "HTML": rb"(?is)\s*(<\?xml[^>]*>\s*|<!--.*?-->\s*)*+<(!doctype html|(html|head|body|meta|table|div|style)[\s>])",
    "XML": rb"(?s)\s*(<\?xml|<!--|<!DOCTYPE|<[\w:.-]+(\s[^<>]*)?>.*?(</|/>))",
    "ARFF": rb"(?i)(\s|%[^\n]*\n)*+@relation\s",
}
_LEADING_COMMENTS = re.compile(rb"(?:#[^\r\n]*+(?:\r\n?|\n))++")
_JSON = rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:[^\t\n]*(\n|$)'


def read_delimited(job: FileJob, files: Sequence[int]) -> list[Part]:
    reader, before = Reader(job), sum(span.size for span in job.malformed.spans)
    alike: dict[tuple[str, ...], list[Text]] = defaultdict(list)
    for file in files:
        with at(job.labels[file]):
            if text := reader.examine(file, job.files[file]):
                alike[text.form.spool_delimiter, *text.form.layout.headers].append(text)
    parts = [Batch(job, texts).read() for texts in alike.values()]
    malformed = sum(span.size for span in job.malformed.spans) - before
    if malformed > sum(span.size for part in parts for span in part.spans):
        job.warn(f"most lines are malformed. {WRONG_LAYOUT}")
    return parts


class Reader:
    def __init__(self, job: FileJob) -> None:
        self.job = job
        self._formats: dict[int, list[TextLayout]] = defaultdict(list)
        """By the line from which they were read."""

    def examine(self, file: int, path: Path) -> Text | None:
        """The text that is wanted, unless the file is empty."""
        source = self.job.source
        if re.search("[A-Z]", source.range or ""):
            raise UsageError("in delimited text, `range` names lines only, like `5:15` or `5:`.")
        stated = 0 if isinstance(source.header, bool) else source.header or 0
        first = max(stated, source.first_row)
        text = text_file(self.job, path, whole=first > HEAD_ROWS or bool(source.last_row))
        head = _head(text)
        if not head.strip(b" \t\r\n\x1a"):
            self.job.warn(f"{self.job.labels[file]} is empty.")
            return None
        # Excel's own way to name the delimiter.
        hint = re.match(rb'"?sep=([^\r\n"])"?[\r\n]', head)
        first = max(first, 2 if hint else 1)
        if first > 1 or source.last_row:
            text = _lines_between(self.job, text, first, source.last_row)
            head = _head(text)
        if not (form := _that_fits(self._formats[first], head)):
            form = self._find(
                file, head, first, self._dialect(head, hint[1].decode("latin-1") if hint else None)
            )
            self._formats[first].append(form)
        self._report(file, text, form)
        return Text(file, text, form, "\r\n" if head.endswith(b"\r\n") else "\n")

    def _dialect(self, head: bytes, hint: str | None) -> Dialect:
        """Text that is no table is refused, unless an option says how to read it."""
        source, stored = self.job.source, list(self.job.schema.get("columns", {}).values())
        dialect = find_dialect(head, source.delimiter or hint)
        if source.delimiter or hint:
            return dialect
        if len(stored) == 1 and first_release_type(stored[0], None) == "VARCHAR":
            # Steps may cut up the whole lines that 0.1.0 stored.
            return Dialect(NONE) if dialect.delimiter == WHITESPACE else dialect
        other = next((name for name, start in _OTHER_FORMATS.items() if re.match(start, head)), None)
        if not other and dialect.delimiter == NONE and is_aligned(head):
            other = "fixed-width text"
        if re.match(_JSON, head) and not source.format:
            raise DataError(
                "this is JSON. Set `format: json`, or `format: csv` to read its lines as they are."
            )
        if other and not source.format:
            raise DataError(
                f"this is {other}, which is not read. Convert it to CSV or JSON. To read its lines as they are, "
                "set `format: csv`."
            )
        return dialect

    def _find(self, file: int, head: bytes, line: int, dialect: Dialect) -> TextLayout:
        source = self.job.source
        comments = len(found[0].splitlines()) if (found := _LEADING_COMMENTS.match(head)) else 0
        records = list(islice(numbered(dialect.records(head), line), comments + HEAD_ROWS))
        rows = [row for row, record in records if not record.error or row is records[0][0] or row.is_comment]
        if not rows:
            hint = " Check `header` and `range`." if line > 1 else ""
            raise DataError(f"there are no values from line {line:,} on.{hint}")
        layout = find_layout(
            _with_plain_header(rows, dialect, head, [each for _, each in records]),
            source,
            types_known=self.job.knows_types,
        )
        if (error := records[0][1].error) and layout.header is rows[0]:
            raise DataError(f"the header in line {rows[0].number} cannot be read: {error}.")
        if dialect.delimiter == NONE and (other := re.search("[,;\t|]", layout.headers[0])):
            doubt = (
                f"is read as one column, although its header holds {other[0]!r}. If whole lines are in quotes, "
                "save the file again; else set `delimiter`."
            )
            layout = replace(layout, doubt=doubt)
        before = {row.number: record for row, record in records if row.number < layout.first_row}
        last = max(before, default=0)
        first_row, start = (last + before[last].lines, before[last].end) if before else (line, 0)
        top_lines = [head[before[row.number].start : before[row.number].end] for row in layout.top_rows]
        name_doubts(self.job, file, layout, rows[len(before) : -TAIL_ROWS])
        self.job.note_quoted(_quoted_headers(layout.headers, head, [r for _, r in records[len(before) :]]))
        layout = replace(layout, first_row=first_row)
        return TextLayout(dialect, layout, head[:start], [text.rstrip(b"\r\n") for text in top_lines])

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


def _head(text: TextFile) -> bytes:
    with text.path.open("rb") as stream:
        stream.seek(text.start)
        return whole_lines(stream)


def _that_fits(forms: Sequence[TextLayout], head: bytes) -> TextLayout | None:
    """The layout of an earlier file with the same titles and header."""
    known = (form for form in forms[-20:] if form.layout.header and head.startswith(form.opening))
    return next((form for form in known if form.opening.endswith((b"\n", b"\r"))), None)


def _lines_between(job: FileJob, text: TextFile, first: int, last: int | None) -> TextFile:
    with text.path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def start_of(line: int) -> int:
            ends = (end.end() for end in LINE_END.finditer(data, text.start))
            return next(islice(ends, line - 2, None), len(data)) if line > 1 else text.start

        text, end = replace(text, start=start_of(first)), last and start_of(last + 1)
        if not end:
            return text
        with (path := job.scratch_file()).open("wb") as copy:
            copy.writelines(data[start : min(start + CHUNK, end)] for start in range(0, end, CHUNK))
    return replace(text, path=path)


def _with_plain_header(
    rows: list[Row], dialect: Dialect, head: bytes, records: Sequence[Record]
) -> list[Row]:
    """Undoes what two programs do to a header: NumPy writes it as a comment, and R has no name for row labels."""
    comments = sum(1 for _ in takewhile(lambda row: row.cell(0).startswith("#"), rows))
    if len(body := rows[comments:]) < 2:
        return rows
    if comments:
        last, record = rows[comments - 1], records[comments - 1]
        spaced = dialect.delimiter == WHITESPACE
        text = head[record.start : record.end].lstrip(b"# ")
        names = dialect.record(text, 0).cells if text.strip() else []
        # Prose has a space after each comma. A header over values needs no help, unless spaces part its names.
        bare = all(is_word(name) and not name.startswith(" ") for name in names)
        shape = Shape(body)
        if (
            bare
            and len(names) == shape.width > 1
            and (shape.holds_data(body[0]) if spaced else not shape.typed)
        ):
            return [*rows[: comments - 1], last._replace(cells=names), *body]
    quoted = head.startswith(b'"', records[comments].start)
    if _lacks_name_for_row_labels(body, quoted=quoted, spaced=dialect.delimiter in ("\t", WHITESPACE)):
        return [*rows[:comments], body[0]._replace(cells=["", *body[0].cells]), *body[1:]]
    return rows


def _lacks_name_for_row_labels(rows: Sequence[Row], *, quoted: bool, spaced: bool) -> bool:
    """Rows may also be longer through a comma in a value, and a short first line may be a title."""
    header, *body = rows
    labels = [row.cell(0) for row in body]
    longer = all(len(row.cells) == len(header.cells) + 1 for row in body) and any(
        row.cells[-1] for row in body
    )
    if not longer or body[0].apart or len(set(labels)) < len(body):
        return False
    if len(body) > 1 and labels == [str(number) for number in range(1, len(body) + 1)]:
        return True
    shape = Shape(body)
    return len(header.cells) > 1 and (
        (quoted or spaced) and shape.holds_data(body[0]) if shape.typed else quoted
    )


def _quoted_headers(headers: Sequence[str], head: bytes, records: Sequence[Record]) -> set[str]:
    """Quotes mark a column's values as strings, unless the file has them around every value."""
    quoted: set[str] = set()
    bare: set[str] = set()
    for record in records:
        if b'"' not in (line := head[record.start : record.end]):
            continue
        for header, cell in zip(headers, record.cells, strict=False):
            if cell and header not in bare and '"' not in cell:
                (quoted if f'"{cell}"'.encode() in line else bare).add(header)
    return quoted - bare if bare else set()
