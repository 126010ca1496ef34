"""Run after run on Spark: loads, sides, entity ids, versions of files, rollbacks, and changing engines."""

import shutil

import pytest
from projects import Project, ledger
from spark_support import contents, differences, running_spark

from prepline.engines.spark.engine import SparkEngine
from prepline.sql import Sql
from prepline.warehouse.draft import ParquetStorage
from prepline.warehouse.objects import Address, Claim
from prepline.warehouse.session import Session

pytestmark = pytest.mark.spark

PLAIN = """
    keep: {releases: 1}
    engine: {spark: {storage: "lake [1]"}}
    sources: {rows: rows.csv}
    tables:
      kept:
        from: [rows]
        clean: [impute: {columns: [x], method: mean}]
        expect: {clean: [check: {where: x < 100}]}
"""
LOADS = """
    sources: {rows: rows.csv}
    tables:
      kept:
        from: [rows]
        key: [id]
        load: history
        split: {test: 0.3}
        transform: [scale: {columns: [x], method: zscore, suffix: _z}]
    cubes:
      totals: {from: kept, dimensions: {sort: [kind]}, measures: {x: sum(x)}}
"""
MATCHED = """
    sources: {rows: rows.csv}
    tables:
      kept: {from: [rows], key: [id], integrate: [match: {columns: [name, email]}]}
"""
OUTPUTS = """
    sources: {rows: rows.csv}
    tables:
      kept: {from: [rows], split: {folds: 3, group: [kind]}}
    samples:
      again: {from: kept, method: srswr, size: 9}
      whole: {from: kept, method: cluster, by: [kind], size: 2}
    summaries:
      bars: {from: kept, histogram: {column: x, method: maxdiff, buckets: 3}}
      line: {from: kept, regression: {y: x, x: [id]}}
      cells: {from: kept, loglinear: {margins: [[kind], [_fold]]}}
      lumps: {from: kept, clusters: {columns: [x, id], k: 2}}
"""


@pytest.fixture(autouse=True)
def _spark_is_running():
    running_spark()


def lines(numbers, factor=1):
    return "id,x,kind\n" + "".join(f"{n},{n * n % 17 * factor},{'abcde'[n % 5]}\n" for n in numbers)


def twins(tmp_path, pipeline):
    for engine in ("spark", "duckdb"):
        (tmp_path / engine).mkdir()
        yield Project(tmp_path / engine, pipeline)


def test_files_last_as_long_as_their_releases(tmp_path):
    project = Project(tmp_path, PLAIN)

    def load(x, **options):
        project.write("rows.csv", f"id,x\n1,{x}\n2,\n")
        return project.run(**options).status, {path.name for path in (tmp_path / "lake [1]").glob("*/*")}

    _, first = load(1)
    assert project.rows(
        "SELECT view_name FROM duckdb_views() WHERE NOT internal AND schema_name = 'main'"
    ) == [("kept",)]
    assert load(1) == ("unchanged", first)
    assert load(500) == ("blocked", first)
    assert load(2, dry_run=True) == ("passed", first)
    _, second = load(2)
    _, third = load(3)
    assert first < second
    assert second - first < third
    assert not first & third

    project.pipeline.rollback()
    assert project.pipeline.query("SELECT x FROM kept").x.tolist() == [2, 2]
    assert project.pipeline.apply("kept", project.write("new.csv", "id,x\n7,\n")).x.tolist() == [2]

    shutil.rmtree(tmp_path / "lake [1]")
    assert load(2)[0] == "published"
    load(4, engine="duckdb")
    assert load(5, engine="duckdb") == ("published", set())


def test_a_copy_of_the_project_clears_nothing_of_the_original(tmp_path):
    (tmp_path / "one").mkdir()
    original = Project(tmp_path / "one", PLAIN, rows_csv="id,x\n1,1\n")
    original.publish()
    copy = Project(shutil.copytree(tmp_path / "one", tmp_path / "two"), PLAIN)
    for x in (2, 3):
        copy.write("rows.csv", f"id,x\n1,{x}\n")
        assert copy.run(engine="duckdb").status == "published"
    assert original.rows("SELECT x FROM kept") == [(1,)]


def test_loads_and_sides_hold_from_run_to_run_and_across_engines(tmp_path):
    ours, theirs = twins(tmp_path, LOADS)
    loads = [
        ("spark", lines(range(30))),
        ("spark", lines(range(25, 40), 2)),
        ("duckdb", lines(range(38, 45))),
    ]
    for engine, text in loads:
        found = []
        for project, chosen in ((ours, engine), (theirs, "duckdb")):
            project.write("rows.csv", text)
            report = project.pipeline.run(direct=True, engine=chosen)
            queries = ["* FROM kept", "id, x, _valid_to IS NULL FROM kept_history", "* FROM totals.by_kind"]
            found.append(
                [ledger(report.tables["kept"]), [project.rows(f"SELECT {q} ORDER BY ALL") for q in queries]]
            )
        assert not differences(*found)
    assert not ours.rows("SELECT view_name FROM duckdb_views() WHERE NOT internal")


def test_both_engines_delete_the_same_rows_of_several_files(tmp_path, monkeypatch):
    monkeypatch.setattr("prepline.engines.ordering._ROWS_SORTED_AT_ONCE", 20)
    claim = Claim(tmp_path / "w.duckdb", None, "p", "p", frozenset({"table:t"}))
    # Spark cannot read the second table's files, because DuckDB stores a UUID as that.
    tables = {Address("main", "t"): "range::VARCHAR", Address("main", "u"): "uuid()"}
    for cluster, gone in ((None, None), (None, [25, 59]), (SparkEngine, [3, 41])):
        session = Session(claim, keep_releases=1, keep_runs=1)
        with session.open(parquet=ParquetStorage(tmp_path / "lake", cluster)) as draft:
            for address, value in tables.items():
                rows = draft.engine.query(f"SELECT range AS _order, {value} AS v FROM range(60)").store()
                if gone:
                    draft.patch(address, None, rows.where(Sql(f"_order IN {gone}")), ["_order"])
                else:
                    draft.write("table:t", address, rows, in_order=True)
            found = [sorted(draft.table(address).fetch()) for address in tables]
            assert found == [sorted(draft.in_duckdb(address).fetch()) for address in tables]
            session.publish(draft, draft.previous_id)
    assert [set(range(60)) - dict(rows).keys() for rows in found] == [{3, 25, 41, 59}] * 2


def test_entity_ids_hold_when_spark_takes_over(tmp_path):
    people = [f"{n},Person {n * 7919 % 1000},p{n * 31}@example.org\n" for n in range(40)]
    again = ["90,Person 919,p31@example.org\n", "91,Somebody Else,else@example.org\n"]
    found = []
    for project in twins(tmp_path, MATCHED):
        for engine, rows in (("duckdb", people), (project.folder.name, again + people[:0:-1])):
            project.write("rows.csv", "id,name,email\n" + "".join(rows))
            project.pipeline.run(direct=True, engine=engine)
            found.append(dict(project.rows("SELECT id, _entity FROM kept")))
    before, after, _, on_duckdb = found
    assert after == on_duckdb
    assert all(after[n] == before[n] for n in range(1, 40))
    assert after[90] == before[1]
    assert after[91] not in before.values()


def test_folds_samples_and_summaries_agree(tmp_path):
    projects = list(twins(tmp_path, OUTPUTS))
    for project in projects:
        project.write("rows.csv", lines(range(60)))
        project.pipeline.run(direct=True, engine=project.folder.name)
    assert not differences(*(contents(project.warehouse) for project in projects))
