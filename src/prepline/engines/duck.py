"""The DuckDB engine: an in-memory database that spills to a scratch folder, and reads and writes Parquet."""

import logging
import re
import tempfile
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from prepline.engines.base import ComputeEngine, Relation
from prepline.engines.interrupts import connections
from prepline.engines.parquet import POSITION, exact, scan
from prepline.engines.spark.types import carried, restored
from prepline.errors import QueryError
from prepline.privacy import HIDDEN, sensitive_columns
from prepline.redaction import redactor
from prepline.sql import Sql, name, sql

if TYPE_CHECKING:
    import pyarrow as pa

log = logging.getLogger("prepline.sql")
ROWS_WORTH_FLAGGING = 200_000


class _Lease:
    """Held by every fragment that reads a scratch table."""


class DuckEngine(ComputeEngine):
    """Use it from one thread at a time."""

    def __init__(
        self, *, memory_limit: str | None = None, threads: int | None = None, scratch: Path | None = None
    ) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="prepline-", dir=scratch)
        self.scratch = Path(self._folder.name)
        """For files that should last as long as the engine."""
        settings = {
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(self.scratch / "spill"),
            "memory_limit": memory_limit,
            "threads": threads,
            # A row group is compressed while it is still in the processor's cache.
            "write_buffer_row_group_count": 1,
        }
        config: dict[str, Any] = {key: value for key, value in settings.items() if value is not None}
        with _translated():
            self.connection = duckdb.connect(config=config)
        connections.add(self.connection)
        self._numbers = count(1)
        self._sizes: dict[Sql, int] = {}
        self._unused: list[Callable[[], object]] = []
        # The machine's time zone must never shape a result.
        self.execute(sql("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false"))

    def for_another_thread(self) -> "DuckEngine":
        """An engine with its own connection to the same scratch tables. It is closed with this one."""
        other = copy(self)
        other._packed, other._unused = self._packed, []
        other.connection = self.connection.cursor()
        connections.add(other.connection)
        other.execute(sql("SET enable_progress_bar = false"))
        return other

    def execute(self, statement: Sql) -> None:
        with _logged(statement):
            self.connection.execute(statement.text)

    def statements(self, text: str) -> list[tuple[str, str]]:
        """The kind and the text of each statement."""
        with _translated():
            return [(found.type.name, found.query) for found in self.connection.extract_statements(text)]

    def describe(self, query: Sql) -> dict[str, str]:
        return {row[0]: row[1] for row in self.fetch(sql("DESCRIBE {query}", query=query))}

    def fetch(self, query: Sql) -> list[tuple[Any, ...]]:
        with _logged(query):
            return self.connection.execute(query.text).fetchall()

    def arrow(self, query: Sql) -> "pa.Table":
        with _logged(query):
            return self.connection.sql(query.text).to_arrow_table()

    def batches(self, query: Sql, size: int = 10_000) -> Iterator[list[tuple[Any, ...]]]:
        """Stream a result of any size. The engine can run nothing else until the end is reached."""
        with _logged(query):
            result = self.connection.execute(query.text)
            while batch := result.fetchmany(size):
                yield batch

    def arrow_batches(self, query: Sql, size: int) -> Iterator["pa.RecordBatch"]:
        """As `batches`."""
        with _logged(query):
            yield from self.connection.sql(query.text).to_arrow_reader(size)

    def store(self, query: Sql) -> Sql:
        self._drop_unused()
        table = name("memory", "main", f"scratch_{next(self._numbers)}")
        return self._filled(table, sql("CREATE TABLE {table} AS {query}", table=table, query=query))

    def store_packed(self, query: Sql, varied: Collection[str] = ()) -> Sql:
        """Compressed, in a file. Text that repeats gets a dictionary, on which later queries work."""
        self._drop_unused()
        table, types = name(self._packed, "main", f"scratch_{next(self._numbers)}"), self.describe(query)
        texts = {c: "uncompressed" if c in varied else "dict_fsst" for c in types if types[c] == "VARCHAR"}
        self.create(table, types, texts)
        return self._filled(table, sql("INSERT INTO {table} {query}", table=table, query=query))

    def create(self, table: Sql, types: Mapping[str, str], compressions: Mapping[str, str]) -> None:
        """An empty table. DuckDB chooses the compression of the other columns."""
        chosen = {c: f"{types[c]} USING COMPRESSION {method}" for c, method in compressions.items()}
        columns = [sql("{x} {type}", x=name(c), type=Sql(kind)) for c, kind in {**types, **chosen}.items()]
        self.execute(sql("CREATE TABLE {table} ({columns})", table=table, columns=columns))

    def collated_columns(self, rows: Relation) -> list[str]:
        """Only the definition of a table shows them."""
        from sqlglot import exp, parse_one

        texts = {column: name(column) for column, kind in rows.types.items() if kind == "VARCHAR"}
        if not texts:
            return []
        table = self.store(sql("SELECT * FROM {rows} LIMIT 0", rows=rows.project(texts).sql))
        template = "SELECT sql FROM duckdb_tables() WHERE database_name = 'memory' AND table_name = {table}"
        [(text,)] = self.fetch(sql(template, table=exp.to_table(table.text, dialect="duckdb").name))
        columns = parse_one(text, dialect="duckdb").find_all(exp.ColumnDef)
        return [column.name for column in columns if column.find(exp.CollateColumnConstraint)]

    def takes_flags(self, table: Sql) -> bool:
        return self._sizes.get(table, -1) >= ROWS_WORTH_FLAGGING

    def size_of(self, table: Sql) -> int | None:
        return self._sizes.get(table)

    def from_arrow(self, data: "pa.Table | pa.RecordBatchReader") -> Relation:
        """Nothing is copied. A stream can be scanned once, so store it."""
        view, connection = f"arrow_{next(self._numbers)}", self.connection
        with _translated():
            connection.register(view, data)
        table = self._leased(name(view), lambda: connection.unregister(view))
        return Relation(self, table, self.table(table).types)

    def write_parquet(self, query: Sql, folder: Path) -> dict[str, str]:
        rows = self.query("{query}", query=query)
        folder.mkdir(parents=True)
        write_file(rows, folder / "rows.parquet")
        return dict(rows.types)

    def read_parquet(self, folder: Path, types: Mapping[str, str]) -> Relation:
        return Relation(self, sql("({query})", query=read_folder(folder, types)), types)

    def close(self) -> None:
        self.connection.close()
        self._folder.cleanup()

    @cached_property
    def _packed(self) -> str:
        """The database of the packed tables. Nothing in it need survive, so it has no log and no checkpoint."""
        statement = """ATTACH {path} AS _packed (RECOVERY_MODE 'no_wal_writes', STORAGE_VERSION 'latest');
            PRAGMA disable_checkpoint_on_shutdown"""
        self.execute(sql(statement, path=str(self.scratch / "packed.duckdb")))
        return "_packed"

    def _filled(self, table: Sql, statement: Sql) -> Sql:
        drop, connection = sql("DROP TABLE IF EXISTS {table}", table=table).text, self.connection
        leased = self._leased(table, lambda: connection.execute(drop))
        # A statement with a PIVOT gives no count.
        for (size,) in self.fetch(statement):
            self._sizes[Sql(table.text)] = size
        return leased

    def _leased(self, table: Sql, release: Callable[[], object]) -> Sql:
        lease = _Lease()
        # The collector may run in the middle of a query, so the table is dropped later.
        weakref.finalize(lease, self._unused.append, release)
        return Sql(table.text, frozenset({lease}))

    def _drop_unused(self) -> None:
        with _translated():
            while self._unused:
                self._unused.pop()()


