"""PostgreSQL, streamed as Arrow through ADBC, from one snapshot for each run."""

from contextlib import closing
from urllib.parse import unquote

from prepline.sources.connectors.database import DatabaseConnector, DatabaseJob, ServerUrl
from prepline.sources.connectors.postgres.snapshot import Snapshot
from prepline.sources.parts import Part


class PostgresConnector(DatabaseConnector):
    schemes = ("postgresql", "postgres")
    url_prefix = "postgresql://"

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
