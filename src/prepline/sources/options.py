"""The options that all sources share, and those of files. A connector may bring a model of its own."""

import codecs
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)

from prepline.model import Listed, Model, SomeNames, variables_of
from prepline.remote.credentials import displayed, unsigned
from prepline.remote.location import check_address
from prepline.user_sql import TypeName

_UNITS = {
    "weeks": ("w", "week"),
    "days": ("d", "day"),
    "hours": ("h", "hr", "hour"),
    "minutes": ("m", "min", "minute"),
    "seconds": ("s", "sec", "second"),
}
_UNIT_OF = {word: unit for unit, words in _UNITS.items() for word in words}
_AMOUNT = r"(\d+(?:\.\d+)?)\s*([a-z]+?)s?\b[\s,]*"
SERIAL = "excel"
"""The `date_format` of a spreadsheet's day numbers."""


def _duration(value: object) -> object:
    if isinstance(value, timedelta) or (isinstance(value, str) and value.startswith("P")):
        return value
    text = re.sub(r"(?<=[a-z])(?=\d)", " ", str(value).strip().lower())
    amounts = re.findall(_AMOUNT, text) if re.fullmatch(f"(?:{_AMOUNT})+", text) else []
    if not amounts or any(unit not in _UNIT_OF for _, unit in amounts):
        raise ValueError(f"{value!r} is not a length of time. Write it like `90m`, `2h`, `3 days` or `PT2H`")
    return sum((timedelta(**{_UNIT_OF[unit]: float(amount)}) for amount, unit in amounts), timedelta())


Duration = Annotated[
    timedelta, Field(ge=timedelta(0)), BeforeValidator(_duration, json_schema_input_type=str)
]
Markers = Listed[int | float | str]
FileFormat = Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx", "xlsm", "xlsb", "xls", "ods", "delta"]
Options = Mapping[str, Any]
"""A source's options before they are validated."""


