"""What the connectors of databases share. Each opens its database for reading only."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, TypeVar
from urllib.parse import unquote

from pydantic import Field, field_serializer, field_validator, model_validator

from prepline.errors import DataError, at, listing, suggest
from prepline.remote.location import scheme_of
from prepline.sources.connectors.base import Connector
from prepline.sources.connectors.catalog import CatalogTable, TableId, labels
from prepline.sources.naming import Naming
from prepline.sources.options import Options, Source
from prepline.sources.parts import Job, Part
from prepline.sql import Sql, name, sql
from prepline.user_sql import Query

if TYPE_CHECKING:
    from prepline.engines.duck import DuckEngine


# A password may hold `?` and a parameter `@`, so the query is known by the names of its parameters.
_QUERY_START = re.compile(
    r"\?(?=([^&@]*&)*(host|hostaddr|port|dbname|user|password|passfile|options|service|replication|"
    r"(channel|connect|client|tcp|target|load|application|fallback|oauth|scram|min|max)_\w+|"
    r"(ssl|gss|krb|keepalives|require)\w*)=|[^@]*$)",
    re.IGNORECASE,
)
_LOGIN = re.compile(r"://[^/]*:[^/]*@")

T = TypeVar("T")


class ServerUrl(NamedTuple):
    """The parts of `scheme://login@location?query`, as they are written."""

    scheme: str
    login: str
    location: str
    query: str

    @classmethod
    def parse(cls, url: str) -> Self:
        scheme, _, rest = url.partition("://")
        start = _QUERY_START.search(rest)
        before, query = (rest[: start.start()], rest[start.end() :]) if start else (rest, "")
        # People leave `@` and `/` in passwords unescaped, so the login ends at the last `@`.
        login, _, location = before.rpartition("@")
        return cls(scheme, login, location, query)

    @property
    def parameters(self) -> dict[str, str]:
        pairs = (pair.partition("=") for pair in self.query.split("&"))
        return {unquote(key): unquote(value) for key, _, value in pairs if key}

    @property
    def passwords(self) -> list[str]:
        """Each as written and as decoded, longest first."""
        written = [self.login.partition(":")[2], *re.findall(r"(?i)password=([^&]*)", self.query)]
        return sorted({*written, *map(unquote, written)} - {""}, key=len, reverse=True)

    def redacted(self) -> str:
        user, colon, _ = self.login.partition(":")
        login = f"{user}:***@" if colon else f"{user}@" if user else ""
        url = f"{self.scheme}://{login}{self.location}{'?' if self.query else ''}{self.query}"
        # All that follows goes too, because the password may hold an unescaped `&`.
        return re.sub(r"(?is)(?<=password=).*", "***", url)


class DatabaseSource(Source):
    key = "url"

    url: str = Field(repr=False)
    """`sqlite:///file`, `duckdb:///file`, `postgresql://user:password@host/database`, or any URL of SQLAlchemy's."""
    table: str | None = None
    """The table or view to read from `url`, as `name` or `schema.name`."""
    query: Query | None = None
    """A query to run on `url`, in that database's own SQL."""

    @property
    def place(self) -> str:
        return ServerUrl.parse(self.url).redacted()

    @property
    def address(self) -> str:
        address, _, options = re.sub(r"://[^/?]*@", "://", self.place).partition("?")
        kept = [
            option for option in options.split("&") if option.partition("=")[0] not in ("user", "password")
        ]
        return f"{address}?{'&'.join(kept)}".removesuffix("?")

    @property
    def selection(self) -> list[object]:
        return [self.table, self.query, None, None]

    @classmethod
    def misplaced(cls, option: str) -> str:
        return "`table` and `query` belong to a `url`, such as `sqlite:///file`"

    @model_validator(mode="after")
    def _names_its_rows(self) -> Self:
        if (self.table is None) == (self.query is None):
            raise ValueError("a `url` needs either a `table` or a `query`")
        return self

    @field_serializer("url")
    def _url_to_show(self, url: str) -> str:
        return self.place


