"""A project with `storage`: changing stores, moves, copies, damaged files, permissions and readers."""

import shutil
import stat
import subprocess
import sys

import duckdb
import pytest
from projects import OneTable

from prepline.errors import PreplineError

pytestmark = pytest.mark.slow


def project_in(folder, storage):
    folder.mkdir(exist_ok=True)
    project = OneTable(folder, load="merge", key=["id"], description="About t")
    project.spec |= {"storage": str(storage), "keep": {"releases": 1}}
    return project


def load(project, value):
    """Replaces every row, so that the new release shares no file with the last."""
    project.write(f"in/{value}.csv", "id,v", f"1,{value}")
    return project.run()


def files_in(folder):
    return set(folder.rglob("*.parquet"))


def test_a_pipeline_changes_stores_and_reads_nothing_again(tmp_path):
    project = OneTable(
        tmp_path, load="history", key=["id"], clean=[{"impute": {"columns": ["v"], "method": "mean"}}]
    )
    project.spec["cubes"] = {"c": {"from": "t", "dimensions": {"v": "v"}, "measures": {"n": "count(*)"}}}
    project.write("in/1.csv", "id,v", "1,2", "2,4")
    project.run()
    (tmp_path / "in/1.csv").unlink()
    views = "SELECT name FROM _prepline.objects WHERE kind = 'VIEW'"

    project.spec["storage"] = "lake [1]"
    assert project.run().tables["t"].details["unchanged"]
    assert {("t",), ("t_history",)} <= set(project.query(views))
    project.write("in/2.csv", "id,v", "2,", "3,3")
    assert project.way() == "difference"
    assert project.pipeline().cube("c", by="v").values.tolist() == [[2, 1], [3, 2]]

    del project.spec["storage"]
    assert project.run().tables["t"].details["unchanged"]
    assert project.query(views) == []
    assert project.rows(table="t_history") == [(1, 2), (2, 3), (2, 4), (3, 3)]
    for rows in ([(1, 2), (2, 3), (3, 3)], [(1, 2), (2, 4)]):
        project.pipeline().rollback()
        assert ("t",) in project.query(views)
        assert project.rows() == rows


@pytest.mark.parametrize("inside", [True, False])
def test_a_moved_project_is_read_at_once_and_goes_on_clearing_up(tmp_path, inside):
    storage = "lake [1]" if inside else tmp_path / "lake"
    for value in (1, 2):
        load(project_in(tmp_path / "one", storage), value)
    before = {file.parent.name for file in files_in(tmp_path)}
    (tmp_path / "deeper").mkdir()
    moved = project_in((tmp_path / "one").rename(tmp_path / "deeper" / "two"), storage)

    assert moved.pipeline().query("SELECT v FROM t").v.tolist() == [2]
    moved.pipeline().rollback()
    assert moved.rows() == [(1, 1)]
    assert moved.query("SELECT comment FROM duckdb_views() WHERE comment <> ''") == [("About t",)]
    for value in (3, 4):
        load(moved, value)
    assert not before & {file.parent.name for file in files_in(tmp_path)}


def test_a_run_finds_a_storage_folder_that_was_moved_alone(tmp_path):
    for value in (1, 2):
        load(project_in(tmp_path, "here"), value)
    (tmp_path / "here").rename(tmp_path / "there")
    project = project_in(tmp_path, "there")
    project.spec["keep"] = {"releases": 2}
    assert project.run().tables["t"].details["unchanged"]
    assert project.rows() == [(1, 2)]
    project.pipeline().rollback()
    assert project.rows() == [(1, 1)]


@pytest.mark.parametrize("inside", [True, False])
def test_a_copy_and_its_original_remove_no_file_of_the_other(tmp_path, inside):
    storage = "lake" if inside else tmp_path / "lake"
    original = project_in(tmp_path / "one", storage)
    load(original, 1)
    originals = files_in(tmp_path)
    busy, idle = (project_in(shutil.copytree(original.folder, tmp_path / name), storage) for name in "ab")
    for value in (2, 3):
        load(busy, value)
    assert originals <= files_in(tmp_path)
    load(idle, 4)
    for value in (5, 6):
        load(original, value)
    assert not originals & files_in(tmp_path)
    idle.pipeline().rollback()
    assert [project.rows() for project in (original, busy, idle)] == [[(1, 6)], [(1, 3)], [(1, 1)]]


