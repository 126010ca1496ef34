"""Python's records, written as JSON Lines, so that they are flattened and typed as JSON is."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

import orjson
from pydantic import BaseModel

from prepline.errors import DataError
from prepline.plain import plain
from prepline.sources.formats.json import read_written_lines
from prepline.sources.formats.json_records import too_deep
from prepline.sources.options import Source
from prepline.sources.parts import DEEPEST_JSON, Job, Part

_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_PASSTHROUGH_DATACLASS
_AS_THEY_ARE = frozenset({str, bool, type(None)})


def is_record(value: object) -> bool:
    named = isinstance(value, Mapping | BaseModel) or hasattr(type(value), "_asdict")
    return named or (is_dataclass(value) and not isinstance(value, type))


class RecordBuffer:
    """Each record is written at once, as a generator may go on to change it."""

    def __init__(self, job: Job[Source]) -> None:
        self._job, self._path, self.size = job, job.scratch_file(), 0
        self._out = self._path.open("wb", buffering=2**20)

    def add(self, record: Any) -> None:
        if type(record) is not dict and not is_record(record):
            raise DataError(
                f"row {self.size + 1:,} is a {type(record).__name__}. Give each row as a dict, such as {{'id': 1}}."
            )
        try:
            line = orjson.dumps(record, _exact, _OPTIONS)
        except orjson.JSONEncodeError:
            line = None
        # orjson writes an infinity as null. It refuses integers of over 64 bits, and keys that are not text.
        if line is None or (b"null" in line and _has_infinity(record)):
            line = self._converted(record)
        self._out.write(line)
        self.size += 1

    def close(self) -> None:
        self._out.close()

    def parts(self) -> list[Part]:
        return read_written_lines(self._job, self._path)

    def _converted(self, record: Any) -> bytes:
        try:
            return orjson.dumps(_exact(record), None, _OPTIONS)
        except (TypeError, ValueError) as error:
            raise DataError(
                f"row {self.size + 1:,} cannot be loaded: {error}. Convert that value first."
            ) from None


def _has_infinity(value: Any) -> bool:
    for item in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    ):
        kind = type(item)
        if kind is float:
            if math.isinf(item):
                return True
        elif kind is not str and kind is not int and item is not None and _has_infinity(item):
            return True
    return False


def _exact(value: Any, depth: int = 0) -> Any:
    """What orjson writes with every digit. NaN is a missing value, as in pandas."""
    if depth > DEEPEST_JSON:
        raise too_deep()
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, Enum):
        return _exact(value.value, depth)
    if isinstance(value, Decimal) and value.is_finite():
        return orjson.Fragment(format(value, "f"))
    if isinstance(value, float | Decimal):
        return None if math.isnan(value) else plain(float(value))
    if isinstance(value, int):
        return orjson.Fragment(str(int(value)))
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, str | bytes | date | time | UUID | PurePath):
        return str(plain(value))
    if isinstance(value, timedelta):
        return f"{value.days} days {value.seconds} seconds {value.microseconds} microseconds"
    if is_record(value):
        return _exact_fields(value, depth + 1)
    if isinstance(value, list | tuple | set | frozenset):
        items = value if isinstance(value, list | tuple) else sorted(value, key=repr)
        return [_exact(item, depth + 1) for item in items]
    if type(value).__module__ == "numpy":
        is_time = value.dtype.kind == "M"
        return _exact(
            value.astype(str).tolist() if is_time and str(value) != "NaT" else value.tolist(), depth
        )
    raise TypeError(f"it holds a {type(value).__name__}")


def _exact_fields(record: Any, depth: int) -> dict[str, Any]:
    if is_dataclass(record):
        record = {field.name: getattr(record, field.name) for field in fields(record)}
    named = record._asdict() if hasattr(type(record), "_asdict") else dict(record)
    exact = {str(key): _exact(value, depth) for key, value in named.items()}
    if len(exact) < len(named):
        raise ValueError("it has two keys that are spelt alike, such as 1 and '1'")
    return exact
