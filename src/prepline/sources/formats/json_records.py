"""JSON text as flat records, one at a time, so that no file has to fit in memory."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import accumulate, islice
from typing import Any, NamedTuple

from prepline.errors import DataError, suggest
from prepline.names import distinct_names
from prepline.privacy import is_known_sensitive
from prepline.sources.formats.encoding import CHUNK, TextFile
from prepline.sources.parts import DEEPEST_JSON, LONGEST_RECORD, check_columns, too_long

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")


class Malformed(NamedTuple):
    reason: str
    text: str


def _fraction(text: str) -> float | str:
    """Text, where a double would lose digits."""
    value = float(text)
    exact = (len(text) < 16 and "e" not in text.lower()) or Decimal(repr(value)) == Decimal(text)
    return value if exact else text


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        fields = {}
        for key, value in pairs:
            # Space makes no difference to a column's name, so the repeat gets a suffix as any clash does.
            while key in fields:
                key += " "
            fields[key] = value
    return fields


_DECODER = json.JSONDecoder(
    parse_float=_fraction, parse_constant=str, object_pairs_hook=_object, strict=False
)


def too_deep() -> DataError:
    return DataError(f"the JSON is nested more than {DEEPEST_JSON} deep, which is the limit.")


def _opened(text: TextFile) -> io.TextIOWrapper:
    return text.path.open(encoding="utf-8-sig", errors="surrogateescape")


def is_one_record_a_line(text: TextFile, *, named_so: bool) -> bool:
    with _opened(text) as stream:
        lines = [line for line in stream.read(CHUNK).split("\n") if line.strip()][:20]
    whole = sum(isinstance(_decoded(line), dict) for line in lines if line.startswith("{"))
    if not lines or lines[0].rstrip().endswith(("{", "[")) or lines[0].lstrip().startswith("["):
        return False
    return (named_so and (whole > 0 or len(lines) == 1)) or (len(lines) > 1 and whole * 2 >= len(lines))


def line_batches(text: TextFile) -> Iterator[tuple[int, list[str]]]:
    """Lines in order, each batch with the number of its first."""
    number = 1
    with _opened(text) as stream:
        while block := stream.read(CHUNK // 8) + stream.readline(LONGEST_RECORD):
            lines = block.removesuffix("\n").split("\n")
            if len(lines[-1]) >= LONGEST_RECORD:
                raise too_long(number + len(lines) - 1, "Write one record a line, or name the file .json.")
            yield number, lines
            number += len(lines)


def decoded_lines(first: int, lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, first):
        if stripped := line.strip(" \t\ufeff\x1e"):
            yield number, _decoded(stripped)


def _decoded(line: str) -> Any:
    try:
        line.isascii() or line.encode()
        return _DECODER.decode(line.removesuffix(","))
    except UnicodeEncodeError:
        return Malformed("the line is not valid UTF-8; see `encoding`", line)
    except ValueError as error:
        return Malformed(f"not valid JSON: {getattr(error, 'msg', 'a number is too long')}", line)


def pick(value: Any, path: list[str]) -> list[Any]:
    """The records at the path in the value of one line."""
    if isinstance(value, Malformed):
        return [value]
    whole = value
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return (
        value if isinstance(value, list) else [Malformed("`records` names no array here", json.dumps(whole))]
    )


class Document:
    """A reader that walks down to the array of records, and decodes only one of them at a time."""

    def __init__(self, text: TextFile) -> None:
        self._file = text
        self._text, self._at, self._lines_before, self._ended = "", 0, 0, False

    def records(self, path: list[str] | None) -> Iterator[Any]:
        """The elements of the array at the path; without one, the top-level values."""
        with _opened(self._file) as self._stream:
            while self._next():
                if path or self._next() == "[":
                    yield from self._down(path or [])
                else:
                    yield self._value()

    def find_arrays(self) -> list[list[str]]:
        """The paths of the arrays of objects in a document that is one object."""
        with _opened(self._file) as self._stream:
            found = list(self._arrays([])) if self._next() == "{" else []
            return [] if self._next() else found

    def is_one_object(self) -> bool:
        first = list(islice(self.records(None), 2))
        with _opened(self._file) as stream:
            return len(first) == 1 and stream.read(CHUNK).lstrip().startswith("{")

    def _arrays(self, path: list[str]) -> Iterator[list[str]]:
        if self._next() == "{":
            for key in self._keys():
                yield from self._arrays([*path, key])
        elif self._next() != "[":
            self._value()
        elif dict in {type(self._value()) for _ in self._items("[]")}:
            yield path

    def _down(self, path: list[str]) -> Iterator[Any]:
        if not path and self._next() == "[":
            yield from (self._value() for _ in self._items("[]"))
        elif not path:
            if (value := self._value()) is not None and not isinstance(value, dict):
                raise DataError("`records` leads to a single value, not to an array.")
            yield from [value] if value else []
        elif self._next() == "[":
            for _ in self._items("[]"):
                yield from self._down(path)
        else:
            yield from self._within(path)

    def _within(self, path: list[str]) -> Iterator[Any]:
        others = []
        found = False
        for key in self._keys() if self._next() == "{" else ():
            # A key may itself have a point in it.
            if path[: (depth := key.count(".") + 1)] == key.split("."):
                found = True
                yield from self._down(path[depth:])
            else:
                others.append(key)
                list(self._arrays([]))
        if not found:
            raise DataError(f"`records` names {path[0]!r}, which is not there. {suggest(path[0], others)}")

    def _keys(self) -> Iterator[str]:
        for _ in self._items("{}"):
            if self._next() != '"':
                raise self._error("Expecting a name in double quotes", self._at)
            key = self._value()
            self._expect(":")
            yield key

    def _items(self, brackets: str) -> Iterator[None]:
        self._expect(brackets[0])
        while self._next() != brackets[1]:
            yield None
            if self._next() != brackets[1]:
                self._expect(",")
        self._at += 1

    def _expect(self, token: str) -> None:
        if self._next() != token:
            raise self._error(f"Expecting {token!r}", self._at)
        self._at += 1

    def _next(self) -> str:
        """The next character that is not space; empty at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _value(self) -> Any:
        self._next()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except ValueError as error:
                position = getattr(error, "pos", self._at) - self._at
                if len(self._text) - self._at > LONGEST_RECORD or not self._read_more():
                    raise self._error(
                        getattr(error, "msg", "A number is too long"), self._at + position
                    ) from None
            else:
                # A number at the end of the buffer may go on.
                if end + 2 < len(self._text) or self._ended:
                    self._at = end
                    return value
                self._read_more()

    def _read_more(self) -> bool:
        more = self._stream.read(max(CHUNK, len(self._text) - self._at))
        if not more.isascii() and re.search("[\udc80-\udcff]", more):
            raise DataError("the file is not valid UTF-8. Name its `encoding`.")
        self._lines_before += self._text.count("\n", 0, self._at)
        self._text, self._at, self._ended = self._text[self._at :] + more, 0, not more
        return bool(more)

    def _error(self, problem: str, position: int) -> DataError:
        line = self._lines_before + self._text.count("\n", 0, position) + 1
        if self._ended and (position >= len(self._text) or problem.startswith("Unterminated")):
            return DataError(
                f"the JSON ends too early, in line {line:,}. The file may be cut off; fetch it again."
            )
        if self._text.startswith(("//", "/*", "#", "```"), position):
            problem = "it has a comment or a Markdown fence. Remove that"
        return DataError(
            f"line {line:,} is not valid JSON ({problem}), or has a record over the limit of "
            f"{LONGEST_RECORD // 2**20} MB."
            if len(self._text) - self._at > LONGEST_RECORD
            else f"line {line:,} is not valid JSON: {problem}."
        )