class Source(Model):
    """A source as the pipeline file declares it. Each subclass adds the options that say where the rows are."""

    key: ClassVar[str]
    """The option that holds the location, such as `path`."""
    has_files: ClassVar[bool] = False
    """If so, an incremental load reads the files that changed. If not, it reads from a cursor or compares rows."""
    layout_options: ClassVar[tuple[str, ...]] = ()
    """The options that say where in a file the table is, and how it is written."""

    decimal: Literal[".", ","] | None = None
    """The decimal separator."""
    date_format: str | dict[str, str] | None = None
    """A strptime format such as `%d/%m/%Y`, or one for each column, where `excel` reads day numbers."""
    timezone: str | None = None
    """The zone of timestamps that carry no offset, such as `Europe/Berlin`."""

    missing: Markers | dict[str, Markers] = []
    """More markers for a missing value: a list, or a list for each column. A number matches by value."""
    types: dict[str, TypeName] = {}
    """Declared types by column. A row whose value does not fit is quarantined."""
    rename: dict[str, str] = {}
    """New names, by old name."""
    columns: SomeNames | None = None
    """The columns to read."""

    cursor: str | None = None
    """A column that grows with each new or changed row, for incremental reading."""
    lookback: Duration | None = None
    """How far before the cursor to read again, such as `2h` or `3 days`. For timestamps, `1h` by default."""
    overlap: Literal["skip", "keep"] | None = None
    """Under `append`, whether rows that a file shares with an earlier one are left out or loaded again."""
    freshness: Duration | None = None
    """The greatest age allowed, such as `26h`."""

    @property
    @abstractmethod
    def place(self) -> str:
        """Where the rows are, safe to show."""

    # Warehouses store fingerprints of the next three, so their values must not change for an existing source.

    @property
    def address(self) -> str:
        """The place without any credentials."""
        return self.place

    @property
    def selection(self) -> list[object]:
        """Which rows at that address are meant: the table, the query, the sheet and the records."""
        return [None, None, None, None]

    @property
    def learning_place(self) -> str | None:
        """The place, if editing it makes steps learn again. A database may move without that."""
        return None

    def with_local_path(self, change: Callable[[str], str]) -> str | None:
        """The location with `change` applied to its local path, if it has one."""
        return None

    @classmethod
    def misplaced(cls, option: str) -> str:
        """The error for one of this model's options in a source of another kind."""
        return f"`{option}` belongs to a source with a `{cls.key}`"

    @field_validator("date_format")
    @classmethod
    def _formats_are_strptime(cls, formats: str | dict[str, str] | None) -> str | dict[str, str] | None:
        for text in formats.values() if isinstance(formats, dict) else [formats]:
            if text == SERIAL and not isinstance(formats, dict):
                raise ValueError(f"any number could be a day, so name the column, as in `{{day: {SERIAL}}}`")
            if text not in (None, SERIAL) and "%" not in str(text):
                raise ValueError(f"{text!r} is not a strptime format. Write it like `%d/%m/%Y`")
        return formats

    @field_validator("timezone")
    @classmethod
    def _zone_exists(cls, zone: str | None) -> str | None:
        try:
            return None if zone is None else ZoneInfo(zone).key
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{zone!r} is not a time zone. Write it like `Europe/Berlin`") from None

    @model_validator(mode="after")
    def _lookback_has_a_cursor(self) -> Self:
        if self.lookback is not None and self.cursor is None:
            raise ValueError("`lookback` needs a `cursor`")
        return self

    @model_serializer(mode="wrap")
    def _shared_options_last(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Stored fingerprints depend on this order, and pydantic would put inherited fields first."""
        return dict(sorted(handler(self).items(), key=lambda option: option[0] in Source.model_fields))


class FileSource(Source):
    key = "path"
    has_files = True
    layout_options = ("format", "sheet", "range", "records", "header", "names", "delimiter", "encoding")

    path: str = Field(min_length=1, repr=False)
    """A file or glob, here or at an address such as `s3://…`: JSON, Parquet, xlsx, or else delimited text."""
    storage_options: dict[str, Any] = Field(default={}, repr=False, exclude=True)
    """For the file system of a remote `path`, such as its `endpoint_url` and its credentials."""
    member: str | None = Field(default=None, min_length=1)
    """The files to read in a zip archive: a name or a glob."""
    format: FileFormat | None = None
    """What the files are read as, where their names mislead. `delta` reads a Delta table."""
    sheet: int | str | None = None
    """The sheet of a workbook, by name or by number from 1."""
    range: str | None = None
    """The rows that hold the table, such as `5:15` or `5:`, or a sheet's cells: `A5:F15`, `A5:F` or `B:D`."""
    records: str | None = None
    """Where the array is in a JSON document, such as `data.items`."""
    header: bool | Annotated[int, Field(ge=1)] | None = None
    """The line or row that holds the names, from 1; `false` if none does."""
    names: SomeNames | None = None
    """Names for the columns in order, in place of the header's."""
    delimiter: str | None = None
    """What separates the values of a line. `whitespace` means any run of spaces and tabs."""
    encoding: str | None = None
    """The text encoding, such as `utf-8` or `cp1252`."""

    @property
    def is_remote(self) -> bool:
        return "://" in self.path

    @property
    def given_path(self) -> str:
        """`path`, which still knows the variables that it came from."""
        return next(iter(variables_of(self, "path")), self.path)

    @property
    def place(self) -> str:
        return displayed(self.given_path)

    @property
    def address(self) -> str:
        return unsigned(self.given_path)

    @property
    def first_row(self) -> int:
        return int(re.sub(r"\D", "", (self.range or "").partition(":")[0]) or 1)

    @property
    def last_row(self) -> int | None:
        """Where `range` says that the table ends, no row above is taken for a footer or another table."""
        return int(re.sub(r"\D", "", (self.range or "").partition(":")[2]) or 0) or None

    @property
    def selection(self) -> list[object]:
        return [self.member, None, self.sheet, self.records]

    @property
    def learning_place(self) -> str:
        return self.address

    def with_local_path(self, change: Callable[[str], str]) -> str | None:
        return None if self.is_remote else change(self.path)

    @field_validator("path", mode="before")
    @classmethod
    def _path_names_files(cls, value: Any) -> Any:
        if isinstance(value, str):
            check_address(value)
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_serializer("path")
    def _path_to_show(self, path: str) -> str:
        return self.place

    @model_validator(mode="after")
    def _options_have_a_file_system(self) -> Self:
        if self.storage_options and not self.is_remote:
            raise ValueError("`storage_options` belong to a remote `path`, such as `s3://bucket/orders.csv`")
        return self

    @field_validator("range")
    @classmethod
    def _range_names_cells(cls, cells: str | None) -> str | None:
        corner = r"[A-Z]{1,3}(?:[1-9]\d*)?"
        plain = cells and cells.replace("$", "").upper()
        if plain is not None and not re.fullmatch(rf"{corner}(?::{corner})?|[1-9]\d*:([1-9]\d*)?", plain):
            raise ValueError("`range` names rows or cells, like `5:15`, `A5:F15`, `A5:F` or `B:D`")
        return plain

    @field_validator("delimiter")
    @classmethod
    def _delimiter_is_short(cls, given: str | None) -> str | None:
        delimiter = "\t" if given in ("\\t", "tab") else given
        if delimiter is None or delimiter == "whitespace":
            return delimiter
        if not 0 < len(delimiter.encode()) <= 4 or set(delimiter) & set('"\r\n'):
            raise ValueError("`delimiter` is one to four characters such as `;`, or `tab`, or `whitespace`")
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _encoding_exists(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"{encoding!r} is not an encoding. Common ones are utf-8 and cp1252") from None
        return encoding and codecs.lookup(encoding).name
