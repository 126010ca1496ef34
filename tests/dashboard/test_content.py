"""What the page holds, in each state that a pipeline can be in."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import duckdb
import pytest
from dashboard_support import prepline

from prepline.dashboard.history import timetable
from prepline.report import RunReport
from prepline.spec.schedule import Schedule

POSITIVE = {"check": {"where": "price > 0"}}


def orders(shop, prices=(1, 2, 3), **fields):
    shop.rows("orders.csv", {"id": range(len(prices)), "price": prices})
    shop.declare({"expect": {"extract": [POSITIVE]}}, **fields)


def test_before_any_run_nothing_is_made_but_the_page(shop):
    orders(shop, schedule={"cron": "@daily"})
    data = shop.data()
    assert (data["runs"], data["release"], data["schedule"]["missed"]) == ([], None, [])
    assert sorted(path.name for path in shop.folder.iterdir()) == ["orders.csv", "page.html", "shop.yaml"]


def test_a_blocked_run_is_shown_with_or_without_a_release(shop):
    orders(shop, [1, -2])
    shop.run(ends="blocked")
    data = shop.data()
    [report] = data["reports"].values()
    [check] = [check for check in report["tables"][0]["stages"][0]["checks"] if check["verdict"] == "fail"]
    assert data["release"] is None and "price > 0" in data["runs"][0]["error"]
    assert check["sample"]["rows"] == [["web", "orders.csv", 3, -2]]

    orders(shop)
    published = json.loads(shop.run().out)["run_id"]
    orders(shop, [-1])
    shop.run(ends="blocked")
    data = shop.data()
    assert [run["status"] for run in data["runs"]] == ["blocked", "published", "blocked"]
    assert (data["release"]["id"], data["release"]["tables"][0]["kept"]) == (published, 3)


def test_an_unchanged_table_keeps_its_build_after_the_record_is_pruned(shop):
    orders(shop, keep={"runs": 1})
    built = json.loads(shop.run().out)["run_id"]
    shop.run(ends="unchanged")
    data = shop.data()
    [report], [table] = data["reports"].values(), data["release"]["tables"]
    assert report["tables"][0]["built_by"] == table["built_by"] == built
    assert "price > 0" in [check["description"] for check in table["stages"][0]["checks"]]


def test_it_needs_no_secret_plugin_or_source(shop, monkeypatch):
    monkeypatch.setenv("SHOP_HOOK", "http://127.0.0.1/unused")
    orders(shop, notify={"webhook": "${SHOP_HOOK}"})
    shop.run()
    monkeypatch.delenv("SHOP_HOOK")
    shop.declare(
        {"clean": [{"own_step": "${SHOP_KEY}"}]}, plugins=["gone.py"], sources={"web": {"url": "${SHOP_URL}"}}
    )
    assert shop.data()["release"]["tables"][0]["kept"] == 3


@pytest.mark.parametrize("sensitive", [["${SHOP_UNSET}"], {"who": True}])
def test_it_shows_nothing_without_knowing_what_is_sensitive(shop, sensitive):
    for table, fields in [({"sensitive": sensitive}, {}), ({}, {"sensitive": sensitive})]:
        shop.declare(table, **fields)
        called = prepline("dashboard", shop.file, "--out", shop.folder / "page.html")
        assert called.status == 2 and "sensitive" in called.err and not (shop.folder / "page.html").exists()


def test_wrong_calls_are_refused(shop):
    orders(shop)
    assert prepline("dashboard", shop.file, "--out", shop.folder / "page.html", "--port", 0).status == 2
    assert "would replace" in prepline("dashboard", shop.file, "--out", shop.folder / "shop.duckdb").err


def test_a_release_that_is_open_for_writing_leaves_the_runs(shop):
    orders(shop)
    shop.run()
    hold = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    command = [sys.executable, "-c", hold, shop.folder / "shop.duckdb"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        data = shop.data()
    assert "open for writing" in data["release_error"] and len(data["reports"]) == 1


def test_a_cut_off_record_and_another_pipeline_are_passed_over(shop):
    orders(shop)
    shop.run()
    [record] = shop.records.iterdir()
    (shop.records / "1.json").write_text(record.read_text()[:40])
    (shop.records / "2.json").write_text(json.dumps({**json.loads(record.read_text()), "identity": "name:b"}))
    assert [run["id"] for run in shop.data()["runs"]] == [record.stem]


def test_a_full_quarantine_has_exact_counts_and_rows_for_every_rule(shop):
    count = 12_000
    shop.rows("orders.csv", {"id": range(count), "note": ["<" * 600] * count})
    checks = [
        {"check": {"where": rule, "on_fail": "quarantine"}} for rule in ("id >= 11000", f"id < {count - 2}")
    ]
    shop.declare({"expect": {"extract": checks}, "max_quarantined": 1})
    shop.run()
    [held] = shop.data()["release"]["quarantine"]
    assert [rows for *_, rows in held["reasons"]] == [11_000, 2] and held["count"] == 11_002
    assert len({row[0] for row in held["rows"]}) == 2 and shop.page().stat().st_size < 4_000_000


def test_the_answers_of_a_cube_equal_a_group_by(shop):
    places = [("FR", "Paris"), ("US", "Paris"), ("US", "Austin"), ("US", None)] * 5
    shop.rows(
        "orders.csv", {"country": [p[0] for p in places], "city": [p[1] for p in places], "price": range(20)}
    )
    measures = {"mean": "avg(price)", "middle": "median(price)"}
    shop.declare(
        cubes={"cube": {"from": "orders", "dimensions": {"place": ["city", "country"]}, "measures": measures}}
    )
    shop.run()
    answers = shop.data()["release"]["outputs"][0]["cube"]["answers"]
    assert [answer["levels"] for answer in answers] == [[], ["country"], ["country", "city"]]
    with duckdb.connect(shop.folder / "shop.duckdb", read_only=True) as release:
        for answer in answers:
            items = ", ".join([*answer["levels"], *measures.values()])
            expected = release.sql(f"SELECT {items} FROM orders GROUP BY ALL ORDER BY ALL").fetchall()
            assert list(map(tuple, answer["rows"])) == expected


def test_a_thousand_wide_runs_make_a_small_page(shop):
    shop.rows("orders.csv", {f"c{place}": [place, None, 1.5] for place in range(500)})
    shop.declare({"clean": [{"impute": {"columns": ["numeric"], "method": "min"}}]})
    shop.run()
    [record] = shop.records.iterdir()
    text = record.read_text()
    for run in range(999):
        (shop.records / f"2000-{run:03}.json").write_text(text.replace(record.stem, f"2000-{run:03}"))
    data = shop.data()
    assert (len(data["runs"]), len(data["release"]["tables"][0]["columns"])) == (1000, 500)
    assert record.stem in data["reports"] and (shop.folder / "page.html").stat().st_size < 3_000_000


def missed(cron, starts, now, timezone="UTC", seconds=5, status="published"):
    def moment(text):
        return datetime.fromisoformat(f"2026-03-{text}").replace(tzinfo=UTC)

    runs = [RunReport(run_id="", started_at=moment(at), seconds=seconds, status=status) for at in starts]
    return [
        due[8:16] for due in timetable(Schedule(cron=cron, timezone=timezone), runs, moment(now))["missed"]
    ]


def test_missed_runs_follow_the_schedule():
    nightly = "0 2 * * *"
    assert missed(nightly, ["01T02:00:03", "03T02:20"], "04T09:00") == ["02T02:00", "04T02:00"]
    # A run by hand, hours later, does not undo the miss; and a run that is only just due is waited for.
    assert missed(nightly, ["01T02:00:03", "02T09:00"], "03T02:05") == ["02T02:00"]
    assert missed(nightly, ["01T02:00:03"], "05T09:00", status="passed") == []
    assert missed("@hourly", ["01T02:00:03"], "01T05:30", seconds=timedelta(hours=2).seconds) == ["01T05:00"]
    assert missed("* * * * * */20", ["01T02:00:01", "01T02:00:41"], "01T02:00:50") == ["01T02:00"]


def test_the_schedule_keeps_its_zone_when_clocks_change():
    assert missed("0 6 * * *", ["27T05:00:01"], "29T12:00", "Europe/Berlin") == ["28T05:00", "29T04:00"]