@contextmanager
def _logged(statement: Sql) -> Iterator[None]:
    started = time.perf_counter()
    with _translated():
        yield
    if log.isEnabledFor(logging.DEBUG):
        # Learned values stand in the text, and may come from sensitive columns.
        shown = HIDDEN if sensitive_columns() else redactor().sql(statement.text)
        log.debug("%.3f s  %.2000s", time.perf_counter() - started, shown)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except duckdb.InterruptException as error:
        raise KeyboardInterrupt from error
    except RuntimeError as error:
        # DuckDB puts this in place of whatever a signal's handler raised during a query.
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from error
        raise
    except duckdb.OutOfMemoryException as error:
        raise QueryError(
            f"{str(error).splitlines()[0]}. Raise `memory_limit`, or free disk space."
        ) from error
    except duckdb.Error as error:
        # The rest points into generated SQL, which the user never saw.
        message = re.split(r"\n+LINE \d+:", str(error))[0].strip()
        if full := re.search(
            r'Could not write file (".*"): (No space left on device|File too large)', message
        ):
            raise QueryError(f"{full[1]} cannot be written: {full[2]}. Free some disk space.") from error
        if sensitive_columns() and isinstance(error, duckdb.DataError | duckdb.InvalidInputException):
            kind = message.partition(":")[0]
            raise QueryError(f"{kind}. Its details may quote a `sensitive` value and are left out.") from None
        raise QueryError(redactor().error(message)) from error


def parquet_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.parquet"), key=lambda file: (len(file.name), file.name))


def write_file(rows: Relation, file: Path) -> None:
    """The rows must be in DuckDB."""
    template = "COPY (SELECT {columns} FROM {rows}) TO {file} (FORMAT parquet)"
    rows.engine.fetch(sql(template, columns=carried(rows.types), rows=rows.sql, file=str(file)))


def read_folder(folder: Path, types: Mapping[str, str]) -> Sql:
    """DuckDB's query for the rows in the folder, with their original types."""
    files = scan(list(map(exact, parquet_files(folder))), POSITION in types)
    return sql("SELECT {columns} FROM {files}", columns=restored(types), files=files)
