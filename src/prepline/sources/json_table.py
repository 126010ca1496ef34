"""JSON records as a table. Objects are flattened into columns of text; arrays become lists."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import DataError
from prepline.names import distinct_names
from prepline.sources.json_text import Malformed, decoded_lines, too_deep
from prepline.sources.limits import DEEPEST_JSON, check_columns
from prepline.sources.parts import Holds, Job, Part, Span, Spool, extend
from prepline.sql import Sql, name, sql

_BATCH_CELLS = 200_000
# Values whose JSON spelling is also their spelling in delimited text.
_SPELLINGS = {
    str: r'"[^"\\\udc80-\udcff]*+"',
    int: r"-?(?:[1-9][0-9]*+|0)",
    float: r"-?(?:[1-9][0-9]*+|0)(?:\.[0-9]++)?(?:e[-+][0-9]++)?",
    bool: "true|false",
}


class _Key:
    """A key's place in the records, and the kinds of value that it has had."""

    __slots__ = ("index", "inner", "kinds", "path")

    def __init__(self, path: tuple[str, ...]) -> None:
        self.path = path
        self.index: int | None = None
        self.inner: dict[str, _Key] = {}
        self.kinds: set[type] = set()


class RecordTable:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._root = _Key(())
        self._columns: list[_Key] = []
        self._rows: list[list[Any]] = []
        self._spans: list[Span] = []
        self._spools: list[Spool] = []

    def add(self, file: int, row: int, record: Any) -> None:
        if type(record) is not dict:
            fault = (
                record if isinstance(record, Malformed) else Malformed("not an object", json.dumps(record))
            )
            self.job.reject(file, row, f"malformed record: {fault.reason}", fault.text)
            return
        cells: list[Any] = [None] * len(self._columns)
        self._flatten(record, self._root, cells)
        self._rows.append(cells)
        extend(self._spans, Span(file, row, 1))
        if len(self._rows) * len(cells) > _BATCH_CELLS:
            self._flush()

    def add_lines(self, file: int, first: int, lines: list[str]) -> None:
        """Most lines have the keys of the ones before, and a pattern cuts those faster than a parser."""
        pattern = self._pattern() if len(lines) > 50 else None
        matches = map(pattern.fullmatch, lines) if pattern else [None] * len(lines)
        done = 0
        for matched, group in groupby(matches, key=bool):
            run = list(group)
            if matched and pattern and pattern.groups == len(self._columns):
                text = "\n".join([",".join(match.groups('""')) for match in run if match]) + "\n"
                self._flush().add_lines(file, first + done, text.encode(), len(run))
                extend(self._spans, Span(file, first + done, len(run)))
            else:
                for number, record in decoded_lines(first + done, lines[done : done + len(run)]):
                    self.add(file, number, record)
            done += len(run)

    def _pattern(self) -> re.Pattern[str] | None:
        """Matches a line that has every column in order, each with a kind of value that it had before."""
        in_order = list(self._in_order(self._root)) == self._columns
        if not in_order or not 0 < len(self._columns) <= 200 or self.job.source.decimal == ",":
            return None
        return re.compile(_object_pattern(self._root) + " *+")

    def parts(self) -> list[Part]:
        if not self._columns:
            if self.job.malformed.spans:
                raise DataError(
                    f'{self.job.source.place} has no JSON object. Rows are objects such as {{"id": 1}}.'
                )
            return []
        self._flush()
        rows = stack([spool.rows() for spool in self._spools])
        # A key that is an object in some records and null in the others has no column of its own.
        keys = [key for key in self._in_order(self._root) if key.kinds - {type(None)} or not key.inner]
        values = {f"c{key.index}": _value(rows, key) for key in keys}
        headers = ["_".join(key.path) for key in keys]
        return [
            Part(rows.project(values), headers, [_holds(key) for key in keys], self._spans, all_named=False)
        ]

    def _in_order(self, parent: _Key) -> Iterator[_Key]:
        for key in parent.inner.values():
            yield from [key] if key.index is not None else []
            yield from self._in_order(key)

    def _flatten(self, record: dict[str, Any], parent: _Key, cells: list[Any]) -> None:
        for label, value in record.items():
            key, kind = parent.inner.get(label) or self._new_key(parent, label), type(value)
            if kind is dict:
                self._flatten(value, key, cells)
                continue
            if key.index is None:
                key.index = len(cells)
                self._columns.append(key)
                cells.append(None)
                check_columns(len(cells), "If the keys are ids, make them values first.")
            key.kinds.add(kind)
            if kind is list:
                value = json.dumps(_exact(value, len(key.path)), ensure_ascii=False)
            elif kind is bool:
                value = "true" if value else "false"
            elif kind is float and self.job.source.decimal == ",":
                value = repr(value).replace(".", ",")
            cells[key.index] = value

    def _new_key(self, parent: _Key, label: str) -> _Key:
        if len(parent.path) >= DEEPEST_JSON:
            raise too_deep()
        parent.inner[label] = _Key((*parent.path, label))
        return parent.inner[label]

    def _flush(self) -> Spool:
        width = len(self._columns)
        if not self._spools or self._spools[-1].width < width:
            self._spools.append(Spool(self.job, width))
        if self._rows:
            self._spools[-1].write_rows(row + [None] * (width - len(row)) for row in self._rows)
            self._rows = []
        return self._spools[-1]


def _object_pattern(parent: _Key) -> str:
    fields = []
    for label, key in parent.inner.items():
        spellings = "|".join(spelling for kind, spelling in _SPELLINGS.items() if kind in key.kinds)
        value = _object_pattern(key) if key.index is None else f"(?:({spellings or '(?!)'})|null)"
        fields.append(f"{re.escape(json.dumps(label, ensure_ascii=False))}: ?+{value}")
    return r"\{" + ", ?+".join(fields) + r"\}"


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


def _is_list(key: _Key) -> bool:
    return key.kinds - {type(None)} == {list}


def _holds(key: _Key) -> Holds:
    return Holds.TYPED if _is_list(key) else Holds.PRINTED if float in key.kinds else Holds.WRITTEN


def _value(rows: Relation, key: _Key) -> Sql:
    x = name(f"c{key.index}")
    if not _is_list(key):
        return x
    [structure] = rows.aggregate([sql("json_group_structure(CAST({x} AS JSON))", x=x)])
    return sql("json_transform({x}, {structure})", x=x, structure=json.dumps(_widest(json.loads(structure))))


def _widest(structure: Any) -> Any:
    if isinstance(structure, list):
        return [_widest(structure[0])]
    if isinstance(structure, dict):
        return {key: _widest(inner) for key, inner in structure.items()}
    return {"UBIGINT": "BIGINT", "HUGEINT": "BIGINT", "JSON": "VARCHAR", "NULL": "VARCHAR"}.get(
        structure, structure
    )
