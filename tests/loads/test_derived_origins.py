"""Incremental loads from a query or from another table."""

import pytest
from projects import OneTable

LOADS = {
    "append": {"load": "append"},
    "keyed": {"load": "append", "key": ["id"]},
    "merge": {"load": "merge", "key": ["id"]},
    "history": {"load": "history", "key": ["id"]},
    "deletes": {"load": "merge", "key": ["id"], "deletes": True},
}


def project(folder, load):
    p = OneTable(folder, **LOADS[load])
    p.write("in/1.csv", "id,v", "1,10", "2,20")
    return p


def read_from(p, kind, columns="id, v"):
    """Makes `t` read these columns of the source in one of the ways that there are."""
    p.table.pop("from", None)
    p.table.pop("sql", None)
    if kind == "source":
        p.table["from"] = "s"
    elif kind == "query":
        p.table["sql"] = f"SELECT {columns} FROM s"
    elif kind == "copy":
        p.table["from"], p.spec["tables"]["copy"] = "copy", {"from": "s"}
    else:
        p.table["from"], p.spec["tables"][kind] = kind, {"sql": f"SELECT {columns} FROM s"}


def types(p):
    return {column: kind for column, kind, *_ in p.query("DESCRIBE t")}


@pytest.mark.slow
@pytest.mark.parametrize("load", LOADS)
def test_switching_between_a_source_a_query_and_a_table_loads_no_row_twice(tmp_path, load):
    p, expected = project(tmp_path, load), [(1, 10), (2, 20)]
    for number, kind in enumerate(
        ["source", "query", "source", "copy", "view", "query", "copy", "source"], 3
    ):
        read_from(p, kind)
        p.write(f"in/{number}.csv", "id,v", f"{number},0")
        expected.append((number, 0))
        assert p.run().tables["t"].read == len(expected), kind
        assert p.rows() == expected, kind
    p.run("unchanged")
    if load == "history":
        assert p.rows(table="t_history") == expected


def test_a_table_in_from_may_be_renamed(tmp_path):
    p = project(tmp_path, "append")
    read_from(p, "view")
    p.run()
    del p.spec["tables"]["view"]
    read_from(p, "other_view")
    p.run()
    assert p.rows() == [(1, 10), (2, 20)]


@pytest.mark.parametrize("kinds", [("source", "query"), ("query", "source"), ("query", "query")], ids=str)
def test_without_a_key_rows_that_read_differently_block(tmp_path, kinds):
    p = project(tmp_path, "append")
    read_from(p, kinds[0], "id, v + 1 AS v")
    p.run()
    read_from(p, kinds[1], "id, v + 2 AS v")
    assert "would be added twice" in p.run("blocked").error


def test_switching_to_a_change_log_adds_no_versions(tmp_path):
    p = project(tmp_path, "history")
    p.write("in/2.csv", "id,v", "1,11")
    read_from(p, "query", "DISTINCT id, max(v) OVER (PARTITION BY id) AS v")
    p.run()
    read_from(p, "source")
    p.run()
    assert p.rows() == [(1, 11), (2, 20)]
    assert p.query("SELECT v FROM t_history WHERE id = 1 AND _valid_to IS NULL") == [(11,)]
    assert p.query("SELECT count(*) FROM t_history WHERE v = 11") == [(1,)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["query", "view"])
@pytest.mark.parametrize("load", LOADS)
def test_an_edit_may_add_retype_and_drop_columns(tmp_path, load, kind):
    p = project(tmp_path, load)
    for columns in ("id, v", "id, v, v * 2 AS w", "id, v::VARCHAR AS v, v * 2 AS w"):
        read_from(p, kind, columns)
        p.run()
    assert p.rows("id, v, w") == [(1, "10", 20), (2, "20", 40)]
    read_from(p, kind, "id, v::INTEGER AS v")
    p.write("in/2.csv", "id,v", "3,30")
    p.run()
    assert (p.rows(), types(p)["v"]) == ([(1, 10), (2, 20), (3, 30)], "INTEGER")
    # Only without a key are the loaded rows not read again.
    assert ("w" in types(p)) == (load == "append")
    p.run("unchanged")


@pytest.mark.parametrize("load", ["append", "keyed", "merge"])
def test_columns_that_come_and_go_behind_a_star_are_followed(tmp_path, load):
    p = project(tmp_path, load)
    read_from(p, "query", "*")
    p.run()
    p.write("in/1.csv", "id,v,w", "1,10,a", "2,20,b", "3,30,c")
    p.run()
    assert p.rows("id, w") == [(1, "a"), (2, "b"), (3, "c")]
    p.write("in/1.csv", "id,v", "4,40")
    assert "its query no longer has 'w'" in "".join(p.run().warnings)
    assert p.rows("id, w") == [(1, "a"), (2, "b"), (3, "c"), (4, None)]


@pytest.mark.parametrize("load", ["merge", "deletes"])
def test_a_changed_variable_is_merged(tmp_path, load):
    p = project(tmp_path, load)
    p.spec["vars"] = {"rate": 1}
    read_from(p, "query", "id, v * ${rate} AS v")
    p.run()
    p.run(vars={"rate": 2})
    assert p.rows() == [(1, 20), (2, 40)]


def test_a_source_is_told_from_a_table_that_was_built_from_it(tmp_path):
    p = project(tmp_path, "append")
    p.spec["tables"]["copy"], p.table["from"] = {"from": "s"}, ["s", "copy"]
    p.run()
    p.source["rename"] = {"v": "w"}
    p.table["from"] = ["s", "copy"]
    p.run()
    assert p.rows("id, w") == [(1, 10), (1, 10), (2, 20), (2, 20)]
