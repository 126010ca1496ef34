"""PostgreSQL, streamed as Arrow through ADBC, from one snapshot for each run."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from prepline.engines import Relation
from prepline.engines.interrupts import interruptible
from prepline.errors import DataError, PassingFault, at, listing
from prepline.sources.connectors.catalog import CatalogTable
from prepline.sources.connectors.database import DatabaseConnector, DatabaseJob, ServerUrl
from prepline.sources.connectors.postgres.catalog import CatalogReader
from prepline.sources.connectors.postgres.session import StreamError, connect, execute, fetch, query_error
from prepline.sources.connectors.postgres.types import TableReader
from prepline.sources.parts import Part
from prepline.sql import Sql, names, sql

if TYPE_CHECKING:
    from prepline.engines.duck import DuckEngine


# A table looks empty to a snapshot that is older than its storage, which TRUNCATE and some ALTER TABLEs replace.
_REPLACED_TABLES = """
SELECT relation::regclass::text FROM pg_locks LEFT JOIN pg_class ON pg_class.oid = relation
WHERE pid = pg_backend_pid() AND relation >= 16384 AND pg_get_indexdef(relation) IS NULL
    AND pg_relation_filenode(relation) <> coalesce(relfilenode, 0)
"""


class _Read(NamedTuple):
    job: DatabaseJob
    query: Sql
    checksum: object


class Snapshot:
    """A REPEATABLE READ transaction, with a connection for each URL that reads it.

    Each read ends by rolling back to a savepoint. That frees its locks, and keeps the snapshot after an error.
    """

    def __init__(self, shared: bool) -> None:
        self._shared = shared
        self._connections: dict[str, Any] = {}
        self._reads: list[_Read] = []
        self._unconfirmed: list[_Read] = []
        """Reads from a snapshot that was lost."""

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()
        self._unconfirmed, self._reads = [*self._unconfirmed, *self._reads], []

    def read(self, job: DatabaseJob) -> Part:
        self._confirm_earlier_reads()
        with self.cursor(job.source.url) as cursor:
            part, query, fetched = TableReader(job, cursor).read()
        if self._shared:
            self._reads.append(_Read(job, query, _checksum(fetched)))
        return part

    def _confirm_earlier_reads(self) -> None:
        """A new snapshot can stand in for a lost one if it gives the same rows for all that was read."""
        while self._unconfirmed:
            job, query, checksum = self._unconfirmed[0]
            with self.cursor(job.source.url) as cursor:
                same = _checksum(fetch(job, cursor, query)) == checksum
            if not same:
                raise DataError(
                    f"the run lost its snapshot of the database, and {job.source.table or 'an earlier query'} "
                    "has changed since it was read, so the sources would not agree. Run the pipeline again."
                )
            self._reads.append(self._unconfirmed.pop(0))

    @contextmanager
    def cursor(self, url: str) -> Iterator[Any]:
        from adbc_driver_postgresql import dbapi

        try:
            connection = self._connection(url)
            with connection.cursor() as cursor, interruptible(cursor.adbc_cancel):
                yield cursor
                replaced = [table for (table,) in cursor.execute(_REPLACED_TABLES).fetchall()]
                cursor.execute("ROLLBACK TO reading")
        except (dbapi.Error, StreamError) as error:
            lost = not self._roll_back()
            if lost or not self._reads:
                self.close()
            raise query_error(error, url, lost) from None
        if replaced:
            self.close()
            raise PassingFault(f"{listing(replaced)} was truncated or replaced after the run's snapshot.")

    def _connection(self, url: str) -> Any:
        if url not in self._connections:
            begin = ["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"]
            if first := next(iter(self._connections.values()), None):
                begin.append(sql("SET TRANSACTION SNAPSHOT {id}", id=_export_snapshot(first)).text)
            self._connections[url] = connect(url)
            # The transaction is idle while the run works on the sources that it has read.
            begin += ["SET LOCAL idle_in_transaction_session_timeout = 0", "SAVEPOINT reading"]
            execute(self._connections[url], *begin)
        return self._connections[url]

    def _roll_back(self) -> bool:
        """False if a connection has gone."""
        from adbc_driver_postgresql import dbapi

        with suppress(dbapi.Error):
            for connection in self._connections.values():
                execute(connection, "ROLLBACK TO reading")
            return True
        return False


def _export_snapshot(connection: Any) -> str:
    """PostgreSQL exports no snapshot from within a savepoint."""
    with connection.cursor() as cursor:
        cursor.execute("RELEASE reading")
        [(identifier,)] = cursor.execute("SELECT pg_export_snapshot()").fetchall()
        cursor.execute("SAVEPOINT reading")
    return str(identifier)


def _checksum(rows: Relation) -> object:
    return rows.types, rows.aggregate([sql("sum(hash({columns}))", columns=names(rows.types))])


class PostgresConnector(DatabaseConnector):
    schemes = ("postgresql", "postgres")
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
