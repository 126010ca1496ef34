import json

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

from prepline import Pipeline
from prepline.errors import UsageError
from prepline.runner import notify


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(notify, "RETRY_DELAYS", (0, 0))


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


def test_a_killed_run_is_announced_by_the_next(tmp_path, webhook):
    file = obedient_project(tmp_path, notify={"webhook": webhook.url})
    (tmp_path / "order").touch()
    with started(PREPLINE, "run", file, "--direct"):
        caught_waiting(tmp_path).kill()
    (tmp_path / "order").unlink()
    assert finished(PREPLINE, "run", file, "--direct").returncode == 0
    assert webhook.events() == ["failed", "recovered"]
