"""Large tables are flagged in place and looked up lazily. They must hold the same rows as small ones."""

import random
from contextlib import contextmanager
from unittest.mock import patch

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import OneTable, ledger

from prepline.engines.flags import ROWID, can_flag, without_flagged
from prepline.sql import name, sql


@contextmanager
def as_if_large():
    with patch("prepline.engines.duck.ROWS_WORTH_FLAGGING", 0):
        yield


def orders(project, file, ids, seed=0):
    draw = random.Random(seed)
    lines = [
        f"{i},k{i},{draw.randint(1, 6)},{draw.choice(['a', 'A', 'b', ''])},{draw.choice(['', 1.5, 2.25, 90])},"
        f"2024-0{draw.randint(1, 9)}-01,{i % 2}"
        for i in ids
    ]
    project.write(file, "id,code,shop,kind,v,day,y", *lines)


def shop(folder, **table):
    project = OneTable(folder, **{"key": ["id"], "target": "y", **table})
    project.spec["sources"]["shops"] = "shops.csv"
    project.write("shops.csv", "shop,size", *(f"{n},{n * 10}" for n in range(1, 6)))
    return project


def kind_of(project, table="t"):
    listed = f"SELECT table_type FROM information_schema.tables WHERE (table_schema, table_name) = ('main', '{table}')"
    return project.query(listed)[0][0]


STEPS = {
    "integrate": [{"dedupe": {"by": "id"}}, {"join": {"with": "shops", "using": "shop"}}],
    "clean": [
        {"tidy_text": {"columns": "kind", "case": "lower"}},
        {"impute": {"columns": ["v", "kind"], "method": "mode"}},
    ],
    "transform": [
        {"derive": {"twice": "v * 2", "year": "year(day)", "area": "size * twice"}},
        {"scale": {"columns": "twice", "method": "zscore", "suffix": "_z"}},
        {"encode": {"columns": "kind", "method": "onehot", "suffix": "_is"}},
    ],
}
SPLITS = [
    None,
    {"test": 0.3},
    {"folds": 5},
    {"test": 0.4, "group": "shop"},
    {"test_where": "day > '2024-06-15'"},
]


@settings(max_examples=8)
@given(
    ids=st.lists(st.integers(0, 150), min_size=60, max_size=120, unique=True),
    split=st.sampled_from(SPLITS),
    key=st.sampled_from(["id", "code"]),
    how=st.sampled_from(["left", "inner"]),
    sift=st.booleans(),
)
@pytest.mark.slow
def test_a_large_table_has_the_rows_of_a_small_one(tmp_path_factory, ids, split, key, how, sift):
    def published():
        joined = {"join": {"with": "shops", "using": "shop", "how": how}}
        project = shop(
            tmp_path_factory.mktemp("p"), **{**STEPS, "integrate": [STEPS["integrate"][0], joined]}
        )
        project.table |= {"key": [key], "split": split}
        if sift:
            project.table["expect"] = {
                "integrate": [{"check": {"where": "id % 7 > 0", "on_fail": "quarantine"}}]
            }
        project.spec["tables"]["next"] = {"from": ["t"], "transform": [{"derive": {"half": "twice / 2"}}]}
        orders(project, "in/a.csv", [*ids, *ids[::3]])
        report = project.run().tables["t"]
        counts = [step.counts for stage in report.stages for step in stage.steps]
        tables = [project.rows("*", table) for table in ("t", "next", "quarantine.t")]
        return kind_of(project), (ledger(report), counts, project.query("DESCRIBE t"), tables)

    kind, small = published()
    with as_if_large():
        large_kind, large = published()
    assert (kind, large_kind) == ("BASE TABLE", "BASE TABLE")
    assert large == small


def test_what_a_step_dropped_is_nowhere_in_the_file(tmp_path):
    project = shop(tmp_path, transform=[{"derive": {"twice": "v * 2"}}, {"drop": {"columns": "v"}}])
    orders(project, "in/a.csv", range(40))
    with as_if_large():
        project.run()
    holders = "SELECT column_name, table_name FROM duckdb_columns() WHERE column_name IN ('v', 'twice')"
    assert project.query(f"{holders} AND schema_name <> 'quarantine'") == [("twice", "t")]


