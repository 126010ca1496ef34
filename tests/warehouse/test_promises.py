"""What the warehouse file promises to those who read it, write to it or roll it back."""

import json
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from projects import OneTable

from prepline.errors import PreplineError

pytestmark = pytest.mark.slow

MINE = """CREATE SCHEMA mine; CREATE TABLE mine.notes (n INTEGER PRIMARY KEY); INSERT INTO mine.notes VALUES (7);
    CREATE VIEW ids AS SELECT id FROM t; CREATE MACRO twice(x) AS 2 * x; CREATE SEQUENCE c.numbers"""


@pytest.fixture
def p(tmp_path):
    p = OneTable(tmp_path, "a.csv", load="append")
    p.spec["cubes"] = {"c": {"from": "t", "dimensions": {"d": ["v"]}, "measures": {"n": "count(*)"}}}
    p.write("a.csv", "id,v", "1,a")
    p.run()
    return p


def load(p, number, status="published"):
    p.add("a.csv", f"{number},a")
    return p.run(status)


def command(*arguments):
    return subprocess.check_output([Path(sys.executable).with_name("prepline"), *arguments], text=True)


def change(p, statements):
    with duckdb.connect(p.warehouse) as connection:
        connection.execute(statements)


def die_writing(p, statement):
    script = (
        f"import duckdb, os; c = duckdb.connect({str(p.warehouse)!r}); c.execute({statement!r}); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert p.warehouse.with_suffix(".duckdb.wal").exists()


def test_what_users_made_survives_runs_and_rollbacks(p):
    load(p, 2)
    change(p, MINE)
    load(p, 3)
    p.pipeline().rollback()
    p.pipeline().rollback()
    assert p.query("SELECT twice(n), id FROM mine.notes, ids") == [(14, 1)]
    del p.spec["cubes"]
    p.run()
    assert p.query("SELECT twice(n), count(*) FROM mine.notes, ids GROUP BY 1") == [(14, 3)]


def test_a_users_table_is_never_overwritten_and_a_published_one_is_restored(p):
    change(p, "CREATE TABLE U AS SELECT 1 AS mine; DELETE FROM t; DROP TABLE c.total")
    p.run()
    assert (p.rows(), p.rows("n", "c.total")) == ([(1, "a")], [(1,)])
    p.spec["tables"]["u"] = {"from": "s"}
    assert "prepline did not make" in p.run("failed").error
    assert p.rows("mine", "u") == [(1,)]


def test_a_reader_keeps_its_release_and_blocks_no_load(p):
    with duckdb.connect(p.warehouse, read_only=True) as reader:
        load(p, 2)
        assert reader.execute("SELECT count(*) FROM t").fetchall() == [(1,)]
    assert len(p.rows()) == 2


def test_a_writer_in_the_same_process_stops_a_run(p):
    with duckdb.connect(p.warehouse) as writer:
        writer.execute("CREATE TABLE mine AS SELECT 1 AS n")
        assert "open for writing" in load(p, 2, "failed").error
        writer.execute("INSERT INTO mine VALUES (2)")
    p.run()
    assert (len(p.rows()), p.rows("n", "mine")) == (2, [(1,), (2,)])


def test_the_log_of_a_writer_that_died_is_taken_in(p):
    die_writing(p, "CREATE TABLE mine AS SELECT 1 AS n")
    load(p, 2)
    assert (len(p.rows()), p.rows("n", "mine")) == (2, [(1,)])
    die_writing(p, "INSERT INTO mine VALUES (2)")
    p.warehouse.unlink()
    p.run()
    assert len(p.rows()) == 2


def test_the_log_of_another_file_is_set_aside(p, tmp_path_factory):
    other = OneTable(tmp_path_factory.mktemp("other"))
    die_writing(other, "CREATE TABLE theirs AS SELECT 1 AS n")
    (other.folder / "w.duckdb.wal").rename(p.folder / "w.duckdb.wal")
    load(p, 2)
    assert p.query("SHOW TABLES") == [("t",)]
    assert (p.folder / "w.duckdb.prepline" / "w.duckdb.wal").exists()


def test_a_file_keeps_its_storage_version(p, tmp_path_factory):
    version = "SELECT tags['storage_version'] FROM duckdb_databases() WHERE database_name = 'w'"
    load(p, 2)
    assert p.query(version) == [("v1.5.0+",)]
    theirs = OneTable(tmp_path_factory.mktemp("theirs"), str(p.folder / "a.csv"))
    change(theirs, "CREATE TABLE mine AS SELECT 1 AS n")
    before = theirs.query(version)
    theirs.run()
    assert (theirs.query(version), theirs.rows("n", "mine"), len(theirs.rows())) == (before, [(1,)], 2)


def newer_format(p):
    change(p, "UPDATE _prepline.release SET format = format + 1")


def overwritten_blocks(p):
    with p.warehouse.open("r+b") as file:
        for block in range(12_288, p.warehouse.stat().st_size, 262_144)[1:]:
            file.seek(block + 100)
            file.write(b"damage")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (newer_format, "Upgrade prepline"),
        (overwritten_blocks, "left untouched"),
        (lambda p: p.warehouse.write_bytes(p.warehouse.read_bytes()[:300_000]), "left untouched"),
        (lambda p: p.warehouse.write_text("id,v\n1,a\n"), "left untouched"),
    ],
)
def test_a_newer_or_damaged_file_is_refused_and_untouched(p, spoil, words):
    load(p, 2)
    spoil(p)
    before = p.warehouse.read_bytes()
    assert words in load(p, 3, "failed").error
    with pytest.raises(PreplineError, match=words):
        p.pipeline().rollback()
    assert p.warehouse.read_bytes() == before


