"""Which rows of which files an incremental load takes."""

import os
import shutil

import duckdb
import pytest
from projects import OneTable, entries

pytestmark = pytest.mark.slow

KEYED = pytest.mark.parametrize("load", ["append", "merge", "history"])


def parquet(path, query):
    path.parent.mkdir(parents=True, exist_ok=True)
    duckdb.sql(query).write_parquet(str(path))


@pytest.mark.parametrize("how", [{"load": "append"}, {"load": "merge", "key": ["id"]}], ids=str)
def test_renamed_touched_grown_and_archived_files_add_each_row_once(tmp_path, how):
    p = OneTable(tmp_path, **how)
    first = p.write("in/a.csv", "id,v", "1,a", "2,b")
    p.run()
    p.run("unchanged")
    renamed = first.rename(tmp_path / "in/b.csv")
    p.run("unchanged")
    os.utime(renamed, (0, 0))
    p.run("unchanged")
    p.add("in/b.csv", "3,c")
    assert p.way() == "difference"
    (tmp_path / "in").rename(tmp_path / "unmounted")
    p.run("unchanged")
    (tmp_path / "unmounted").rename(tmp_path / "in")
    p.write("in/c.csv", "id,v", "4,d")
    assert entries(p.run()) == {"read": 4, "kept": 4}
    assert p.rows() == [(1, "a"), (2, "b"), (3, "c"), (4, "d")]


@pytest.mark.parametrize("archive", [False, True])
def test_a_value_that_returns_is_merged(tmp_path, archive):
    p = OneTable(tmp_path, load="history", key=["id"])
    nights = [["A,10", "B,5"], ["A,12", "B,5"], ["A,10", "B,5", "C,7"], ["A,12", "B,6"], ["A,10", "B,5"]]
    for night, lines in enumerate(nights):
        file = p.write(f"in/{night}.csv", "id,v", *lines)
        p.run()
        assert [f"{key},{v}" for key, v in p.rows()[: len(lines)]] == lines
        if archive:
            file.unlink()
    versions = p.query("SELECT v FROM t_history WHERE id = 'A' ORDER BY _valid_from")
    assert versions == [(10,), (12,), (10,), (12,), (10,)]


def test_an_equal_file_with_another_time_is_no_rename(tmp_path):
    p = OneTable(tmp_path, load="merge", key=["id"])
    first = p.write("in/1.csv", "id,v", "1,10")
    os.utime(first, (0, 0))
    p.write("in/2.csv", "id,v", "1,12")
    p.run()
    first = first.rename(tmp_path / "in/3.csv")
    p.run("unchanged")
    first.unlink()
    p.write("in/4.csv", "id,v", "1,10")
    p.run()
    assert p.rows() == [(1, 10)]


A = ["1,a", "2,b", "3,c", "4,d"]


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        (A[:1], A[:2], 1),
        (A, ["0,z", *A], 4),
        (A, A, 4),
        (A, A[:2], 2),
        (A, [*A[1:], "5,e"], 3),
        (A, ["0,z", *A[:3]], 3),
        (A, [*A[:3], "4,changed"], 3),
        (A, [*A[2:], "5,e"], 0),
        (A, ["0,z", *A, "5,e"], 0),
        ([], A, 0),
    ],
)
def test_files_that_overlap_block_until_the_source_says_what_that_means(
    tmp_path, first, second, shared, together
):
    for overlap in ("skip", "keep"):
        (tmp_path / overlap).mkdir()
        p = OneTable(tmp_path / overlap, load="append")
        file = p.write("in/1.csv", "id,v", *first)
        if not together:
            p.run()
            file.unlink()
        p.write("in/2.csv", "id;v", *(line.replace(",", ";") for line in second))
        if shared:
            error = p.run("blocked").error
            assert all(word in error for word in ("in/1.csv", "in/2.csv", "overlap: skip", "overlap: keep"))
            p.source["overlap"] = overlap
        report, skipped = p.run().tables["t"], shared * (overlap == "skip")
        assert (report.kept, report.merged) == (len(first + second) - skipped, skipped)
        assert {f"{key},{v}" for key, v in p.rows()} == {*first, *second}
        p.source["missing"] = ["an edit"]
        assert p.run().tables["t"].kept == report.kept


