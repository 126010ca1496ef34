"""Setting up a run or a rollback from the pipeline file: its session, store and engine."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from prepline.errors import UsageError
from prepline.spec.document import Document
from prepline.spec.engine import Spark
from prepline.spec.pipeline import Keep, PipelineSpec, claim_in
from prepline.warehouse.draft import ParquetStorage
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.session import Session


def session_for(spec: PipelineSpec) -> Session:
    return Session(spec.claim, keep_releases=spec.keep.releases, keep_runs=spec.keep.runs)


def session_of(file: Path) -> Session:
    """From the file's few settings, so that a rollback works when the rest of the file does not."""
    document = Document.read(file)
    keep = Keep.model_validate(document.values(["keep"])[0].get("keep") or {})
    return Session(claim_in(document), keep_releases=keep.releases, keep_runs=keep.runs)


def parquet_storage(spec: PipelineSpec, spark: Spark | None) -> ParquetStorage | None:
    """Spark keeps tables in Parquet files. What it cannot run is refused here, before any data is read."""
    if spark is None:
        return None
    from prepline.engines.spark.session import check_installed

    check_installed()
    _refuse_what_spark_cannot_run(spec)
    from prepline.engines.spark.engine import SparkEngine

    warehouse = Warehouse(spec.warehouse_path)
    folder = spark.storage.expanduser() if spark.storage else warehouse.folder / "parquet"
    config = {key: value.get_secret_value() for key, value in spark.config.items()}
    cluster = partial(SparkEngine, master=spark.master, config=config, scratch=warehouse.scratch)
    return ParquetStorage((spec.folder / folder).resolve(), cluster)


def _refuse_what_spark_cannot_run(spec: PipelineSpec) -> None:
    from prepline.engines.spark.limits import refuse_in_text
    from prepline.engines.spark.syntax import Untranslatable

    for name, table in spec.tables.items():
        declared = [table.model_dump()]
        for file in table.suite_files():
            # The gate reports a suite that cannot be read.
            with suppress(OSError, ValueError):
                declared.append(json.loads((spec.folder / file).read_bytes()))
        try:
            for text in _texts(declared):
                refuse_in_text(text)
        except Untranslatable as error:
            raise UsageError(f"table {name}: {error}") from None


def _texts(declared: object) -> Iterator[str]:
    if isinstance(declared, str):
        yield declared
    elif isinstance(declared, dict | list):
        for part in declared.values() if isinstance(declared, dict) else declared:
            yield from _texts(part)
