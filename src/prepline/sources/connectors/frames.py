"""A pandas frame or an Arrow table that is given from Python, and streams of them."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator
from pydantic.json_schema import SkipJsonSchema

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import DataError, QueryError
from prepline.sources.connectors.base import Connector
from prepline.sources.options import Source
from prepline.sources.parts import Holds, Job, Part, Span, extend, leaf_types, typed_part
from prepline.sql import sql

if TYPE_CHECKING:
    import pyarrow as pa

_BUFFERED_BYTES = 64 * 2**20
# What Arrow and Python need for an array, however short it is.
_COLUMN_BYTES = 1_000


class FrameSource(Source):
    key = "frame"

    frame: SkipJsonSchema[Any] = Field(repr=False, exclude=True)
    """In Python, a pandas frame or an Arrow table."""

    @property
    def place(self) -> str:
        return "a frame"

    @field_validator("frame")
    @classmethod
    def _frame_is_one(cls, frame: Any) -> Any:
        if not is_frame(frame):
            raise ValueError("`frame` is a pandas frame or an Arrow table, given from Python")
        return frame


class FrameConnector(Connector[FrameSource]):
    options = FrameSource

    def parts(self, job: Job[FrameSource]) -> list[Part]:
        table, mixed = _arrow_table(job.source.frame)
        return [_part(job, table, mixed, [Span(0, 1, table.num_rows)])]


def is_frame(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__")


class FrameBuffer:
    """Takes any number of frames and Arrow streams, and holds few rows at a time."""

    def __init__(self, job: Job[Source]) -> None:
        self._job, self.size = job, 0
        self._parts: list[Part] = []
        self._waiting: dict[object, tuple[list[pa.Table], frozenset[int], list[Span]]] = {}
        self._bytes = 0

    @property
    def is_full(self) -> bool:
        return self._job.head is not None and self.size >= self._job.head

    def add(self, frame: Any) -> None:
        import pyarrow as pa

        if hasattr(frame, "iloc"):
            # Arrow shares the frame's numbers, which its owner may go on to overwrite.
            self.add_table(*_arrow_table(frame.copy()))
            return
        stream = pa.RecordBatchReader.from_stream(frame)
        self.add_table(stream.schema.empty_table())
        for batch in stream:
            self.add_table(pa.Table.from_batches([batch]))
            if self.is_full:
                break

    def add_table(self, table: "pa.Table", mixed: frozenset[int] = frozenset()) -> None:
        """The columns at the positions `mixed` are the text of values of several types."""
        if not table.num_columns:
            return
        key = tuple(table.schema), mixed
        tables, _, spans = self._waiting.setdefault(key, ([], mixed, []))
        tables.append(table)
        extend(spans, Span(0, self.size + 1, table.num_rows))
        self.size += table.num_rows
        self._bytes += table.nbytes + _COLUMN_BYTES * table.num_columns
        if self._bytes > _BUFFERED_BYTES:
            self._flush()

    def parts(self) -> list[Part]:
        self._flush()
        # An empty page has only guesses for types.
        return [part for part in self._parts if part.spans] or self._parts[:1]

    def one_part(self) -> Part:
        """For frames that all have the same columns, and none that is a struct in only some of them."""
        first, *_ = parts = self.parts()
        holds = [max(held) for held in zip(*(part.holds for part in parts), strict=True)]
        rows = stack([part.rows for part in parts])
        return Part(rows, first.headers, holds, [span for part in parts for span in part.spans])

    def _flush(self) -> None:
        import pyarrow as pa

        for tables, mixed, spans in self._waiting.values():
            part = _part(self._job, pa.concat_tables(tables), mixed, spans)
            self._parts.append(replace(part, rows=_packed(self._job, part.rows)))
        self._waiting, self._bytes = {}, 0


def _packed(job: Job[Source], rows: Relation) -> Relation:
    table = job.engine.store_packed(sql("SELECT * FROM {rows}", rows=rows.sql), varied=rows.columns)
    return Relation(job.engine, table, rows.types)


def _arrow_table(frame: Any) -> tuple["pa.Table", frozenset[int]]:
    """With the positions of the columns that became text, as their values are of several types."""
    import pyarrow as pa

    if not hasattr(frame, "iloc"):
        return pa.table(frame), frozenset()
    frame = frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame
    headers = [" ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in frame.columns]
    arrays, mixed = [], set()
    for index in range(len(headers)):
        try:
            arrays.append(pa.array(frame.iloc[:, index], from_pandas=True))
        except (pa.ArrowException, OverflowError):
            arrays.append(_as_text(frame.iloc[:, index]))
            mixed.add(index)
    return pa.Table.from_arrays(arrays, headers), frozenset(mixed)


def _part(job: Job[Source], table: "pa.Table", mixed: frozenset[int], spans: list[Span]) -> Part:
    if not (headers := table.column_names):
        raise DataError("the frame has no columns.")
    holds = [Holds.PRINTED if index in mixed else Holds.TYPED for index in range(len(headers))]
    exact = _exact_table(job, list(table.schema), table.columns)
    return typed_part(job.engine.from_arrow(exact), headers, spans, holds)


def _exact_table(job: Job[Source], fields: list["pa.Field"], arrays: list[Any]) -> "pa.Table":
    import pyarrow as pa

    from prepline.sources.formats.arrow import columns_to_convert, converter

    def unconverted_types(position: int) -> list[str]:
        try:
            return leaf_types(job.engine.from_arrow(pa.table({"x": arrays[position]})), "x")
        except QueryError:
            return []

    columns = {f"c{position}": array for position, array in enumerate(arrays)}
    for position in columns_to_convert(job, fields, unconverted_types):
        field = fields[position]
        chunks = getattr(arrays[position], "chunks", [arrays[position]]) or [pa.nulls(0, field.type)]
        columns[f"c{position}"] = pa.chunked_array(map(converter(job, field, chunks), chunks))
    for field, array in zip(fields, arrays, strict=True):
        dense = pa.types.is_union(field.type) and field.type.mode == "dense"
        if dense or (
            pa.types.is_interval(field.type) and any(v and v.nanoseconds % 1000 for v in array.to_pylist())
        ):
            raise DataError(
                f"column {field.name!r} has the type {field.type}, which cannot be stored exactly. Cast it first."
            )
    return pa.table(columns)


def _as_text(values: Any) -> "pa.Array":
    import pyarrow as pa

    return pa.array(
        [None if null else str(value) for value, null in zip(values, values.isna(), strict=True)], pa.string()
    )
