"""Cursors, on SQLite and on PostgreSQL."""

import shutil

import duckdb
import pytest
from projects import OneTable, entries

pytestmark = pytest.mark.slow


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """Makes a project over a table `events` of one row, and gives it with a way to run statements there."""

    def make(source=(), **table):
        p = OneTable(tmp_path, {"table": "events", "cursor": "at", **dict(source)}, **table)
        if request.param == "sqlite":
            p.source["url"], execute = "sqlite:///db.sqlite", p.sqlite
        else:
            server = request.getfixturevalue("postgres")
            p.source["url"], execute = server.url, server.execute
        execute("DROP TABLE IF EXISTS events")
        execute("CREATE TABLE events (id INTEGER, v TEXT, at TIMESTAMP)")
        execute("INSERT INTO events VALUES (1, 'a', '2024-05-01 12:00:00')")
        p.run()
        return p, execute

    return make


@pytest.mark.parametrize("how", [{"load": "append"}, {"load": "history", "key": ["id"]}], ids=str)
def test_late_simultaneous_undated_and_future_rows_are_loaded_once(database, how):
    p, execute = database({"lookback": "2h"}, **how)
    arriving = ["'2024-05-01 11:00:00'", "'2024-05-01 12:00:00'", "NULL", "'2999-01-01 00:00:00'"]
    for number, at in enumerate([*arriving, "'2998-01-01 00:00:00'"], 2):
        execute(f"INSERT INTO events VALUES ({number}, 'a', {at})")
        assert entries(p.run()) == {"read": number, "kept": number}
        p.run("unchanged")
    assert p.rows("id") == [(number,) for number in range(1, 7)]


def test_only_the_rows_from_the_cursor_on_are_read(database):
    p, execute = database(load="append")
    execute("INSERT INTO events VALUES (2, 'b', '2024-05-02 12:00:00'), (2, 'b', '2024-05-02 12:00:00')")
    p.run()
    execute("INSERT INTO events VALUES (2, 'b', '2024-05-02 12:00:00'), (3, 'late', '2024-04-01 12:00:00')")
    assert p.run().tables["t"].sources == {"s": 3}
    assert p.rows() == [(1, "a"), (2, "b"), (2, "b"), (2, "b")]
    p.run(refit=True)
    assert p.rows()[3:] == [(2, "b"), (3, "late")]


def test_a_blocked_run_or_a_rollback_takes_the_cursor_back(database):
    p, execute = database(load="append", expect={"extract": [{"check": {"where": "v <> 'bad'"}}]})
    execute("INSERT INTO events VALUES (2, 'b', '2024-05-02 12:00:00'), (3, 'bad', '2024-05-03 12:00:00')")
    p.run("blocked")
    execute("UPDATE events SET v = 'c' WHERE id = 3")
    p.run()
    p.pipeline().rollback()
    assert p.rows() == [(1, "a")]
    p.run()
    assert p.rows() == [(1, "a"), (2, "b"), (3, "c")]


def test_history_follows_the_cursor_and_places_a_late_version(database):
    p, execute = database({"lookback": "10 days"}, load="history", key=["id"])
    execute("UPDATE events SET v = 'c', at = '2024-05-03 12:00:00'")
    p.run()
    execute("INSERT INTO events VALUES (1, 'b', '2024-05-02 12:00:00'), (1, 'undated', NULL)")
    assert p.run().tables["t"].quarantined == 1
    p.run("unchanged")
    assert p.rows() == [(1, "c")]
    days = p.rows("v, day(_valid_from), day(_valid_to)", "t_history")
    assert days == [("a", 1, 2), ("b", 2, 3), ("c", 3, None)]


def test_every_row_of_a_change_log_counts_once(database):
    p, execute = database({"lookback": "1 day"}, load="merge", key=["id"])
    for day in range(2, 6):
        execute(
            f"INSERT INTO events VALUES (1, 'b', '2024-05-0{day} 12:00:00'), (1, 'c', '2024-05-0{day} 13:00:00')"
        )
        assert entries(p.run()) == {"read": 2 * day - 1, "kept": 1, "merged": 2 * day - 2}


