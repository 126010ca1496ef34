"""PostgreSQL, streamed as Arrow through ADBC, from one snapshot for each run."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, unquote

from prepline import privacy
from prepline.engines import Relation
from prepline.engines.interrupts import interruptible
from prepline.errors import DataError, PassingFault, PreplineError, QueryError, listing
from prepline.sources.connectors import database
from prepline.sources.connectors.database import DatabaseConnector, DatabaseJob, ServerUrl
from prepline.sources.naming import first_release_types
from prepline.sources.parts import Part, Span, typed_part
from prepline.sql import TRUE, Sql, aliased, case, cast, name, names, sql

if TYPE_CHECKING:
    import pyarrow as pa

_TABLES = """
SELECT nspname::text, relname::text, array_position(current_schemas(false), nspname) IS NOT NULL
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind IN ('r', 'v', 'm', 'f', 'p') AND nspname NOT IN ('pg_catalog', 'information_schema')
ORDER BY array_position(current_schemas(false), nspname), 1, 2
"""
# The outer join gives one row of typed nulls. A built-in type is named as in pg_type, where `_` starts an array.
_TYPES = """
SELECT CASE WHEN typnamespace = 'pg_catalog'::regnamespace THEN typname::text ELSE '' END,
    right(format_type(pg_type.oid, NULL), 2) = '[]', typdelim::text
FROM (SELECT 1) AS one LEFT JOIN (SELECT {columns} FROM {rows} LIMIT 0) AS none ON TRUE
CROSS JOIN unnest(ARRAY[{types}]) WITH ORDINALITY AS found (id, place)
JOIN pg_type ON pg_type.oid = found.id ORDER BY place
"""
# A table looks empty to a snapshot that is older than its storage, which TRUNCATE and some ALTER TABLEs replace.
_REPLACED_TABLES = """
SELECT relation::regclass::text FROM pg_locks LEFT JOIN pg_class ON pg_class.oid = relation
WHERE pid = pg_backend_pid() AND relation >= 16384 AND pg_get_indexdef(relation) IS NULL
    AND pg_relation_filenode(relation) <> coalesce(relfilenode, 0)
