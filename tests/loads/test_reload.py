"""`--reload`."""

from datetime import date, datetime

import duckdb
import pytest
from projects import OneTable, command

from prepline.errors import UsageError

MARCH = {"s": ("2024-03-01", "2024-03-31")}
APPEND, KEYED = {"load": "append"}, {"load": "append", "key": ["id"]}
MERGE, HISTORY = {"load": "merge", "key": ["id"]}, {"load": "history", "key": ["id"]}


@pytest.fixture
def database(request, tmp_path):
    """Makes a project over a table with a row in February, March and May, and a way to run statements there."""

    def in_duckdb(statement):
        with duckdb.connect(tmp_path / "db.duckdb") as connection:
            connection.execute(statement)

    def make(kind="sqlite", source=(), **table):
        p = OneTable(tmp_path, {"table": "events", "cursor": "ts", **dict(source)}, **table)
        if kind == "postgres":
            server = request.getfixturevalue("postgres")
            p.source["url"], execute = server.url, lambda script: [*map(server.execute, script.split(";"))]
        else:
            p.source["url"], execute = f"{kind}:///db.{kind}", p.sqlite if kind == "sqlite" else in_duckdb
        execute("DROP TABLE IF EXISTS events; CREATE TABLE events (id INTEGER, v TEXT, ts TIMESTAMP)")
        execute(
            "INSERT INTO events VALUES (1, 'a', '2024-02-10 12:00:00'), (2, 'b', '2024-03-10 12:00:00'), "
            "(3, 'c', '2024-05-10 12:00:00')"
        )
        p.run()
        return p, execute

    return make


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        *(("sqlite", how) for how in (APPEND, KEYED, MERGE, HISTORY)),
        ("duckdb", APPEND),
        pytest.param("postgres", APPEND, marks=pytest.mark.slow),
    ],
    ids=str,
)
@pytest.mark.slow
def test_late_and_fixed_rows_of_the_range_arrive_once(database, kind, how):
    p, execute = database(kind, **how)
    execute(
        "UPDATE events SET v = upper(v) WHERE id < 3; INSERT INTO events VALUES "
        "(4, 'late', '2024-03-31 23:59:59'), (5, 'april', '2024-04-01 00:00:00'), (6, 'new', '2024-06-01 00:00:00')"
    )
    assert p.run(reload=MARCH).tables["t"].sources == {"s": 2}
    assert p.rows() == [(1, "a"), (2, "B"), (3, "c"), (4, "late")]
    p.run("unchanged", reload=MARCH)
    p.run()
    assert p.rows("id") == [(1,), (2,), (3,), (4,), (6,)]
    p.run(reload="s")
    assert p.rows() == [(1, "A"), (2, "B"), (3, "c"), (4, "late"), (5, "april"), (6, "new")]
    p.run("unchanged")


@pytest.mark.parametrize("how", [APPEND, HISTORY], ids=str)
def test_a_range_beyond_the_cursor_makes_the_next_run_skip_nothing(database, how):
    p, execute = database(**how)
    execute("INSERT INTO events VALUES (4, 'd', '2024-06-10 12:00:00'), (5, 'e', '2024-07-10 12:00:00')")
    p.run(reload={"s": (date(2024, 7, 1), None)})
    assert p.rows("id") == [(1,), (2,), (3,), (5,)]
    p.run()
    assert p.rows("id") == [(1,), (2,), (3,), (4,), (5,)]


def test_a_first_load_may_be_a_range(tmp_path):
    p = OneTable(tmp_path, {"url": "sqlite:///db.sqlite", "table": "e", "cursor": "id"}, **APPEND)
    p.sqlite("CREATE TABLE e (id INTEGER, v INTEGER); INSERT INTO e VALUES (5, 1), (9, 2), (10, 3)")
    p.run(reload={"s": (1, 2)})
    p.run(reload={"s": (9, 10)})
    assert p.rows() == [(9, 2), (10, 3)]
    p.run()
    assert p.rows() == [(5, 1), (9, 2), (10, 3)]


def test_rows_that_the_source_has_purged_stay(database):
    p, execute = database(**APPEND)
    execute("DELETE FROM events WHERE id = 2; INSERT INTO events VALUES (4, 'late', '2024-03-20 12:00:00')")
    p.run(reload=MARCH)
    assert p.rows("id") == [(1,), (2,), (3,), (4,)]


def test_a_history_gets_late_and_corrected_versions_at_their_time(database):
    p, execute = database(**HISTORY)
    execute("INSERT INTO events VALUES (2, 'now', '2024-06-15 12:00:00')")
    p.run()
    execute(
        "INSERT INTO events VALUES (2, 'late', '2024-03-20 12:00:00'); UPDATE events SET v = 'B' WHERE v = 'b'"
    )
    p.run(reload=MARCH)
    versions = p.query(
        "SELECT v, day(_valid_from), day(_valid_to) FROM t_history WHERE id = 2 ORDER BY _valid_from"
    )
    assert versions == [("B", 10, 20), ("late", 20, 15), ("now", 15, None)]


