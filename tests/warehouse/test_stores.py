"""Both stores keep the same promises, here with DuckDB as the engine. tests/spark has them with Spark."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest
from projects import OneTable

from prepline.warehouse.draft import ParquetStorage
from prepline.warehouse.objects import Address, Claim
from prepline.warehouse.session import Session

TABLE = Address("main", "t")


@pytest.fixture(params=["file", "parquet"])
def session(request, tmp_path):
    parquet = ParquetStorage(tmp_path / "rows") if request.param == "parquet" else None
    claim = Claim(tmp_path / "w.duckdb", None, "p", None, frozenset({"table:t"}))

    @contextmanager
    def opened(publish=True):
        session = Session(claim, keep_releases=1, keep_runs=9)
        with session.open(parquet=parquet) as draft:
            yield draft
            if publish:
                session.publish(draft, draft.previous_id)

    return opened


def rows(draft, *values):
    pairs = ", ".join(map(str, values))
    return draft.engine.query(f"SELECT * FROM (VALUES {pairs}) AS t (id, v)")


def test_a_patch_leaves_the_last_release_as_it_was(session):
    with session() as draft:
        draft.write("table:t", TABLE, rows(draft, (1, "a"), (2, "b")))
    with session() as draft:
        draft.patch(TABLE, rows(draft, (2, "c"), (3, "d")), rows(draft, (2, "b")), ["id"])
        assert sorted(draft.table(TABLE).fetch()) == [(1, "a"), (2, "c"), (3, "d")]
        assert sorted(draft.earlier(TABLE).fetch()) == [(1, "a"), (2, "b")]


def test_what_is_not_committed_leaves_nothing(session, tmp_path):
    with session() as draft:
        draft.write("table:t", TABLE, rows(draft, (1, "a")))
    files = set(tmp_path.glob("rows/*/*"))
    with session(publish=False) as draft:
        draft.write("table:t", TABLE, rows(draft, (2, "b")))
    assert OneTable(tmp_path).rows() == [(1, "a")]
    assert set(tmp_path.glob("rows/*/*")) == files


def test_types_that_parquet_lacks_come_back_exactly(session):
    odd = """SELECT 10000000000000000000000000000000000001::HUGEINT AS h, INTERVAL 3 MICROSECONDS AS i,
        'a'::ENUM('a', 'b') AS e, [1::UBIGINT] AS l, TIMESTAMP_S '2024-01-01' AS s"""
    with session() as draft:
        given = draft.engine.query(odd)
        stored = draft.write("table:t", TABLE, given)
        assert (stored.types, stored.fetch()) == (given.types, given.fetch())


@pytest.mark.slow
def test_a_pipeline_moves_to_parquet_files_and_back_without_spark(tmp_path):
    project = OneTable(tmp_path, load="merge", key=["id"])
    project.spec["cubes"] = {"c": {"from": "t", "dimensions": {"v": "v"}, "measures": {"n": "count(*)"}}}
    project.write("in/1.csv", "id,v", "1,a", "2,b")
    project.run()
    in_parquet = "SELECT name FROM _prepline.objects WHERE kind = 'VIEW'"
    with patch("prepline.runner.run.parquet_storage", return_value=ParquetStorage(tmp_path / "rows")):
        project.write("in/2.csv", "id,v", "2,c")
        project.run()
        project.write("in/3.csv", "id,v", "1,c", "3,d")
        assert project.way() == "difference"
    assert ("t",) in project.query(in_parquet)
    assert project.rows() == [(1, "c"), (2, "c"), (3, "d")]
    assert project.pipeline().cube("c", by="v").values.tolist() == [["c", 2], ["d", 1]]
    project.pipeline().rollback()
    assert project.rows() == [(1, "a"), (2, "c")]
    project.run()
    assert (project.query(in_parquet), project.rows()) == ([], [(1, "c"), (2, "c"), (3, "d")])