"""
# Arrow has these, and arrays of them, exactly.
_NATIVE = {"bool", "int2", "int4", "int8", "float4", "float8", "text", "varchar", "bytea"}
_TIMES = {"date", "timestamp", "timestamptz"}
# Which values Arrow can hold, for the types of which it cannot hold all.
_FITS_ARROW = {
    "date": "isfinite({x})",
    "timestamp": "{x} > '-infinity' AND {x} < '294247-01-10'",
    "timestamptz": "{x} > '-infinity' AND {x} < '294247-01-10 00:00+00'",
    "interval": "abs(date_part('hour', {x})) < 2562047",
}
_FITS_LIST = "array_ndims({x}) = 1 AND array_lower({x}, 1) = 1"

# Connection exceptions, a standby's conflict, deadlock, too many connections, lock timeout, and shutdown.
_TRANSIENT_STATE = re.compile(r"08...|40001|40P01|53300|55P03|57P0[1235]")
# libpq gives no SQLSTATE for a failed login. A refusal in other words or another language is retried.
_REFUSED_LOGIN = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|does not exist|permission denied|"
    r"not permitted to log in|invalid |unrecognized |cannot be changed|certificate|SSL was required"
)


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
        return self.snapshots.hold(key, lambda: closing(_Snapshot(self.snapshots.is_shared(key)))).read(job)


class _Read(NamedTuple):
    job: DatabaseJob
    query: Sql
    checksum: object


class _Snapshot:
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
        with self._cursor(job.source.url) as cursor:
            part, query, fetched = _Table(job, cursor).read()
        if self._shared:
            self._reads.append(_Read(job, query, _checksum(fetched)))
        return part

    def _confirm_earlier_reads(self) -> None:
        """A new snapshot can stand in for a lost one if it gives the same rows for all that was read."""
        while self._unconfirmed:
            job, query, checksum = self._unconfirmed[0]
            with self._cursor(job.source.url) as cursor:
                same = _checksum(_fetch(job, cursor, query)) == checksum
            if not same:
                raise DataError(
                    f"the run lost its snapshot of the database, and {job.source.table or 'an earlier query'} "
                    "has changed since it was read, so the sources would not agree. Run the pipeline again."
                )
            self._reads.append(self._unconfirmed.pop(0))

    @contextmanager
    def _cursor(self, url: str) -> Iterator[Any]:
        from adbc_driver_postgresql import dbapi

        try:
            connection = self._connection(url)
            with connection.cursor() as cursor, interruptible(cursor.adbc_cancel):
                yield cursor
                replaced = [table for (table,) in cursor.execute(_REPLACED_TABLES).fetchall()]
                cursor.execute("ROLLBACK TO reading")
        except (dbapi.Error, _StreamError) as error:
            lost = not self._roll_back()
            if lost or not self._reads:
                self.close()
            raise _query_error(error, url, lost) from None
        if replaced:
            self.close()
            raise PassingFault(f"{listing(replaced)} was truncated or replaced after the run's snapshot.")

    def _connection(self, url: str) -> Any:
        if url not in self._connections:
            begin = ["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"]
            if first := next(iter(self._connections.values()), None):
                begin.append(sql("SET TRANSACTION SNAPSHOT {id}", id=_export_snapshot(first)).text)
            self._connections[url] = _connect(url)
            # The transaction is idle while the run works on the sources that it has read.
            begin += ["SET LOCAL idle_in_transaction_session_timeout = 0", "SAVEPOINT reading"]
            _execute(self._connections[url], *begin)
        return self._connections[url]

    def _roll_back(self) -> bool:
        """False if a connection has gone."""
        from adbc_driver_postgresql import dbapi

        with suppress(dbapi.Error):
            for connection in self._connections.values():
                _execute(connection, "ROLLBACK TO reading")
            return True
        return False


def _connect(url: str) -> Any:
    from adbc_driver_postgresql import dbapi

    try:
        return dbapi.connect(_driver_url(url), autocommit=True)
    except dbapi.Error as error:
        message = str(error).partition("Failed to connect: ")[2] or str(error)
        text = _without_passwords(message, url)
        tried = re.match(r"connection to server|could not translate host", message)
        if tried and not _REFUSED_LOGIN.search(message):
            raise PassingFault(
                f"the database does not answer: {text}. Check `url`, and that the server runs."
            ) from None
        if not tried and ServerUrl.parse(url).passwords:
            # libpq quotes the part of a URL that it cannot parse, which may be a piece of the password.
            text = re.sub(r'".*"', '"***"', text)
        raise DataError(f"PostgreSQL says: {text}. Check `url`.") from None


def _driver_url(url: str) -> str:
    parts = ServerUrl.parse(url)
    # People leave these unescaped in passwords, and libpq would take a part of one for the host.
    login = re.sub(r"[@/?# ]|%(?![0-9A-Fa-f]{2})", lambda found: quote(found[0], safe=""), parts.login)
    # The last value of a parameter counts. Arrow's text is UTF-8, whatever the database's encoding is.
    timeout = "" if "connect_timeout" in parts.parameters else "connect_timeout=10"
    given = parts.query.replace("@", "%40").rstrip("&")
    query = "&".join(filter(None, [given, timeout, "client_encoding=UTF8"]))
    return f"postgresql://{login}{'@' if login else ''}{parts.location}?{query}"


def _execute(connection: Any, *statements: str) -> None:
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


def _export_snapshot(connection: Any) -> str:
    """PostgreSQL exports no snapshot from within a savepoint."""
    with connection.cursor() as cursor:
        cursor.execute("RELEASE reading")
        [(identifier,)] = cursor.execute("SELECT pg_export_snapshot()").fetchall()
        cursor.execute("SAVEPOINT reading")
    return str(identifier)


class _StreamError(Exception):
    """An error among the rows of a result. The driver gives no SQLSTATE for it."""


def _store(job: DatabaseJob, stream: "pa.RecordBatchReader") -> Relation:
    """Raises the stream's own error, since the engine rewords it or hides its text."""
    import pyarrow as pa

    errors: list[Exception] = []

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            yield from stream
        except (OSError, pa.ArrowException) as error:
            errors.append(error)
            raise

    try:
        return job.engine.from_arrow(pa.RecordBatchReader.from_batches(stream.schema, batches())).store()
    except QueryError:
        if errors:
            raise _StreamError(str(errors[0])) from None
        raise


def _fetch(job: DatabaseJob, cursor: Any, query: Sql) -> Relation:
    from adbc_driver_postgresql import dbapi

    try:
        return _store(job, cursor.execute(query.text).fetch_record_batch())
    except _StreamError as error:
        # Counting the rows on the server meets the error again, with its SQLSTATE. If it does not, the error was
        # transient. A query that was cancelled or timed out is not worth that wait.
        if not re.search(r"PGRES_FATAL_ERROR(?!.*due to (user request|statement timeout))", str(error)):
            raise
        try:
            cursor.execute("ROLLBACK TO reading")
        except dbapi.Error:
            raise error from None
        count = sql("SELECT count(convert_to(t::text, 'UTF8')) FROM ({query}) AS t", query=query)
        cursor.execute(count.text).fetchall()
        cursor.execute("ROLLBACK TO reading")
        raise PassingFault(f"PostgreSQL says: {_server_message(error, job.source.url)}.") from None


