"""What a release stored opens in every later one. Each format's files are kept as they were written."""

import gzip
import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from projects import command

from prepline import Pipeline
from prepline.dashboard.content import gather
from prepline.dashboard.project import Project
from prepline.errors import Blocked
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.records import RunLog

pytestmark = pytest.mark.slow


def test_format_1_is_read_and_loaded_into(tmp_path):
    shutil.copytree(Path(__file__).with_name("format_1"), tmp_path, dirs_exist_ok=True)
    pipeline = Pipeline.from_file(tmp_path / "pipeline.yaml")
    pipeline.warehouse_path.write_bytes(gzip.decompress((tmp_path / "warehouse.gz").read_bytes()))
    log = RunLog(Warehouse(pipeline.warehouse_path))
    log.folder.mkdir(parents=True)
    shutil.move(next(tmp_path.glob("*.json")), log.folder)

    assert [record.tables["sales"].kept for record in log.read(log.ids())] == [10]
    assert pipeline.cube("totals", by="kind")["orders"].tolist() == [5, 5]
    assert pipeline.apply("sales", pd.DataFrame({"price": [50.0]}))["price_scaled"].tolist() == [0.5]

    (tmp_path / "orders_2.csv").write_text("id,kind,price\n1,b,\n")
    pipeline.run(direct=True)
    sales = pipeline.table("sales").set_index("id").sort_index()
    assert sales.index[sales["_split"] == "test"].tolist() == [5, 8, 10]
    assert sales["price"][1] == pytest.approx(290 / 6)
    assert len(pipeline.table("sales_history")) == 11


@pytest.fixture
def shared(tmp_path):
    """Format 1, written in another folder by `rates.yaml` and two files called `pipeline.yaml`.

    `shop` and `crm` have each loaded two files, and archived the first. `rates` went from 1 to 2.
    """
    with tarfile.open(Path(__file__).with_name("format_1_shared.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    files = {"shop": "shop/pipeline.yaml", "crm": "crm/pipeline.yaml", "rates": "rates.yaml"}
    return {name: Pipeline.from_file(tmp_path / file) for name, file in files.items()}


def contents(pipeline):
    columns = {"shop": "month(day)", "crm": "code", "rates": "rate"}
    return [
        pipeline.query(f"SELECT {x} AS x FROM {t} ORDER BY ALL")["x"].tolist() for t, x in columns.items()
    ]


def stored_format(pipeline):
    return pipeline.query("SELECT format FROM _prepline.release")["format"][0]


@pytest.mark.parametrize("order", [("shop", "crm", "rates"), ("rates", "crm", "shop")])
def test_pipelines_that_share_a_format_1_warehouse_go_on_loading(shared, tmp_path, order):
    for name in order:
        shared[name].run(direct=True)
    assert (stored_format(shared["shop"]), contents(shared["shop"])) == (2, [[1, 1], ["007", "008"], [2]])
    (tmp_path / "shop/in/shop3.csv").write_text("id,day\n3,02/03/2024\n")
    (tmp_path / "crm/in/crm3.csv").write_text("id,code\n3,900\n")
    assert [shared[name].run(direct=True).warnings for name in order] == [[], [], []]
    assert contents(shared["shop"]) == [[1, 1, 3], ["007", "008", "900"], [2]]


def test_a_rollback_of_format_1_concerns_one_pipeline(shared):
    shared["rates"].rollback()
    assert contents(shared["shop"]) == [[1, 1], ["007", "008"], [1]]
    shared["crm"].rollback()
    assert contents(shared["shop"]) == [[1, 1], ["007"], [1]]
    shared["rates"].rollback(undo=True)
    shared["crm"].run(direct=True)
    assert contents(shared["shop"]) == [[1, 1], ["007", "008"], [2]]


def test_a_rollback_crosses_the_formats_in_both_directions(shared, tmp_path):
    shop = shared["shop"]
    (tmp_path / "shop/in/shop3.csv").write_text("id,day\n3,02/03/2024\n")
    shop.run(direct=True)
    shop.rollback()
    assert (stored_format(shop), contents(shop)) == (2, [[1, 1], ["007", "008"], [2]])
    shop.rollback(undo=True)
    assert contents(shop)[0] == [1, 1, 3]
    shop.rollback()
    shop.run(direct=True)
    assert contents(shop) == [[1, 1, 3], ["007", "008"], [2]]


def test_format_1_opens_for_the_commands_that_read(shared):
    file = shared["rates"].file
    assert len(json.loads(command("runs", file, "--format", "json").stdout)) == 2
    assert command("check", file).returncode == 0
    content = gather(Project.read(file))
    assert (len(content["runs"]), [table["name"] for table in content["release"]["tables"]]) == (2, ["rates"])
    assert stored_format(shared["rates"]) == 1


def test_a_file_renamed_since_format_1_is_told_its_name(shared, tmp_path):
    file = shared["rates"].file.rename(tmp_path / "fx.yaml")
    with pytest.raises(Blocked, match="`name: rates`"):
        Pipeline.from_file(file).run(direct=True)
    file.write_text(f"name: rates\n{file.read_text()}")
    assert Pipeline.from_file(file).run(direct=True).ok


@pytest.mark.parametrize("number", [1, 2])
def test_a_moved_project_goes_on_loading_with_nothing_lost_or_doubled(tmp_path, number):
    """Three nights: an archived file, a longer export and its copy, a cut line, a price that came back, equal
    partitions and a new column. Format 1 has skipped the last price and the second partition.
    """
    with tarfile.open(Path(__file__).with_name(f"format_{number}_loads.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    pipeline = Pipeline.from_file(tmp_path / "pipeline.yaml")

    def rows(query):
        return list(pipeline.query(query).itertuples(index=False, name=None))

    assert stored_format(pipeline) == number
    with (tmp_path / "sales/3.csv").open("a") as file:
        file.write("5\n")
    (tmp_path / "sales/4.csv").write_text("item,qty\nbread,3\n")
    assert [pipeline.run(direct=True).status for _ in range(2)] == ["published", "unchanged"]
    sales = [("bread", 3), ("cake", 1), ("coffee", 1), ("soup", 125), ("tea", 2)]
    assert rows("SELECT item, qty FROM sales ORDER BY ALL") == sales
    assert rows("SELECT day FROM stock ORDER BY ALL") == [(1,), (2,)]
    lasting = "WHERE coalesce(_valid_from < _valid_to, TRUE) ORDER BY _valid_from"
    assert rows(f"SELECT price FROM prices_history {lasting}") == [(9,), (10,), (12,), (9,), (10,)]
    assert rows("SELECT id, vip FROM customers_history") == [(1, 0)]
    assert rows("SELECT count(DISTINCT _version_id) = count(*) FROM prices_history") == [(True,)]
