"""The Spark engine. Its stored tables are Parquet folders, which outlive any executor."""

import logging
import shutil
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from prepline.engines.base import ComputeEngine, Relation
from prepline.engines.duck import DuckEngine, parquet_files, write_file
from prepline.engines.spark.embedded import evaluator
from prepline.engines.spark.folders import load_folder
from prepline.engines.spark.queries import Translator, conformed
from prepline.engines.spark.scope import Catalog
from prepline.engines.spark.session import spark_session, translated
from prepline.engines.spark.types import restored, spark_type
from prepline.privacy import HIDDEN, sensitive_columns
from prepline.sql import Sql, name, sql

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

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
        self._unregistered: dict[str, Path] = {}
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
        if query.text in self._answers:
            return list(self._answers[query.text])
        rows = self._brought_here(query).fetch()
        if len(rows) <= _ROWS_WORTH_REMEMBERING:
            self._answers[query.text] = list(rows)
        return rows

    def arrow(self, query: Sql) -> pa.Table:
        return (
            self._brought_here(query).arrow().rename_columns([column for column, _ in self._columns(query)])
        )

    def store(self, query: Sql) -> Sql:
        folder = self.new_folder()
        return self.scratch_table(folder, self.write_parquet(query, folder)).sql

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
        types = self.describe(query)
        with self._running(query):
            self.session.sql(conformed(self.translate(query), types.items())).write.parquet(str(folder))
        return types

    def read_parquet(self, folder: Path, types: Mapping[str, str]) -> Relation:
        table = self._catalog.add(types)
        self._unregistered[table] = folder
        size = sum(pq.read_metadata(file).num_rows for file in parquet_files(folder))
        self._answers[sql("SELECT count(*) FROM {table}", table=name(table)).text] = [(size,)]
        return Relation(self, name(table), types, stored=True)

    def scratch_table(self, folder: Path, types: Mapping[str, str]) -> Relation:
        """The folder is removed once no fragment holds the table's name."""
        table, lease = self.read_parquet(folder, types), _Lease()
        weakref.finalize(lease, self.discard, folder)
        return Relation(self, Sql(table.sql.text, frozenset({lease})), types, stored=True)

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

    def translate(self, query: Sql) -> str:
        """Spark's SQL for the query, with every table that it reads made known to Spark."""
        text = self._translator.translate(query.text)
        for table in [table for table in self._unregistered if table in text]:
            frame = load_folder(
                self.session, self._unregistered.pop(table), self._catalog.tables[table].types
            )
            frame.createOrReplaceTempView(table)
        return text

    def _columns(self, query: Sql) -> list[tuple[str, str]]:
        return self._catalog.columns(self._translator.shortened(query.text))

    def _brought_here(self, query: Sql) -> Relation:
        types = {f"c{number}": found for number, (_, found) in enumerate(self._columns(query))}
        with self._running(query):
            table = self.session.sql(conformed(self.translate(query), types.items())).toArrow()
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