def test_learned_values_stay_and_a_replaced_table_keeps_all_rows(database):
    p, execute = database(**MERGE, clean=[{"impute": {"columns": ["v"], "method": "mode"}}])
    p.spec["tables"]["whole"] = {"from": "s"}
    execute(
        "INSERT INTO events VALUES (4, 'z', '2024-03-02 12:00:00'), (5, 'z', '2024-03-03 12:00:00'), "
        "(6, NULL, '2024-03-04 12:00:00')"
    )
    p.run(reload=MARCH)
    assert p.rows()[-1] == (6, "a")
    assert len(p.rows(table="whole")) == 6


def test_a_correction_reaches_the_tables_that_append_from_the_table(database):
    p, execute = database(**MERGE)
    p.spec["tables"]["later"] = {"sql": "SELECT id, v FROM t", **KEYED}
    p.run()
    execute("UPDATE events SET v = 'B' WHERE id = 2")
    p.run(reload=MARCH)
    assert p.rows(table="later") == [(1, "a"), (2, "B"), (3, "c")]


@pytest.mark.parametrize(
    ("source", "ends", "loaded"),
    [
        ({"timezone": "Asia/Tokyo"}, ("2024-03-31", "2024-03-31"), [-2, -1]),
        ({"types": {"ts": "VARCHAR"}}, ("2024-03-31", "2024-03-31"), [-2, -1]),
        ({}, (datetime(2024, 3, 31, 1), "2024-04-01T02:00+02:00"), [-3, -2]),
        ({}, ("0001-01-01", "9999-12-31"), [-3, -2, -1]),
        ({"cursor": "id"}, ("-2", -2), [-2]),
    ],
    ids=str,
)
def test_the_ends_are_values_of_the_cursor(database, source, ends, loaded):
    p, execute = database(source=source, **APPEND)
    execute(
        "INSERT INTO events VALUES (-1, 'x', '2024-03-31 00:00:00'), (-2, 'x', '2024-03-31T23:30:00'), "
        "(-3, 'x', '2024-04-01 00:00:00')"
    )
    p.run(reload={"s": ends})
    assert [number for (number,) in p.rows("id") if number < 0] == loaded


@pytest.mark.parametrize("how", [APPEND, KEYED], ids=str)
def test_a_corrected_file_takes_the_place_of_its_rows(tmp_path, how):
    p = OneTable(tmp_path, **how)
    p.write("in/1.csv", "id,v", "1,a", "2,b", "3,c")
    p.write("in/2.csv", "id,v", "4,d")
    p.run()
    p.run("unchanged", reload="s")
    p.write("in/1.csv", "id,v", "1,a", "2,B")
    (tmp_path / "in/2.csv").unlink()
    assert "--reload s" in p.run("blocked").error
    assert "replaces 2 rows" in "".join(p.run(reload="s").warnings)
    assert p.rows() == [(1, "a"), (2, "B"), (4, "d")]
    p.run("unchanged")


def test_only_the_rows_of_a_file_within_the_range_may_be_corrected(tmp_path):
    p = OneTable(tmp_path, {"path": "in/*.csv", "cursor": "day"}, **APPEND)
    p.write("in/1.csv", "id,v,day", "1,a,2024-02-01", "2,b,2024-03-31")
    p.run()
    p.write("in/1.csv", "id,v,day", "1,a,2024-02-01", "2,B,2024-03-31")
    p.run("blocked", reload={"s": (None, "2024-03-30")})
    p.run(reload=MARCH)
    assert p.rows() == [(1, "a"), (2, "B")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reload": "filles"}, "no source 'filles'. Did you mean 'files'"),
        ({"reload": {"s": "2024-03-01"}}, "is `(first, last)`"),
        ({"reload": "t"}, "'t' is a table. Choose from: s"),
        ({"reload": {"files": (1, None)}}, "the source files has none"),
        ({"reload": "files", "select": "t"}, "no selected table reads that source. Add `--select files+`"),
        ({"reload": {"s": ("March", None)}}, "`--from March` does not fit the cursor 'day', which is DATE"),
        ({"reload": {"s": (None, "2024-02-30")}}, "`--to 2024-02-30` does not fit"),
        ({"reload": {"s": ("2024-04-01", "2024-03-01")}}, "`--from 2024-04-01` lies after `--to 2024-03-01`"),
    ],
    ids=str,
)
def test_a_wrong_request_is_refused_before_anything_is_written(tmp_path, options, message):
    p = OneTable(tmp_path, {"path": "in/*.csv", "cursor": "day"}, **APPEND)
    p.write("in/1.csv", "id,day", "1,2024-02-01")
    p.spec["sources"]["files"], p.spec["tables"]["other"] = "in/*.csv", {"from": "files"}
    with pytest.raises(UsageError) as raised:
        p.pipeline().run(direct=True, keep_going=True, **options)
    assert message in str(raised.value)
    assert not p.warehouse.exists()


@pytest.mark.slow
def test_the_command_takes_a_range(database):
    p, execute = database(**APPEND)
    execute(
        "INSERT INTO events VALUES (4, 'late', '2024-03-31 18:00:00'), (5, 'april', '2024-04-02 18:00:00')"
    )
    result = command("run", p.file, "--direct", "--reload", "s", "--from", "2024-03-01", "--to", "2024-03-31")
    assert result.returncode == 0, result.stderr
    assert p.rows("id") == [(1,), (2,), (3,), (4,)]