def test_runs_that_publish_nothing_leave_the_file_alone_and_are_listed(p):
    before = p.warehouse.read_bytes()
    p.run("unchanged")
    p.add("a.csv", "2,a")
    p.run("passed", dry_run=True)
    p.table["expect"] = {"clean": [{"check": {"where": "id < 2"}}]}
    p.run("blocked")
    assert p.warehouse.read_bytes() == before
    del p.table["expect"]
    p.run()
    statuses = ["published", "unchanged", "passed", "blocked", "published"]
    assert [status for (status,) in p.query("SELECT status FROM _prepline.runs ORDER BY run_id")] == statuses
    assert p.rows("description, failing_rows", "_prepline.checks WHERE verdict = 'fail'") == [("id < 2", 1)]
    listed = json.loads(command("runs", p.file, "--format", "json"))
    assert [run["status"] for run in reversed(listed)] == statuses


def test_a_rollback_can_be_undone_repeated_and_aimed(p):
    with pytest.raises(PreplineError, match="no release before"):
        p.pipeline().rollback()
    second = load(p, 2).run_id
    load(p, 3)
    for arguments, rows in [([], 2), (["--undo"], 3), (["--to", second], 2)]:
        command("rollback", p.file, *arguments)
        assert p.rows("n", "c.total") == [(len(p.rows()),)] == [(rows,)]
    p.run()
    assert len(p.rows()) == 3


def test_releases_records_and_the_file_stay_bounded(tmp_path):
    p = OneTable(tmp_path, "a.csv", load="merge", key=["id"])
    p.spec["keep"], sizes = {"releases": 2, "runs": 3}, []
    for number in range(12):
        with duckdb.connect() as connection:
            rows = connection.sql(f"SELECT i AS id, hash(i, {number}) // 2 AS v FROM range(30000) AS r (i)")
            rows.write_csv(str(tmp_path / "a.csv"))
        p.run()
        sizes.append(p.warehouse.stat().st_size)
    assert max(sizes[6:]) <= 1.25 * max(sizes[:6])
    beside = tmp_path / "w.duckdb.prepline"
    assert [len(list(beside.glob(pattern))) for pattern in ("releases/*", "runs/*.json")] == [2, 3]
    assert p.rows("count(DISTINCT run_id)", "_prepline.ledgers") == [(3,)]
