"""Several pipelines in one warehouse: whose tables are whose, as files are named, renamed and moved."""

import json

import pandas as pd
import pytest
from projects import OneTable, command

from prepline import Pipeline
from prepline.dashboard.content import gather
from prepline.dashboard.project import Project

pytestmark = pytest.mark.slow


def project(root, folder, table, **options):
    """`<folder>/pipeline.yaml`, which loads one table into `w.duckdb` in the folder above."""
    (root / folder).mkdir()
    p = OneTable(root / folder, name="pipeline", **options)
    p.warehouse, p.spec["warehouse"], p.spec["tables"] = root / "w.duckdb", "../w.duckdb", {table: p.table}
    return p


@pytest.fixture
def shop(tmp_path):
    """Its first file is archived, so its first row exists only in the warehouse."""
    p = project(tmp_path, "shop", "t", load="append")
    first = p.write("in/1.csv", "id,v", "1,25/01/2024")
    p.run()
    first.unlink()
    p.write("in/2.csv", "id,v", "2,26/01/2024")
    p.run()
    return p


@pytest.fixture
def crm(tmp_path):
    p = project(tmp_path, "crm", "u")
    p.write("in/1.csv", "id,v", "x,007")
    return p


def goes_on_loading(p):
    """Only the stored schema tells that the new date has its day first."""
    p.write("in/3.csv", "id,v", "3,02/03/2024")
    assert p.way() == "difference"
    assert p.rows("id, month(v)") == [(1, 1), (2, 1), (3, 3)]


def rename(p, name):
    p.file = p.file.rename(p.file.with_name(name))


def run_ids(p):
    listed = [run["run_id"] for run in json.loads(command("runs", p.file, "--format", "json").stdout)]
    assert listed[::-1] == [run["id"] for run in gather(Project.read(p.file))["runs"]]
    return listed


def test_files_of_one_name_keep_their_own_tables_schemas_and_records(shop, crm):
    crm.spec["keep"] = {"runs": 2}
    theirs = [crm.run(status).run_id for status in ("published", "unchanged", "unchanged")]
    assert not shop.run("unchanged").warnings
    goes_on_loading(shop)
    assert crm.rows(table="u") == [("x", "007")]
    assert (run_ids(crm), len(run_ids(shop))) == (theirs[:0:-1], 4)
    assert [table["name"] for table in gather(Project.read(crm.file))["release"]["tables"]] == ["u"]
    assert shop.rows("name, pipeline, identity", "_prepline.objects WHERE schema_name = 'main'") == [
        ("t", "pipeline", "file:shop/pipeline.yaml"),
        ("u", "pipeline", "file:crm/pipeline.yaml"),
    ]
    assert shop.pipeline().own_file("alarm") != crm.pipeline().own_file("alarm")


def test_a_name_can_be_added_changed_and_removed(shop):
    shop.pipeline().own_file("alarm").touch()
    for name in ("retail", "a/b", None):
        shop.spec["name"] = name
        report = shop.run()
        assert report.tables["t"].details["unchanged"] and not report.warnings
        assert shop.rows("DISTINCT pipeline", "_prepline.objects") == [(name or "pipeline",)]
        assert shop.pipeline().own_file("alarm").exists()
        shop.run("unchanged")
    assert len(run_ids(shop)) == 8
    goes_on_loading(shop)


def test_a_renamed_file_inherits_and_its_old_name_is_free(shop):
    rename(shop, "orders.yaml")
    assert len(run_ids(shop)) == 2
    assert shop.run().tables["t"].details["unchanged"]
    newcomer = OneTable(shop.folder, name="pipeline")
    newcomer.spec |= {"warehouse": "../w.duckdb", "tables": {"other": newcomer.table}}
    assert newcomer.run().run_id not in run_ids(shop)
    goes_on_loading(shop)


@pytest.mark.parametrize("with_warehouse", [True, False])
def test_a_moved_project_goes_on_loading(shop, tmp_path, tmp_path_factory, with_warehouse):
    moved = tmp_path_factory.mktemp("elsewhere") / "moved"
    if with_warehouse:
        tmp_path.rename(moved)
        shop.folder, shop.warehouse = moved / "shop", moved / "w.duckdb"
    else:
        shop.folder, shop.spec["warehouse"] = shop.folder.rename(moved), str(shop.warehouse)
    shop.file = shop.folder / "pipeline.yaml"
    assert shop.run(None).ok
    goes_on_loading(shop)


def test_a_file_that_is_split_in_two_loses_no_table(shop):
    shop.spec["tables"]["u"] = {"from": "s"}
    shop.run()
    rename(shop, "first.yaml")
    tables, shop.spec["tables"] = shop.spec["tables"], {"t": shop.table}
    assert "also published table u" in shop.run().warnings[0]
    assert shop.rows("id", "u") == [(2,)]
    shop.file, shop.spec["tables"] = shop.folder / "second.yaml", {"u": tables["u"]}
    assert not shop.run().warnings
    assert shop.rows("id") == [(1,), (2,)]


