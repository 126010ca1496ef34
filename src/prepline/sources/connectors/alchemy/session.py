"""One connection for all of a run's sources on a URL, and its errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from urllib.parse import quote, unquote

import sqlalchemy as sa

from prepline import extras
from prepline.errors import DataError, PassingFault, PreplineError, UsageError
from prepline.privacy import sensitive_columns
from prepline.redaction import redactor
from prepline.remote.credentials import credentials_in, scrubbed
from prepline.remote.failures import is_transient
from prepline.remote.location import scheme_of
from prepline.sources.connectors.database import ServerUrl

# Too many connections, a shutdown, network errors, a lock timeout, a deadlock, a table that was altered after the
# snapshot, a connection that was killed, and the client's own errors for a server that is away.
_TRANSIENT_IN_MYSQL = {1040, 1053, *range(1158, 1162), 1205, 1213, 1412, 1927, 2002, 2003, 2006, 2013}
_MYSQL_BEGIN = (
    # The connection is idle while the run works on the sources that it has read.
    "SET SESSION wait_timeout = 86400, net_write_timeout = 600, sql_select_limit = 18446744073709551615",
    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
)


class Session:
    """Its transaction is never committed. On MySQL and MariaDB it is a read-only snapshot."""

    def __init__(self, url: str) -> None:
        self._url = ServerUrl.parse(url)
        self.is_mysql = scheme_of(url) in ("mysql", "mariadb")
        self._connection: sa.Connection | None = None
        self._has_read = False

    @contextmanager
    def connection(self) -> Iterator[sa.Connection]:
        try:
            if self._connection and self._connection.invalidated:
                raise ConnectionError("the connection was closed after an error")
            self._connection = self._connection or self._connect()
            yield self._connection
            self._has_read = True
        except PreplineError:
            raise
        except Exception as error:  # noqa: BLE001 - a driver raises its own errors while it streams
            raise self._translated(error) from None

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            # Closing it politely would first fetch the rest of a result.
            with suppress(Exception):
                connection.invalidate()
                connection.close()

    def _connect(self) -> sa.Connection:
        url = self._url
        scheme, login = (
            url.scheme.lower(),
            [quote(unquote(part), safe="") for part in url.login.split(":", 1)],
        )
        # SQLAlchemy's default driver needs a compiler, so many machines lack it.
        if scheme in ("mysql", "mariadb") and not find_spec("MySQLdb"):
            scheme += "+pymysql"
        if scheme.endswith("+pymysql"):
            extras.require("pymysql")
        address = sa.make_url(
            f"{scheme}://{':'.join(login)}{'@' * bool(url.login)}{url.location}?{url.query}"
        )
        if self.is_mysql:
            address = address.update_query_dict({"charset": "utf8mb4"})
        connection = sa.create_engine(address, poolclass=sa.NullPool).connect()
        for statement in _MYSQL_BEGIN if self.is_mysql else ():
            connection.exec_driver_sql(statement)
        return connection

    def _translated(self, error: Exception) -> PreplineError:
        if isinstance(error, ImportError):
            return UsageError(
                f"the driver for `{self._url.scheme}://` is not installed ({error}). "
                "Install it, or name another in `url`."
            )
        # SQLAlchemy's own text adds the statement and its parameters.
        cause: BaseException = getattr(error, "orig", None) or error
        code = cause.args[0] if self.is_mysql and cause.args and isinstance(cause.args[0], int) else None
        secrets = [*self._url.passwords, *credentials_in(self._url.parameters), self._url.query]
        text = redactor().error(scrubbed(str(cause.args[-1]) if code else str(cause), secrets))
        if sensitive_columns() and self._connection and not isinstance(error, sa.exc.ProgrammingError):
            text = re.sub(r"""(['"]).*\1""", "(hidden)", text, flags=re.DOTALL)
        text = " ".join(text.split()).rstrip(".")
        is_lost = getattr(error, "connection_invalidated", False) or code in _TRANSIENT_IN_MYSQL
        if not (is_lost or is_transient(cause)):
            if self._connection and not self.is_mysql:
                # Some databases take no further statement in a transaction that has failed.
                self.close()
            return DataError(f"the database says: {text}.{'' if self._connection else ' Check `url`.'}")
        if self._has_read and self.is_mysql:
            return DataError(
                f"the run lost its snapshot of the database ({text}), so this source would not agree with those "
                "that it has read. Run the pipeline again."
            )
        self.close()
        return PassingFault(f"the database does not answer: {text}. Check `url`, and that the server runs.")
