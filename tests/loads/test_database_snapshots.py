"""A run reads one database in one snapshot. Its `progress` callback writes between two reads."""

from uuid import uuid4

import duckdb
import pytest
from adbc_driver_postgresql import dbapi
from postgres import PASSWORD
from projects import OneTable

from prepline.errors import DataError
from prepline.runner.run import Options, Run, drive

TABLES = ["CREATE TABLE o AS SELECT 1 AS id", "CREATE TABLE l AS SELECT 1 AS id"]
NEW_ORDER = ["INSERT INTO o VALUES (2)", "INSERT INTO l VALUES (2)"]
OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND usename IS NOT NULL"
DISCONNECT = f"SELECT pg_terminate_backend(pid, 5000) {OTHERS}"


@pytest.fixture(autouse=True)
def no_delays(monkeypatch):
    monkeypatch.setattr("prepline.runner.run.RETRY_DELAYS", (0, 0))


@pytest.fixture
def server(postgres):
    postgres.execute("DROP TABLE IF EXISTS o, l", *TABLES)
    return postgres


def project(folder, url, lines_url=None, **lines):
    p = OneTable(folder)
    p.spec["sources"] = {
        "o": {"url": url, "table": "o"},
        "l": {"url": lines_url or url, "table": "l", **lines},
    }
    p.spec["tables"] = {"a": {"from": "o"}, "b": {"from": "l", "load": "append" if lines else "replace"}}
    return p


def run(p, hooks):
    """Calls each hook once, before the task or the retry whose message has its key. Gives both tables' ids."""

    def progress(message):
        for key in [key for key in hooks if key in message]:
            hooks.pop(key)()

    drive(Run(p.pipeline(), Options(progress=progress)))
    assert not hooks
    return [[n for (n,) in p.rows("id", table)] for table in "ab"]


@pytest.mark.slow
@pytest.mark.parametrize("lines", [{}, {"cursor": "id"}], ids=str)
@pytest.mark.parametrize("other_user", [False, True])
def test_a_commit_between_two_reads_waits_for_the_next_run(tmp_path, server, lines, other_user):
    user = f"user_{uuid4().hex}"
    server.execute(f"CREATE ROLE {user} LOGIN PASSWORD '{PASSWORD}'", f"GRANT SELECT ON l TO {user}")
    p = project(tmp_path, server.url, server.url_of(user) if other_user else None, **lines)
    assert run(p, {"extract b": lambda: server.execute(*NEW_ORDER)}) == [[1], [1]]
    assert run(p, {}) == [[1, 2], [1, 2]]


@pytest.mark.slow
def test_a_retry_stays_in_the_snapshot(tmp_path, server):
    p = project(tmp_path, f"{server.url}?options=-clock_timeout%3D20")
    with dbapi.connect(server.url) as other, other.cursor() as cursor:
        hooks = {
            "extract b": lambda: [cursor.execute(each) for each in ("LOCK o, l", *NEW_ORDER)],
            "55P03": other.commit,
        }
        assert run(p, hooks) == [[1], [1]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "event",
    [
        [DISCONNECT, "INSERT INTO l VALUES (2)"],
        ["TRUNCATE l", "INSERT INTO l VALUES (1), (2)"],
        ["CREATE TABLE n AS SELECT generate_series(1, 2) AS id", "DROP TABLE l", "ALTER TABLE n RENAME TO l"],
    ],
    ids=["disconnected", "truncated", "swapped"],
)
@pytest.mark.parametrize("orders_change", [False, True])
def test_a_lost_snapshot_is_replaced_only_if_earlier_reads_still_hold(tmp_path, server, event, orders_change):
    p = project(tmp_path, server.url)
    hooks = {"extract b": lambda: server.execute(*event, *NEW_ORDER[:orders_change])}
    if orders_change:
        with pytest.raises(DataError, match="o has changed since it was read"):
            run(p, hooks)
        assert not p.warehouse.exists()
    else:
        assert run(p, hooks) == [[1], [1, 2]]


@pytest.mark.slow
def test_the_snapshot_ends_with_the_last_read_or_a_failure(tmp_path, server):
    open_transactions = []

    def count():
        [[found]] = server.psql(f"SELECT count(*) {OTHERS} AND backend_xmin IS NOT NULL")
        open_transactions.append(int(found))

    p = project(tmp_path, f"{server.url}?options=-cidle_in_transaction_session_timeout%3D1")
    run(p, {"write a": count, "integrate b": count})
    p.spec["tables"]["a"]["expect"] = {"clean": [{"check": {"where": "id < 0"}}]}
    p.run("blocked")
    count()
    assert open_transactions == [1, 0, 0]


def test_sqlite_is_read_in_one_transaction(tmp_path):
    p = project(tmp_path, "sqlite:///db.sqlite", "sqlite:///./db.sqlite")
    p.sqlite(";".join(["PRAGMA journal_mode = WAL", *TABLES]))
    assert run(p, {"extract b": lambda: p.sqlite(";".join(NEW_ORDER))}) == [[1], [1]]
    assert run(p, {}) == [[1, 2], [1, 2]]


def test_a_duckdb_file_that_is_replaced_between_two_reads(tmp_path):
    for file, statements in [("s.db", TABLES), ("next.db", TABLES + NEW_ORDER)]:
        with duckdb.connect(tmp_path / file) as connection:
            connection.execute(";".join(statements))
    p = project(tmp_path, "duckdb:///s.db")
    assert run(p, {"extract b": lambda: (tmp_path / "next.db").replace(tmp_path / "s.db")}) == [[1], [1]]
    assert run(p, {}) == [[1, 2], [1, 2]]
