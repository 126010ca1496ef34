"""The kinds of frame that a recipe takes, each as Arrow columns and back."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from prepline.errors import DataError, UsageError

# For each column of a result: the place of a column that came in, or new values.
Parts = Sequence[int | pa.ChunkedArray]


class Frame(ABC):
    labels: list[Hashable]
    size: int
    named = True

    @abstractmethod
    def column(self, place: int) -> pa.Array | pa.ChunkedArray: ...

    @abstractmethod
    def rebuilt(self, labels: Sequence[Hashable], parts: Parts) -> Any:
        """A frame of the kind that came in, which shares the columns that it keeps."""


def frame_of(data: Any, names: Sequence[str] | None = None) -> Frame:
    """`names` are those that an array's columns had when the recipe was fitted."""
    if isinstance(data, pd.DataFrame):
        return PandasFrame(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return ArrowFrame(data)
    if not isinstance(data, np.ndarray) or data.ndim != 2:
        kind = f"a {data.ndim}-D array" if isinstance(data, np.ndarray) else type(data).__name__
        raise UsageError(f"a recipe takes a pandas DataFrame, an Arrow table or a 2-D array, not {kind}.")
    if names is not None and len(names) != data.shape[1]:
        raise DataError(f"the array has {data.shape[1]} columns, but the recipe expects {len(names)}.")
    names = names or [f"x{place}" for place in range(data.shape[1])]
    return ArrayFrame(pd.DataFrame(data, columns=names, copy=False))


class ArrowFrame(Frame):
    def __init__(self, data: pa.Table | pa.RecordBatch) -> None:
        self.data, self.labels, self.size = data, list(data.column_names), data.num_rows

    def column(self, place: int) -> pa.Array | pa.ChunkedArray:
        return _readable(self.data.column(place))

    def rebuilt(self, labels: Sequence[Hashable], parts: Parts) -> Any:
        table = pa.table(self.data)
        fields = [
            table.field(part).with_name(label) if isinstance(part, int) else pa.field(label, part.type)
            for label, part in zip(labels, parts, strict=True)
        ]
        arrays = [table.column(part) if isinstance(part, int) else part for part in parts]
        # What pandas noted about the columns no longer holds.
        notes = {key: note for key, note in (table.schema.metadata or {}).items() if key != b"pandas"}
        if isinstance(self.data, pa.RecordBatch):
            arrays = [array.chunk(0) if array.num_chunks == 1 else array.combine_chunks() for array in arrays]
        return type(self.data).from_arrays(arrays, schema=pa.schema(fields, notes or None))


class PandasFrame(Frame):
    def __init__(self, data: pd.DataFrame) -> None:
        self.data, self.labels, self.size = data, list(data.columns), len(data)
        self.series = [series for _, series in data.items()]

    def column(self, place: int) -> pa.Array | pa.ChunkedArray:
        return arrow_values(self.series[place])

    def rebuilt(self, labels: Sequence[Hashable], parts: Parts) -> Any:
        new = _as_series({place: part for place, part in enumerate(parts) if not isinstance(part, int)})
        zones = {label: getattr(kind, "tz", None) for label, kind in self.data.dtypes.items()}
        columns = {}
        for place, (label, part) in enumerate(zip(labels, parts, strict=True)):
            series = self.series[part].reset_index(drop=True) if isinstance(part, int) else new[place]
            if zones.get(label) and isinstance(series.dtype, pd.DatetimeTZDtype) and place in new:
                series = series.dt.tz_convert(zones[label])
            columns[place] = series
        result = pd.DataFrame(columns, index=pd.RangeIndex(self.size), copy=False)
        result.index = self.data.index
        same = list(labels) == self.labels
        result.columns = (
            self.data.columns if same else pd.Index(labels, name=self.data.columns.name, tupleize_cols=False)
        )
        return result


class ArrayFrame(PandasFrame):
    named = False

    def rebuilt(self, labels: Sequence[Hashable], parts: Parts) -> Any:
        result = super().rebuilt(labels, parts)
        if all(map(pd.api.types.is_numeric_dtype, result.dtypes)):
            return result.to_numpy(float, na_value=np.nan, copy=True)
        return result.to_numpy(object, copy=True)


def arrow_values(series: pd.Series) -> pa.Array | pa.ChunkedArray:
    """Values that no one type holds, such as numbers among words, are seen as text."""
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if not isinstance(series.dtype, pd.PeriodDtype | pd.IntervalDtype):
        try:
            values = pa.array(series, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            pass
        else:
            plain = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
            if not (isinstance(plain, pa.ExtensionType) or pa.types.is_struct(plain)):
                return _readable(values)
    texts = [str(value).encode(errors="replace") for value in series]
    return pa.array(texts, pa.string(), mask=series.isna().to_numpy())


def _readable(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if pa.types.is_float16(values.type):
        return values.cast(pa.float32())
    if pa.types.is_null(values.type) or pa.types.is_decimal256(values.type):
        return values.cast(pa.string())
    return values


def _as_series(columns: dict[int, pa.ChunkedArray]) -> dict[int, pd.Series]:
    """Whole numbers and booleans with nulls take pandas's nullable types: as floats, long ids would change."""
    nullable = {
        place: pd.Series(pd.arrays.ArrowExtensionArray(values)).convert_dtypes(dtype_backend="numpy_nullable")
        for place, values in columns.items()
        if values.null_count and (pa.types.is_integer(values.type) or pa.types.is_boolean(values.type))
    }
    others = pa.table({str(place): values for place, values in columns.items() if place not in nullable})
    return nullable | {int(place): series for place, series in others.to_pandas().items()}
