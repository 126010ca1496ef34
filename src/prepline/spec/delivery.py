"""Where the tables of a release are sent once it is published."""

import os
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_serializer, field_validator, model_validator

from prepline.model import Model, Names, SomeNames
from prepline.remote.credentials import displayed, is_http
from prepline.remote.location import check_address, scheme_of
from prepline.remote.objects import matches_glob
from prepline.sources.connectors.database import ServerUrl
from prepline.sources.options import FileSource, Source


class Delivery(Model):
    url: str | None = Field(default=None, repr=False)
    """A PostgreSQL database, as `postgresql://user:password@host/database`."""
    schema_: str | None = Field(default=None, alias="schema", min_length=1)
    """Its schema for the tables; `public` by default."""
    path: str | None = Field(default=None, min_length=1, repr=False)
    """A folder for Parquet files, here or at an address such as `s3://bucket/marts`."""
    storage_options: dict[str, Any] = Field(default={}, repr=False, exclude=True)
    """For the file system of `path`, such as its `endpoint_url` and its credentials."""
    partition_by: Names = []
    """Columns that become folders such as `year=2024`, in each table that has them all."""
    tables: SomeNames = ["*"]
    """Names and globs. A table with `sensitive` columns goes only if its name is listed."""

    @property
    def place(self) -> str:
        """Safe to show."""
        if self.url:
            return f"{ServerUrl.parse(self.url).redacted()}, schema {self.schema_ or 'public'}"
        return displayed(self.path or "")

    def lists(self, table: str) -> bool:
        return table.lower() in map(str.lower, self.tables)

    def matches(self, table: str) -> bool:
        return any(is_match(table, pattern) for pattern in self.tables)

    @field_validator("url")
    @classmethod
    def _is_postgresql(cls, url: str | None) -> str | None:
        if url is not None and ("://" not in url or scheme_of(url) not in ("postgresql", "postgres")):
            raise ValueError("`url` starts with `postgresql://`. For Parquet files, give a `path`")
        return url

    @field_validator("path", mode="before")
    @classmethod
    def _is_a_folder(cls, path: Any) -> Any:
        if isinstance(path, str):
            check_address(path)
            if is_http(path):
                raise ValueError(
                    "files cannot be delivered over HTTP. Give an address such as `s3://bucket/marts`"
                )
        return path if path is None or isinstance(path, str) else str(path)

    @model_validator(mode="after")
    def _has_one_destination(self) -> Self:
        if (self.url is None) == (self.path is None):
            raise ValueError("a delivery has either a `url` or a `path`")
        if self.path and self.schema_:
            raise ValueError("`schema` belongs to a delivery with a `url`")
        if self.url and (self.partition_by or self.storage_options):
            raise ValueError("`partition_by` and `storage_options` belong to a delivery with a `path`")
        return self

    @field_serializer("url", "path")
    def _place_to_show(self, location: str | None) -> str | None:
        return location and self.place


def is_match(table: str, pattern: str) -> bool:
    return table.lower() == pattern.lower() or fnmatchcase(table.lower(), pattern.lower())


def overlaps(
    deliveries: Mapping[str, Delivery], sources: Mapping[str, Source], tables: Sequence[str], root: Path
) -> Iterator[tuple[str, str]]:
    """The deliveries whose `path` another has too, or whose files a source would load. Each with the cause."""
    first: dict[object, str] = {}
    globs = {
        name: _place(s.path, s.storage_options, root)
        for name, s in sources.items()
        if isinstance(s, FileSource)
    }
    for name, delivery in deliveries.items():
        if not delivery.path:
            continue
        server, folder = _place(delivery.path, delivery.storage_options, root)
        if (other := first.setdefault((server, *folder), name)) != name:
            yield name, f"the delivery {other!r} has the same `path`. Give each its own."
        layouts: list[list[str]] = [[], [f"{column}=0" for column in delivery.partition_by]]
        files = [
            [*folder, t, *layout, "0.parquet"] for t in filter(delivery.matches, tables) for layout in layouts
        ]
        for source, (there, pattern) in globs.items():
            if there == server and any(matches_glob(file, pattern) for file in files):
                yield (
                    name,
                    f"the source {source!r} would load the delivered files again. Choose a `path` outside it.",
                )


def _place(path: str, storage_options: Mapping[str, Any], root: Path) -> tuple[object, list[str]]:
    """The server, if one is named, and the parts of the path."""
    whole = displayed(path) if "://" in path else os.path.realpath(root / Path(path).expanduser())
    return storage_options.get("endpoint_url"), list(filter(None, whole.split("/")))
