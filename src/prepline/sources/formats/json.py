"""JSON and JSON Lines as a table. Objects are flattened into columns of text; arrays become lists."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import DataError, at, listing
from prepline.privacy import add_sensitive, is_known_sensitive
from prepline.sources.archives import without_codec
from prepline.sources.cells import Form
from prepline.sources.formats.encoding import TextFile, first_bytes, text_file
from prepline.sources.formats.json_pattern import Records, readable
from prepline.sources.formats.json_records import (
    Document,
    Key,
    Keys,
    Malformed,
    decoded_lines,
    is_one_record_a_line,
    labels_in,
    line_batches,
    pick,
    too_deep,
)
from prepline.sources.formats.prescan import trust
from prepline.sources.options import Source
from prepline.sources.parts import LONGEST_RECORD, FileJob, Holds, Job, Part, Span, Spool, exact_path, extend
from prepline.sql import Sql, aliased, cast, name, names, sql

_BATCH_CELLS = 200_000
# Values that are written the same in JSON and in delimited text.
_LITERALS = {
    str: r'"[^"\\\udc80-\udcff]*+"',
    int: r"-?(?:[1-9][0-9]*+|0)",
    float: r"-?(?:[1-9][0-9]*+|0)(?:\.[0-9]++)?(?:e[-+][0-9]++)?",
    bool: "true|false",
}


class _InPlace(NamedTuple):
    rows: Relation
    span: Span
    forms: dict[Key, Form | None]


class RecordTable:
    def __init__(self, job: Job[Source]) -> None:
        self.job = job
        self._keys = Keys(job.source.decimal)
        self._in_place: list[_InPlace] = []
        self._spans: list[Span] = []
        self._rows: list[list[Any]] = []
        self._spools: list[Spool] = []

    def add(self, file: int, row: int, record: Any) -> None:
        if type(record) is not dict:
            error = (
                record if isinstance(record, Malformed) else Malformed("not an object", json.dumps(record))
            )
            self.job.reject(file, row, f"malformed record: {error.reason}", error.text)
            return
        cells = self._keys.flattened(record)
        self._rows.append(cells)
        extend(self._spans, Span(file, row, 1))
        if len(self._rows) * len(cells) > _BATCH_CELLS:
            self._flush()

    def add_in_place(self, file: int, text: TextFile, *, lines: bool) -> bool:
        """Leave a large file to the engine, if that is scanned to give the same."""
        if text.start or self.job.source.decimal == "," or not trust(self.job, text.path):
            return False
        records = Records(self._keys)
        size = records.count_lines(text) if lines else records.fill_array(text)
        if not size or self._keys.keeps_objects or not (values := dict(_fields(self._keys.root))):
            return False
        rows = self.job.engine.query(
            "SELECT {values} FROM read_json({path}, columns = {{{columns}}}, format = {format}, records = true, "
            "compression = 'uncompressed', hive_partitioning = false, maximum_object_size = {longest}) AS json",
            values=aliased(values),
            path=exact_path(text.path),
            columns=[
                sql("{label}: {type}", label=label, type=_type(key))
                for label, key in readable(self._keys.root).items()
            ],
            format="newline_delimited" if lines else "array",
            longest=LONGEST_RECORD,
        )
        self._in_place.append(_InPlace(rows, Span(file, 1, size if lines else rows.count()), records.forms))
        return True

    def add_lines(self, file: int, first: int, lines: list[str]) -> None:
        """Most lines have the keys of the ones before, and a pattern cuts those faster than a parser."""
        pattern = self._pattern() if len(lines) > 50 else None
        matches = map(pattern.fullmatch, lines) if pattern else [None] * len(lines)
        done = 0
        for matched, group in groupby(matches, key=bool):
            run = list(group)
            if matched and pattern and pattern.groups == len(self._keys.columns):
                text = "\n".join([",".join(match.groups('""')) for match in run if match]) + "\n"
                self._flush().add_lines(file, first + done, text.encode(), len(run))
                extend(self._spans, Span(file, first + done, len(run)))
            else:
                for number, record in decoded_lines(first + done, lines[done : done + len(run)]):
                    self.add(file, number, record)
            done += len(run)

    def _pattern(self) -> re.Pattern[str] | None:
        """Matches a line that has every column in order, each with a kind of value that it had before."""
        in_order = list(self._keys.root.in_order()) == self._keys.columns
        if not in_order or not 0 < len(self._keys.columns) <= 200 or self.job.source.decimal == ",":
            return None
        return re.compile(_object_pattern(self._keys.root) + " *+")

    def parts(self) -> list[Part]:
        if not self._keys.columns:
            if self.job.malformed.spans:
                raise DataError(
                    f'{self.job.source.place} has no JSON object. Rows are objects such as {{"id": 1}}.'
                )
            return []
        pieces = [each.rows for each in self._in_place]
        if self._spans:
            self._flush()
            pieces += [spool.rows() for spool in self._spools]
        rows = stack(pieces)
        # A key that is an object in some records and null in the others has no column of its own.
        keys = [key for key in self._keys.root.in_order() if key.kinds - {type(None)} or not key.inner]
        values = {f"c{key.index}": name(f"c{key.index}") for key in keys}
        values |= _lists(rows, {f"c{key.index}": key for key in keys if key.is_list})
        headers = ["_".join(key.path) for key in keys]
        add_sensitive(header for header, key in zip(headers, keys, strict=True) if key.sensitive)
        holds, spans = list(map(_holds, keys)), [each.span for each in self._in_place] + self._spans
        forms = [] if self._spans else list(map(self._form, keys))
        return [Part(rows.project(values), headers, holds, spans, all_named=False, forms=forms)]

    def _form(self, key: Key) -> Form:
        return reduce(Form.joined, (each.forms.get(key) or Form.TIDY for each in self._in_place))

    def _flush(self) -> Spool:
        width = len(self._keys.columns)
        if not self._spools or self._spools[-1].width < width:
            self._spools.append(Spool(self.job, width))
        if self._rows:
            self._spools[-1].write_rows(row + [None] * (width - len(row)) for row in self._rows)
            self._rows = []
        return self._spools[-1]


def _object_pattern(parent: Key) -> str:
    fields = []
    for label, key in parent.inner.items():
        literals = "|".join(pattern for kind, pattern in _LITERALS.items() if kind in key.kinds)
        value = _object_pattern(key) if key.index is None else f"(?:({literals or '(?!)'})|null)"
        fields.append(f"{re.escape(json.dumps(label, ensure_ascii=False))}: ?+{value}")
    return r"\{" + ", ?+".join(fields) + r"\}"


def _type(key: Key) -> str:
    fields = [f"{name(label)} {_type(inner)}" for label, inner in readable(key).items()]
    return f"STRUCT({', '.join(fields)})" if fields else "VARCHAR"


def _fields(key: Key) -> Iterator[tuple[str, Sql]]:
    """The engine's value for each column. A key that may hold an object is scanned to hold no other value."""
    for inner in readable(key).values():
        if inner.index is not None:
            yield f"c{inner.index}", cast(None, "VARCHAR") if readable(inner) else name("json", *inner.path)
        yield from _fields(inner)