def test_with_a_key_identical_rows_are_skipped_and_others_block(tmp_path):
    p = OneTable(tmp_path, load="append", key=["id"])
    p.write("in/monday.csv", "id,v", "1,a")
    p.write("in/tuesday.csv", "id,v", "1,a", "2,b")
    p.run()
    p.write("in/wednesday.csv", "id,v,new", "3,c,x", "2,b,x", "1,a,x")
    assert entries(p.run()) == {"read": 6, "kept": 3, "merged": 3}
    p.write("in/thursday.csv", "id,v,new", "3,changed,x")
    assert "key (id) is unique" in p.run("blocked").error


def test_dedupe_sees_a_value_that_returns(tmp_path):
    p = OneTable(tmp_path, load="append", key=["id"], integrate=[{"dedupe": {"by": "id", "keep": "last"}}])
    for night, price in enumerate([10, 12, 10]):
        p.write(f"in/{night}.csv", "id,v", f"1,{price}")
        p.run()
        assert p.rows() == [(1, price)]


def test_the_key_of_aggregated_rows_does_not_tell_sales_apart(tmp_path):
    totals = {"aggregate": {"by": ["id"], "measures": {"v": "sum(v)"}}}
    p = OneTable(tmp_path, load="append", key=["id"], integrate=[totals])
    p.write("in/1.csv", "id,v", "coffee,1", "tea,1")
    p.write("in/2.csv", "id,v", "cake,1", "coffee,1")
    p.run()
    assert p.rows() == [("cake", 1), ("coffee", 2), ("tea", 1)]


def test_a_rotated_log_is_followed(tmp_path):
    p = OneTable(tmp_path, {"path": "in/*.csv", "overlap": "skip"}, load="append")
    log = p.write("in/log.csv", "id,v", "1,a", "1,a")
    p.run()
    p.add("in/log.csv", "1,a", "2,b")
    log.rename(tmp_path / "in/log.1.csv")
    p.write("in/log.csv", "id,v", "3,c", "2,b")
    p.run()
    assert p.rows() == [(1, "a")] * 3 + [(2, "b")] * 2 + [(3, "c")]


@pytest.mark.parametrize("how", [{"key": ["id"]}, {}], ids=str)
def test_one_file_that_holds_the_last_days_adds_the_new_ones(tmp_path, how):
    p = OneTable(tmp_path, "export.csv", load="append", **how)
    for day in range(4):
        p.write("export.csv", "id,v", *(f"{n},a" for n in range(day, day + 3)))
        if day == 1 and not how:
            assert "`overlap`" in p.run("blocked").error
            p.source["overlap"] = "skip"
        p.run()
    assert p.rows("id") == [(n,) for n in range(6)]


def test_a_source_with_a_new_name_and_a_wider_glob_knows_its_files(tmp_path):
    p = OneTable(tmp_path, load="append")
    p.write("in/a.csv", "id,v", "1,a")
    p.run()
    p.spec["sources"], p.table["from"] = {"shop": "in/**/*.csv"}, ["shop"]
    p.write("in/b.csv", "id,v", "2,b")
    p.run()
    assert p.rows() == [(1, "a"), (2, "b")]


def test_partition_folders_tell_equal_files_apart(tmp_path):
    p = OneTable(tmp_path, "in/*/*.parquet", load="append")
    p.spec["tables"]["now"] = {"from": "s"}
    for day in (1, 2):
        parquet(tmp_path / f"in/day={day}/part-0.parquet", "SELECT 'A' AS id")
        p.run()
    assert p.rows("day") == p.rows("day", "now") == [(1,), (2,)]
    (tmp_path / "in/day=2").rename(tmp_path / "in/day=3")
    p.run()
    assert (p.rows("day"), p.rows("day", "now")) == ([(1,), (2,), (3,)], [(1,), (3,)])


