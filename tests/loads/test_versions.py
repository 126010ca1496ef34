"""`track`, `_version_id`, and histories as the input of other tables."""

import random
from datetime import date, timedelta
from itertools import groupby

import pytest
from projects import OneTable

from prepline.commands.check import column_errors

DATED = {"path": "in/*.csv", "cursor": "day"}


def versions(p, columns="tier, note"):
    return p.query(f"SELECT _version_id, {columns} FROM t_history ORDER BY id, _valid_from")


def night(p, *lines, **options):
    p.write(f"in/{len(list(p.folder.glob('in/*'))):02}.csv", "id,tier,note,day", *lines)
    return p.run(**options)


def errors(p):
    return [(place[2:], message) for place, message in column_errors(p.pipeline())]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "track"), [(1, ["tier"]), (3, None)])
def test_versions_in_any_order_match_a_plain_model_and_keep_their_ids(tmp_path, seed, track):
    chance, p = random.Random(seed), OneTable(tmp_path, DATED, load="history", key=["id"], track=track)
    days = {key: chance.sample(range(28), 28) for key in range(25)}
    known, first_day_of, ids_before = {}, {}, set()
    for _ in range(4):
        new = {
            (key, date(2024, 1, 1) + timedelta(days[key].pop())): (chance.choice("gs"), chance.choice("xyz"))
            for key in chance.choices(range(25), k=40)
        }
        known |= new
        night(p, *(f"{key},{tier},{note},{day}" for (key, day), (tier, note) in new.items()))
        runs = groupby(sorted(known.items()), lambda e: (e[0][0], e[1][0] if track else e[0][1]))
        expected = [(run[0][0], run[-1][1]) for run in (list(entries) for _, entries in runs)]
        found = p.query(
            "SELECT _version_id, id, _valid_from::DATE, tier, note, _valid_to::DATE FROM t_history ORDER BY 2, 3"
        )
        assert [((key, day), (tier, note)) for _, key, day, tier, note, _ in found] == expected
        for this, after in zip(found, [*found[1:], (None, None)]):
            assert this[5] == (after[2] if after[1] == this[1] else None)
        ids = {row[0] for row in found}
        assert len(ids) == len(found)
        assert ids >= ids_before
        for number, key, start, tier, _, end in found:
            was_key, was_tier, day = first_day_of.setdefault(number, (key, tier, start))
            assert (was_key, was_tier) == (key, tier)
            assert start <= day < (end or date.max)
        ids_before = ids
        assert p.rows("id, tier, note") == p.rows("id, tier, note", "t_history WHERE _valid_to IS NULL")


@pytest.mark.slow
def test_editing_track_leaves_the_versions_so_far(tmp_path):
    p = OneTable(tmp_path, DATED, load="history", key=["id"])
    night(p, "1,g,a,2024-01-01", "1,g,b,2024-01-02")
    p.table["track"] = ["tier"]
    night(p, "1,g,c,2024-01-03")
    assert versions(p) == [(1, "g", "a"), (2, "g", "c")]
    p.table["track"] = ["tier", "note"]
    night(p, "1,g,c,2024-01-04", "1,g,d,2024-01-05", refit=True)
    assert versions(p) == [(1, "g", "a"), (2, "g", "c"), (3, "g", "d")]
    del p.table["track"]
    night(p, "1,g,d,2024-01-06")
    assert versions(p) == [(1, "g", "a"), (2, "g", "c"), (3, "g", "d"), (4, "g", "d")]


@pytest.mark.slow
def test_a_correction_keeps_the_id_unless_it_starts_another_version(tmp_path):
    p = OneTable(tmp_path, DATED, load="history", key=["id"], track=["tier"])
    night(
        p, "1,g,a,2024-01-01", "2,g,a,2024-01-02", "2,g,b,2024-01-03", "3,g,a,2024-01-04", "3,s,a,2024-01-05"
    )
    night(p, "1,s,a,2024-01-01", "2,s,b,2024-01-03", "3,g,b,2024-01-05")
    assert versions(p, "id, tier") == [(1, 1, "s"), (2, 2, "g"), (5, 2, "s"), (3, 3, "g"), (4, 3, "g")]


@pytest.mark.slow
def test_no_id_is_used_again_after_a_return_or_a_rollback(tmp_path):
    p = OneTable(tmp_path, "a.csv", load="history", key=["id"], deletes=True, track=["tier"])
    for lines in (["1,g", "2,g"], ["1,g"], ["1,g", "2,g"]):
        p.write("a.csv", "id,tier", *lines)
        p.run()
    assert versions(p, "id") == [(1, 1), (2, 2), (3, 2)]
    p.pipeline().rollback()
    p.write("a.csv", "id,tier", "1,s")
    p.run()
    assert versions(p, "id") == [(1, 1), (4, 1), (2, 2)]


@pytest.mark.slow
def test_the_id_of_a_half_written_line_goes_to_no_other_version(tmp_path):
    p = OneTable(tmp_path, "a.csv", load="history", key=["id"])
    (tmp_path / "a.csv").write_text("tier,id\ng,7\ng,1")
    p.run()
    p.add("a.csv", "2")
    p.run()
    assert versions(p, "id") == [(1, 7), (3, 12)]


