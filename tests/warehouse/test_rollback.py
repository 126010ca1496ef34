"""A rollback concerns one pipeline, and neither it nor another pipeline's run makes a hand edit last."""

import shutil
import subprocess
import sys

import duckdb
import pytest
from projects import OneTable

from prepline.errors import PreplineError

pytestmark = pytest.mark.slow


@pytest.fixture
def one(tmp_path):
    p = OneTable(tmp_path, "a.csv", load="append")
    p.write("a.csv", "id,v", "1,10")
    p.run()
    return p


@pytest.fixture
def other(tmp_path, one):
    p = OneTable(tmp_path, "b.csv", name="other", load="append")
    p.spec["tables"] = {"u": p.table}
    p.write("b.csv", "id,v", "1,x")
    p.run()
    return p


def load(p, line):
    p.add(p.source["path"], line)
    return p.run()


def edit(p, statement="UPDATE t SET v = 999", file=None):
    with duckdb.connect(file or p.warehouse) as connection:
        connection.execute(statement)


def kept(p):
    return sorted((p.folder / "w.duckdb.prepline" / "releases").iterdir())


def test_a_rollback_takes_back_only_that_pipelines_last_change(one, other):
    other.spec["keep"] = {"releases": 1}
    load(one, "2,20")
    for number in range(2, 6):
        load(other, f"{number},x")
    one.pipeline().rollback()
    assert (one.rows(), len(one.rows(table="u")), len(kept(one))) == ([(1, 10)], 5, 3)
    other.run("unchanged")
    load(other, "6,x")
    with pytest.raises(PreplineError, match="nothing to undo"):
        other.pipeline().rollback(undo=True)
    one.pipeline().rollback(undo=True)
    assert (one.rows(), len(one.rows(table="u"))) == ([(1, 10), (2, 20)], 6)
    one.run("unchanged")


def test_a_pipeline_has_no_release_before_its_first(one, other):
    with pytest.raises(PreplineError, match="no release before"):
        other.pipeline().rollback()
    with pytest.raises(PreplineError, match=r"no table of other\.yaml"):
        other.pipeline().rollback(to=kept(one)[0].stem)


def test_a_rollback_reaches_over_a_change_of_name_and_restores_the_schema(one):
    one.write("a.csv", "id,v", "1,10", "2,2.5")
    one.run()
    one.spec |= {"name": "retail", "keep": {"releases": 1}}
    one.run()
    one.pipeline().rollback()
    assert one.rows("DISTINCT identity", "_prepline.objects") == [("name:retail",)]
    one.write("a.csv", "id,v", "1,10", "2,20")
    one.run()
    assert one.rows("v, typeof(v)") == [(10, "BIGINT"), (20, "BIGINT")]


@pytest.mark.parametrize("where", ["warehouse", "kept release"])
def test_a_hand_edit_does_not_outlast_a_rollback(one, where):
    if where == "warehouse":
        edit(one)
    load(one, "2,20")
    if where == "kept release":
        edit(one, file=kept(one)[0])
    one.pipeline().rollback()
    one.run()
    assert one.rows() == [(1, 10), (2, 20)]
    one.run("unchanged")


@pytest.mark.parametrize("statement", ["UPDATE t SET v = 999", "DROP TABLE t"])
@pytest.mark.parametrize("action", ["run", "rollback"])
def test_a_hand_edit_does_not_outlast_another_pipelines_release(one, other, statement, action):
    load(other, "2,x")
    edit(one, statement)
    other.run() if action == "run" else other.pipeline().rollback()
    one.run()
    assert one.rows() == [(1, 10)]


def test_a_release_that_inherited_a_hand_edit_is_not_trusted_either(one, other):
    edit(one)
    other.run()
    one.run()
    one.pipeline().rollback()
    one.run()
    assert one.rows() == [(1, 10)]


def test_a_hand_edit_does_not_outlast_a_run_without_that_table(one):
    edit(one)
    one.spec["tables"] = {"u": {"from": "s"}}
    one.run()
    one.run("unchanged")
    one.spec["tables"]["t"] = one.table
    one.run()
    assert one.rows() == [(1, 10)]


@pytest.mark.parametrize("dead_writer", [False, True])
def test_a_kept_release_copied_over_the_file_goes_on_loading(one, dead_writer):
    load(one, "2,20")
    load(one, "3,30")
    one.run("unchanged")
    if dead_writer:
        script = f"import duckdb, os; c = duckdb.connect({str(one.warehouse)!r}); c.sql('DELETE FROM t'); os._exit(0)"
        subprocess.run([sys.executable, "-c", script], check=True)
    shutil.copy2(kept(one)[0], one.warehouse)
    load(one, "4,40")
    assert one.rows("id") == [(1,), (2,), (3,), (4,)]
    one.pipeline().rollback()
    assert one.rows() == [(1, 10)]
