"""Columns that leave a source, or that come back under another name."""

import pytest
from projects import OneTable

LOADS = [
    {"load": "append"},
    {"load": "merge", "key": "id"},
    {"load": "history", "key": "id", "deletes": True},
]


@pytest.mark.parametrize("how", LOADS, ids=str)
@pytest.mark.parametrize(("old", "new"), [("net", "amount"), ("amount", "net")])
@pytest.mark.parametrize("kind", ["files", "database"])
@pytest.mark.slow
def test_a_renamed_column_blocks_until_the_source_joins_the_names(tmp_path, how, old, new, kind):
    if kind == "files":
        p = OneTable(tmp_path, **how)
        p.write("in/1.csv", "id,amount", "1,10", "2,20")
        p.run()
        p.write("in/2.csv", "id,net", "3,30")
    else:
        p = OneTable(tmp_path, {"url": "sqlite:///db.sqlite", "table": "e", "cursor": "id"}, **how)
        p.sqlite("CREATE TABLE e (id, amount); INSERT INTO e VALUES (1, 10), (2, 20)")
        p.run()
        p.sqlite("ALTER TABLE e RENAME COLUMN amount TO net; INSERT INTO e VALUES (3, 30)")
    error = p.run("blocked").error
    assert all(word in error for word in ("'amount'", "'net'", "rename: {net: amount}", "`columns`"))
    assert p.rows("*") == [(1, 10, "s"), (2, 20, "s")]
    p.source["rename"] = {old: new}
    p.run()
    assert p.rows("*") == p.rows(f"id, {new}, _source") == [(1, 10, "s"), (2, 20, "s"), (3, 30, "s")]


def test_columns_says_that_two_columns_are_unrelated(tmp_path):
    p = OneTable(tmp_path, load="append")
    p.write("in/1.csv", "id,fax", "1,a")
    p.write("in/2.csv", "id,email", "2,b")
    assert "of in/1.csv" in p.run("blocked").error
    p.source["columns"] = ["id", "fax", "email"]
    p.run()
    assert p.rows("id, fax, email") == [(1, "a", None), (2, None, "b")]


def test_rename_joins_the_halves_of_a_column_whose_files_are_gone(tmp_path):
    p = OneTable(tmp_path, {"path": "in/*.csv", "columns": ["id", "amount", "net"]}, load="append")
    files = [p.write("in/1.csv", "id,amount", "1,10"), p.write("in/2.csv", "id,net", "2,20")]
    p.run()
    for file in files:
        file.unlink()
    p.write("in/3.csv", "id,net", "3,30")
    p.source.update(columns=None, rename={"net": "amount"})
    p.run()
    assert p.rows("*") == [(1, 10, "s"), (2, 20, "s"), (3, 30, "s")]


@pytest.mark.parametrize("deletes", [False, True])
def test_a_merge_blanks_no_value_because_its_column_left(tmp_path, deletes):
    p = OneTable(tmp_path, load="merge", key="id", deletes=deletes)
    p.write("in/1.csv", "id,v,note", "1,1,x", "2,2,")
    p.run()
    p.write("in/2.csv", "id,v", "2,20", "3,30")
    assert "'note'" in p.run().warnings[0]
    p.write("in/3.csv", "id,v", "1,10")
    error = p.run("blocked").error
    assert all(word in error for word in ("in/3.csv", "'note'", "`rename`", "`columns`"))
    p.source["columns"] = ["id", "v"]
    p.run()
    assert p.rows() == [(1, 10), (2, 20), (3, 30)]


def test_absent_json_keys_are_nulls(tmp_path):
    p = OneTable(tmp_path, "in/*.jsonl", load="merge", key="id")
    p.write("in/1.jsonl", '{"id": 1, "a": 1}')
    p.run()
    p.write("in/2.jsonl", '{"id": 1, "b": 2}')
    p.run()
    assert p.rows("id, a, b") == [(1, None, 2)]


def test_dotted_codes_in_a_key_stay_apart_across_loads(tmp_path):
    project = OneTable(tmp_path, load="merge", key="version")
    for file, row in (("in/1.csv", "1.1,4"), ("in/2.csv", "1.10,9")):
        project.write(file, "Version,users", row)
        project.run()
    assert project.rows("version, users") == [("1.1", 4), ("1.10", 9)]
