"""Any other database, through SQLAlchemy and the driver that its URL names."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import field_validator

from prepline.errors import DataError, at
from prepline.remote.credentials import unsigned
from prepline.remote.location import scheme_of
from prepline.sources.connectors.catalog import CatalogTable
from prepline.sources.connectors.database import DatabaseConnector, DatabaseJob, DatabaseSource, ServerUrl
from prepline.sources.parts import Part
from prepline.variables import values_in

if TYPE_CHECKING:
    from prepline.engines.duck import DuckEngine


class AlchemySource(DatabaseSource):
    @property
    def place(self) -> str:
        return _place(self.url)

    @property
    def address(self) -> str:
        """Another driver reads the same rows."""
        url = ServerUrl.parse(self.url)
        return f"{scheme_of(self.url)}://" + unsigned(f"http://{url.location}?{url.query}").removeprefix(
            "http://"
        )

    @field_validator("url")
    @classmethod
    def _has_a_dialect(cls, url: str) -> str:
        from sqlalchemy.dialects import registry
        from sqlalchemy.exc import NoSuchModuleError

        if "://" in url and scheme_of(url) in ("http", "https", "s3", "gs", "az", "file"):
            raise ValueError("`url` is a database. The address of a file goes under `path`")
        try:
            registry.load(url.partition("://")[0].lower().replace("+", ".", 1) if "://" in url else "none")
        except (NoSuchModuleError, ValueError):
            raise ValueError(
                "`url` starts with `sqlite:///`, `duckdb:///`, `postgresql://`, `mysql://` or the name of another "
                "SQLAlchemy dialect that is installed"
            ) from None
        return url

    @field_validator("query", mode="before")
    @classmethod
    def _variables_stay_values(cls, query: Any) -> Any:
        if any("\\" in str(value) for value in values_in(query)):
            raise ValueError(
                "a variable in this query holds a backslash, which many databases take for an escape"
            )
        return query


class AlchemyConnector(DatabaseConnector):
    options = AlchemySource

    @classmethod
    def declared_tables(cls, url: str, engine: "DuckEngine", root: Path) -> list[CatalogTable]:
        from prepline.sources.connectors.alchemy.catalog import tables_of
        from prepline.sources.connectors.alchemy.session import Session

        with at(_place(url)), closing(Session(url)) as session, session.connection() as connection:
            if not (tables := tables_of(connection)):
                raise DataError("the database has no table.")
        return tables

    @property
    def snapshot_key(self) -> object:
        return self.source.url

    def fetch(self, job: DatabaseJob) -> Part:
        from prepline.sources.connectors.alchemy import mysql, rows
        from prepline.sources.connectors.alchemy.session import Session

        session = self.snapshots.hold(self.snapshot_key, lambda: closing(Session(self.source.url)))
        with session.connection() as connection:
            return (mysql if session.is_mysql else rows).read(job, connection)


def _place(url: str) -> str:
    """Without the query, in which drivers take tokens, keys and whole connection strings."""
    return ServerUrl.parse(url)._replace(query="").redacted().partition("?")[0]
