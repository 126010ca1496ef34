"""One Spark for all tests of a process, and comparing what it gives with what DuckDB gives."""

import atexit
import math
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from prepline.warehouse.release import open_release

# For a few rows, planning and compiling are all the work there is.
SMALL_DATA = {
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.cache.maxEntries": "3000",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC",
}


@cache
def running_spark():
    """Runs and engines that come later find it, and leave it running. Gives a folder that lasts as long."""
    pytest.importorskip("pyspark")
    from prepline.engines.spark.session import spark_session

    closing = ExitStack()
    atexit.register(closing.close)
    folder = Path(closing.enter_context(tempfile.TemporaryDirectory(prefix="prepline-spark-")))
    closing.enter_context(spark_session("local[1]", SMALL_DATA, folder))
    return folder


def spark_engine():
    folder = running_spark()
    from prepline.engines.spark.engine import SparkEngine

    return SparkEngine(Path(tempfile.mkdtemp(dir=folder)), scratch=folder)


def differences(ours, theirs, place=()):
    """Sums of floats may differ in their last digits."""
    if isinstance(ours, dict) and isinstance(theirs, dict) and list(ours) == list(theirs):
        return [found for key in ours for found in differences(ours[key], theirs[key], (*place, key))]
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple) and len(ours) == len(theirs):
        return [
            found for n, pair in enumerate(zip(ours, theirs)) for found in differences(*pair, (*place, n))
        ]
    if isinstance(ours, float) and isinstance(theirs, float):
        alike = math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-9) or (ours != ours and theirs != theirs)
    else:
        alike = ours == theirs and type(ours) is type(theirs)
    return [] if alike else [(place, ours, theirs)]


def contents(warehouse):
    """The types and sorted rows of all that a release holds, and what its tables learned."""
    with open_release(warehouse) as release:
        tables = {address: release.table(address) for address in sorted(release.objects)}
        found = {address: [dict(rows.types), _sorted(rows)] for address, rows in tables.items()}
        return found | {table: release.learned(table) for table in release.owners("table")}


def _sorted(rows):
    def key(row):
        return repr([float(f"{value:.6g}") if isinstance(value, float) else value for value in row])

    return sorted(rows.fetch(), key=key)