class Key:
    """A key's place in the records, and the kinds of value that it has had."""

    __slots__ = ("index", "inner", "kinds", "path", "sensitive")

    def __init__(self, path: tuple[str, ...]) -> None:
        self.path = path
        self.index: int | None = None
        self.inner: dict[str, Key] = {}
        self.kinds: set[type] = set()
        self.sensitive = any(map(is_known_sensitive, [*path, *accumulate(path, "{}_{}".format)]))

    @property
    def is_list(self) -> bool:
        return self.kinds - {type(None)} == {list}

    def in_order(self) -> Iterator["Key"]:
        """The keys within it that have a column."""
        for key in self.inner.values():
            yield from [key] if key.index is not None else []
            yield from key.in_order()


class Keys:
    def __init__(self, decimal: str | None) -> None:
        self.root = Key(())
        self.columns: list[Key] = []
        self._decimal = decimal
        self.keeps_objects = False
        """Whether some object was kept as JSON text, because its keys are sensitive values."""

    def flattened(self, record: dict[str, Any]) -> list[Any]:
        cells: list[Any] = [None] * len(self.columns)
        self._flatten(record, self.root, cells)
        return cells

    def _flatten(self, record: dict[str, Any], parent: Key, cells: list[Any]) -> None:
        for label, value in record.items():
            key, kind = parent.inner.get(label) or self._new_key(parent, label), type(value)
            if key.sensitive and kind in (dict, list) and not all(map(_is_a_name, labels_in(value))):
                # Keys such as addresses would become column names, which every report shows.
                value, kind, self.keeps_objects = json.dumps(value, ensure_ascii=False), str, True
            if kind is dict:
                self._flatten(value, key, cells)
                continue
            if key.index is None:
                key.index = len(cells)
                self.columns.append(key)
                cells.append(None)
                check_columns(len(cells), "If the keys are ids, make them values first.")
            key.kinds.add(kind)
            if kind is list:
                value = json.dumps(_exact(value, len(key.path)), ensure_ascii=False)
            elif kind is bool:
                value = "true" if value else "false"
            elif kind is float and self._decimal == ",":
                value = repr(value).replace(".", ",")
            cells[key.index] = value

    def _new_key(self, parent: Key, label: str) -> Key:
        if len(parent.path) >= DEEPEST_JSON:
            raise too_deep()
        parent.inner[label] = Key((*parent.path, label))
        return parent.inner[label]


def labels_in(value: Any) -> Iterator[str]:
    """The keys of all objects within the value."""
    if type(value) is dict:
        yield from value
    for inner in value.values() if type(value) is dict else value if type(value) is list else ():
        yield from labels_in(inner)


def _is_a_name(label: str) -> bool:
    return label.replace(" ", "_").replace("-", "_").isidentifier()


def _exact(value: Any, depth: int) -> Any:
    """Whole numbers that a double cannot hold become text, as a list may also have fractions."""
    if depth > DEEPEST_JSON:
        raise too_deep()
    if type(value) is list:
        return [_exact(item, depth + 1) for item in value]
    if type(value) is dict:
        # The engine does not tell apart fields that differ only in letter case.
        keys = distinct_names(key.strip() or "field" for key in value)
        return {key: _exact(item, depth + 1) for key, item in zip(keys, value.values(), strict=True)}
    if type(value) is str:
        return value.encode(errors="backslashreplace").decode()
    return str(value) if type(value) is int and abs(value) > 2**53 else value
