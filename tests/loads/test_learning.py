"""What holds from load to load, and the checks against earlier loads."""

import os
import time

import pytest
from projects import OneTable, entries

SCALE = {"scale": {"columns": ["v"], "method": "minmax", "suffix": "_scaled"}}


def lines(ids, v=lambda n: n % 10, kind=lambda n: "ab"[n % 2]):
    return ["id,v,kind", *(f"{n},{v(n)},{kind(n)}" for n in ids)]


def test_learned_values_hold_until_a_refit_or_an_edit(tmp_path):
    p = OneTable(tmp_path, load="append", transform=[SCALE])
    p.write("in/a.csv", "id,v", "1,0", "2,10")
    p.run()
    p.add("in/a.csv", "3,20")
    p.run()
    assert p.rows("v_scaled") == [(0,), (1,), (2,)]
    p.run(refit=True)
    assert p.rows("v_scaled") == [(0,), (0.5,), (1,)]
    p.add("in/a.csv", "4,40")
    p.table["clean"] = [{"filter": {"where": "id > 0"}}]
    p.run()
    assert p.rows("v_scaled") == [(0,), (0.25,), (0.5,), (1,)]


@pytest.mark.parametrize(
    "how", [{"load": "append"}, {"load": "merge", "key": ["id"]}, {"key": ["id"]}], ids=str
)
@pytest.mark.slow
def test_rows_keep_their_side_and_a_new_class_trains(tmp_path, how):
    p = OneTable(tmp_path, target="kind", split={"test": 0.3}, **how)
    p.write("in/b.csv", *lines(range(100)))
    p.run()
    sides = set(p.rows("id, _split"))
    p.write("in/a.csv", *lines(range(100, 400)), "400,0,rare")
    split = p.run().tables["t"].details["split"]["rows"]
    assert sum(split.values()) == 401
    assert 95 < split["test"] < 145
    later = set(p.rows("id, _split"))
    p.run(refit=True)
    assert sides | {(400, "train")} < later == set(p.rows("id, _split"))


def test_entity_ids_hold(tmp_path):
    p = OneTable(tmp_path, load="append", key=["id"], integrate=[{"match": {"columns": ["email"]}}])
    p.write("in/b.csv", "id,email", "5,ann@example.org", "6,bo@example.org")
    p.run()
    [ann, bo] = [entity for _, entity in p.rows("id, _entity")]
    p.write("in/a.csv", "id,email", "1,bo@example.org", "2,cy@example.org")
    p.run()
    entities = dict(p.rows("id, _entity"))
    assert (entities[5], entities[6], entities[1]) == (ann, bo, bo)
    assert entities[2] not in (ann, bo)


def test_drift_is_told_from_rows_like_the_learned_ones(tmp_path):
    p = OneTable(
        tmp_path, load="append", transform=[SCALE, {"encode": {"columns": ["kind"], "method": "onehot"}}]
    )
    p.write("in/a.csv", *lines(range(200)))
    p.run()
    p.write("in/b.csv", *lines(range(200, 400)))
    assert not p.run().warnings
    p.write("in/c.csv", *lines(range(400, 600), v=lambda n: 8 + n % 10, kind=lambda n: "abc"[n % 3]))
    [warning] = [warning for warning in p.run().warnings if "--refit" in warning]
    assert all(words in warning for words in ("v: its distribution", "80.0%", "kind:", "not learned"))


def test_drift_leaves_quarantined_rows_aside(tmp_path):
    rule = {"check": {"where": "kind <> 'x'"}, "on_fail": "quarantine"}
    steps = [{"derive": {"n": "CAST(kind AS INTEGER)"}}, SCALE]
    source = {"path": "in/*.csv", "types": {"kind": "varchar"}}
    p = OneTable(tmp_path, source, load="append", transform=steps, expect={"extract": [rule]})
    p.write("in/a.csv", *lines(range(50), kind=str))
    p.run()
    p.write("in/b.csv", "id,v,kind", "50,9000,x")
    assert not p.run().warnings


def test_volume_is_compared_with_published_runs_alone(tmp_path):
    p = OneTable(tmp_path, load="append", expect={"extract": [{"check": {"where": "v < 10"}}]})
    for day in range(4):
        p.write(f"in/{day}.csv", *lines(range(day * 100, day * 100 + 50)))
        assert not p.run().warnings
    p.write("in/4.csv", *lines(range(400, 900), v=lambda n: 10))
    p.run("blocked")
    p.write("in/4.csv", *lines(range(400, 900)))
    assert "500, where earlier runs had about 50" in p.run().warnings[0]


def test_a_stale_source_blocks_although_nothing_is_new(tmp_path):
    p = OneTable(tmp_path, {"path": "a.csv", "freshness": "1h"}, load="append")
    file = p.write("a.csv", "id,at", "1,2020-01-01 10:00:00")
    p.run()
    os.utime(file, (0, time.time() - 7200))
    assert "freshness" in p.run("blocked").error
    file.touch()
    p.run("unchanged")
    p.source["cursor"] = "at"
    assert "2020-01-01 10:00" in p.run("blocked").error


def test_checks_over_all_rows_see_them_all_on_the_fast_path(tmp_path):
    whole = [
        {"expect_column_mean_to_be_between": {"column": "v", "max_value": 5}},
        {"expect_table_row_count_to_be_between": {"min_value": 3}},
        {"expect_column_values_to_be_unique": {"column": "v"}},
    ]
    steps = [{"derive": {"v": "0"}}]
    p = OneTable(tmp_path, load="merge", key=["id"], expect={"extract": whole}, transform=steps)
    p.write("in/a.csv", "id,v", "1,1", "2,2", "3,3")
    p.run()
    p.add("in/a.csv", "4,9")
    assert p.way() == "difference"
    p.add("in/a.csv", "4,10", "5,9")
    assert p.way() == "difference"
    for line, check in [("6,2", "unique"), ("1,7", "mean")]:
        p.write("in/b.csv", "id,v", line)
        [failed] = [found.name for *_, found in p.run("blocked").checks() if found.blocks]
        assert check in failed


def test_a_rule_that_quarantines_by_other_rows_rebuilds(tmp_path):
    rule = {"check": {"where": "v < 2 * avg(v) OVER ()"}, "on_fail": "quarantine"}
    p = OneTable(tmp_path, load="append", expect={"extract": [rule]})
    p.write("in/a.csv", "id,v", "1,1", "2,1", "3,9")
    assert p.run().tables["t"].quarantined == 1
    p.add("in/a.csv", "4,9")
    assert entries(p.run()) == {"read": 4, "kept": 4}


def test_append_blocks_on_a_key_that_an_earlier_load_has(tmp_path):
    p = OneTable(tmp_path, load="append", key=["id"])
    p.write("in/a.csv", "id,v", "1,1")
    p.run()
    p.add("in/a.csv", "1,2")
    assert "1 key repeated" in p.run("blocked").error
