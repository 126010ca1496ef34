"""Edits of the pipeline file, and rows that come back from quarantine."""

import pytest
from projects import OneTable, entries

pytestmark = pytest.mark.slow


def test_quarantined_rows_come_back_by_the_rule_the_source_or_a_correction(tmp_path):
    rule = {"check": {"where": "v < 10"}, "on_fail": "quarantine"}
    steps = [{"correct": {"path": "fixes.csv"}}]
    p = OneTable(tmp_path, load="append", key=["id"], clean=steps, expect={"clean": [rule]})
    p.write("fixes.csv", "id,column,value")
    p.write("in/a.csv", "id,v", "1,1", "2,20", "3,300").rename(gone := tmp_path / "in/gone.csv")
    p.write("in/b.csv", "id,v", "4,4", "5,500")
    assert p.run().tables["t"].quarantined == 3
    gone.unlink()
    rule["check"]["where"] = "v < 100"
    assert p.run().tables["t"].quarantined == 2
    p.add("fixes.csv", "3,v,3")
    assert p.run().tables["t"].quarantined == 1
    p.write("in/b.csv", "id,v", "4,4", "5,5")
    report = p.run()
    assert (entries(report), report.warnings) == ({"read": 5, "kept": 5}, [])
    assert p.rows() == [(1, 1), (2, 20), (3, 3), (4, 4), (5, 5)]


def test_max_quarantined_covers_the_rows_of_all_loads(tmp_path):
    rule = {"check": {"where": "v > 0"}, "on_fail": "quarantine"}
    p = OneTable(tmp_path, load="append", max_quarantined=0.25, expect={"extract": [rule]})
    p.write("in/a.csv", "id,v", "1,1", "2,2", "3,3")
    p.run()
    p.add("in/a.csv", "4,0")
    p.run()
    p.add("in/a.csv", "5,0")
    assert "2 of 5 rows" in p.run("blocked").error


def test_a_row_that_an_edit_makes_readable_keeps_its_place_among_the_files(tmp_path):
    p = OneTable(tmp_path, {"path": "in/*.csv", "types": {"v": "integer"}}, load="merge", key=["id"])
    for file, lines in {
        "c": ["1,none", "2,20", "3,30"],
        "b": ["1,11", "2,21"],
        "a": ["2,22", "3,none"],
    }.items():
        p.write(f"in/{file}.csv", "id,v", *lines)
        p.run()
    for markers in (["none"], ["none", "nothing"]):
        p.source["missing"] = markers
        assert entries(p.run()) == {"read": 7, "kept": 3, "merged": 4}
        assert p.rows() == [(1, 11), (2, 22), (3, None)]


def test_an_edit_keeps_the_rows_that_a_rewritten_file_no_longer_holds(tmp_path):
    p = OneTable(tmp_path, "export.csv", load="merge", key=["id"])
    for line in ("1,a", "2,b"):
        p.write("export.csv", "id,v", line)
        p.run()
    p.source["rename"] = {"v": "w"}
    assert entries(p.run()) == {"read": 2, "kept": 2}
    assert p.rows("*") == [(1, "a", "s"), (2, "b", "s")]


@pytest.mark.parametrize("how", [{"load": "append"}, {"load": "history", "key": ["id"]}], ids=str)
def test_a_source_may_get_other_types_columns_and_another_name(tmp_path, how):
    p = OneTable(tmp_path, split={"test": 0.5}, **how)
    gone = p.write("in/a.csv", "id,v,note", "1,1,")
    p.write("in/b.csv", "id,v,note", *(f"{n},{n},x" for n in range(2, 20)), "20,many,x")
    p.run()
    sides = p.rows("id, _split")
    gone.unlink()
    p.source.update(types={"v": "integer"}, columns=["id", "v"])
    p.run()
    p.spec["sources"], p.table["from"] = {"shop": p.source}, ["shop"]
    assert entries(p.run()) == {"read": 20, "kept": 19, "quarantined": 1}
    assert p.rows("*") == [(n, n, "shop", side) for n, side in sides[:19]]


def test_another_key_merges_all_rows_anew(tmp_path):
    p = OneTable(tmp_path, load="merge", key=["id"])
    p.write("in/a.csv", "id,v", "1,a", "1,b", ",c")
    p.write("in/b.csv", "id,v", "2,a")
    p.run()
    p.table["key"] = ["v"]
    assert entries(p.run()) == {"read": 4, "kept": 3, "merged": 1}
    assert p.rows() == [(1, "b"), (2, "a"), (None, "c")]


def test_a_table_that_is_no_longer_declared_stays_only_if_it_holds_kept_rows(tmp_path):
    p = OneTable(tmp_path)
    p.spec["tables"] |= {"kept": {"from": "s", "load": "append"}, "made": {"from": "s"}}
    p.write("in/a.csv", "id,v", "1,a")
    p.run()
    p.spec["tables"] = {"t": p.table}
    assert "kept is no longer declared" in p.run().warnings[0]
    assert p.query("SHOW TABLES") == [("kept",), ("t",)]


def test_tables_follow_the_table_that_they_are_built_from(tmp_path):
    p = OneTable(tmp_path, load="merge", key=["id"])
    p.spec["tables"] |= {
        "large": {"from": "t", "clean": [{"filter": {"where": "v > 1"}}]},
        "versions": {"from": "t", "load": "history", "key": ["id"], "deletes": True},
    }
    p.write("in/a.csv", "id,v", "1,1", "2,2")
    p.run()
    p.write("in/b.csv", "id,v", "1,5", "2,0")
    assert p.way() == "difference"
    p.run("unchanged")
    assert p.rows(table="large") == [(1, 5)]
    assert p.rows(table="versions_history") == [(1, 1), (1, 5), (2, 0), (2, 2)]


def test_append_from_a_table_that_learns_anew_doubles_nothing(tmp_path):
    p = OneTable(tmp_path, load="append", transform=[{"scale": {"columns": ["v"], "method": "minmax"}}])
    later = p.spec["tables"]["later"] = {"from": "t", "load": "append"}
    p.write("in/a.csv", "id,v", "1,0", "2,10")
    p.run()
    p.add("in/a.csv", "3,20")
    p.run()
    assert "added twice" in p.run("blocked", refit=True).error
    later["key"] = ["id"]
    p.run(refit=True)
    assert p.rows(table="later") == [(1, 0), (2, 0.5), (3, 1)]


def test_an_edit_made_while_the_source_has_no_file_counts_with_the_next_one(tmp_path):
    p = OneTable(tmp_path, load="append")
    archived = p.write("in/1.csv", "id,v", "1,a")
    p.run()
    archived.unlink()
    p.source["rename"] = {"v": "w"}
    p.run()
    p.write("in/2.csv", "id,v", "2,b")
    p.run()
    assert p.rows("*") == [(1, "a", "s"), (2, "b", "s")]
