"""Queries, included files and runs of some tables, in the page's data."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from dashboard_support import prepline, serving

from prepline.dashboard.history import timetable
from prepline.dashboard.published import shown_query
from prepline.dashboard.redactor import PageRedactor
from prepline.report import RunReport
from prepline.spec.schedule import Schedule

ROWS = {"id": [1, 2], "email": ["zqsecret@a.org", "zqsecret@b.org"]}


def released(shop):
    return {table["name"]: table for table in shop.data()["release"]["tables"]}


def test_a_query_is_shown_with_its_inputs_and_without_the_environment(shop, monkeypatch):
    query = "SELECT id, ${least} AS least, ${salt} AS a, '${TOKEN}' AS b FROM orders"
    helper = {
        "sql": f"SELECT id FROM ({query})",
        "publish": False,
        "description": "Ids",
        "columns": {"id": "Of orders"},
    }
    shop.rows("orders.csv", ROWS)
    shop.declare(tables={"helper": helper}, vars={"least": 5, "salt": "${TOKEN}"})
    monkeypatch.setenv("TOKEN", "t0p-token")
    shop.run()
    monkeypatch.delenv("TOKEN")
    table = released(shop)["helper"]
    assert (
        table["query"]
        == "SELECT id FROM (SELECT id, 5 AS least, '${TOKEN}' AS a, '${TOKEN}' AS b FROM orders)"
    )
    assert (table["reads"], table["published"]) == (["orders"], False)
    assert (table["description"], table["comments"]) == ("Ids", {"id": "Of orders"})
    assert "t0p-token" not in shop.page().read_text()


@pytest.mark.parametrize(
    ("query", "columns", "shown"),
    [
        ("FROM t WHERE city = 'Lyon' -- why", ["city"], "FROM t WHERE city = 'Lyon' -- why"),
        (
            "/* ada */ FROM t -- ada\n  WHERE \"Email\" IN ('ada', $$ada$$, e'ada', 17)",
            ["n"],
            'FROM t\n  WHERE "Email" IN (…, …, …, …)',
        ),
        ("FROM t UNION SELECT 'ada'", ["email"], "FROM t UNION SELECT …"),
        ("SELECT n FROM t WHERE COLUMNS(*) <> 'ada'", ["n"], "SELECT n FROM t WHERE COLUMNS(*) <> …"),
        ("FROM t WHERE email = '${A:-it's}'", ["n"], None),
    ],
)
def test_a_query_over_a_sensitive_column_shows_no_value(query, columns, shown):
    assert shown_query(query, columns, PageRedactor.of(["email"], ["email"])) == shown


def test_staleness_follows_the_release(shop):
    def stale():
        release = shop.data()["release"]
        return sorted(one["name"] for one in (*release["tables"], *release["outputs"]) if one["stale"])

    shop.rows("orders.csv", ROWS)
    tables = {"child": {"sql": "FROM orders"}, "grandchild": {"sql": "FROM child"}, "apart": {"from": "web"}}
    shop.declare(tables=tables, samples={"few": {"from": "orders", "size": 1}})
    shop.run()
    shop.rows("orders.csv", ROWS, "3,c\n")
    report = json.loads(shop.run("--select", "orders").out)
    assert stale() == sorted(report["stale"]) == ["child", "few", "grandchild"]
    shop.run()
    assert stale() == []
    assert prepline("rollback", shop.file).status == 0
    assert stale() == ["child", "few", "grandchild"]


def test_a_column_that_an_included_file_makes_sensitive_is_hidden_also_where_nothing_was_rebuilt(shop):
    part, apart = shop.folder / "part.yaml", {"from": "web"}
    part.write_text(json.dumps({"tables": {"apart": apart}}))
    shop.rows("orders.csv", ROWS)
    cubes = {"mails": {"from": "orders", "dimensions": {"who": ["email"]}, "measures": {"n": "count(*)"}}}
    shop.declare(
        include=["part.yaml"],
        cubes=cubes,
        samples={"few": {"from": "orders", "size": 2, "method": "stratified", "by": "email"}},
    )
    shop.run()
    with serving(shop) as server:
        assert "zqsecret" in str(server.content())
        part.write_text(json.dumps({"tables": {"apart": apart | {"sensitive": ["email"]}}}))
        assert "zqsecret" not in str(server.content())
    shop.run("--select", "apart")
    assert "zqsecret" not in shop.page().read_text()
    part.unlink()
    assert "matches 'part.yaml'" in prepline("dashboard", shop.file, "--out", shop.folder / "other.html").err


def test_a_run_of_some_tables_does_not_make_up_for_a_scheduled_one():
    due = datetime(2027, 1, 2, 2, tzinfo=UTC)
    first = RunReport(run_id="1", status="published", started_at=due - timedelta(days=1))
    for unselected, missed in [([], []), (["sales"], [due.isoformat()])]:
        second = RunReport(run_id="2", status="published", started_at=due, unselected=unselected)
        found = timetable(Schedule(cron="0 2 * * *"), [first, second], due + timedelta(hours=5))
        assert found["missed"] == missed


def test_a_value_that_moves_from_a_query_to_the_environment_is_not_in_the_next_release(shop, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0p-token")
    shop.rows("orders.csv", ROWS)
    for value in ("t0p-token", "${TOKEN}"):
        hashed = {"sql": f"SELECT md5(email || '{value}') AS h FROM orders"}
        shop.declare(tables={"hashed": hashed, "other": {"sql": f"SELECT {len(value)} AS n"}})
        shop.run()
    assert "t0p-token" not in shop.page().read_text()
