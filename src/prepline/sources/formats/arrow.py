"""Arrow's types that the engine would refuse or alter, converted so that each value keeps its meaning."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from prepline.sources.naming import first_release_types
from prepline.sources.options import Source
from prepline.sources.parts import Job, too_fine

_MOST_DIGITS, _MOST_PLACES = 38, 18
_FIRST_RELEASE_TYPES = re.compile("BIGINT|TINYINT|DOUBLE|TIMESTAMPTZ_NS")


def columns_to_convert(
    job: Job[Source], fields: Sequence[pa.Field], unconverted_types: Callable[[int], Iterable[str]]
) -> list[int]:
    """Their positions. `unconverted_types` gives the engine's own types for a column, one for each nested field."""
    positions = [position for position, field in enumerate(fields) if _needs_conversion(field)]
    if not positions:
        return []
    headers = [list(_flat_headers(field, field.name)) for field in fields]
    stored = iter(first_release_types(job, [header for each in headers for header in each]))
    stored_types = [{next(stored) for _ in each} for each in headers]
    for position in list(positions):
        kept = {each for each in stored_types[position] if each and _FIRST_RELEASE_TYPES.search(each)}
        if kept and (kept := kept.intersection(unconverted_types(position))):
            field = fields[position]
            job.keep_first_reading(field.name, f"as {min(kept)}, although its Arrow type is {field.type}")
            positions.remove(position)
    return positions


def converter(
    job: Job[Source], field: pa.Field, arrays: Iterable[pa.Array]
) -> Callable[[pa.Array], pa.Array]:
    """For the arrays of one column. It gives text if no other type holds every digit of them all."""
    try:
        for array in arrays:
            _converted(field, array, _native)
    except pa.ArrowInvalid:
        job.warn(too_fine(field.name))
        return lambda array: _converted(field, array, _text)
    return lambda array: _converted(field, array, _native)


def _flat_headers(field: pa.Field, header: str) -> Iterator[str]:
    if types.is_struct(field.type):
        for inner in field.type:
            yield from _flat_headers(inner, f"{header} {inner.name}")
    else:
        yield header


def _needs_conversion(field: pa.Field) -> bool:
    kind = field.type
    if types.is_dictionary(kind):
        return _needs_conversion(field.with_type(kind.value_type))
    if types.is_nested(kind) and not types.is_union(kind):
        return any(_needs_conversion(kind.field(index)) for index in range(kind.num_fields))
    return _native_type(kind) is not None or _period_frequency(field) is not None


def _native_type(kind: pa.DataType) -> pa.DataType | None:
    """The nearest type that the engine reads as it is. None if that is the type itself."""
    if types.is_float16(kind):
        return pa.float32()
    if types.is_decimal(kind) and (types.is_decimal256(kind) or not 0 <= kind.scale <= kind.precision):
        if 0 <= kind.scale <= kind.precision <= _MOST_DIGITS:
            return pa.decimal128(kind.precision, kind.scale)
        return pa.decimal128(_MOST_DIGITS, min(max(kind.scale, 0), _MOST_PLACES))
    if types.is_duration(kind):
        return pa.duration("us")
    if types.is_timestamp(kind) and kind.tz and kind.unit == "ns":
        return pa.timestamp("us", "UTC")
    return pa.bool_() if kind == pa.bool8() else None


def _period_frequency(field: pa.Field) -> str | None:
    """A pandas period is an extension type once pandas has registered it, and before that only metadata."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return str(field.type.freq)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None


def _converted(field: pa.Field, array: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    kind = field.type
    if not _needs_conversion(field):
        return array
    if frequency := _period_frequency(field):
        return _periods(getattr(array, "storage", array), frequency)
    if types.is_dictionary(kind):
        return _converted(field.with_type(kind.value_type), array.dictionary_decode(), convert)
    if types.is_struct(kind):
        inner = [
            _converted(each, values, convert) for each, values in zip(kind, array.flatten(), strict=True)
        ]
        return pa.StructArray.from_arrays(inner, [each.name for each in kind], mask=array.is_null())
    if types.is_map(kind):
        entries = _converted(
            field.with_type(pa.list_(kind.field(0))), array.cast(pa.list_(kind.field(0))), convert
        )
        return pa.MapArray.from_arrays(entries.offsets, *entries.values.flatten(), mask=array.is_null())
    if types.is_nested(kind):
        ends = pc.cumulative_sum(pc.list_value_length(array).fill_null(0).cast(pa.int32()))
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
        values = _converted(kind.value_field, array.flatten(), convert)
        return pa.ListArray.from_arrays(offsets, values, mask=array.is_null())
    return convert(array)


def _native(array: pa.Array) -> pa.Array:
    """Raises `ArrowInvalid` where a digit would be lost."""
    return getattr(array, "storage", array).cast(_native_type(array.type))


def _text(array: pa.Array) -> pa.Array:
    if types.is_decimal(array.type):
        return _printed(array, _decimal_text)
    if types.is_duration(array.type):
        places = {"s": 0, "ms": 3, "us": 6, "ns": 9}[array.type.unit]
        return _printed(array.cast(pa.int64()), lambda ticks: _duration_text(ticks, places))
    if types.is_timestamp(array.type):
        return array.cast(pa.timestamp("ns", "UTC")).cast(pa.string())
    return _native(array)


def _printed(array: pa.Array, text: Callable[[Any], str]) -> pa.Array:
    return pa.array([None if value is None else text(value) for value in array.to_pylist()], pa.string())


def _decimal_text(value: Decimal) -> str:
    text = format(value, "f")
    return text.rstrip("0").rstrip(".") if "." in text else text


def _duration_text(ticks: int, places: int) -> str:
    seconds, fraction = divmod(abs(ticks), 10**places)
    clock = f"{'-' * (ticks < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{clock}.{fraction:0{places}}" if fraction else clock


def _periods(ordinals: pa.Array, frequency: str) -> pa.Array:
    """As pandas prints them, such as `2024-01` and `2024Q1`."""
    import pandas as pd

    return _printed(ordinals, lambda ordinal: str(pd.Period(ordinal=ordinal, freq=frequency)))
