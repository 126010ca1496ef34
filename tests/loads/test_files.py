"""Files are known by their content."""

import shutil

import pytest
from projects import OneTable, entries

BOTH = pytest.mark.parametrize("how", [{"load": "append"}, {"load": "merge", "key": ["id"]}], ids=str)


@BOTH
def test_renamed_copied_grown_and_gone_files_add_each_row_once(tmp_path, how):
    p = OneTable(tmp_path, **how)
    first = p.write("in/a.csv", "id,v", "1,a", "2,b")
    p.run()
    p.run("unchanged")
    renamed = first.rename(tmp_path / "in/b.csv")
    p.run("unchanged")
    shutil.copy(renamed, tmp_path / "in/a copy.csv")
    assert "a copy.csv" in p.run("unchanged").warnings[0]
    assert not p.run("unchanged").warnings
    p.add("in/b.csv", "3,c")
    assert p.way() == "difference"
    shutil.rmtree(tmp_path / "in")
    p.run("unchanged")
    p.write("in/restored.csv", "id,v", "1,a", "2,b")
    p.write("in/c.csv", "id,v", "4,d")
    assert entries(p.run()) == {"read": 4, "kept": 4}
    assert p.rows() == [(1, "a"), (2, "b"), (3, "c"), (4, "d")]


@BOTH
def test_a_file_that_holds_all_of_another_adds_only_the_rest(tmp_path, how):
    p = OneTable(tmp_path, **how)
    p.write("in/monday.csv", "id,v", "1,a")
    p.write("in/tuesday.csv", "id,v", "1,a", "2,b")
    p.run()
    p.write("in/wednesday.csv", "id,v", "1,a", "2,b", "3,c")
    assert entries(p.run()) == {"read": 3, "kept": 3}


def test_a_rotated_log_is_followed(tmp_path):
    p = OneTable(tmp_path, load="append")
    log = p.write("in/log.csv", "id,v", "1,a", "1,a")
    p.run()
    p.add("in/log.csv", "1,a", "2,b")
    log.rename(tmp_path / "in/log.1.csv")
    p.write("in/log.csv", "id,v", "2,b")
    p.run()
    assert p.rows() == [(1, "a")] * 3 + [(2, "b")] * 2


def test_append_blocks_on_a_file_rewritten_in_part_until_it_is_merged(tmp_path):
    p = OneTable(tmp_path, load="append")
    p.write("in/a.csv", "id,v", "1,a", "2,b").rename(tmp_path / "in/old.csv")
    p.run()
    (tmp_path / "in/old.csv").rename(tmp_path / "in/a.csv")
    p.run("unchanged")
    p.write("in/a.csv", "id,v", "1,a", "2,changed")
    error = p.run("blocked").error
    assert "in/a.csv" in error
    assert "load: merge" in error
    assert p.rows() == [(1, "a"), (2, "b")]
    p.table.update(load="merge", key=["id"])
    assert entries(p.run()) == {"read": 3, "kept": 2, "merged": 1}
    assert p.rows() == [(1, "a"), (2, "changed")]
    p.table.update(load="append")
    assert "load: replace" in p.run("blocked").error


def test_a_file_rewritten_wholly_is_a_new_file(tmp_path):
    p = OneTable(tmp_path, "export.csv", load="append")
    for lines in (["1,a", "2,b"], ["3,c"], [], ["4,d"], ["1,a", "2,b"]):
        p.write("export.csv", "id,v", *lines)
        assert p.run(None).ok
    assert p.rows() == [(1, "a"), (2, "b"), (3, "c"), (4, "d")]


def test_rows_put_in_the_middle_or_after_an_open_line_are_added(tmp_path):
    p = OneTable(tmp_path, "a.csv", load="append")
    (tmp_path / "a.csv").write_text("id,v\n1,a")
    p.run()
    p.add("a.csv", "", "2,b")
    p.run()
    p.write("a.csv", "id,v", "3,c", "2,b", "2,b", "1,a")
    p.run()
    p.add("a.csv", "4,d")
    p.run()
    assert p.rows() == [(1, "a"), (2, "b"), (2, "b"), (3, "c"), (4, "d")]


def test_an_older_file_that_changes_does_not_bring_back_its_outdated_rows(tmp_path):
    p = OneTable(tmp_path, load="merge", key=["id"])
    old = p.write("in/a.csv", "id,v", "1,old", "2,b")
    p.write("in/b.csv", "id,v", "1,new")
    p.run()
    p.write("in/a.csv", "id,v", "1,old", "2,changed")
    p.run()
    old.unlink()
    p.write("in/c.csv", "id,v", "3,c")
    p.run()
    p.write("in/a.csv", "id,v", "1,old", "2,changed", "4,d")
    assert entries(p.run()) == {"read": 6, "kept": 4, "merged": 2}
    assert p.rows() == [(1, "new"), (2, "changed"), (3, "c"), (4, "d")]


def test_a_fraction_and_a_new_column_widen_the_table(tmp_path):
    p = OneTable(tmp_path, load="append", transform=[{"derive": {"twice": "qty * 2"}}])
    p.write("in/a.csv", "id,qty", "1,3")
    p.run()
    p.write("in/b.csv", "id,qty,note", "2,2.6,new")
    p.run()
    p.write("in/c.csv", "qty,id", "4,3", "many,4")
    assert entries(p.run()) == {"read": 4, "kept": 3, "quarantined": 1}
    assert p.rows("id, qty, twice, note") == [(1, 3, 6, None), (2, 2.6, 5.2, "new"), (3, 4, 8, None)]


@pytest.mark.parametrize("how", [{}, {"load": "merge", "key": ["id"], "deletes": True}], ids=str)
def test_a_source_that_holds_only_its_header_now_blocks(tmp_path, how):
    p = OneTable(tmp_path, "a.csv", **how)
    p.write("a.csv", "id,v", "1,a")
    p.run()
    p.write("a.csv", "id,v")
    assert "allow_empty" in p.run("blocked").error
    assert p.rows() == [(1, "a")]
    p.table["allow_empty"] = True
    p.run()
    assert p.rows() == []


def test_a_key_with_a_missing_part_is_quarantined_once(tmp_path):
    p = OneTable(tmp_path, "a.csv", load="merge", key=["id", "v"])
    p.write("a.csv", "id,v", "1,a", "2,")
    p.run()
    p.add("a.csv", "3,c")
    p.run()
    p.write("a.csv", "id,v", "4,d", "2,")
    assert entries(p.run()) == {"read": 4, "kept": 3, "quarantined": 1}
    assert p.rows(table="quarantine.t") == [(2, None)]
