"""What the database readers share."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

from prepline.errors import DataError, suggest
from prepline.sources.naming import Naming
from prepline.sources.parts import Job
from prepline.sql import Sql, name, sql


def database_path(url: str, root: Path) -> Path:
    """Three slashes start a path from the root of the project; four, an absolute one."""
    return root / Path(url.partition("://")[2].removeprefix("/")).expanduser()


def database_file(job: Job) -> Path:
    path = database_path(job.source.url or "", job.root)
    if not path.is_file():
        raise DataError(f"there is no file {path}. An absolute path has four slashes before it.")
    return path


def selection(job: Job, tables: Iterable[tuple[str, ...]]) -> Sql:
    """What stands after FROM. `tables` are the paths of those that exist, the default schema's first."""
    if job.source.query:
        # The line break ends a trailing comment.
        return Sql(f"({job.source.query.strip().rstrip(';')}\n)")
    wanted, paths = (job.source.table or "").replace('"', ""), list(tables)
    for same in (str, str.lower):
        for path in paths:
            if same(wanted) in (same(path[-1]), same(".".join(path[-2:]))):
                return name(*path)
    raise DataError(f"there is no table {wanted!r}. {suggest(wanted, (path[-1] for path in paths))}")


def wanted_positions(job: Job, headers: Sequence[str]) -> list[int]:
    """The columns to fetch. All of them if `columns` is wrong, which is reported later."""
    naming = Naming(job.source.rename)
    columns = naming.names(headers)
    chosen = {naming.find(label, columns) for label in job.source.columns or ()}
    options = (job.source.types, job.source.rename, job.source.missing, job.source.date_format)
    chosen |= {naming.find(key, columns) for each in options if isinstance(each, dict) for key in each}
    if not job.source.columns or None in chosen or naming.clashes:
        return list(range(len(headers)))
    return [position for position, column in enumerate(columns) if column in chosen]


def cursor_position(job: Job, headers: Sequence[str]) -> int | None:
    """The column to filter by, unless the database would not see its values as prepline does."""
    source = job.source
    if job.since is None or source.cursor is None or source.date_format or source.missing:
        return None
    naming = Naming(source.rename)
    columns = naming.names(headers)
    cursor = naming.find(source.cursor, columns)
    declared = {naming.find(label, columns) for label in source.types}
    return columns.index(cursor) if cursor in columns and cursor not in declared else None


def earliest_time(job: Job) -> datetime | None:
    """`since` as a time without a zone, early enough for a database that keeps local times."""
    since = job.since
    if isinstance(since, str) and "-" in since:
        with suppress(ValueError):
            since = datetime.fromisoformat(since)
    if not isinstance(since, date):
        return None
    instant = since if isinstance(since, datetime) else datetime.combine(since, time())
    naive = instant.astimezone(UTC).replace(tzinfo=None) if instant.tzinfo else instant
    return naive - timedelta(days=1) if job.source.timezone else naive


def limited(job: Job, query: Sql) -> Sql:
    return query if job.head is None else sql("{query} LIMIT {head}", query=query, head=job.head)
