import json
import time
from email.utils import formatdate

import pytest
from flow_support import (
    BAD,
    GOOD,
    PREPLINE,
    caught_waiting,
    finished,
    free_port,
    obedient_project,
    project,
    started,
)

from prepline import Pipeline, notices
from prepline.errors import UsageError

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(notices, "RETRY_DELAYS", (0, 0))


def load(file, rows, **options):
    (file.parent / "in" / "1.csv").write_text(rows)
    return Pipeline.from_file(file).run(direct=True, raise_on_failure=False, **options)


def test_bad_runs_and_the_recovery_are_announced_and_good_runs_are_not(tmp_path, webhook):
    file = project(tmp_path, notify={"webhook": webhook.url})
    reports = [load(file, rows) for rows in (GOOD, BAD, "other\n1\n", GOOD, GOOD + "5,5\n")]
    assert [report.status for report in reports] == [
        "published",
        "blocked",
        "failed",
        "unchanged",
        "published",
    ]
    assert webhook.events() == ["blocked", "failed", "recovered"]
    assert [notice["run_id"] for notice in webhook.notices] == [report.run_id for report in reports[1:4]]
    assert "shop was blocked" in webhook.notices[0]["text"]
    assert "unique" in webhook.notices[0]["text"]


def test_a_dry_run_neither_raises_nor_clears_an_alarm(tmp_path, webhook):
    file = project(tmp_path, notify={"webhook": webhook.url})
    for rows, dry_run in [(BAD, True), (GOOD, False), (BAD, False), (GOOD, True)]:
        load(file, rows, dry_run=dry_run)
    assert webhook.events() == ["blocked"]


@pytest.mark.parametrize(("statuses", "tries"), [([404], 1), ([302], 1), ([503] * 3, 3)])
def test_a_refused_notice_is_a_warning_and_the_recovery_is_sent_again(tmp_path, webhook, statuses, tries):
    file = project(tmp_path, notify={"webhook": webhook.url})
    load(file, BAD)
    webhook.statuses += statuses
    report = load(file, GOOD)
    assert report.status == "published"
    assert f"status {statuses[0]}" in report.warnings[-1]
    assert not load(file, GOOD).warnings
    assert webhook.events() == ["blocked", *["recovered"] * (tries + 1)]