def test_tracked_columns_are_compared_after_the_steps(tmp_path):
    steps = [{"derive": {"level": "upper(tier)"}}, {"rename": {"note": "remark"}}]
    p = OneTable(tmp_path, DATED, load="history", key=["id"], track=["level", "note"], transform=steps)
    night(p, "1,g,a,2024-01-01", "1,G,a,2024-01-02", "1,G,,2024-01-03", "1,g,,2024-01-04")
    assert versions(p, "tier, remark") == [(1, "G", "a"), (2, "g", None)]
    assert errors(p) == []
    p.table["track"] = ["levl"]
    [(place, message)] = errors(p)
    assert place == ("track",)
    assert "'levl'" in message and "'level'" in message
    assert "'levl'" in p.run(None).error


@pytest.mark.slow
def test_a_history_is_the_input_of_tables_and_cubes(tmp_path):
    p = OneTable(tmp_path, DATED, load="history", key=["id"], track=["tier"])
    open_ones = "SELECT id, tier, _version_id AS version FROM t_history WHERE _valid_to IS NULL"
    p.spec["tables"] |= {
        "copy": {"from": "t_history", "key": "_version_id"},
        "second": {"sql": open_ones, "load": "history", "key": "id"},
    }
    p.spec["cubes"] = {
        "c": {"from": "t_history", "dimensions": {"tier": ["tier"]}, "measures": {"n": "count(*)"}}
    }
    night(p, "1,g,a,2024-01-01")
    night(p, "1,s,a,2024-01-02")
    assert errors(p) == []
    assert p.rows("_version_id, tier", "copy") == [(1, "g"), (2, "s")]
    assert p.rows("version, tier", "second_history") == [(1, "g"), (2, "s")]
    assert p.rows("tier, n", "c.by_tier") == [("g", 1), ("s", 1)]
    p.spec["tables"]["second"]["sql"] = open_ones.replace("tier", "teir")
    assert "'teir'" in errors(p)[0][1]
    p.spec["tables"]["second"] = {"from": "t_history", "load": "history", "key": "id"}
    assert "its own history needs that name" in errors(p)[0][1]
    assert "its own history needs that name" in p.run(None).error


@pytest.mark.slow
def test_ids_outlast_a_reload_a_new_column_and_a_run_that_holds_the_table_back(tmp_path):
    p = OneTable(
        tmp_path, {"url": "sqlite:///db.sqlite", "table": "c", "cursor": "day"}, load="history", key="id"
    )
    p.spec["sources"]["other"], p.spec["tables"]["u"] = "other.csv", {"from": "other"}
    p.write("other.csv", "n", "1")
    p.sqlite(
        "CREATE TABLE c (id, tier, day); INSERT INTO c VALUES (1, 'g', '2024-01-01'), (2, 'g', '2024-02-01')"
    )
    p.run()
    p.sqlite("ALTER TABLE c ADD COLUMN note DEFAULT 'a'; UPDATE c SET tier = 's' WHERE id = 1")
    p.run(reload=["s"])
    assert versions(p) == [(1, "s", "a"), (2, "g", "a")]
    p.sqlite("UPDATE c SET tier = 'x', day = '2024-03-01' WHERE id = 2")
    p.write("other.csv", "n", "2")
    p.table["expect"] = {"clean": [{"check": {"where": "tier <> 'x'"}}]}
    p.run("partial", keep_going=True)
    assert versions(p) == [(1, "s", "a"), (2, "g", "a")]
    del p.table["expect"]
    p.run()
    assert versions(p) == [(1, "s", "a"), (2, "g", "a"), (3, "x", "a")]


@pytest.mark.slow
def test_a_version_that_a_filter_hides_returns_with_its_id(tmp_path):
    p = OneTable(tmp_path, DATED, load="history", key=["id"], track=["tier"], allow_empty=True)
    night(p, "1,g,a,2024-01-01", "1,s,a,2024-01-02")
    p.table["clean"] = [{"filter": {"where": "note = 'b'"}}]
    p.run()
    assert versions(p) == []
    del p.table["clean"]
    p.run()
    assert versions(p) == [(1, "g", "a"), (2, "s", "a")]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "deletes"), [(1, False), (2, True)])
def test_no_id_is_lost_or_reused_through_corrections_edits_and_rollbacks(tmp_path, seed, deletes):
    chance = random.Random(seed)
    p = OneTable(tmp_path, {"path": "a.csv", "cursor": "day"}, load="history", key=["id"], deletes=deletes)
    used, before = set(), {}
    for number in range(5):
        p.table["track"] = chance.choice([None, ["tier"], ["note"], ["tier", "note"]])
        lines = (
            f"{key},{chance.choice('gs')},{chance.choice('xy')},2024-01-0{chance.randint(1, 6)}"
            for key in chance.choices(range(30), k=50)
        )
        p.write("a.csv", "id,tier,note,day", *lines)
        p.run(refit=chance.random() < 0.3)
        found = p.rows("_version_id, id", "t_history")
        now = dict(found)
        assert len(now) == len(found)
        assert now.items() >= before.items()
        assert (now.keys() - before.keys()).isdisjoint(used)
        assert p.rows("id, tier, note") == p.rows("id, tier, note", "t_history WHERE _valid_to IS NULL")
        overlaps = (
            "coalesce(_valid_to, 'infinity') > lead(_valid_from) OVER (PARTITION BY id ORDER BY _valid_from)"
        )
        assert p.query(f"FROM t_history QUALIFY {overlaps}") == []
        used |= now.keys()
        if number == 2:
            p.pipeline().rollback()
        else:
            before = now
