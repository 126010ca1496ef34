"""What `run` prints, for many tables and without a terminal."""

import json
import re

import pytest
from projects import Project

from prepline.cli.run_summary import merged_warnings, summary

TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d "


def branches(folder, count):
    """Half of the tables read a source each, and the other half read those."""
    tables = {}
    for n in range(count):
        tables[f"stg_orders_region_{n}"] = {"from": "bad" if n < 2 else "good", "key": ["id"]}
        tables[f"mart_revenue_region_{n}"] = {"sql": f"SELECT count(*) AS n FROM stg_orders_region_{n}"}
    spec = {"sources": {"good": "good.csv", "bad": "bad.csv"}, "tables": tables}
    return Project(folder, json.dumps(spec), good_csv="id\n1\n2\n", bad_csv="id\n1\n2\n")


def listed(text, label):
    return re.findall(r"\w+", re.search(rf"(?m)^{label} \(\d+\):(.*(\n  .*)*)", text)[1])


@pytest.mark.slow
def test_forty_tables_fit_one_screen_which_names_what_went_wrong(tmp_path):
    project = branches(tmp_path, 20)
    first = summary(project.run())
    assert dict(re.findall(r"(\w+_region_\d+) +(\d)", first)) == {
        name: "2" if name.startswith("stg") else "1" for name in project.pipeline.tables
    }
    project.write("good.csv", "id\n1\n2\n3\n")
    project.write("bad.csv", "id\n1\n1\n")
    second = summary(project.run(select=["stg_*", "mart_revenue_region_[0-4]"], keep_going=True))
    assert listed(second, "failed") == ["stg_orders_region_0", "stg_orders_region_1"]
    assert listed(second, "skipped") == ["mart_revenue_region_0", "mart_revenue_region_1"]
    assert listed(second, "stale") == [f"mart_revenue_region_{n}" for n in range(5, 20)]
    assert second.count("stg_orders_region_0") == 1 and "Published in part" in second
    for text in (first, second):
        *lines, _ending = text.splitlines()
        assert len(lines) < 24 and max(map(len, lines)) <= 100


def test_a_partial_run_with_nothing_new_does_not_claim_a_release(tmp_path):
    project = branches(tmp_path, 3)
    project.publish()
    project.write("bad.csv", "id\n1\n1\n")
    report = project.run(keep_going=True)
    assert (report.status, report.nothing_new) == ("partial", True)
    assert "Published" not in summary(report) and "is unchanged" in summary(report)


@pytest.mark.slow
def test_quiet_prints_only_warnings_and_errors_and_a_log_has_the_time(tmp_path):
    project = branches(tmp_path, 3)
    good = project.command("run", "--direct", "--quiet")
    assert (good.returncode, good.stdout, good.stderr) == (0, "", "")
    project.write("bad.csv", "id\n1\n1\n")
    bad = project.command("run", "--direct", "--quiet", "--keep-going")
    assert (bad.returncode, bad.stdout) == (1, "")
    assert re.match(f"{TIME}warning: skipped.*mart_revenue_region_1.\n{TIME}partial: 2 failures", bad.stderr)


def test_a_warning_that_tables_share_is_given_once():
    warnings = ["table a: it is empty.", "the disk is slow.", "table b: it is empty.", "table b, split: odd."]
    assert merged_warnings(warnings) == [
        "tables a, b: it is empty.",
        "the disk is slow.",
        "table b, split: odd.",
    ]
