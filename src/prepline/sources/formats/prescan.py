"""The pre-scan of a large file, which shows whether the engine can read it in place and cast without checks.

Whole chunks are matched against one pattern, which Arrow's RE2 does at its full speed. Arrow and NumPy are imported
late, as a small file is read sooner than they are loaded.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from prepline.sources.cells import NULL_WORDS, SPACES, Form, widened
from prepline.sources.formats.dialect import DELIMITERS, WHITESPACE, Dialect
from prepline.sources.formats.encoding import TextFile
from prepline.sources.formats.json_records import Document, Key, Keys, decoded_lines
from prepline.sources.parts import LONGEST_RECORD, FileJob, Holds, Part, Spool

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

CHUNK_SIZE = 4 * 2**20


class Chunk(NamedTuple):
    start: int
    stop: int
    lines: int | None
    """None unless all of them are regular."""


class LinePattern(NamedTuple):
    line: str
    """The pattern that every line matches, with its end."""
    barred: str | None = None
    """A pattern that is found nowhere."""


def is_large(path: Path) -> bool:
    """A smaller file is read the careful way sooner than Arrow is imported."""
    return path.stat().st_size >= 2 * CHUNK_SIZE


def trust(job: FileJob, path: Path) -> bool:
    """Whether a scan about the file is worth trying, and may be relied on."""
    if trusting := job.may_trust and is_large(path):
        job.rely_on(path)
    return trusting


_LINES_TO_LEARN_FROM = 20
_THREADS = 4


Learner = Callable[[list[bytes]], LinePattern]
"""Gives a pattern that takes all that its earlier ones took, and these lines too if it can."""


def scanned_chunks(path: Path, start: int, line_end: str, learn: Learner) -> Iterator[Chunk]:
    """The file from `start` on. `learn` sees lines in their order, so threads change nothing."""
    import numpy as np

    size, cuts = path.stat().st_size, [start]
    with path.open("rb") as file:
        # The last chunk is no short one, as it must hold all that stands below the table.
        while (
            cut := file.seek(cuts[-1] + CHUNK_SIZE) + len(file.readline(LONGEST_RECORD))
        ) < size - CHUNK_SIZE:
            cuts.append(cut)
        file.seek(start)
        pattern = learn(file.read(CHUNK_SIZE // 256).splitlines(keepends=True)[:-1])

    def count(bounds: tuple[int, int], *, learning: bool = False) -> int | None:
        nonlocal pattern
        with path.open("rb") as file:
            file.seek(bounds[0])
            data = file.read(bounds[1] - bounds[0])
        if bounds[1] == size:
            data = data.rstrip(b"\r\n") + line_end.encode()
        if len(data) > LONGEST_RECORD or not data.endswith(b"\n") or not (text := _as_text(data)):
            return None
        if not (holds := _holds(text, pattern)) and learning:
            pattern = _taught(data, pattern, learn)
            holds = _holds(text, pattern)
        return int(np.count_nonzero(_line_feeds(data))) if holds else None

    first, *others = pairwise([*cuts, size])
    yield Chunk(*first, count(first, learning=True))
    with ThreadPoolExecutor(_THREADS) as pool:
        counts = list(pool.map(count, others))
    for bounds, lines in zip(others, counts, strict=True):
        yield Chunk(*bounds, lines or count(bounds, learning=True))


def _as_text(data: bytes | pa.Buffer) -> pa.Array | None:
    """One string over the same memory, unless it is not UTF-8."""
    import numpy as np
    import pyarrow as pa

    text = _strings(data, np.array([len(data)]))
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return None
    return text


def _has(text: pa.Array, pattern: str) -> bool:
    import pyarrow.compute as pc

    return bool(pc.match_substring_regex(text, pattern).true_count)


def _holds(text: pa.Array, pattern: LinePattern) -> bool:
    return _has(text, f"^(?:{pattern.line})*$") and not (pattern.barred and _has(text, pattern.barred))


def _taught(data: bytes, pattern: LinePattern, learn: Learner) -> LinePattern:
    import numpy as np
    import pyarrow.compute as pc

    lines, before = _strings(data, np.flatnonzero(_line_feeds(data)) + 1), None
    while pattern != before:
        lines = lines.filter(pc.invert(pc.match_substring_regex(lines, f"^(?:{pattern.line})$")))
        before, pattern = pattern, learn([line.encode() for line in lines[:_LINES_TO_LEARN_FROM].to_pylist()])
    return pattern


def _line_feeds(data: bytes) -> np.ndarray:
    import numpy as np

    return np.equal(np.frombuffer(data, np.uint8), ord("\n"))


def _strings(data: bytes | pa.Buffer, ends: np.ndarray) -> pa.Array:
    """Unlike `pa.array`, this neither copies nor imports pandas."""
    import numpy as np
    import pyarrow as pa

    offsets = np.insert(ends.astype(np.int64), 0, 0)
    return pa.Array.from_buffers(pa.large_string(), len(ends), [None, *map(pa.py_buffer, (offsets, data))])


# RE2 has no room for the automaton of more columns. In a wider file only the first few have forms of their
# own; the others share one, and it is the engine that counts them.
_MOST_FORMS, _FEW_FORMS = 48, 8


class Scan(NamedTuple):
    chunks: list[Chunk]
    forms: list[Form]
    """Empty unless all lines are regular."""


def scan_delimited(
    path: Path,
    dialect: Dialect,
    width: int,
    *,
    start: int = 0,
    line_end: str = "\n",
    header: bytes = b"",
    barred: str = "",
) -> Scan:
    if not is_large(path) or width < 2 or dialect.quote != '"' or dialect.delimiter == WHITESPACE:
        return Scan([], [])

    columns = _Columns(dialect, width, line_end, header, barred)
    chunks = list(scanned_chunks(path, start, line_end, columns.learn))
    return Scan(chunks, columns.forms if all(chunk.lines for chunk in chunks) else [])


def spooled_part(
    spool: Spool, headers: Sequence[str], holds: list[Holds], delimiter: str | None = None
) -> Part:
    rows, scan = spool.rows(), scan_delimited(spool.path, Dialect(spool.delimiter), spool.width)
    return Part(rows, list(headers), holds, spool.spans, delimiter, forms=scan.forms)


class _Columns:
    """Gives each column the narrowest form, and widens it whenever a line contradicts that."""

    def __init__(self, dialect: Dialect, width: int, line_end: str, header: bytes, barred: str) -> None:
        self._barred_start = barred
        self._dialect, self._width, self._line_end, self._header = dialect, width, line_end, header
        self._delimiter = re.escape(dialect.delimiter)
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

    def learn(self, lines: list[bytes]) -> LinePattern:
        rows = [cells for cells in map(self._cells, lines) if len(cells) >= self._width]
        last = len(self._forms) - 1
        for index, old in enumerate(self._forms):
            cells = {
                cell for row in rows for cell in row[index : self._width if index == last else index + 1]
            }
            self._forms[index] = widened(old, cells - {"", *NULL_WORDS}, self._possible)
            if "" in cells or self._forms[index] is Form.ANY:
                self._filled.discard(index)
        return LinePattern(
            self._line(), None if self._filled and self._is_unlike_header() else self._barred()
        )

    def _cells(self, line: bytes) -> list[str]:
        """With any space around them, which `Dialect.record` may drop."""
        text = line.rstrip(b"\r\n").decode(errors="replace") + "\n"
        found = re.findall(rf'(?:"((?:[^"]++|"")*+)"|(.*?))(?:{self._delimiter}|\n)', text)
        return [quoted or bare for quoted, bare in found]

    def _line(self) -> str:
        # One column that always has a value rules out blank lines.
        witness = min(self._filled, default=None)
        *cells, last = (
            f"(?:{self._value(form)})" if index == witness else f'(?:{self._value(form)}|""|)'
            for index, form in enumerate(self._forms)
        )
        repeat = "+" if self._width > len(self._forms) else ""
        return f"{self._delimiter.join(cells)}(?:{self._delimiter}{last}){repeat}(?:{self._delimiter})*{self._line_end}"

    def _value(self, form: Form | None) -> str:
        """A cell that is not empty, bare or in quotes."""
        if form is None or form.pattern:
            value = "|".join([form.pattern, *NULL_WORDS] if form else NULL_WORDS)
            return f'{value}|"(?:{value})"'

        def text(barred: str, escape: str = "") -> str:
            inner, edge = (f'(?:[^"\r\n{barred}{spaces}]{escape})' for spaces in ("", SPACES))
            return f"{inner}+" if form is Form.ANY else f"{edge}(?:{inner}*{edge})?"

        quoted = text(r"\\") if self._dialect.backslash else text("", '|""')
        return f'{text(self._delimiter)}|"{quoted}"'

    def _is_unlike_header(self) -> bool:
        return not self._header or any(
            form and form.pattern and cell not in ("", *NULL_WORDS) and not form.fits(cell)
            for form, cell in zip(self._forms, self._cells(self._header), strict=False)
        )

    def _barred(self) -> str:
        """Blank lines, and the start of another file or table."""
        header = f"|{self._barred_start}" if self._barred_start else ""
        return f'(?:^|\n)(?:[ \t"\xa0{self._delimiter}]*[\r\n]|\ufeff{header})'


_NOTHING = r"[^\s\S]"
_UNIT = r"\\u(?i:[0-9a-cef][0-9a-f]{3}|d[0-7][0-9a-f]{2})"
_PAIR = r"\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})"
_STRING = rf'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|{_UNIT}|{_PAIR})*"'
# The engine prints a fraction anew from its double, so a long one would lose digits.
_SCALARS: dict[type, str] = {
    str: _STRING,
    bool: "true|false",
    int: r"0|-?[1-9]\d{0,37}",
    float: Form.POINT.pattern,
}
_BARE: dict[Form, list[type]] = {Form.WHOLE: [int], Form.POINT: [int, float]}
# An empty string must become a null, and tidy text is not checked for one.
_FORMS = [form for form in Form if form not in (Form.TIDY, Form.TWO_PLACES, Form.UNPADDED)]
# RE2 has no room for the automaton of a longer pattern. Each level of nesting doubles the length.
_LONGEST_PATTERN, _DEEPEST = 20_000, 4
_RECORDS_TO_LEARN_FROM = 1_000


class Records:
    """Its pattern takes only the keys and the kinds of value that it has met. It enters them in `keys` as it goes."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self.forms: dict[Key, Form | None] = {}

    def count_lines(self, text: TextFile) -> int | None:
        """None unless each line is such a record."""

        def learn(lines: list[bytes]) -> LinePattern:
            texts = (line.decode(errors="surrogateescape").rstrip("\r\n") for line in lines)
            return LinePattern(
                self._learn((record for _, record in decoded_lines(1, texts)), " *") + " *\r?\n"
            )

        total = 0
        for chunk in scanned_chunks(text.path, 0, "\n", learn):
            if chunk.lines is None:
                return None
            total += chunk.lines
        return total

    def fill_array(self, text: TextFile) -> bool:
        """Whether the document is one array of such records."""
        import pyarrow as pa

        space = r"[ \t\r\n]*"
        record = self._learn(islice(Document(text).records([]), _RECORDS_TO_LEARN_FROM), space)
        with pa.memory_map(str(text.path)) as file:
            whole = _as_text(file.read_buffer())
            return bool(whole) and _has(whole, rf"^{space}\[{space}{_listed(record, space)}\]{space}$")

    def _learn(self, records: Iterable[Any], space: str) -> str:
        rows = [self._keys.flattened(record) for record in records if type(record) is dict]
        for index, key in enumerate(self._keys.columns):
            cells = {str(row[index]) for row in rows if index < len(row) and row[index] is not None}
            self.forms[key] = widened(self.forms.get(key), cells, _FORMS)
        pattern = self._object(self._keys.root, space)
        return pattern if len(pattern) <= _LONGEST_PATTERN else _NOTHING

    def _object(self, parent: Key, space: str) -> str:
        """Its keys come in any order. One that comes twice is for the engine to object to."""
        fields = [
            f"(?:{'|'.join(_key_patterns(label))}){space}:{space}(?:{self._value(key, space)})"
            for label, key in readable(parent).items()
        ]
        return rf"\{{{space}{_listed('|'.join(fields) or _NOTHING, space)}\}}"

    def _value(self, key: Key, space: str) -> str:
        if (key.inner and key.kinds - {type(None)}) or (list in key.kinds and not key.is_list):
            return _NOTHING
        if readable(key):
            return f"null|{self._object(key, space)}"
        if key.is_list:
            item = "|".join([_STRING, Form.POINT.pattern, "true|false|null"])
            return rf"null|\[{space}{_listed(item, space)}\]"
        patterns = _SCALARS
        if (form := self.forms.get(key)) and form.pattern:
            bare = dict.fromkeys(_BARE.get(form, ()), form.pattern)
            patterns = {str: f'"(?:{form.pattern})"', **bare}
            patterns |= {bool: _SCALARS[bool]} if form is Form.TRUTH else {}
        return "|".join(["null", *(text for kind, text in patterns.items() if form and kind in key.kinds)])


def readable(parent: Key) -> dict[str, Key]:
    """The keys within, if the engine can take them for names. It does not tell letter cases apart."""
    labels = {label.lower() for label in parent.inner if label and label.isprintable()}
    return parent.inner if len(labels) == len(parent.inner) and len(parent.path) < _DEEPEST else {}


def _key_patterns(label: str) -> list[str]:
    return sorted({re.escape(json.dumps(label, ensure_ascii=escaped)) for escaped in (False, True)})


def _listed(item: str, space: str) -> str:
    return f"(?:(?:{item}){space}(?:,{space}(?:{item}){space})*)?"