@KEYED
@pytest.mark.parametrize(
    "text",
    [
        "id,v\n1,1250\n2,1250\n3,1250\n4,1250\n",
        "v,id\r\na,1\r\nb,2\r\nc,123\r\nd,4\r\n",
        "id,v\n1,2024-01-01\n2,2024-01-02\n3,2024-01-13\n4,2024-01-04\n",
        'id,v\n1,"a"\n2,"b"\n3,"c, d"\n4,e\n',
    ],
)
def test_a_half_written_line_gives_way_to_the_whole_one(tmp_path, load, text):
    whole = OneTable(tmp_path, "whole.csv", name="whole")
    whole.spec["warehouse"], whole.warehouse = "whole.duckdb", tmp_path / "whole.duckdb"
    (tmp_path / "whole.csv").write_bytes(text.encode())
    whole.run()
    end = len("".join(text.splitlines(keepends=True)[:4]).rstrip())
    for cut in (end - 3, end - 1, end):
        (folder := tmp_path / str(cut)).mkdir()
        p = OneTable(folder, "a.csv", load=load, key=["id"])
        (folder / "a.csv").write_bytes(text[:cut].encode())
        p.run(None)
        (folder / "a.csv").write_bytes(text.encode())
        assert entries(p.run()) == {"read": 4, "kept": 4}
        assert p.rows() == p.rows(table="t_history" if load == "history" else "t") == whole.rows()


def test_a_cut_key_gives_back_the_archived_row_that_it_replaced(tmp_path):
    p = OneTable(tmp_path, load="history", key=["id"])
    archived = p.write("in/1.csv", "v,id", "old,12")
    p.run()
    archived.unlink()
    (tmp_path / "in/2.csv").write_text("v,id\nnew,12")
    p.run()
    p.add("in/2.csv", "5")
    assert entries(p.run()) == {"read": 2, "kept": 2}
    assert p.rows() == p.rows(table="t_history") == [(12, "old"), (125, "new")]


def test_a_half_written_header_names_no_column(tmp_path):
    p = OneTable(tmp_path, load="append")
    p.write("in/1.csv", "id,value", "1,2")
    p.run()
    (tmp_path / "in/2.csv").write_text("id,val")
    p.run("unchanged")
    p.add("in/2.csv", "ue", "3,4")
    p.run()
    assert p.rows("*") == [(1, 2, "s"), (3, 4, "s")]


def test_a_copied_project_loads_nothing_again(tmp_path):
    (tmp_path / "here").mkdir()
    p = OneTable(tmp_path / "here", load="append")
    p.write("in/a.csv", "id,v", "1,a")
    p.run()
    shutil.copytree(p.folder, tmp_path / "there", copy_function=shutil.copy)
    assert entries(OneTable(tmp_path / "there", load="append").run(None)) == {"read": 1, "kept": 1}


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
    for lines in (["1,a", "2,b"], ["3,c"], [], ["4,d"]):
        p.write("export.csv", "id,v", *lines)
        assert p.run(None).ok
    assert p.rows() == [(1, "a"), (2, "b"), (3, "c"), (4, "d")]
    p.write("export.csv", "id,v", "1,a", "2,b")
    assert "export.csv (as loaded earlier)" in p.run("blocked").error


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
    p.write("in/a.csv", "id,v", "1,old", "2,b")
    p.write("in/b.csv", "id,v", "1,new")
    p.run()
    p.write("in/a.csv", "id,v", "1,old", "2,changed")
    p.run()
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


@pytest.mark.parametrize("how", [{"key": "id"}, {}], ids=str)
@pytest.mark.parametrize("together", [False, True])
def test_an_export_that_gains_a_column_still_overlaps(tmp_path, how, together):
    p = OneTable(tmp_path, {"path": "in/*.csv", "overlap": "skip"}, load="append", **how)
    p.write("in/1.csv", "id,v", "1,a")
    if not together:
        p.run()
    p.write("in/2.csv", "id,v,shop", "1,a,north", "2,b,north")
    p.run()
    assert p.rows("id, shop") == [(1, None), (2, "north")]


def test_a_new_column_tells_new_files_apart(tmp_path):
    p = OneTable(tmp_path, load="append")
    p.write("in/1.csv", "id,v", "1,a")
    for shop in ("north", "south"):
        p.write(f"in/{shop}.csv", "id,v,shop", f"2,b,{shop}")
    assert p.run().tables["t"].kept == 3
