"""PostgreSQL, streamed as Arrow through ADBC, from one snapshot for each run."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from prepline.errors import DataError, at
from prepline.sources.connectors.catalog import CatalogTable
from prepline.sources.connectors.database import DatabaseConnector, DatabaseJob, ServerUrl
from prepline.sources.connectors.postgres.catalog import CatalogReader
from prepline.sources.connectors.postgres.snapshot import Snapshot
from prepline.sources.parts import Part

if TYPE_CHECKING:
    from prepline.engines.duck import DuckEngine


class PostgresConnector(DatabaseConnector):
    schemes = ("postgresql", "postgres")
    url_prefix = "postgresql://"
    has_search_path = True

    @classmethod
    def declared_tables(cls, url: str, engine: "DuckEngine", root: Path) -> list[CatalogTable]:
        with at(ServerUrl.parse(url).redacted()), closing(Snapshot(shared=False)) as snapshot:
            with snapshot.cursor(url) as cursor:
                tables = CatalogReader(cursor, url).tables()
            if not tables:
                raise DataError("the database has no table.")
        return tables

    @property
    def snapshot_key(self) -> object:
        """The host, the port and the database's name. Sources with other users or settings share it."""
        url = ServerUrl.parse(self.source.url)
        host, _, path = url.location.partition("/")
        given = url.parameters
        server = given.get("host") or given.get("hostaddr") or host.lower()
        address = f"{server}:{given.get('port', '')}".removesuffix(":").removesuffix(":5432")
        # Without a name, libpq takes the user's.
        user = given.get("user") or unquote(url.login.partition(":")[0])
        return given.get("service"), address, given.get("dbname") or unquote(path) or user

    def fetch(self, job: DatabaseJob) -> Part:
        key = self.snapshot_key
        return self.snapshots.hold(key, lambda: closing(Snapshot(self.snapshots.is_shared(key)))).read(job)
