"""The Spark engine. Its stored tables are Parquet folders, which outlive any executor."""

import logging
import shutil
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from prepline.engines.base import ComputeEngine, Relation
from prepline.engines.duck import DuckEngine, parquet_files, read_folder, write_file
from prepline.engines.spark.embedded import evaluator, write_query, writer
from prepline.engines.spark.folders import load_folder
from prepline.engines.spark.queries import Translator, conformed
from prepline.engines.spark.scope import Catalog, Known, nulls, tables_in
from prepline.engines.spark.session import spark_session, translated
from prepline.engines.spark.types import restored, spark_type
from prepline.engines.spark.writing import divided, sorted_ranges
from prepline.privacy import HIDDEN, sensitive_columns
from prepline.sql import Sql, name, sql

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

log = logging.getLogger("prepline.sql")
Task = TypeVar("Task")
Result = TypeVar("Result")
_ROWS_WORTH_REMEMBERING = 10


class _Lease:
    """Held by every fragment that reads a scratch table."""


class SparkEngine(ComputeEngine):
    """Use it from one thread at a time. Spark starts when it is first needed."""

    def __init__(
        self,
        shared: Path,
        master: str = "local[*]",
        config: Mapping[str, str] | None = None,
        scratch: Path | None = None,
    ) -> None:
        """`shared` is a folder for this engine alone, which the executors see under the same path."""
        self.shared, self._master, self._config = shared, master, config or {}
        self._closing = ExitStack()
        self._closing.callback(shutil.rmtree, shared, ignore_errors=True)
        shared.mkdir(parents=True, exist_ok=True)
        self._twin = self._closing.enter_context(DuckEngine(scratch=scratch))
        self._catalog = Catalog(self._twin, cache(self._shipped), cache(self._embedded))
        self._translator = Translator(self._catalog)
        self._numbers = count()
        self._folders: dict[str, Path] = {}
        self._registered: set[str] = set()
        self._unused: list[Path] = []
        # Tables never change, and even a count costs Spark a tenth of a second.
        self._answers: dict[str, list[tuple[Any, ...]]] = {}

    @cached_property
    def session(self) -> "SparkSession":
        with translated(self._config.values()):
            return self._closing.enter_context(spark_session(self._master, self._config, self._twin.scratch))

    def describe(self, query: Sql) -> dict[str, str]:
        return self._twin.describe(query)

    def fetch(self, query: Sql) -> list[tuple[Any, ...]]:
        short = self._translator.shortened(query.text)
        if (size := self.size_of(Sql(short.removeprefix("SELECT count(*) FROM ")))) is not None:
            return [(size,)]
        if short in self._answers:
            return list(self._answers[short])
        rows = self._brought_here(query, short).fetch()
        if len(rows) <= _ROWS_WORTH_REMEMBERING:
            self._answers[short] = list(rows)
        return rows

    def arrow(self, query: Sql) -> pa.Table:
        short = self._translator.shortened(query.text)
        columns = [column for column, _ in self._catalog.columns(short)]
        return self._brought_here(query, short).arrow().rename_columns(columns)

    def store(self, query: Sql) -> Sql:
        folder = self.new_folder()
        table = self.scratch_table(folder, self.write_parquet(query, folder)).sql
        if self._catalog.twins_suffice(self._translator.shortened(query.text)):
            self.collect(table)
        return table

    def collect(self, table: Sql) -> None:
        if folder := self._folders.get(key := table.text.strip('"')):
            self._catalog.fill_twin(key, read_folder(folder, self._catalog.tables[key].types))

    def size_of(self, table: Sql) -> int | None:
        known = self._catalog.tables.get(table.text.strip('"'))
        return known.size if known else None

    def from_arrow(self, data: pa.Table) -> Relation:
        return self.adopt(self._twin.from_arrow(data))

    def close(self) -> None:
        with translated(self._config.values()):
            self._closing.close()

    def adopt(self, rows: Relation) -> Relation:
        """Spark broadcasts small tables by itself."""
        if rows.engine is self:
            return rows
        folder = self.new_folder(made=True)
        write_file(rows, folder / "rows.parquet")
        return self.scratch_table(folder, rows.types)

    def export(self, rows: Relation, duck: ComputeEngine) -> Relation:
        if rows.engine is not self:
            return rows
        folder = self.new_folder()
        return duck.read_parquet(
            folder, self.write_parquet(sql("SELECT * FROM {rows}", rows=rows.sql), folder)
        )

    def write_parquet(self, query: Sql, folder: Path) -> dict[str, str]:
        short = self._translator.shortened(query.text)
        if self._catalog.twins_suffice(short):
            return self._twin.write_parquet(Sql(short), folder)
        top = self._translator.translate(short)
        # Only the files of the attempts that Spark accepted leave this folder.
        attempts = folder / "_attempts"
        attempts.mkdir(parents=True)
        for number, file in enumerate([] if top.size == 0 else self._written(query, top, attempts)):
            (attempts / file).rename(folder / f"{number}.parquet")
        shutil.rmtree(attempts, ignore_errors=True)
        if not parquet_files(folder):
            write_file(
                self._twin.query("SELECT {nulls} WHERE FALSE", nulls=nulls(top.types)),
                folder / "rows.parquet",
            )
        return dict(top.types)

    def read_parquet(self, folder: Path, types: Mapping[str, str]) -> Relation:
        size = sum(pq.read_metadata(file).num_rows for file in parquet_files(folder))
        table = self._catalog.add_table(types, size)
        self._folders[table] = folder
        return Relation(self, name(table), types, stored=True, size=size)

    def scratch_table(self, folder: Path, types: Mapping[str, str]) -> Relation:
        """The folder is removed once no fragment holds the table's name."""
        table, lease = self.read_parquet(folder, types), _Lease()
        weakref.finalize(lease, self.discard, folder)
        return Relation(self, Sql(table.sql.text, frozenset({lease})), types, stored=True, size=table.size)

    def discard(self, folder: Path) -> None:
        # The collector may call in the middle of a query, so the folder is removed later.
        self._unused.append(folder)

    def new_folder(self, *, made: bool = False) -> Path:
        while self._unused:
            shutil.rmtree(self._unused.pop(), ignore_errors=True)
        folder = self.shared / str(next(self._numbers))
        if made:
            folder.mkdir()
        return folder

    def on_executors(self, work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        """A task may be run again, if its executor is lost."""
        context = self.session.sparkContext
        with self._running(Sql(f"{work.__name__} × {len(tasks)}")):
            slices = min(len(tasks), 8 * context.defaultParallelism)
            return context.parallelize(tasks, slices).map(work).collect() if tasks else []

    def _written(self, query: Sql, top: Known, folder: Path) -> list[str]:
        """The names of the files that the executors wrote there, in the order of their rows."""
        with translated(self._config.values()):
            cores = self.session.sparkContext.defaultParallelism
        if ranges := sorted_ranges(top, self._catalog, self._folders, cores):
            return self.on_executors(write_query, [(each, folder) for each in ranges])
        given, row_wise = divided(top, self._catalog)
        with self._running(query):
            # mapInArrow would parse the dots and backticks in a column's name.
            frame = self._frame(given.spark, _numbered(given.types.values()))
            parts = frame.mapInArrow(
                writer(folder, list(given.types), row_wise), "part long, file string"
            ).collect()
        return [file for _, file in sorted(parts)]

    def _frame(self, source: str, types: Mapping[str, str]) -> "DataFrame":
        """`source` is what stands after FROM in Spark's SQL."""
        for table in tables_in(source) & self._folders.keys() - self._registered:
            frame = load_folder(self.session, self._folders[table], self._catalog.tables[table].types)
            frame.createOrReplaceTempView(table)
            self._registered.add(table)
        return self.session.sql(conformed(source, types.items()))

    def _brought_here(self, query: Sql, short: str) -> Relation:
        if self._catalog.twins_suffice(short):
            return self._twin.query("{query}", query=Sql(short))
        types = _numbered(found for _, found in self._catalog.columns(short))
        with self._running(query):
            table = self._frame(self._translator.translate(short).spark, types).toArrow()
        return self._twin.from_arrow(table).query("SELECT {columns} FROM {rows}", columns=restored(types))

    def _shipped(self, query: str) -> str:
        rows, folder = self._twin.query("{query}", query=Sql(query)), self.new_folder(made=True)
        write_file(rows, folder / "rows.parquet")
        return self.read_parquet(folder, rows.types).sql.text.strip('"')

    def _embedded(self, expression: str, inputs: tuple[str, ...], result: str) -> str:
        from pyspark.sql.functions import arrow_udf  # type: ignore[attr-defined]

        function, session = f"duckdb_{next(self._numbers)}", self.session
        evaluate = evaluator(expression, inputs, result)
        session.udf.register(function, arrow_udf(evaluate, spark_type(result)))
        return function

    @contextmanager
    def _running(self, query: Sql) -> Iterator[None]:
        started = time.perf_counter()
        with translated(self._config.values()):
            yield
        log.debug(
            "%.3f s on Spark  %.2000s",
            time.perf_counter() - started,
            HIDDEN if sensitive_columns() else query,
        )


def _numbered(types: Iterable[str]) -> dict[str, str]:
    return {f"c{number}": type_name for number, type_name in enumerate(types)}
