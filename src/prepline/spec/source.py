"""A source as the pipeline file declares it."""

import codecs
import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, ConfigDict, Field, field_serializer, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from prepline.model import Listed, Model, SomeNames
from prepline.user_sql import TypeName

_UNITS = {
    "weeks": ("w", "week"),
    "days": ("d", "day"),
    "hours": ("h", "hr", "hour"),
    "minutes": ("m", "min", "minute"),
    "seconds": ("s", "sec", "second"),
}
_UNIT_OF = {spelling: unit for unit, spellings in _UNITS.items() for spelling in spellings}
_AMOUNT = r"(\d+(?:\.\d+)?)\s*([a-z]+?)s?\b[\s,]*"
SERIAL = "excel"
"""The `date_format` of a spreadsheet's day numbers."""
_SCHEMES = ("sqlite", "duckdb", "postgresql", "postgres")
FILE_OPTIONS = ("sheet", "range", "records", "header", "names", "delimiter", "encoding")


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


class Source(Model):
    """Where rows come from: files, a table or query of a database or, in Python, a frame."""

    model_config = ConfigDict(hide_input_in_errors=True)

    path: str | None = Field(None, min_length=1)
    """A file or glob: JSON, JSON Lines, Parquet, xlsx, or else delimited text. Text may be gzipped."""
    url: str | None = Field(None, repr=False)
    """`sqlite:///file`, `duckdb:///file` or `postgresql://user:password@host/database`."""
    table: str | None = None
    """The table or view to read from `url`, as `name` or `schema.name`."""
    query: str | None = None
    """A query to run on `url`, in that database's own SQL."""
    frame: SkipJsonSchema[Any] = Field(None, repr=False, exclude=True)
    """In Python, a pandas frame or an Arrow table."""

    sheet: int | str | None = None
    """The sheet of a workbook, by name or by number from 1."""
    range: str | None = None
    """The cells of the sheet that hold the table, such as `A5:F15`, `A5:F` or `B:D`."""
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
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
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
    def place(self) -> str:
        """Where the rows are, safe to show."""
        return self.path or (without_password(self.url) if self.url else "a frame")

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, value: Any) -> Any:
        if isinstance(value, str | os.PathLike):
            return {"url": value} if isinstance(value, str) and "://" in value else {"path": value}
        return {"frame": value} if _is_frame(value) else value

    @field_validator("path", mode="before")
    @classmethod
    def _path_is_local(cls, value: Any) -> Any:
        if isinstance(value, str) and "://" in value:
            raise ValueError("`path` is a file on this machine. A database goes under `url`")
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("url")
    @classmethod
    def _url_is_known(cls, url: str | None) -> str | None:
        if url is not None and ("://" not in url or scheme_of(url) not in _SCHEMES):
            raise ValueError("`url` starts with `sqlite:///`, `duckdb:///` or `postgresql://`")
        if url and scheme_of(url) in ("sqlite", "duckdb") and re.search(r"://[^/]*:[^/]*@", url):
            raise ValueError("a database file has no user or password. Write `sqlite:///file`")
        return url

    @field_validator("frame")
    @classmethod
    def _frame_is_one(cls, frame: Any) -> Any:
        if frame is not None and not _is_frame(frame):
            raise ValueError("`frame` is a pandas frame or an Arrow table, given from Python")
        return frame

    @field_validator("range")
    @classmethod
    def _range_names_cells(cls, cells: str | None) -> str | None:
        corner = r"[A-Z]{1,3}(?:[1-9]\d*)?"
        plain = cells and cells.replace("$", "").upper()
        if plain is not None and not re.fullmatch(f"{corner}(?::{corner})?", plain):
            raise ValueError("`range` names cells, like `A5:F15`, `A5:F` or `B:D`")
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
    def _options_fit(self) -> Self:
        if (self.path is not None) + (self.url is not None) + (self.frame is not None) != 1:
            raise ValueError("a source has either a `path` or a `url`")
        if self.url and (self.table is None) == (self.query is None):
            raise ValueError("a `url` needs either a `table` or a `query`")
        if not self.url and (self.table or self.query):
            raise ValueError("`table` and `query` belong to a `url`, such as `sqlite:///file`")
        for option in () if self.path else FILE_OPTIONS:
            if getattr(self, option) is not None:
                raise ValueError(f"`{option}` belongs to a source with a `path`")
        if self.lookback is not None and self.cursor is None:
            raise ValueError("`lookback` needs a `cursor`")
        return self

    @field_serializer("url")
    def _url_to_show(self, url: str | None) -> str | None:
        return url and without_password(url)


def scheme_of(url: str) -> str:
    """Without the driver that SQLAlchemy's addresses add, as in `postgresql+psycopg`."""
    return url.partition("://")[0].partition("+")[0].lower()


def database_path(url: str, root: Path) -> Path:
    """Three slashes start a path from the root of the project; four, an absolute one."""
    return root / Path(url.partition("://")[2].removeprefix("/")).expanduser()


def without_password(url: str) -> str:
    if scheme_of(url) in ("sqlite", "duckdb"):
        return url
    # People leave `@` and `/` in passwords unescaped, so all up to the last `@` goes.
    url = re.sub(r"(?i)(?<=password=).*", "***", url, flags=re.DOTALL)
    return re.sub(r"(://[^:/]*:).*@", r"\1***@", url, flags=re.DOTALL)


def _is_frame(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__")
