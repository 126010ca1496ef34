"""What runs in an executor's Python process: DuckDB, on one batch of rows at a time."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import pyarrow as pa

from prepline.engines.duck import DuckEngine
from prepline.engines.spark.types import carrier, restored
from prepline.sql import Sql, cast, sql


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
