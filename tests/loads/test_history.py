"""Snapshots, deletes and versions."""

import duckdb
import pytest
from projects import OneTable, entries

pytestmark = pytest.mark.slow

OPEN = "id, v, _valid_to IS NULL"


def test_a_key_that_leaves_is_closed_once_and_may_return(tmp_path):
    p = OneTable(tmp_path, "a.csv", load="history", key=["id"], deletes=True)
    for keys, status in [("pq", "published"), ("p", "published"), ("p", "unchanged"), ("pq", "published")]:
        p.write("a.csv", "id,v", *(f"{key},1" for key in keys))
        p.run(status)
        assert p.rows("id") == [(key,) for key in keys]
    assert p.rows(OPEN, "t_history") == [("p", 1, True), ("q", 1, False), ("q", 1, True)]
    assert p.query("SELECT max(_valid_to) < max(_valid_from) FROM t_history") == [(True,)]


def test_a_row_that_cannot_be_read_is_no_deletion(tmp_path):
    p = OneTable(tmp_path, "a.csv", load="history", key=["id"], deletes=True)
    p.write("a.csv", "id,v", "1,10", "2,20", "3,30")
    p.run()
    p.write("a.csv", "id,v", "1,10", "2,twenty")
    assert entries(p.run()) == {"read": 3, "kept": 2, "quarantined": 1}
    assert p.rows(OPEN, "t_history") == [(1, 10, True), (2, 20, True), (3, 30, False)]


def test_the_open_version_is_the_tables_row_when_an_older_one_comes_late(tmp_path):
    p = OneTable(tmp_path, {"path": "in/*.csv", "cursor": "n"}, load="history", key=["id"])
    p.write("in/a.csv", "id,v,n", "1,newer,5")
    p.run()
    p.write("in/b.csv", "id,v,n", "1,older,4")
    p.run()
    assert p.rows() == [(1, "newer")]
    assert p.rows(OPEN, "t_history") == [(1, "newer", True), (1, "older", False)]


def test_edits_and_repeats_make_no_versions(tmp_path):
    p = OneTable(tmp_path, load="merge", key=["id"])
    p.write("in/a.csv", "id,v", "1,a", "2,b")
    p.run()
    p.table["load"] = "history"
    p.run()
    p.write("in/b.csv", "id,v", "2,b", "1,c")
    p.run()
    p.source["rename"] = {"v": "w"}
    p.table["transform"] = [{"derive": {"v": "upper(w)"}}]
    p.run()
    assert p.rows(OPEN, "t_history") == [(1, "A", False), (1, "C", True), (2, "B", True)]
    p.table["load"] = "replace"
    p.table["key"] = []
    p.run()
    assert len(p.rows(OPEN, "t_history")) == 3


def test_old_versions_neither_block_a_join_nor_hold_a_type_back(tmp_path):
    join = {"join": {"with": "names", "using": ["v"], "unmatched": "block"}}
    p = OneTable(tmp_path, "a.csv", load="history", key=["id"], deletes=True, integrate=[join])
    p.spec["sources"]["names"] = "names.csv"
    for v, n in [("x", "many"), ("y", "1"), ("z", "2")]:
        p.write("a.csv", "id,v,n", f"1,{v},{n}")
        p.write("names.csv", "v,name", f"{v},{v.upper()}")
        p.run()
    p.source["types"] = {"n": "integer"}
    p.run()
    assert p.rows("n, name") == [(2, "Z")]
    assert p.rows("n, name", "t_history") == [(1, None), (2, "Z")]


def test_deletes_can_be_switched_on_and_off(tmp_path):
    p = OneTable(tmp_path, load="merge", key=["id"])
    gone = p.write("in/a.csv", "id,v", "1,a")
    p.write("in/b.csv", "id,v", "2,b", ",keyless")
    p.run()
    gone.unlink()
    p.table["deletes"] = True
    assert entries(p.run()) == {"read": 2, "kept": 1, "quarantined": 1}
    p.table.update(deletes=False, load="append", key=[])
    assert entries(p.run()) == {"read": 2, "kept": 2}