def _checksum(rows: Relation) -> object:
    return rows.types, rows.aggregate([sql("sum(hash({columns}))", columns=names(rows.types))])


def _query_error(error: Exception, url: str, connection_lost: bool) -> PreplineError:
    text, state = _server_message(error, url), getattr(error, "sqlstate", None) or ""
    if connection_lost:
        return PassingFault(f"the database does not answer: {text}. Check `url`, and that the server runs.")
    if _TRANSIENT_STATE.fullmatch(state):
        return PassingFault(f"PostgreSQL says: {text} (SQLSTATE {state}).")
    return DataError(f"PostgreSQL says: {text}. Check `url`, and `table` or `query`.")


def _server_message(error: Exception, url: str) -> str:
    """The first line, without the driver's additions. In any language, two spaces follow the severity."""
    text = (str(error).partition(":  ")[2] or str(error)).partition("\n")[0]
    # Errors in data, and those that a function raises, quote values.
    state = getattr(error, "sqlstate", None) or "22"
    if privacy.sensitive_columns() and state.startswith(("22", "P0")):
        text = re.split(r'[:"«»]', text)[0]
    return _without_passwords(text, url)


def _without_passwords(message: str, url: str) -> str:
    """Only what the server or the driver quotes can be a password, which may be an ordinary word."""
    passwords = ServerUrl.parse(url).passwords

    def masked(quoted: re.Match[str]) -> str:
        return re.sub("|".join(map(re.escape, passwords)), "***", quoted[0]) if passwords else quoted[0]

    return " ".join(re.sub(r'"[^"]*"', masked, message).split()).rstrip(".?")


class _Column(NamedTuple):
    key: str
    """Its name in our queries, since a query's own names may repeat."""
    header: str
    type: str
    """Empty if it is not built in. A domain has its base type."""
    is_array: bool
    delimiter: str
    """Between the elements of an array."""
    wanted: str | None
    """Our type for it, if that is declared or was inferred before."""
    from_first_release: bool
    """0.1.0 made the column. It cast values to text, which adds `/32` to an `inet`, and flattened arrays."""

    @property
    def is_list(self) -> bool:
        return self.is_array and (self.from_first_release or self.wanted != "VARCHAR")

    @property
    def overflow(self) -> str:
        """The name of a second column, with the text of the values that Arrow cannot hold."""
        return f"{self.key}_overflow"

    def fits(self) -> Sql | None:
        """None if every value does."""
        template = _FITS_LIST if self.is_list else _FITS_ARROW.get(self.type)
        return sql(template, x=name(self.key)) if template else None