def test_a_table_moves_between_live_files_as_the_message_says(shop, crm):
    crm.spec["sources"], crm.table["from"] = {"people": crm.source}, "people"
    crm.run()
    crm.spec["sources"]["s"], crm.spec["tables"]["t"] = "../shop/in/*.csv", shop.table
    error = crm.run("blocked").error
    assert "table t belongs to shop/pipeline.yaml" in error and "`name`" in error
    shop.spec["tables"] = {"rest": {"from": "s"}}
    assert "no longer declared" in shop.run().warnings[0]
    crm.run()
    shop.write("in/3.csv", "id,v", "3,02/03/2024")
    crm.run()
    assert crm.rows("id, month(v)") == [(1, 1), (2, 1), (3, 3)]
    crm.pipeline().rollback()
    assert crm.rows("id") == [(1,), (2,)]
    assert not shop.run().warnings
    shop.spec["tables"]["t"] = shop.table
    assert "crm/pipeline.yaml" in shop.run("blocked").error


def test_files_of_one_declared_name_drop_nothing_of_each_other(shop, crm):
    shop.spec["name"] = crm.spec["name"] = "retail"
    crm.spec["sources"], crm.table["from"] = {"people": crm.source}, "people"
    crm.run()
    assert "also published table u" in shop.run().warnings[0]
    assert shop.rows(table="u") == [("x", "007")]


def test_a_named_pipelines_tables_need_its_name(shop):
    shop.spec["name"] = "retail"
    shop.run()
    rename(shop, "orders.yaml")
    del shop.spec["name"]
    assert "`name: retail`" in shop.run("blocked").error
    shop.spec["name"] = "retail"
    shop.run()
    goes_on_loading(shop)


CUBE = {"dimensions": {"d": ["id"]}, "measures": {"n": "count(*)"}}


@pytest.mark.parametrize(
    ("section", "name", "declared"),
    [
        ("tables", "T", {"from": "s"}),
        ("tables", "h_history", {"from": "s"}),
        ("samples", "t", {"from": "u", "size": 1}),
        ("cubes", "c", {"from": "u", **CUBE}),
        ("cubes", "C", {"from": "u", **CUBE}),
    ],
)
def test_a_name_that_another_pipeline_has_blocks(shop, crm, section, name, declared):
    shop.spec["tables"]["h"] = {"from": "s", "load": "history", "key": "id"}
    shop.spec["cubes"] = {"c": {"from": "t", **CUBE}}
    shop.run()
    before = shop.warehouse.read_bytes()
    crm.spec.setdefault(section, {})[name] = declared
    assert "shop/pipeline.yaml" in crm.run("blocked").error
    assert shop.warehouse.read_bytes() == before


def test_kept_rows_are_not_overwritten_under_another_spelling(shop):
    shop.spec["tables"] = {"T": shop.table}
    assert "no longer declared" in shop.run("blocked").error
    assert shop.rows("id") == [(1,), (2,)]


def test_a_table_is_built_again_after_another_spelling_replaced_it(crm):
    for name in ("u", "U", "u"):
        crm.spec["tables"] = {name: crm.table}
        crm.run()
        assert crm.query("SHOW TABLES") == [(name,)]


def test_sources_of_one_name_have_a_quarantine_each(tmp_path):
    joining = [
        project(tmp_path, name, name, integrate=[{"join": {"with": "j", "using": "id"}}]) for name in "ab"
    ]
    for p in joining:
        p.spec["sources"]["j"] = {"path": "j.csv", "types": {"n": "integer"}}
        p.write("in/1.csv", "id,v", "1,a")
        p.write("j.csv", "id,n", "1,1", f"2,bad{p.folder.name}")
        p.run()
    third = project(tmp_path, "c", "j")
    third.write("in/1.csv", "id,v", "1,a")
    third.run()

    def quarantined():
        tables = third.rows("identity, name", "_prepline.objects WHERE owner = 'source:j'")
        return {identity: third.rows("_reason[-5:]", f'quarantine."{name}"') for identity, name in tables}

    before = quarantined()
    assert list(before) == ["file:a/pipeline.yaml", "file:b/pipeline.yaml"] and all(before.values())
    joining[0].write("j.csv", "id,n", "1,1")
    joining[0].run()
    assert quarantined() == {"file:b/pipeline.yaml": before["file:b/pipeline.yaml"]}


def test_pipelines_made_in_python(tmp_path):
    def run(*tables, **options):
        sources, declared = {"s": pd.DataFrame({"id": [1]})}, {table: {"from": "s"} for table in tables}
        pipeline = Pipeline(root=tmp_path, sources=sources, tables=declared, **options)
        report = pipeline.run(direct=True, raise_on_failure=False)
        return report, pipeline.query("SHOW TABLES")["name"].tolist()

    run("a")
    report, tables = run("b")
    assert tables == ["a", "b"] and "`name`" in report.warnings[0]
    assert run("a", "c", name="one")[1] == ["a", "b", "c"]
    assert run("c", name="one")[1] == ["b", "c"]
    assert "`name: one`" in run("c", name="two")[0].error
