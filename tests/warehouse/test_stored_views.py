"""Version 0.1 published a large table as a view of formulas. The archive has two such releases of small tables.

The first files of both sources were deleted afterwards, so their rows are only in the warehouse.
"""

import tarfile
from pathlib import Path

import pytest
from projects import Project

from prepline.warehouse.folder import Warehouse

FIRST = [(1, 4, True), (2, 8, False), (3, 6, True)]
SECOND = [(1, 4, True), (2, 10, False), (3, 6, True), (4, 6, False)]


@pytest.fixture
def project(tmp_path):
    with tarfile.open(Path(__file__).with_name("views_0_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    project = Project(tmp_path, (tmp_path / "pipeline.yaml").read_text())
    # Unpacking changes the stamp, which by itself would have every table rebuilt.
    warehouse = Warehouse(project.warehouse)
    (warehouse.folder / "stamp").write_text(warehouse.stamp())
    assert views(project) == ["halves", "sales", "sales/tracked", "stock"]
    return project


def views(project):
    return [
        name for (name,) in project.rows("SELECT name FROM _prepline.objects WHERE kind = 'VIEW' ORDER BY 1")
    ]


def sales(project):
    return project.rows("SELECT id, twice, is_tea FROM sales ORDER BY id")


def contents(project):
    tables = ("sales", "halves", "stock")
    return [(project.rows(f"DESCRIBE {t}"), project.rows(f"FROM {t} ORDER BY ALL")) for t in tables]


@pytest.mark.slow
def test_every_command_reads_the_views(project):
    project.write("new.csv", "id,item,price\n9,tea,\n")
    assert project.records("query", "SELECT sum(twice) AS total FROM sales") == [{"total": 26}]
    assert project.records("cube", "totals") == [{"revenue": 26}]
    assert project.records("cube", "totals", "--where", "id = 2") == [{"revenue": 10}]
    assert project.records("apply", "sales", "new.csv")[0]["twice"] == 6
    assert len(project.records("runs")) == 2
    for arguments in (
        ["check"],
        ["show", "sales"],
        ["show", "sales", "--sql"],
        ["explain", "sales", 3],
        ["explain", "halves", "id=3"],
        ["export", "sales", "--out", "sales.csv"],
        ["dashboard", "--out", "page.html"],
    ):
        result = project.command(*arguments)
        assert result.returncode == 0, result.stderr
    assert len((project.folder / "sales.csv").read_text().splitlines()) == 5


@pytest.mark.slow
def test_the_next_run_makes_tables_with_the_same_rows(project):
    before = contents(project)
    assert [project.publish().status for _ in range(2)] == ["published", "unchanged"]
    assert (views(project), contents(project)) == ([], before)
    assert not project.rows("FROM duckdb_tables() WHERE table_name LIKE '%/stored'")
    assert not project.rows("FROM _prepline.documents WHERE title = 'formulas' OR title LIKE '%view %'")
    project.write("sales/3.csv", "id,item,price\n5,tea,\n")
    assert project.publish().tables["sales"].details["way"] == "difference"
    assert sales(project) == [*SECOND, (5, 6, True)]


@pytest.mark.slow
def test_rollbacks_lead_to_views_and_back(project):
    project.pipeline.rollback()
    assert (sales(project), len(views(project))) == (FIRST, 4)
    project.publish()
    assert (sales(project), views(project)) == (SECOND, [])
    project.pipeline.rollback()
    assert (sales(project), len(views(project))) == (FIRST, 4)
    project.pipeline.rollback(undo=True)
    assert (sales(project), views(project)) == (SECOND, [])