def _holds(key: Key) -> Holds:
    return Holds.TYPED if key.is_list else Holds.PRINTED if float in key.kinds else Holds.WRITTEN


def _lists(rows: Relation, columns: dict[str, Key]) -> dict[str, Sql]:
    structures = rows.aggregate([sql("json_group_structure(CAST({x} AS JSON))", x=x) for x in names(columns)])
    # A list of objects is one column, so a sensitive field makes all of it sensitive.
    for key, found in zip(columns.values(), structures, strict=True):
        for field in filter(is_known_sensitive, labels_in(json.loads(found))):
            add_sensitive(["_".join(key.path), "_".join([*key.path, field])])
    return {
        column: sql(
            "json_transform({x}, {structure})",
            x=name(column),
            structure=json.dumps(_widest(json.loads(found))),
        )
        for column, found in zip(columns, structures, strict=True)
    }


def _widest(structure: Any) -> Any:
    if isinstance(structure, list):
        return [_widest(structure[0])]
    if isinstance(structure, dict):
        return {key: _widest(inner) for key, inner in structure.items()}
    return {"UBIGINT": "BIGINT", "HUGEINT": "BIGINT", "JSON": "VARCHAR", "NULL": "VARCHAR"}.get(
        structure, structure
    )


def read_json(job: FileJob, files: Sequence[int]) -> list[Part]:
    table = RecordTable(job)
    for file in files:
        with at(job.labels[file]):
            try:
                _read(job, file, table)
            except RecursionError:
                raise too_deep() from None
    return table.parts()


def read_written_lines(job: Job[Source], path: Path) -> list[Part]:
    """From a scratch file that has one JSON object in each line."""
    table, text = RecordTable(job), TextFile(path, 0, "utf-8", whole=True)
    try:
        if not table.add_in_place(0, text, lines=True):
            for first, lines in line_batches(text):
                table.add_lines(0, first, lines)
    except RecursionError:
        raise too_deep() from None
    return table.parts()


def _read(job: FileJob, file: int, table: RecordTable) -> None:
    text, records = text_file(job, job.files[file], whole=True), job.source.records
    path = None if records is None else [key for key in re.split(r"[./]|\[\*?\]", records.lstrip("$")) if key]
    file_name = f".{job.source.format}" if job.source.format else job.files[file].name.lower()
    named_so = without_codec(file_name).endswith((".jsonl", ".ndjson"))
    one_a_line = is_one_record_a_line(text, named_so=named_so)
    is_bare = one_a_line or first_bytes(text.path, 100).lstrip().startswith(b"[")
    if is_bare and not path and table.add_in_place(file, text, lines=one_a_line):
        return
    if not one_a_line:
        found = Document(text).records(_only_array(job, file, text) if path is None else path)
        for position, record in enumerate(islice(found, job.head), 1):
            table.add(file, position, record)
        return
    for first, lines in line_batches(text):
        if job.head and first > job.head:
            break
        if not path:
            table.add_lines(file, first, lines)
            continue
        for number, value in decoded_lines(first, lines):
            for record in pick(value, path):
                table.add(file, number, record)


def _only_array(job: FileJob, file: int, text: TextFile) -> list[str]:
    """Where a document that is one object keeps its records."""
    arrays = [".".join(path) for path in Document(text).find_arrays()]
    if not arrays:
        if len(job.files) == 1 and Document(text).is_one_object():
            job.warn(
                f"{job.labels[file]} has no array of records, so the whole document is one row. If that is "
                'right, set `records: "$"`.'
            )
        return []
    if len(arrays) > 1:
        raise DataError(
            f"the document has several arrays of records: {listing(arrays)}. Choose one with `records`."
        )
    job.report(records=arrays[0])
    job.warn(
        f"{job.labels[file]}: the rows are those of `records: {arrays[0]}`, and the rest of the document is "
        "left out. Set `records` to confirm it; `$` is the document itself."
    )
    return arrays[0].split(".")
