"""What runs in an executor's Python process: DuckDB, on one batch of rows at a time."""

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from secrets import token_hex

import pyarrow as pa
import pyarrow.parquet as pq

from prepline.engines.duck import DuckEngine, write_file
from prepline.engines.spark.types import carrier, restored
from prepline.sql import Sql, cast, sql

# Values that hardly repeat soon fill this, and are then written plainly.
_DICTIONARY_BYTES = 2**17


@cache
def executors_engine() -> DuckEngine:
    """Spark starts a process for each core, and clears the folder when it has ended them."""
    # Spark collects garbage after each task, which would walk through all imported modules every time.
    gc.freeze()
    return DuckEngine(threads=1, scratch=Path(os.environ["SPARK_LOCAL_DIRS"].split(",")[0]))


def evaluator(expression: str, inputs: Sequence[str], result: str) -> Callable[..., pa.Array]:
    """The expression reads `_0`, `_1`, …, which have the types `inputs`."""
    types = {f"_{number}": type_name for number, type_name in enumerate(inputs)}
    query = sql(
        "SELECT {value} FROM (SELECT _place, {inputs} FROM batch) ORDER BY _place",
        value=cast(Sql(expression), carrier(result)),
        inputs=restored(types),
    )

    def evaluate(*columns: pa.Array) -> pa.Array:
        engine = executors_engine()
        places = pa.arange(0, len(columns[0]))
        engine.connection.register("batch", pa.table([places, *columns], ["_place", *types]))
        return engine.arrow(query).column(0).combine_chunks()

    return evaluate


def write_query(task: tuple[str, Path]) -> str:
    """Runs a query that reads its own files, and names the file in the folder that has its rows."""
    query, folder = task
    write_file(executors_engine().query("{query}", query=Sql(query)), file := _attempt(folder))
    return file.name


def writer(folder: Path, query: str | None) -> Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]:
    """Writes a partition, or what the query makes of each batch, and gives the partition's number and file."""

    def write(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from pyspark import TaskContext

        engine, file, output = executors_engine(), _attempt(folder), None
        with ExitStack() as closing:
            for batch in batches:
                rows = pa.Table.from_batches([batch])
                if query:
                    engine.connection.register("batch", rows)
                    rows = engine.arrow(Sql(query))
                if rows.num_rows:
                    output = output or closing.enter_context(_new_file(file, rows.schema))
                    output.write_table(rows)
        if output and (task := TaskContext.get()):
            yield pa.record_batch({"part": [task.partitionId()], "file": [file.name]})

    return write


def _attempt(folder: Path) -> Path:
    """A new name, as an attempt that Spark gave up may still be writing."""
    return folder / token_hex(10)


def _new_file(file: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # Arrow's statistics leave NaN out, so a filter on floats would skip rows. A dot may name a nested float.
    ranged = [x.name for x in schema if not pa.types.is_floating(x.type) and "." not in x.name]
    return pq.ParquetWriter(
        file, schema, store_schema=False, write_statistics=ranged, dictionary_pagesize_limit=_DICTIONARY_BYTES
    )