def test_a_quarantined_row_that_is_mended_takes_the_place_of_the_bad_one(database):
    rule = {"check": {"where": "v <> 'bad'"}, "on_fail": "quarantine"}
    p, execute = database(load="append", key=["id"], expect={"clean": [rule]})
    execute("INSERT INTO events VALUES (2, 'bad', '2024-05-02 12:00:00'), (3, 'c', '2024-05-03 12:00:00')")
    p.run()
    execute("UPDATE events SET v = 'b', at = '2024-05-04 12:00:00' WHERE id = 2")
    assert entries(p.run()) == {"read": 3, "kept": 3}


@pytest.mark.parametrize("load", ["append", "merge"])
def test_rows_outlast_an_edit_and_a_purge_of_their_source(database, load):
    p, execute = database(load=load, key=["id"])
    execute("INSERT INTO events VALUES (2, 'none', '2024-05-02 12:00:00')")
    p.run()
    execute("DELETE FROM events WHERE id = 1")
    p.source.update(rename={"v": "w"}, missing=["none"])
    assert entries(p.run()) == {"read": 2, "kept": 2}
    assert p.rows("id, w") == [(1, "a"), (2, None)]


def test_another_cursor_starts_from_its_own_values(tmp_path):
    p = OneTable(tmp_path, {"url": "sqlite:///db.sqlite", "table": "e", "cursor": "v"}, load="append")
    p.sqlite("CREATE TABLE e (id, v); INSERT INTO e VALUES (1, 1000)")
    p.run()
    p.source["cursor"] = "id"
    p.run()
    p.sqlite("INSERT INTO e VALUES (2, 5)")
    p.run()
    assert p.rows() == [(1, 1000), (2, 5)]
    p.source["lookback"] = "1h"
    assert "lookback" in p.run("failed").error


def test_an_unreadable_row_comes_back_once_it_is_mended(tmp_path):
    source = {"url": "sqlite:///db.sqlite", "table": "e", "cursor": "at", "types": {"v": "integer"}}
    p = OneTable(tmp_path, source, load="merge", key=["id"])
    p.sqlite(
        "CREATE TABLE e (id, v, at); INSERT INTO e VALUES (1, 'ten', 1), (2, 20, 2), (3, 'x', 3), (4, 4, 4)"
    )
    p.run()
    p.sqlite("UPDATE e SET v = 10, at = 5 WHERE id = 1")
    assert entries(p.run()) == {"read": 4, "kept": 3, "quarantined": 1}
    p.sqlite("UPDATE e SET v = 30 WHERE id = 3")
    assert entries(p.run(refit=True)) == {"read": 4, "kept": 4}


def test_a_database_that_goes_away_in_the_middle_loses_no_row(tmp_path, postgres, monkeypatch):
    monkeypatch.setattr("prepline.runner.run.RETRY_DELAYS", (0,))
    view = "CREATE OR REPLACE VIEW numbers AS SELECT id FROM generate_series(1, {}) AS id WHERE {}".format
    p = OneTable(tmp_path, {"url": postgres.url, "table": "numbers", "cursor": "id"}, load="append")
    postgres.execute(view(10, "true"))
    p.run()
    postgres.execute(
        view(90_000, "CASE WHEN id = 50000 THEN pg_terminate_backend(pg_backend_pid()) ELSE true END")
    )
    p.run("failed")
    assert p.rows("count(*)") == [(10,)]
    postgres.execute(view(90_000, "true"))
    assert entries(p.run()) == {"read": 90_000, "kept": 90_000}


def test_a_row_that_was_committed_after_a_later_one_is_found(database):
    p, execute = database(load="append")
    execute("INSERT INTO events VALUES (2, 'b', '2024-05-01 11:58:00')")
    p.run()
    assert p.rows() == [(1, "a"), (2, "b")]


def test_a_time_from_the_future_can_be_corrected(database):
    p, execute = database(load="merge", key=["id"])
    for v, at in [("typo", "2924-05-02 12:00:00"), ("right", "2024-05-02 12:00:00")]:
        execute(f"UPDATE events SET v = '{v}', at = '{at}'")
        p.run(refit=v == "right")
        assert p.rows() == [(1, v)]


