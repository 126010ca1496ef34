"""A pandas frame or an Arrow table, given from Python."""

from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator
from pydantic.json_schema import SkipJsonSchema

from prepline.errors import DataError
from prepline.sources.connectors.base import Connector
from prepline.sources.options import Source
from prepline.sources.parts import Holds, Job, Part, Span, typed_part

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

    frame, mixed = job.source.frame, set()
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
        headers, arrays = table.column_names, table.columns
    if not headers:
        raise DataError("the frame has no columns.")
    table = pa.table({f"c{index}": array for index, array in enumerate(arrays)})
    holds = [Holds.PRINTED if index in mixed else Holds.TYPED for index in range(len(headers))]
    return typed_part(job.engine.from_arrow(table), headers, [Span(0, 1, table.num_rows)], holds)


def _as_text(values: Any) -> "pa.Array":
    import pyarrow as pa

    return pa.array(
        [None if null else str(value) for value, null in zip(values, values.isna(), strict=True)], pa.string()
    )
