"""A pandas frame or an Arrow table, given from Python."""

from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator
from pydantic.json_schema import SkipJsonSchema

from prepline.errors import DataError, QueryError
from prepline.sources.connectors.base import Connector
from prepline.sources.options import Source
from prepline.sources.parts import Holds, Job, Part, Span, leaf_types, typed_part

if TYPE_CHECKING:
    import pyarrow as pa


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
        return [_part(job)]


def is_frame(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__")


def _part(job: Job[FrameSource]) -> Part:
    import pyarrow as pa

    frame, mixed, fields = job.source.frame, set(), []
    if hasattr(frame, "iloc"):
        frame = frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame
        headers = [" ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in frame.columns]
        arrays = []
        for index in range(len(headers)):
            try:
                arrays.append(pa.array(frame.iloc[:, index], from_pandas=True))
            except (pa.ArrowException, OverflowError):
                arrays.append(_as_text(frame.iloc[:, index]))
                mixed.add(index)
    else:
        table = pa.table(frame)
        headers, arrays, fields = table.column_names, table.columns, list(table.schema)
    if not headers:
        raise DataError("the frame has no columns.")
    table = _exact_table(
        job, fields or [pa.field(h, a.type) for h, a in zip(headers, arrays, strict=True)], arrays
    )
    holds = [Holds.PRINTED if index in mixed else Holds.TYPED for index in range(len(headers))]
    return typed_part(job.engine.from_arrow(table), headers, [Span(0, 1, table.num_rows)], holds)


def _exact_table(job: Job[FrameSource], fields: list["pa.Field"], arrays: list[Any]) -> "pa.Table":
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
