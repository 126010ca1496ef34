"""PostgreSQL, streamed as Arrow through ADBC."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from prepline import privacy
from prepline.engines import Relation
from prepline.engines.interrupts import interruptible
from prepline.errors import DataError, PassingFault, PreplineError, QueryError
from prepline.sources.connectors import database
from prepline.sources.connectors.database import DatabaseConnector, DatabaseJob
from prepline.sources.parts import Part, Span, typed_part
from prepline.sql import TRUE, Sql, aliased, case, cast, name, names, sql

if TYPE_CHECKING:
    import pyarrow as pa

_TABLES = """
SELECT nspname::text, relname::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind IN ('r', 'v', 'm', 'f', 'p') AND nspname NOT IN ('pg_catalog', 'information_schema')
ORDER BY NOT pg_table_is_visible(pg_class.oid), 1, 2
"""
# Arrow has these, and arrays of them, exactly. Other types are fetched as PostgreSQL prints them.
_NATIVE = re.compile(
    r"(boolean|smallint|integer|bigint|real|double precision|text|character varying|bytea)(\[\])?|"
    r"date|time without time zone|timestamp with(out)? time zone|interval"
)
_TRANSIENT = re.compile(
    "connection refused|timeout expired|timed out|could not translate|no route|unreachable|starting up|"
    "shutting down|too many c|server closed|terminating connection|in recovery|no connection|"
    "is the server running",
    re.IGNORECASE,
)


class PostgresConnector(DatabaseConnector):
    schemes = ("postgresql", "postgres")
    url_prefix = "postgresql://"

    def fetch(self, job: DatabaseJob) -> Part:
        from adbc_driver_postgresql import dbapi

        url = job.source.url
        try:
            with dbapi.connect(_address(url)) as connection, connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION READ ONLY")
                cursor.execute("SET TIME ZONE 'UTC'")
                with interruptible(cursor.adbc_cancel):
                    return _part(job, cursor)
        except (dbapi.Error, QueryError, OSError) as error:
            raise _error(str(error), url) from None


def _address(url: str) -> str:
    rest = url.partition("://")[2]
    login, at, place = rest.rpartition("@") if "password=" not in rest else ("", "", rest)
    # People leave these unescaped in passwords, and the driver would take a part of one for the host.
    login = re.sub(r"[@/?# ]|%(?![0-9A-Fa-f]{2})", lambda found: f"%{ord(found[0]):02X}", login)
    timeout = "" if "connect_timeout=" in place else f"{'&' if '?' in place else '?'}connect_timeout=10"
    return f"postgresql://{login}{at}{place}{timeout}"


def _error(message: str, url: str) -> PreplineError:
    transient = _TRANSIENT.search(message) and "authentication failed" not in message
    text = re.sub(r"^.*?(ERROR|FATAL): +|\s*(LINE \d+:|Query was:|SQLSTATE).*", "", message, flags=re.DOTALL)
    text = " ".join(text.replace(_address(url), "").split()).rstrip(".")
    for password in re.findall(r"://[^:/]*:(.+)@", url) + re.findall(r"password=([^&]+)", url):
        # Only what the server or driver quotes can be the password, which may be an ordinary word.
        text = re.sub(r'"[^"]*"', lambda quoted, word=password: _masked(quoted[0], word), text)  # type: ignore[misc]
    if privacy.sensitive_columns() and "invalid input" in text:
        text = text.partition(":")[0]
    if transient:
        return PassingFault(f"the database does not answer: {text}. Check `url`, and that the server runs.")
    return DataError(f"PostgreSQL says: {text}. Check `url`, and `table` or `query`.")


def _masked(text: str, password: str) -> str:
    return text.replace(password, "***").replace(unquote(password), "***")


def _part(job: DatabaseJob, cursor: Any) -> Part:
    rows = database.selection(job, cursor.execute(_TABLES).fetchall())
    headers = [
        column[0]
        for column in cursor.execute(sql("SELECT * FROM {rows} AS t LIMIT 0", rows=rows).text).description
    ]
    keys = [f"c{index}" for index in range(len(headers))]
    rows = sql("{rows} AS t ({keys})", rows=rows, keys=names(keys))
    types = _types(cursor, rows, keys)
    positions = database.wanted_positions(job, headers)
    values = {keys[n]: _fetched(name(keys[n]), types[n]) for n in positions}
    times = [keys[n] for n in positions if _is_time(types[n])]
    ends = {f"end_{key}": _infinity(name(key)) for key in times}
    position = database.cursor_position(job, headers)
    new = TRUE if position is None else _new(job, name(keys[position]), types[position])
    query = sql("SELECT {values} FROM {rows} WHERE {new}", values=aliased(values | ends), rows=rows, new=new)
    stream: pa.RecordBatchReader = cursor.execute(database.limited(job, query).text).fetch_record_batch()
    stored = job.engine.from_arrow(stream).store()
    exact = {keys[n]: _decimal(stored, name(keys[n])) for n in positions if types[n] == "numeric"}
    for key, end in zip(times, ends, strict=True):
        exact[key] = sql("coalesce({x}, {end})", x=name(key), end=cast(name(end), stored.types[key]))
    return typed_part(
        stored.with_columns(exact).drop(ends), [headers[n] for n in positions], [Span(0, 1, stored.count())]
    )


def _types(cursor: Any, rows: Sql, keys: Sequence[str]) -> Sequence[str]:
    # The outer join gives one row of typed nulls; `coalesce` with an untyped one turns a domain into its base.
    types = [sql("pg_typeof(coalesce({x}, NULL))::text", x=name(key)) for key in keys]
    template = (
        "SELECT {types} FROM (SELECT 1) AS one LEFT JOIN (SELECT * FROM {rows} LIMIT 0) AS none ON TRUE"
    )
    return cursor.execute(
        sql(template, types=aliased(dict(zip(keys, types, strict=True))), rows=rows).text
    ).fetchone()


def _is_time(type_name: str) -> bool:
    return type_name.startswith(("date", "timestamp")) and not type_name.endswith(("]", "range"))


def _infinity(x: Sql) -> Sql:
    """Arrow has no infinite time, but the engine has, so such a value comes as text beside its column."""
    return case([(sql("NOT isfinite({x})", x=x), cast(x, "text"))])


def _fetched(x: Sql, type_name: str) -> Sql:
    if _is_time(type_name):
        return case([(sql("isfinite({x})", x=x), x)])
    if _NATIVE.fullmatch(type_name):
        return x
    return cast(x, "text[]" if type_name.endswith("[]") else "text")


def _new(job: DatabaseJob, x: Sql, type_name: str) -> Sql:
    if _is_time(type_name) and (instant := database.earliest_time(job)):
        return sql("{x} IS NULL OR {x} >= {since}", x=x, since=instant.isoformat())
    if type_name in ("smallint", "integer", "bigint", "numeric", "double precision"):
        return sql("{x} IS NULL OR {x} >= {since}", x=x, since=job.since)
    return TRUE


def _decimal(rows: Relation, x: Sql) -> Sql:
    """NUMERIC comes as text. It stays so only if it has more digits than a decimal holds."""
    number = sql("NULLIF({x}, 'NaN')", x=x)
    whole, scale, infinite = rows.aggregate(
        [
            sql("coalesce(max(length(ltrim(split_part({x}, '.', 1), '-'))), 0)", x=number),
            sql("coalesce(max(length(split_part({x}, '.', 2))), 0)", x=number),
            sql("bool_or({x} LIKE '%Infinity')", x=number),
        ]
    )
    return x if infinite or whole + scale > 38 else cast(number, f"DECIMAL(38,{scale})")