def test_a_column_that_comes_or_goes_doubles_no_row(database):
    p, execute = database(load="append")
    execute("INSERT INTO events VALUES (2, 'b', '2024-05-02 12:00:00')")
    p.run()
    execute("ALTER TABLE events ADD COLUMN vip INTEGER DEFAULT 0")
    p.run()
    p.run(refit=True)
    execute("ALTER TABLE events DROP COLUMN v")
    assert "no longer has 'v'" in p.run("unchanged").warnings[0]
    assert p.rows("id, v, vip") == [(1, "a", 0), (2, "b", 0)]


def test_another_database_is_read_from_its_start(tmp_path):
    p = OneTable(tmp_path, {"url": "sqlite:///first.sqlite", "table": "e", "cursor": "id"}, load="append")
    p.sqlite("CREATE TABLE e (id, v); INSERT INTO e VALUES (5, 'a')")
    shutil.copy(tmp_path / "db.sqlite", tmp_path / "first.sqlite")
    p.run()
    p.sqlite("INSERT INTO e VALUES (1, 'b')")
    p.source["url"] = "sqlite:///db.sqlite"
    p.run()
    assert p.rows() == [(1, "b"), (5, "a")]


@pytest.mark.parametrize(("overlap", "items"), [("skip", "abc"), ("keep", "abbc")])
def test_rows_that_left_and_came_without_a_key_or_a_cursor_are_ambiguous(tmp_path, overlap, items):
    p = OneTable(tmp_path, {"url": "sqlite:///db.sqlite", "table": "e"}, load="append")
    p.sqlite("CREATE TABLE e (v); INSERT INTO e VALUES ('a'), ('b')")
    p.run()
    p.sqlite("DELETE FROM e WHERE v = 'a'; INSERT INTO e VALUES ('c')")
    assert f"overlap: {overlap}" in p.run("blocked").error
    p.source["overlap"] = overlap
    p.run()
    p.run(refit=True)
    assert p.rows("v") == [(item,) for item in items]


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        ("DECIMAL(20, 2)", "0", "-0.01"),
        ("INTEGER[]", "NULL", "[]"),
        ("INTEGER[]", "[0]", "[0, 0]"),
        ("VARCHAR[]", "['a, b']", "['a', 'b']"),
        ("VARCHAR[]", "[NULL]", "['NULL']"),
        ("VARCHAR", "NULL", "''"),
    ],
)
@pytest.mark.parametrize("how", [{}, {"load": "merge", "key": ["id"]}], ids=str)
def test_any_change_of_a_value_is_noticed(tmp_path, how, kind, before, after):
    p = OneTable(tmp_path, {"url": "duckdb:///s.db", "table": "x"}, **how)
    for value in (before, after):
        with duckdb.connect(tmp_path / "s.db") as connection:
            connection.execute(f"CREATE OR REPLACE TABLE x AS SELECT 1 AS id, CAST({value} AS {kind}) AS v")
            expected = connection.execute("FROM x").fetchall()
        p.run()
        assert p.rows() == expected
    p.run("unchanged")


@pytest.mark.parametrize(
    ("first", "later", "remedy"),
    [
        ("9", "10", {"types": {"at": "integer"}}),
        ("20/01/2024", "01/02/2024", {"date_format": {"at": "%d/%m/%Y"}}),
    ],
)
def test_a_text_cursor_that_sorts_wrongly_hides_no_row(tmp_path, first, later, remedy):
    p = OneTable(
        tmp_path, {"url": "sqlite:///db.sqlite", "table": "e", "cursor": "at"}, load="merge", key="id"
    )
    p.sqlite(f"CREATE TABLE e (id, v, at TEXT); INSERT INTO e VALUES (1, 'a', '{first}')")
    p.run(None)
    p.sqlite(f"UPDATE e SET v = 'b', at = '{later}'")
    assert "`types`" in p.run("failed").error
    p.source.update(remedy)
    p.run()
    assert p.rows() == [(1, "b")]
