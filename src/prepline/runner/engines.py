"""Setting a run up for its engine."""

from functools import partial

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
    from prepline.warehouse.spark_draft import SparkDraft

    storage = (
        spark.storage.expanduser() if spark.storage else Warehouse(spec.warehouse_path).folder / "parquet"
    )
    config = {key: value.get_secret_value() for key, value in spark.config.items()}
    return partial(SparkDraft, master=spark.master, config=config, storage=(spec.folder / storage).resolve())
