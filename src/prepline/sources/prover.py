"""Matches whole stretches of delimited text against one pattern, which Arrow's RE2 does at its full speed."""

import re
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prepline.sources.cells import SPACES
from prepline.sources.dialect import DELIMITERS, Dialect
from prepline.sources.forms import GAP_WORDS, Form
from prepline.sources.limits import LONGEST_RECORD
from prepline.sources.proof import Stretch

# RE2 has no room for the automaton of more columns. In a wider file only the first few have forms of their
# own; the others share one, and it is the engine that counts them.
_MOST_FORMS, _FEW_FORMS = 64, 8
_LINES_TO_LEARN_FROM = 20
_THREADS = 4


class _Claim(NamedTuple):
    line: str
    """What every line matches."""
    barred: str | None
    """Finds blank lines and headers, unless `line` rules them out."""


class Prover:
    """Claims the most of every column, and then less whenever a line contradicts that."""

    def __init__(self, dialect: Dialect, width: int, line_end: str, header: bytes) -> None:
        self._dialect, self._line_end, self._header = dialect, line_end, header
        typed = dialect.delimiter in DELIMITERS
        self._possible = [
            form
            for form in (list(Form) if typed else [Form.TIDY, Form.ANY])
            if (form, dialect.delimiter) != (Form.COMMA, ",")
        ]
        self._forms: list[Form | None] = [None] * (width if width <= _MOST_FORMS else _FEW_FORMS)
        self._sharing = width - len(self._forms)
        self._filled = set(range(len(self._forms) - 1))
        self._lock = Lock()
        self._claim = self._claimed()

    @property
    def forms(self) -> list[Form]:
        """They hold in the stretches that are regular."""
        return [form or Form.TIDY for form in self._forms + self._forms[-1:] * self._sharing]

    def stretches(self, path: Path, start: int, length: int) -> list[Stretch]:
        """The file from `start` on. The last is no short one, as it must hold all that is below the table."""
        size, cuts = path.stat().st_size, [start]
        with path.open("rb") as file:
            while (cut := file.seek(cuts[-1] + length) + len(file.readline(LONGEST_RECORD))) < size - length:
                cuts.append(cut)
            file.seek(start)
            self._learn(file.read(length // 256).splitlines(keepends=True)[:-1])

        def judged(bounds: tuple[int, int]) -> Stretch:
            with path.open("rb") as file:
                file.seek(bounds[0])
                data = file.read(bounds[1] - bounds[0])
            if bounds[1] == size:
                data = data.rstrip(b"\r\n") + self._line_end.encode()
            regular = len(data) <= LONGEST_RECORD and self._holds(data)
            return Stretch(*bounds, regular, int(np.count_nonzero(_line_feeds(data))) if regular else 0)

        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(judged, pairwise([*cuts, size])))

    def _holds(self, data: bytes) -> bool:
        text = _as_strings(data, np.array([len(data)]))
        if not data.endswith(b"\n") or not _is_utf8(text):
            return False
        claim = self._claim
        if not _has(text, f"^(?:{claim.line})*$"):
            lines = _as_strings(data, np.flatnonzero(_line_feeds(data)) + 1)
            while len(lines := lines.filter(pc.invert(pc.match_substring_regex(lines, f"^{claim.line}$")))):
                sample = [line.encode() for line in lines[:_LINES_TO_LEARN_FROM].to_pylist()]
                before, claim = claim, self._learn(sample)
                if claim == before:
                    return False
            # The lines that passed did so under earlier claims.
            return not _has(text, self._barred())
        return not (claim.barred and _has(text, claim.barred))

    def _learn(self, lines: list[bytes]) -> _Claim:
        width, last = len(self._forms) + self._sharing, len(self._forms) - 1
        rows = [cells for cells in map(self._cells, lines) if len(cells) >= width]
        columns = [{row[index] for row in rows} for index in range(last)]
        columns.append({cell for row in rows for cell in row[last:width]})
        with self._lock:
            for index, cells in enumerate(columns):
                self._forms[index] = self._widened(self._forms[index], cells - {"", *GAP_WORDS})
            self._filled -= {index for index, cells in enumerate(columns) if "" in cells}
            self._claim = self._claimed()
            return self._claim

    def _cells(self, line: bytes) -> list[str]:
        """With any space around them, which `Dialect.record` may drop."""
        text = line.rstrip(b"\r\n").decode(errors="replace") + "\n"
        cell = rf'(?:"((?:[^"]++|"")*+)"|(.*?))(?:{re.escape(self._dialect.delimiter)}|\n)'
        return [quoted or bare for quoted, bare in re.findall(cell, text)]

    def _widened(self, old: Form | None, cells: set[str]) -> Form | None:
        wider = (form for form in self._possible if old is None or form.covers(old))
        return next(form for form in wider if all(map(form.fits, cells))) if cells else old

    def _claimed(self) -> _Claim:
        # One column that always has a value rules out blank lines.
        witness = min((index for index in self._filled if self._forms[index] is not Form.ANY), default=None)
        values = {form: self._value(form) for form in set(self._forms)}
        cells = [
            values[form] + ("" if index == witness else '|""|') for index, form in enumerate(self._forms)
        ]
        gap = re.escape(self._dialect.delimiter)
        last = f"(?:{gap}(?:{cells.pop()})){'+' if self._sharing else ''}"
        line = gap.join(f"(?:{cell})" for cell in cells) + f"{last}(?:{gap})*{self._line_end}"
        names = self._cells(self._header)
        unlike_header = not self._header or any(
            form and form.pattern and cell not in ("", *GAP_WORDS) and not form.fits(cell)
            for form, cell in zip(self._forms, names, strict=False)
        )
        return _Claim(line, None if witness is not None and unlike_header else self._barred())

    def _value(self, form: Form | None) -> str:
        """A cell that is not empty, bare or in quotes."""
        if form is None or form.pattern:
            value = "|".join([*([form.pattern] if form else []), *GAP_WORDS])
            return f'{value}|"(?:{value})"'

        def text(character: str) -> str:
            inner, edge = character.format(""), character.format(SPACES)
            return f"{inner}+" if form is Form.ANY else f"{edge}(?:{inner}*{edge})?"

        bare = '[^"\r\n{}' + "".join(rf"\x{{{{{ord(mark):x}}}}}" for mark in self._dialect.delimiter) + "]"
        quoted = '[^"\r\n\\\\{}]' if self._dialect.backslash else '(?:[^"\r\n{}]|"")'
        return f'{text(bare)}|"{text(quoted)}"'

    def _barred(self) -> str:
        header = f"|{re.escape(self._header.decode())}[\r\n]" if self._header else ""
        return f'(?:^|\n)(?:[ \t"\xa0{re.escape(self._dialect.delimiter)}]*[\r\n]|\ufeff{header})'


def _line_feeds(data: bytes) -> np.ndarray:
    return np.equal(np.frombuffer(data, np.uint8), ord("\n"))


def _as_strings(data: bytes, ends: np.ndarray) -> pa.Array:
    """Over the same memory. Unlike `pa.array`, this does not import pandas."""
    offsets = np.insert(ends.astype(np.int64), 0, 0)
    return pa.Array.from_buffers(pa.large_string(), len(ends), [None, *map(pa.py_buffer, (offsets, data))])


def _is_utf8(text: pa.Array) -> bool:
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _has(text: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(text, pattern).true_count)