@pytest.mark.parametrize("cause", ["is missing", "has 10 bytes"])
def test_a_damaged_file_is_named_and_the_release_stands(tmp_path, cause):
    project = project_in(tmp_path, "lake")
    load(project, 1)
    release, contents = (
        project.warehouse.read_bytes(),
        {file: file.read_bytes() for file in files_in(tmp_path)},
    )
    for file, content in contents.items():
        file.unlink() if cause == "is missing" else file.write_bytes(content[:10])
    project.write("in/2.csv", "id,v", "2,2")
    assert f".parquet {cause}" in project.run("failed").error
    with pytest.raises(PreplineError, match=f"main.t cannot be read, because .*parquet {cause}"):
        project.pipeline().query("FROM t")
    assert project.warehouse.read_bytes() == release
    for file, content in contents.items():
        file.write_bytes(content)
    project.run()
    assert project.rows() == [(1, 1), (2, 2)]


def test_a_replaced_table_is_rebuilt_from_its_source_and_never_from_its_own_files(tmp_path):
    project = OneTable(tmp_path, "**/*.parquet")
    project.spec["storage"] = "lake"
    duckdb.sql("SELECT 1 AS id, 2 AS v").write_parquet(str(tmp_path / "in.parquet"))
    project.run()
    project.run("unchanged")
    shutil.rmtree(tmp_path / "lake")
    assert "is missing" in project.run().warnings[0]
    assert project.rows() == [(1, 2)]


def test_a_warehouse_from_a_backup_keeps_the_files_that_it_reads(tmp_path):
    project = project_in(tmp_path, "lake")
    load(project, 1)
    backup = project.warehouse.read_bytes()
    project.spec["tables"]["u"] = {"from": "s"}
    project.run()
    project.spec["tables"]["u"]["key"] = ["id"]
    project.run()
    shutil.rmtree(tmp_path / "w.duckdb.prepline" / "releases")
    project.warehouse.write_bytes(backup)
    project.run("passed", dry_run=True)
    assert project.rows() == [(1, 1)]


def test_files_have_the_permissions_of_the_warehouse(tmp_path):
    project = project_in(tmp_path, "lake")
    load(project, 1)
    project.warehouse.chmod(0o640)
    load(project, 2)
    assert {stat.S_IMODE(file.stat().st_mode) for file in files_in(tmp_path)} == {0o640}


def test_a_reader_keeps_the_files_of_a_release_that_is_no_longer_kept(tmp_path):
    project = project_in(tmp_path, "lake")
    load(project, 1)
    first = files_in(tmp_path)
    program = """if True:
        import duckdb, sys
        connection = duckdb.connect(sys.argv[1], read_only=True)
        if sys.platform == "linux":
            # Closing another handle takes DuckDB's lock away.
            open(sys.argv[1]).close()
        input("open\\n")
        print(connection.sql("SELECT v FROM t").fetchall())"""
    command = [sys.executable, "-c", program, project.warehouse]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as reader:
        reader.stdout.readline()
        for value in (2, 3):
            load(project, value)
        assert reader.communicate("\n")[0] == "[(1,)]\n"
    load(project, 4)
    assert not first & files_in(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"storage": "s3://bucket/tables"}, "Mount the bucket"),
        ({"storage": ""}, "expected a folder"),
        ({"storage": "a", "engine": {"spark": {"storage": "b"}}}, "They mean the same"),
        ({"storage": "p.yaml"}, "`storage` must be a folder"),
    ],
)
def test_a_bad_storage_is_refused(tmp_path, settings, message):
    project = OneTable(tmp_path)
    project.write("in/1.csv", "id,v", "1,1")
    project.spec |= settings
    with pytest.raises(PreplineError, match=message):
        project.pipeline().run(direct=True)


def test_export_does_not_overwrite_a_stored_file(tmp_path):
    project = project_in(tmp_path, "lake")
    load(project, 1)
    with pytest.raises(PreplineError, match="in the warehouse's own folder"):
        project.pipeline().export("t", out=min(files_in(tmp_path)))
    assert project.query("SELECT v FROM t") == [(1,)]


@pytest.mark.parametrize(
    ("value", "error"),
    [
        ("v COLLATE NOCASE", "'x' a collation"),
        ("row(1, v)", "'x' fields without names"),
        ("v COLLATE NOCASE = 'A'", None),
    ],
)
def test_a_query_gives_only_what_each_store_can_hold(tmp_path, value, error):
    project = OneTable(tmp_path, sql=f"SELECT v, {value} AS x FROM s")
    del project.table["from"]
    project.write("in/1.csv", "id,v", "1,a")
    if error:
        assert error in project.run("failed").error
    else:
        project.run()
        assert project.query("SELECT x FROM t") == [(True,)]