@pytest.mark.parametrize("path", ["T0P-SECRET", "T0P-SECRET with space", "T0P-SECRET-ü"])
def test_the_address_is_in_no_message_or_file(tmp_path, monkeypatch, path):
    monkeypatch.setenv("HOOK", f"http://127.0.0.1:{free_port()}/{path}")
    report = load(project(tmp_path, notify={"webhook": "${HOOK}"}), BAD)
    assert report.status == "blocked"
    assert "not delivered" in report.warnings[-1]
    assert "SECRET" not in report.model_dump_json()
    assert not any(b"SECRET" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


@pytest.mark.parametrize("address", ["hooks.example/SECRET", "file:///SECRET", "http://127.0.0.1:SECRET/"])
def test_a_wrong_address_is_refused_without_being_shown(tmp_path, address):
    with pytest.raises(UsageError, match="starts with https://") as refused:
        Pipeline.from_file(project(tmp_path, notify={"webhook": address}))
    assert "SECRET" not in str(refused.value)


def test_an_account_in_the_address_is_sent_as_basic_authentication(tmp_path, webhook):
    load(project(tmp_path, notify={"webhook": webhook.url.replace("//", "//ada:p%40ss@")}), BAD)
    assert webhook.headers[0]["Authorization"] == "Basic YWRhOnBAc3M="


def test_text_from_the_data_stays_text_and_sensitive_values_stay_out(tmp_path, webhook):
    rows = "id,price\n<!channel> & <http://x|y>,1\n<!channel> & <http://x|y>,2\n"
    load(project(tmp_path / "open", notify={"webhook": webhook.url}), rows)
    load(project(tmp_path / "closed", notify={"webhook": webhook.url}, sensitive=["id"]), rows)
    shown, hidden = webhook.notices
    assert "&lt;!channel&gt; &amp; &lt;http://x|y&gt;" in shown["text"]
    assert shown["mrkdwn"] is False
    assert "channel" not in json.dumps(hidden)


def test_a_plugin_s_own_fault_quotes_no_sensitive_value(tmp_path, webhook):
    file = obedient_project(tmp_path, notify={"webhook": webhook.url}, sensitive=["price"])
    (tmp_path / "order").write_text("raise")
    assert finished(PREPLINE, "run", file, "--direct").returncode == 1
    assert "ValueError" in webhook.notices[0]["text"]
    assert "ada@" not in json.dumps(webhook.notices)


def test_each_killed_run_is_announced_once_by_the_next_even_if_that_is_killed_too(tmp_path, webhook):
    file = obedient_project(tmp_path, notify={"webhook": webhook.url})
    other = project(tmp_path, "other", warehouse="shop.duckdb", tables={"copy": {"from": ["orders"]}})
    (tmp_path / "order").touch()
    for killed in range(2):
        with started(PREPLINE, "run", file, "--direct"):
            caught_waiting(tmp_path).kill()
        assert webhook.events() == ["failed"] * killed
    (tmp_path / "order").unlink()
    # It closes the dead run's record, and has no webhook.
    load(other, GOOD)
    for _ in range(2):
        load(file, GOOD)
    assert webhook.events() == ["failed", "failed", "recovered"]
    records = sorted(path.stem for path in tmp_path.glob("shop.duckdb.prepline/runs/*.json"))
    assert [notice["run_id"] for notice in webhook.notices[:2]] == records[:2]


@pytest.mark.parametrize("as_date", [False, True])
def test_a_notice_waits_as_long_as_the_webhook_asks(tmp_path, webhook, as_date):
    due = int(time.time()) + 3
    webhook.statuses, webhook.retry_after = [429], formatdate(due, usegmt=True) if as_date else "1"
    assert not load(project(tmp_path, notify={"webhook": webhook.url}), BAD).warnings
    first, second = webhook.times
    assert second >= (due if as_date else first + 1)


def test_notices_that_were_not_delivered_come_later_in_order(tmp_path, webhook):
    file = project(tmp_path, notify={"webhook": webhook.url})
    webhook.statuses, webhook.retry_after = [429], "86400"
    blocked = load(file, BAD)
    assert "will be sent again" in blocked.warnings[-1]
    assert not load(file, GOOD).warnings
    assert webhook.events() == ["blocked", "blocked", "recovered"]
    assert webhook.notices[1]["run_id"] == blocked.run_id


def test_a_notice_whose_content_is_refused_holds_up_no_other(tmp_path, webhook):
    file = project(tmp_path, notify={"webhook": webhook.url})
    webhook.statuses = [400]
    assert "status 400" in load(file, BAD).warnings[-1]
    load(file, GOOD)
    assert webhook.events() == ["blocked", "recovered"]


def test_a_notice_goes_out_although_its_state_cannot_be_saved(tmp_path, webhook):
    (tmp_path / "shop.duckdb.prepline").touch()
    assert load(project(tmp_path, notify={"webhook": webhook.url}), GOOD).status == "failed"
    assert webhook.events() == ["failed"]


def test_a_queued_notice_is_no_more_open_than_the_warehouse(tmp_path, webhook):
    file = project(tmp_path, notify={"webhook": webhook.url})
    load(file, GOOD)
    (tmp_path / "shop.duckdb").chmod(0o600)
    webhook.statuses = [404]
    load(file, BAD)
    queue = Pipeline.from_file(file).own_file("alarm")
    assert "was blocked" in queue.read_text()
    assert queue.stat().st_mode & 0o777 == 0o600


def test_two_files_of_one_name_and_warehouse_do_not_clear_each_other_s_alarm(tmp_path, webhook):
    shared = {"warehouse": "../shared.duckdb", "notify": {"webhook": webhook.url}}
    first, second = (
        project(tmp_path / t, tables={t: {"from": ["orders"], "key": ["id"]}}, **shared) for t in "ab"
    )
    load(first, BAD)
    load(second, GOOD)
    assert webhook.events() == ["blocked"]


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("from: orders", "from: odrers"), ("key: id}", "key: [id"), ("w.duckdb", "${UNSET}"), ("w.duckdb", "[")],
)
def test_a_broken_file_is_announced_and_so_is_its_recovery(tmp_path, webhook, right, wrong):
    file = project(tmp_path)
    text = (
        "warehouse: w.duckdb\nsources: {orders: in/*.csv}\ntables:\n  sales: {from: orders, key: id}\n"
        f"notify:\n  webhook: {webhook.url}\n"
    )
    file.write_text(text.replace(right, wrong))
    assert finished(PREPLINE, "run", file, "--direct").returncode == 2
    [notice] = webhook.notices
    assert "shop.yaml has" in notice["text"] and notice["run_id"] is None
    file.write_text(text)
    for _ in range(2):
        load(file, GOOD)
    assert webhook.events() == ["failed", "recovered"]


def test_serve_announces_once_that_it_cannot_start_to_each_of_its_pipelines(tmp_path, webhook):
    common = {"schedule": {"cron": "@daily"}, "notify": {"webhook": webhook.url}}
    files = project(tmp_path, "good", **common), project(tmp_path, "broken", tables={}, **common)
    for _ in range(2):
        assert finished(PREPLINE, "serve", *files).returncode == 2
    assert [notice["pipeline"] for notice in webhook.notices] == ["good", "broken"]
    assert all("no scheduled run will start" in notice["text"] for notice in webhook.notices)
