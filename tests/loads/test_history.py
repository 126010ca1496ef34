"""Snapshots, deletes and versions."""

from projects import OneTable, entries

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