class DatabaseFileSource(DatabaseSource):
    """Its URL has no credentials, so an `@` in it is part of a file's name."""

    @property
    def place(self) -> str:
        return self.url

    @property
    def address(self) -> str:
        return self.url

    def with_local_path(self, change: Callable[[str], str]) -> str:
        return f"{scheme_of(self.url)}:///{change(_path_in(self.url))}"

    @field_validator("url")
    @classmethod
    def _has_no_login(cls, url: str) -> str:
        if _LOGIN.search(url):
            raise ValueError("a database file has no user or password. Write `sqlite:///file`")
        return url


DatabaseJob = Job[DatabaseSource]


class DatabaseConnector(Connector[DatabaseSource]):
    options = DatabaseSource
    has_search_path: ClassVar[bool] = False
    """If so, a name without its schema may come to mean another table."""

    @classmethod
    @abstractmethod
    def declared_tables(cls, url: str, engine: "DuckEngine", root: Path) -> list[CatalogTable]:
        """With the views. Those in the default schema come first."""

    @classmethod
    def catalog(
        cls, options: Options, engine: "DuckEngine", root: Path
    ) -> list[tuple[Options, CatalogTable]]:
        if "table" in options or "query" in options:
            return []
        tables = cls.declared_tables(options["url"], engine, root)
        label_of = labels(tables, qualified=cls.has_search_path)
        found: list[tuple[Options, CatalogTable]] = []
        for table in tables:
            source = {**options, "table": label_of[table.id]}
            if table.denied_columns:
                source.setdefault("columns", [column.name for column in table.columns])
            found.append((source, table))
        return found

    def parts(self, job: DatabaseJob) -> list[Part]:
        try:
            with at(self.source.place):
                return [self.fetch(job)]
        finally:
            if self.owns_snapshots:
                self.snapshots.release()

    @abstractmethod
    def fetch(self, job: DatabaseJob) -> Part: ...


class DatabaseFileConnector(DatabaseConnector):
    options = DatabaseFileSource

    @staticmethod
    @abstractmethod
    def table_names(path: Path, engine: "DuckEngine") -> list[str]: ...

    @classmethod
    def tables(cls, options: Options, engine: "DuckEngine", root: Path) -> list[Options]:
        if "table" in options or "query" in options:
            return [options]
        tables = _listed(options["url"], root, engine, cls.table_names)
        return [{**options, "table": table} for table in tables] or [options]

    @staticmethod
    @abstractmethod
    def tables_in_file(path: Path, engine: "DuckEngine") -> list[CatalogTable]: ...

    @classmethod
    def declared_tables(cls, url: str, engine: "DuckEngine", root: Path) -> list[CatalogTable]:
        return _listed(url, root, engine, cls.tables_in_file)

    def local_files(self) -> list[Path]:
        return [self.root / Path(_path_in(self.source.url)).expanduser()]

    @property
    def snapshot_key(self) -> object:
        return self.schemes[0], self.local_files()[0].resolve()

    def existing_file(self) -> Path:
        [path] = self.local_files()
        if not path.is_file():
            raise DataError(f"there is no file {path}. An absolute path has four slashes before it.")
        return path


def _listed(
    url: str, root: Path, engine: "DuckEngine", lister: Callable[[Path, "DuckEngine"], list[T]]
) -> list[T]:
    """Empty for a URL that names no file. The source's model refuses that without quoting a password."""
    if _LOGIN.search(url) or not (file := _path_in(url)):
        return []
    with at(file):
        if not (path := root / Path(file).expanduser()).is_file():
            raise DataError("there is no such file. An absolute path has four slashes before it.")
        if not (tables := lister(path, engine)):
            raise DataError("the database has no table.")
    return tables


def _path_in(url: str) -> str:
    """Three slashes start a path from the root of the project; four, an absolute one."""
    return url.partition("://")[2].removeprefix("/")


def selection(job: DatabaseJob, tables: Iterable[tuple[str, str, bool]]) -> Sql:
    """What stands after FROM. `tables` is as for `chosen_table`."""
    return Sql(f"({query_text(job.source.query)})") if job.source.query else name(*chosen_table(job, tables))


