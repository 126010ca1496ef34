"""What runs in an executor's Python process: DuckDB, on one batch of rows at a time."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from secrets import token_hex

import pyarrow as pa
import pyarrow.parquet as pq

from prepline.engines.duck import DuckEngine
from prepline.engines.spark.types import carried, carrier, restored
from prepline.sql import Sql, cast, name, sql

# Values that hardly repeat soon fill this, and are then written plainly.
_DICTIONARY_BYTES = 2**17


@cache
def executors_engine() -> DuckEngine:
    """Spark starts a process for each core, and clears the folder when it has ended them."""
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


def over_batch(table: str, given: Mapping[str, str], query: Sql, types: Mapping[str, str]) -> Sql:
    """The query with its result's `types`, where `table` is a batch from Spark with the `given` columns."""
    return sql(
        "WITH {table} AS (SELECT {given} FROM batch) SELECT {columns} FROM ({query})",
        table=name(table),
        given=restored(given),
        columns=carried(types),
        query=query,
    )


def writer(folder: Path, query: str | None) -> Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]:
    """Writes a partition, or what the query makes of each batch, and gives the partition's number and file."""

    def write(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from pyspark import TaskContext

        # Under a new name, as an attempt that Spark gave up may still be writing.
        file, output = folder / token_hex(10), None
        with ExitStack() as closing:
            for batch in batches:
                rows = pa.Table.from_batches([batch])
                if query:
                    executors_engine().connection.register("batch", rows)
                    rows = executors_engine().arrow(Sql(query))
                if rows.num_rows:
                    output = output or closing.enter_context(_new_file(file, rows.schema))
                    output.write_table(rows)
        if output and (task := TaskContext.get()):
            yield pa.record_batch({"part": [task.partitionId()], "file": [file.name]})

    return write


def _new_file(file: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # Arrow's statistics leave NaN out, so a filter on floats would skip rows. A dot may name a nested float.
    ranged = [x.name for x in schema if not pa.types.is_floating(x.type) and "." not in x.name]
    return pq.ParquetWriter(
        file, schema, store_schema=False, write_statistics=ranged, dictionary_pagesize_limit=_DICTIONARY_BYTES
    )
