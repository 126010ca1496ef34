"""What a release stored opens in every later one. Each format's files are kept as they were written."""

import gzip
import shutil
from pathlib import Path

import pandas as pd
import pytest

from prepline import Pipeline
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.records import RunLog


def test_format_1_is_read_and_loaded_into(tmp_path):
    shutil.copytree(Path(__file__).with_name("format_1"), tmp_path, dirs_exist_ok=True)
    pipeline = Pipeline.from_file(tmp_path / "pipeline.yaml")
    pipeline.warehouse_path.write_bytes(gzip.decompress((tmp_path / "warehouse.gz").read_bytes()))
    log = RunLog(Warehouse(pipeline.warehouse_path))
    log.folder.mkdir(parents=True)
    shutil.move(next(tmp_path.glob("*.json")), log.folder)

    assert [record.tables["sales"].kept for record in log.newest_first()] == [10]
    assert pipeline.cube("totals", by="kind")["orders"].tolist() == [5, 5]
    assert pipeline.apply("sales", pd.DataFrame({"price": [50.0]}))["price_scaled"].tolist() == [0.5]

    (tmp_path / "orders_2.csv").write_text("id,kind,price\n1,b,\n")
    pipeline.run(direct=True)
    sales = pipeline.table("sales").set_index("id").sort_index()
    assert sales.index[sales["_split"] == "test"].tolist() == [5, 8, 10]
    assert sales["price"][1] == pytest.approx(290 / 6)
    assert len(pipeline.table("sales_history")) == 11