def test_an_expression_that_fails_on_a_value_fails_the_run(tmp_path):
    project = shop(tmp_path, transform=[{"derive": {"huge": "id * 4611686018427387904"}}])
    orders(project, "in/a.csv", range(40))
    with as_if_large():
        assert "step derive" in project.run("failed").error
    assert not project.warehouse.exists()


def test_a_large_table_takes_an_update_and_an_index(tmp_path):
    project = shop(tmp_path, transform=[{"derive": {"twice": "id * 2"}}])
    orders(project, "in/a.csv", range(3))
    with as_if_large():
        project.run()
    with duckdb.connect(project.warehouse) as connection:
        connection.execute("UPDATE t SET twice = 9 WHERE id = 1; CREATE INDEX by_twice ON t (twice)")
    assert project.rows("id, twice") == [(0, 0), (1, 9), (2, 4)]


def test_a_large_table_is_patched_and_rolled_back(tmp_path):
    project = shop(tmp_path, load="merge", transform=[{"derive": {"next": "id + 1"}}])
    project.spec["sources"]["late"] = {"path": "late/*.csv"}
    project.table["from"].append("late")
    orders(project, "in/a.csv", range(3))
    orders(project, "late/a.csv", [])
    with as_if_large():
        project.run()
        orders(project, "in/b.csv", [2, 3], seed=1)
        assert project.way() == "difference"
        orders(project, "late/b.csv", [4])
        project.run()
        assert project.rows("next, _source") == [(1, "s"), (2, "s"), (3, "s"), (4, "s"), (5, "late")]
        project.pipeline().rollback()
        assert (kind_of(project), project.rows("next")) == ("BASE TABLE", [(1,), (2,), (3,), (4,)])


def test_long_text_is_stored_whole_under_a_quicker_compression(tmp_path):
    project, bodies = OneTable(tmp_path), [f"{n} {'é word ' * 300}end" for n in range(50)]
    project.write("in/a.csv", "short,body", *(f"x,{body}" for body in bodies))
    project.run()
    assert project.query("SELECT body FROM t") == [(body,) for body in bodies]
    packed = "SELECT DISTINCT column_name FROM pragma_storage_info('t') WHERE compression = 'ZSTD'"
    assert project.query(packed) == [("body",)]


def test_a_readers_collation_changes_no_value(tmp_path):
    steps = [
        {"encode": {"columns": "k", "suffix": "_is"}},
        {"derive": {"early": "k < 'B'", "g": "CASE WHEN early THEN 'A' ELSE 'a' END", "is_a": "g = 'a'"}},
    ]
    project = OneTable(tmp_path, transform=steps)
    project.write("in/a.csv", "k", "a", "A", "it's")
    with as_if_large():
        project.run()
    assert set(project.query("SET default_collation = 'nocase'; FROM t")) == set(project.query("FROM t"))


@as_if_large()
def test_flags_find_their_rows_by_a_computed_order(engine):
    rows = engine.query("SELECT range AS v FROM range(100)").store().with_columns({"_index": ROWID})
    rows = rows.with_columns({"_order": sql("CASE WHEN _index < 40 THEN _index + 60 ELSE _index - 40 END")})
    rows = rows.drop(["_index"]).with_columns({"_order": sql("{x} + 1000", x=name("_order"))})
    assert can_flag(rows)
    kept = without_flagged(rows, rows.where(sql("v % 7 > 0")))
    assert sorted(kept.select(["v"]).fetch()) == [(v,) for v in range(0, 100, 7)]


def test_a_table_that_is_sorted_in_ranges_has_each_row_once_and_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr("prepline.engines.ordering._ROWS_SORTED_AT_ONCE", 3)
    table = OneTable(
        tmp_path, "s.csv", expect={"extract": [{"check": "id % 2 = 0", "on_fail": "quarantine"}]}
    )
    table.write(
        "s.csv",
        "id,v",
        *(f"{n},x" for n in range(30, 20, -1)),
        "1,too,many",
        *(f"{n},x" for n in range(20, 0, -1)),
    )
    table.run()
    assert table.query("SELECT id FROM t") == [(n,) for n in range(30, 0, -2)]
    assert table.query("SELECT id FROM quarantine.t") == [*((n,) for n in range(29, 0, -2)), (None,)]