def query_text(query: str) -> str:
    """Fit to be a subquery. The line break ends a trailing comment."""
    from sqlglot import TokenType, tokenize
    from sqlglot.errors import TokenError

    with suppress(TokenError):
        # A comment may follow the semicolon.
        ends = (token for token in tokenize(query)[-1:] if token.token_type is TokenType.SEMICOLON)
        query = next((query[: token.start] for token in ends), query)
    return f"{query.strip().rstrip(';')}\n"


def chosen_table(job: DatabaseJob, tables: Iterable[tuple[str, str, bool]]) -> TableId:
    """`tables` gives each table's schema and name, and whether the schema is on the search path, in that order."""
    wanted, paths = (job.source.table or "").replace('"', ""), list(tables)
    for schema, table, _ in paths if '"' in (job.source.table or "") else ():
        if job.source.table == name(schema, table).text:
            return schema, table
    for same in (str, str.lower):
        for schema, table, on_path in paths:
            if same(wanted) == same(f"{schema}.{table}") or (on_path and same(wanted) == same(table)):
                return schema, table
    known = [table if on_path else f"{schema}.{table}" for schema, table, on_path in paths]
    if elsewhere := [f"{schema}.{table}" for schema, table, _ in paths if table.lower() == wanted.lower()]:
        raise DataError(
            f"there is no table {wanted!r} on the search path. To read {listing(elsewhere)}, give its schema too."
        )
    raise DataError(f"there is no table {wanted!r}. {suggest(wanted, known)}")


def wanted_types(job: Job[Source], headers: Sequence[str]) -> list[str | None]:
    """For each header, the type that `types` declares, or else the one that an earlier release has."""
    naming = Naming(job.source.rename, job.schema)
    columns = naming.names(headers)
    declared = {naming.find(label, columns): type_name for label, type_name in job.source.types.items()}
    return [declared.get(column) or naming.known_before.get(column, {}).get("type") for column in columns]


def wanted_positions(job: Job[Source], headers: Sequence[str]) -> list[int]:
    """The columns to fetch. All of them if `columns` is wrong, which is reported later."""
    naming = Naming(job.source.rename, job.schema)
    columns = naming.names(headers)
    chosen = {naming.find(label, columns) for label in job.source.columns or ()}
    options = (job.source.types, job.source.rename, job.source.missing, job.source.date_format)
    chosen |= {naming.find(key, columns) for each in options if isinstance(each, dict) for key in each}
    if not job.source.columns or None in chosen or naming.clashes:
        return list(range(len(headers)))
    return [position for position, column in enumerate(columns) if column in chosen]


def cursor_position(job: Job[Source], headers: Sequence[str]) -> int | None:
    """The column to filter by, unless the database would not see its values as prepline does."""
    source = job.source
    if not job.cursor_bounds or source.cursor is None or source.date_format or source.missing:
        return None
    naming = Naming(source.rename, job.schema)
    columns = naming.names(headers)
    cursor = naming.find(source.cursor, columns)
    declared = {naming.find(label, columns) for label in source.types}
    return columns.index(cursor) if cursor in columns and cursor not in declared else None


def cursor_bounds(job: Job[Source]) -> list[tuple[Sql, object]]:
    """With times that have no zone, and are wide enough for a database that keeps local times."""
    margin = timedelta(days=1 if job.source.timezone else 0)
    bounds = []
    for operator, end in job.cursor_bounds:
        if isinstance(end, str) and "-" in end:
            with suppress(ValueError):
                end = datetime.fromisoformat(end)
        if not isinstance(end, date):
            bounds.append((operator, end))
            continue
        instant = end if isinstance(end, datetime) else datetime.combine(end, time())
        # A bound at the end of the calendar excludes nothing.
        with suppress(OverflowError):
            naive = instant.astimezone(UTC).replace(tzinfo=None) if instant.tzinfo else instant
            bounds.append((operator, naive - margin if operator.text == ">=" else naive + margin))
    return bounds


def limited(job: DatabaseJob, query: Sql) -> Sql:
    return query if job.head is None else sql("{query} LIMIT {head}", query=query, head=job.head)
