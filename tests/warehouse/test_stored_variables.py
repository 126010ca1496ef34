"""Warehouses of a pipeline with variables, as each format of learned values and cubes has stored them."""

import gzip
import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from projects import Project

from prepline.warehouse.folder import Warehouse

SALT = "pepper-4711"


@pytest.fixture(params=[1, 2])
def project(request, tmp_path, monkeypatch):
    monkeypatch.setenv("SALT", SALT)
    shutil.copytree(Path(__file__).with_name("variables"), tmp_path, dirs_exist_ok=True)
    project = Project(tmp_path, (tmp_path / "pipeline.yaml").read_text())
    project.warehouse.write_bytes(gzip.decompress((tmp_path / f"format_{request.param}.gz").read_bytes()))
    with closing(sqlite3.connect(tmp_path / "shops.sqlite")) as connection:
        connection.executescript("CREATE TABLE shops (shop INTEGER); INSERT INTO shops VALUES (1), (2)")
    assert project.pipeline.learned("sales")["format"] == request.param
    return project


def documents(project):
    return {(owner, title): body for owner, title, body in project.rows("FROM _prepline.documents")}


def test_it_is_read(project):
    pipeline = project.pipeline
    assert pipeline.cube("totals")["orders"].tolist() == [4]
    new = pipeline.apply("sales", pd.DataFrame({"kind": ["a"], "price": [None]}))
    assert new.loc[0, ["price", "token"]].tolist() == [10, hashlib.md5(f"{SALT}a".encode()).hexdigest()]
    assert pipeline.explain("sales", 1).rows
    assert SALT not in pipeline.sql("sales")


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.slow
def test_it_goes_on_without_learning_or_reading_again_and_loses_the_value(project, trusted):
    if trusted:
        warehouse = Warehouse(project.warehouse)
        warehouse.folder.mkdir()
        (warehouse.folder / "stamp").write_text(warehouse.stamp())
    before, sides = documents(project), project.rows("SELECT id, _split FROM sales ORDER BY id")
    # A source that is read from its start again would lose no row, but would bring this one.
    with closing(sqlite3.connect(project.folder / "shops.sqlite")) as connection:
        connection.executescript("INSERT INTO shops VALUES (0)")
    project.publish()
    project.write("orders_2.csv", "id,kind,price\n5,a,500\n6,a,500\n7,a,500\n8,b,\n")
    report = project.publish()

    assert report.tables["sales"].details["new_rows"] == 4
    assert project.rows("SELECT price FROM sales WHERE id IN (4, 8)") == [(10,), (10,)]
    assert project.rows("SELECT id, _split FROM sales WHERE id <= 4 ORDER BY id") == sides
    assert project.rows("SELECT shop FROM stores ORDER BY shop") == [(1,), (2,)]
    stored = str(documents(project))
    assert SALT not in stored
    for table in ("sales", "stores", "late"):
        memory = json.loads(before[f"table:{table}", "memory"])
        origins = memory["load"].get("origins", {}).values()
        digests = [
            memory["definition"],
            memory["split"],
            *(o[k] for o in origins for k in ("options", "place")),
        ]
        assert not [digest for digest in digests if digest and "." not in digest and digest in stored]
