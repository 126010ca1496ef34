"""Connecting, fetching rows, and the server's errors as messages without passwords."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from prepline import privacy
from prepline.engines import Relation
from prepline.errors import DataError, PassingFault, PreplineError, QueryError
from prepline.sources.connectors.database import DatabaseJob, ServerUrl
from prepline.sql import Sql, sql

if TYPE_CHECKING:
    import pyarrow as pa

# Connection exceptions, a standby's conflict, deadlock, too many connections, lock timeout, and shutdown.
_TRANSIENT_STATE = re.compile(r"08...|40001|40P01|53300|55P03|57P0[1235]")
# libpq gives no SQLSTATE for a failed login. A refusal in other words or another language is retried.
_REFUSED_LOGIN = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|does not exist|permission denied|"
    r"not permitted to log in|invalid |unrecognized |cannot be changed|certificate|SSL was required"
)


def connect(url: str) -> Any:
    from adbc_driver_postgresql import dbapi

    try:
        return dbapi.connect(driver_url(url), autocommit=True)
    except dbapi.Error as error:
        raise login_error(str(error).partition("Failed to connect: ")[2] or str(error), url) from None


def login_error(message: str, url: str) -> PreplineError:
    """From libpq's message."""
    text = _without_passwords(message, url)
    tried = re.search(
        r"connection to server|could not translate host|failed to resolve|timeout expired", message
    )
    if tried and not _REFUSED_LOGIN.search(message):
        return PassingFault(f"the database does not answer: {text}. Check `url`, and that the server runs.")
    if not tried and ServerUrl.parse(url).passwords:
        # libpq quotes the part of a URL that it cannot parse, which may be a piece of the password.
        text = re.sub(r'".*"', '"***"', text)
    return DataError(f"PostgreSQL says: {text}. Check `url`.")


def is_transient_state(state: str) -> bool:
    return bool(_TRANSIENT_STATE.fullmatch(state))


def driver_url(url: str) -> str:
    parts = ServerUrl.parse(url)
    # People leave these unescaped in passwords, and libpq would take a part of one for the host.
    login = re.sub(r"[@/?# ]|%(?![0-9A-Fa-f]{2})", lambda found: quote(found[0], safe=""), parts.login)
    # The last value of a parameter counts. Arrow's text is UTF-8, whatever the database's encoding is.
    timeout = "" if "connect_timeout" in parts.parameters else "connect_timeout=10"
    given = parts.query.replace("@", "%40").rstrip("&")
    query = "&".join(filter(None, [given, timeout, "client_encoding=UTF8"]))
    return f"postgresql://{login}{'@' if login else ''}{parts.location}?{query}"


def execute(connection: Any, *statements: str) -> None:
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


class StreamError(Exception):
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
            raise StreamError(str(errors[0])) from None
        raise


def fetch(job: DatabaseJob, cursor: Any, query: Sql) -> Relation:
    from adbc_driver_postgresql import dbapi

    try:
        return _store(job, cursor.execute(query.text).fetch_record_batch())
    except StreamError as error:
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
        raise PassingFault(f"PostgreSQL says: {server_message(error, job.source.url)}.") from None


def query_error(error: Exception, url: str, connection_lost: bool) -> PreplineError:
    text, state = server_message(error, url), getattr(error, "sqlstate", None) or ""
    if connection_lost:
        return PassingFault(f"the database does not answer: {text}. Check `url`, and that the server runs.")
    if is_transient_state(state):
        return PassingFault(f"PostgreSQL says: {text} (SQLSTATE {state}).")
    return DataError(f"PostgreSQL says: {text}. Check `url`, and `table` or `query`.")


def server_message(error: Exception, url: str) -> str:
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
