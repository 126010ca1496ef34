import json
import subprocess
import sys

import pytest
from projects import Project, command
from support import ROOT

from prepline.cli import COMMANDS

PIPELINE = """
    sources: {s: s.csv}
    tables:
      t:
        from: s
        clean: [impute: {columns: x}]
        transform: [encode: {columns: kind}, derive: {y: x * 2}]
        expect: {transform: [check: {where: y < 100}]}
"""
ROWS = "x,kind\n1,a\n,b\n3,a\n"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, PIPELINE, s_csv=ROWS)


@pytest.mark.slow
def test_run_prints_a_summary_or_json_and_exits_by_the_outcome(project):
    assert "3 read + 0 added = 3 kept" in project.command("run", "--direct").stdout
    project.write("s.csv", ROWS + "50,a\n")
    blocked = project.command("run", "--direct", "--json")
    report = json.loads(blocked.stdout)
    assert (blocked.returncode, report["status"], report["tables"]["t"]["read"]) == (1, "blocked", 4)
    assert "y < 100" in blocked.stderr and "Traceback" not in blocked.stderr
    assert [run["status"] for run in project.records("runs")] == ["blocked", "published"]
    project.edit("impute", "imptue")
    faulty = project.command("run", "--direct")
    assert (faulty.returncode, faulty.stdout) == (2, "")
    assert "pipeline.yaml:5" in faulty.stderr


def test_a_direct_run_imports_no_prefect(project):
    code = f"""import sys; from prepline import Pipeline
Pipeline.from_file({str(project.file)!r}).run(direct=True); sys.exit("prefect" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
    assert project.warehouse.exists()


def test_query_prints_each_format_and_changes_nothing(project):
    assert "nothing has been published" in project.command("query", "FROM t").stderr
    project.publish()
    query = "-- top\nSELECT x, 'a,\"b' AS t, 'nan'::DOUBLE AS n, 9007199254740993 AS i FROM t ORDER BY x DESC LIMIT 1;"
    assert project.records("query", query) == [{"x": 3, "t": 'a,"b', "n": None, "i": 9007199254740993}]
    assert project.records("query", "FROM t WHERE false") == []
    assert project.command("query", "SELECT 'a,\"b' AS t", "--format", "csv").stdout == 't\n"a,""b"\n'
    assert project.command("query", "SELECT chr(27) AS t").stdout.split() == ["t", "----", "\\x1b"]
    assert project.command("query", "DELETE FROM t").returncode == 2
    assert json.loads(project.command("show", "t").stdout)["steps"][0]["learned"]["x"]["value"] == 2


def test_results_are_utf_8_in_any_locale(project, monkeypatch):
    project.publish()
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert "missing → 2" in project.command("explain", "t", "_row=3").stdout


def test_check_finds_all_unknown_columns_and_loads_nothing(project):
    assert project.command("check").returncode == 0
    project.edit("columns: x", "columns: xx")
    project.edit("y < 100", "kinds < 100 AND kind_rare = 0")
    result = project.command("check")
    assert result.returncode == 1
    assert (
        "pipeline.yaml:5" in result.stderr
        and "pipeline.yaml:7" in result.stderr
        and "2 errors" in result.stderr
    )
    assert sorted(path.name for path in project.folder.iterdir()) == ["pipeline.yaml", "s.csv"]


def test_every_command_is_documented():
    page = (ROOT / "docs" / "commands.md").read_text()
    assert [name for name in COMMANDS if f"`prepline {name}" not in page] == []


@pytest.mark.slow
def test_the_example_project_runs_and_is_never_overwritten(tmp_path):
    assert command("init", "--example", "--dir", tmp_path).returncode == 0
    assert command("init", "--example", "--dir", tmp_path).returncode == 2
    retail = tmp_path / "flows" / "retail.yaml"
    tables = json.loads(command("run", retail, "--direct", "--json").stdout)["tables"]
    lines = sum(len(path.read_text().splitlines()) - 1 for path in (tmp_path / "data" / "web").iterdir())
    assert (tables["customers"]["kept"], tables["sales"]["read"]) == (60, lines + 160)
    for query in (tmp_path / "warehouse").glob("*.sql"):
        assert json.loads(command("query", retail, query.read_text(), "--format", "json").stdout)
    iris = tmp_path / "flows" / "iris.yaml"
    assert command("run", iris, "--direct").returncode == 0
    query = "SELECT round(sepal_length, 4), species_virginica, species_setosa FROM iris OFFSET 100 LIMIT 1"
    assert command("query", iris, query, "--format", "csv").stdout.split()[-1] == "0.5556,0.9,0.1"