class _Table:
    """Reads a source's table or query: by type where Arrow has the type, and else as `psql` prints it."""

    def __init__(self, job: DatabaseJob, cursor: Any) -> None:
        self.job, self.cursor = job, cursor
        rows = database.selection(job, cursor.execute(_TABLES).fetchall())
        # Describing a query needs no privilege on the columns that are not read.
        headers = cursor.adbc_execute_schema(sql("SELECT * FROM {rows} AS t", rows=rows).text).names
        if not headers:
            raise DataError("there is no column to read.")
        keys = [f"c{index}" for index in range(len(headers))]
        self.rows = sql("{rows} AS t ({keys})", rows=rows, keys=names(keys))
        positions, watermark = database.wanted_positions(job, headers), database.cursor_position(job, headers)
        used = [n for n in range(len(headers)) if n == watermark or n in positions]
        wanted, types = database.wanted_types(job, headers), self._types([keys[n] for n in used])
        stored = first_release_types(job, headers)
        columns = {
            n: _Column(keys[n], headers[n], *found, wanted[n], bool(stored[n]))
            for n, found in zip(used, types, strict=True)
        }
        self.columns = [columns[n] for n in positions]
        self.new = TRUE if watermark is None else _new(job, columns[watermark])

    def _types(self, keys: Sequence[str]) -> list[tuple[str, bool, str]]:
        # `coalesce` with an untyped null turns a domain into its base type.
        types = [sql("pg_typeof(coalesce({x}, NULL))::oid", x=name(key)) for key in keys]
        query = sql(_TYPES, columns=names(keys), rows=self.rows, types=types)
        return list(self.cursor.execute(query.text).fetchall())

    def read(self) -> tuple[Part, Sql, Relation]:
        """The rows, with the query that gave them and its raw result."""
        query = self._query()
        stored = _fetch(self.job, self.cursor, query)
        if nested := [c for c in self.columns if c.is_list and not c.wanted and _overflows(stored, c)]:
            self.columns = [c._replace(wanted="VARCHAR") if c in nested else c for c in self.columns]
            query = self._query()
            stored = _fetch(self.job, self.cursor, query)
        rows = stored.project({column.key: self._exact(stored, column) for column in self.columns})
        part = typed_part(rows, [column.header for column in self.columns], [Span(0, 1, stored.count())])
        return part, query, stored

    def _query(self) -> Sql:
        values = {}
        for column in self.columns:
            values[column.key] = self._fetched(column)
            if fits := column.fits():
                values[column.overflow] = case([(sql("NOT ({fits})", fits=fits), _printed(name(column.key)))])
                if not column.is_list:
                    values[column.key] = case([(fits, values[column.key])])
        query = sql("SELECT {x} FROM {rows} WHERE {new}", x=aliased(values), rows=self.rows, new=self.new)
        return database.limited(self.job, query)

    def _fetched(self, column: _Column) -> Sql:
        x, element = name(column.key), column.type.removeprefix("_")
        if column.is_array and not column.is_list:
            return _printed(x)
        if element in _NATIVE or column.type in (*_FITS_ARROW, "time"):
            return x
        # The cast drops the padding of `char(n)`, which PostgreSQL ignores too. For the others it is only quicker.
        same = element in ("bpchar", "numeric", "uuid", "json", "jsonb")
        if same or column.delimiter != "," or column.from_first_release:
            return cast(x, "text[]" if column.is_list else "text")
        return cast(_printed(x), "text[]") if column.is_list else _printed(x)

    def _exact(self, stored: Relation, column: _Column) -> Sql:
        """The column with the values that came as text. It becomes text if its type cannot hold them."""
        x, overflow, type_name = name(column.key), name(column.overflow), stored.types[column.key]
        if column.type == "numeric":
            return _decimal(stored, x)
        if column.from_first_release and column.type in ("inet", "_inet"):
            self.job.keep_first_reading(column.header, "the address of a host has a netmask, such as /32")
        if not (column.fits() and _overflows(stored, column)):
            return x
        if column.is_list and column.from_first_release:
            self.job.keep_first_reading(column.header, "an array of several dimensions becomes one list")
            return x
        if column.type in _TIMES:
            [infinite] = stored.aggregate([sql("bool_and({x} LIKE '%infinity')", x=overflow)])
            if infinite:
                return sql("coalesce({x}, {other})", x=x, other=cast(overflow, type_name))
        return sql("coalesce({other}, {x})", x=cast(x, "VARCHAR"), other=overflow)


def _printed(x: Sql) -> Sql:
    """`concat` uses the type's output function. `IS NULL` would also be true for a row of nulls."""
    return sql("CASE WHEN num_nulls({x}) = 0 THEN concat({x}) END", x=x)


def _overflows(stored: Relation, column: _Column) -> bool:
    return bool(stored.aggregate([sql("count({x})", x=name(column.overflow))])[0])


def _new(job: DatabaseJob, cursor: _Column) -> Sql:
    since: object
    if cursor.type in _TIMES and (instant := database.earliest_time(job)):
        # The session is in the database's time zone. Types without a zone ignore the offset.
        since = f"{instant.isoformat()}+00"
    elif cursor.type in ("int2", "int4", "int8", "numeric", "float8"):
        since = job.since
    else:
        return TRUE
    return sql("{x} IS NULL OR {x} >= {since}", x=name(cursor.key), since=since)


def _decimal(rows: Relation, x: Sql) -> Sql:
    """NUMERIC comes as text. It stays so only if it has more digits than a decimal holds."""
    point = sql("coalesce(NULLIF(strpos({x}, '.'), 0), strlen({x}) + 1)", x=x)
    whole, scale, infinite = rows.aggregate(
        [
            sql("coalesce(max({point} - 1 - starts_with({x}, '-')::INTEGER), 0)", point=point, x=x),
            sql("greatest(max(strlen({x}) - {point}), 0)", point=point, x=x),
            sql("bool_or(ends_with({x}, 'Infinity'))", x=x),
        ]
    )
    number = sql("NULLIF({x}, 'NaN')", x=x)
    return x if infinite or whole + scale > 38 else cast(number, f"DECIMAL(38,{scale})")
