"""Setting a run up for its engine."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from prepline.errors import UsageError
from prepline.spec.engine import Spark
from prepline.spec.pipeline import PipelineSpec
from prepline.warehouse.draft import Draft
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.session import DraftMaker


def draft_maker(spec: PipelineSpec, spark: Spark | None) -> DraftMaker:
    """Refuses what the engine cannot do, before any data is read."""
    if spark is None:
        return Draft
    from prepline.engines.spark.session import check_installed

    check_installed()
    _refuse_what_spark_cannot_run(spec)
    from prepline.warehouse.spark_draft import SparkDraft

    storage = (
        spark.storage.expanduser() if spark.storage else Warehouse(spec.warehouse_path).folder / "parquet"
    )
    config = {key: value.get_secret_value() for key, value in spark.config.items()}
    return partial(SparkDraft, master=spark.master, config=config, storage=(spec.folder / storage).resolve())


def _refuse_what_spark_cannot_run(spec: PipelineSpec) -> None:
    from prepline.engines.spark.limits import refuse_in_text
    from prepline.engines.spark.syntax import Untranslatable

    for name, table in spec.tables.items():
        declared = [table.model_dump()]
        for file in table.suite_files():
            # The gate has its own words for a suite that cannot be read.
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
