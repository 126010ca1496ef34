"""The features that may read labels, in real runs."""

import pytest
from projects import OneTable

RATE = {"aggregate": {"by": ["zip"], "measures": {"rate": "avg(y)"}}}
ROWS = ["1,a,2024-01-01,1", "2,b,2024-01-02,0", "3,a,2024-02-01,0", "4,b,2024-02-02,1", "5,a,2024-02-03,1"]


def by_time(folder, *rows, **table):
    project = OneTable(folder, key="id", target="y", split={"test_where": "day >= '2024-02-01'"}, **table)
    project.write("in/a.csv", "id,zip,day,y", *ROWS, *rows)
    return project


def test_rates_from_before_the_bound_are_joined(tmp_path):
    project = by_time(tmp_path, integrate=[{"join": {"with": "rates", "using": "zip"}}])
    project.spec["tables"]["rates"] = {
        "from": "s",
        "integrate": [{"filter": {"where": "day < '2024-02-01'"}}, RATE],
    }
    project.run()
    assert project.rows("DISTINCT zip, rate") == [("a", 1), ("b", 0)]


@pytest.mark.parametrize(
    ("row", "error"),
    [("6,a,2024-01-01,0", None), ("6,a,2024-02-03,0", "some test rows share one"), ("6,a,,0", "have no day")],
)
def test_the_row_before_must_be_from_an_earlier_time(tmp_path, row, error):
    project = by_time(
        tmp_path, row, clean=[{"derive": {"last": "lag(y) OVER (PARTITION BY zip ORDER BY day)"}}]
    )
    report = project.run("failed" if error else "published")
    assert error is None or error in report.error


def test_the_advised_frame_leaves_out_rows_of_the_same_time(tmp_path):
    frame = "PARTITION BY zip ORDER BY day GROUPS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
    project = by_time(tmp_path, "6,a,2024-02-03,0", clean=[{"derive": {"rate": f"avg(y) OVER ({frame})"}}])
    project.run()
    assert project.rows("id, rate")[-2:] == [(5, 0.5), (6, 0.5)]


def test_a_plugins_window_over_labels_is_refused_when_it_runs(tmp_path):
    project = by_time(tmp_path, clean=["zip_rate"])
    project.spec["plugins"] = ["plugin.py"]
    project.write(
        "plugin.py",
        "from prepline.sql import sql",
        "from prepline.steps import Change, RowStep",
        "class ZipRate(RowStep):",
        "    def change(self, scope, learned):",
        "        return Change({'rate': sql('avg(y) OVER (PARTITION BY zip, _split)')})",
    )
    assert "would leak into 'rate'" in project.run("failed").error