def times(p):
    """Each version's value and start, once it is sure that they follow each other and that none is empty."""
    faulty = "_valid_to <= _valid_from OR _valid_to > lead(_valid_from) OVER (PARTITION BY id ORDER BY _valid_from)"
    assert p.query(f"SELECT id FROM t_history QUALIFY {faulty}") == []
    return p.query(
        "SELECT v, strftime(_valid_from, '%Y-%m-%d %H:%M:%S.%f') FROM t_history ORDER BY id, _valid_from"
    )


def test_one_load_of_three_days_has_all_three_versions(tmp_path):
    p = OneTable(tmp_path, load="history", key=["id"])
    for day, status in enumerate(["open", "closed", "closed", "open"]):
        p.write(f"in/{day}.csv", "id,v", f"1,{status}")
    p.run()
    assert [v for v, _ in times(p)] == ["open", "closed", "open"]


def test_with_deletes_a_version_starts_at_its_cursor_and_a_deletion_at_the_run(tmp_path):
    p = OneTable(tmp_path, {"path": "a.csv", "cursor": "at"}, load="history", key=["id"], deletes=True)
    runs = []
    for lines in (["1,a,2024-01-01"], ["1,b,2024-02-01"], [], ["1,b,2024-02-01"]):
        p.write("a.csv", "id,v,at", *lines, "2,z,2023-01-01")
        runs.append(p.run().started_at)
    starts = ["2024-01-01 00:00:00.000000", "2024-02-01 00:00:00.000000", f"{runs[3]:%Y-%m-%d %H:%M:%S.%f}"]
    assert times(p)[:3] == list(zip("abb", starts))
    assert p.rows("max(_valid_to)", "t_history") == [(runs[2],)]


def test_a_new_column_makes_no_version_of_zero_length(tmp_path):
    p = OneTable(
        tmp_path, {"url": "sqlite:///db.sqlite", "table": "c", "cursor": "at"}, load="history", key="id"
    )
    p.sqlite(
        "CREATE TABLE c (id, v, at); INSERT INTO c VALUES (1, 'a', '2024-01-01'), (2, 'b', '2024-02-01')"
    )
    p.run()
    p.sqlite("ALTER TABLE c ADD COLUMN vip DEFAULT 0")
    p.run()
    assert times(p) == [("a", "2024-01-01 00:00:00.000000"), ("b", "2024-02-01 00:00:00.000000")]
    assert p.rows("id, vip", "t_history") == p.rows("id, vip")


def test_a_snapshot_that_is_not_read_again_is_not_taken_for_empty(tmp_path):
    join = {"join": {"with": "names", "using": ["v"]}}
    p = OneTable(tmp_path, "a.csv", load="merge", key=["id"], deletes=True, integrate=[join])
    p.spec["sources"]["names"] = "names.csv"
    p.write("a.csv", "id,v", "1,x")
    for label in ("Drink", "Beverages"):
        p.write("names.csv", "v,label", f"x,{label}")
        p.run()
    p.table["transform"] = [{"derive": {"n": "1"}}]
    p.run()
    with duckdb.connect(p.warehouse) as connection:
        connection.execute("CREATE VIEW mine AS FROM t")
    p.run()
    assert p.rows("label, n") == [("Beverages", 1)]
    p.write("a.csv", "id,v")
    assert "allow_empty" in p.run("blocked").error


def test_a_malformed_line_is_no_deletion(tmp_path):
    p = OneTable(tmp_path, "a.csv", load="merge", key=["id"], deletes=True)
    p.write("a.csv", "id,v", "1,a", "2,b", "3,c", "4,d", "25,e")
    p.run()
    p.write("a.csv", "id,v", "1,a", "25,Smith, Jones", "3,c", "4,d")
    p.run()
    assert p.rows("id") == [(1,), (3,), (4,), (25,)]
