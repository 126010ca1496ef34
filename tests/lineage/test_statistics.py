import json

import pytest

from prepline import Pipeline
from prepline.spec.document import SpecError

SPLIT = {"split": {"test": 0.3}}


def verify(tmp_path, **tables):
    file = tmp_path / "p.yaml"
    file.write_text(json.dumps({"sources": {"s": "s.csv"}, "tables": tables}))
    return Pipeline.from_file(file)


def deriving(text, stage="clean", origin="s"):
    return {"from": origin, stage: [{"derive": {"made": text}}]}


@pytest.mark.parametrize("stage", ["integrate", "clean"])
@pytest.mark.parametrize(
    "text",
    [
        "x - avg(x) OVER ()",
        "x / sum(x) OVER ()",
        "coalesce(x, median(x) OVER (PARTITION BY kind))",
        "mad(x) FILTER (WHERE x > 0) OVER ()",
        "max(x) OVER (ORDER BY day ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
        "percent_rank() OVER (ORDER BY x)",
        "ntile(4) OVER (ORDER BY x)",
        "(SELECT avg(x) FROM 's.csv')",
    ],
)
def test_a_statistic_over_both_sides_is_refused(tmp_path, stage, text):
    verify(tmp_path, t=deriving(text, stage))
    with pytest.raises(SpecError, match="would leak"):
        verify(tmp_path, t=deriving(text, stage) | SPLIT)


def test_it_is_refused_in_a_filter_and_in_the_tables_before_and_after(tmp_path):
    text = "x > avg(x) OVER ()"
    for tables in (
        {"t": {"from": "s", "clean": [{"filter": {"where": text}}], **SPLIT}},
        {"a": deriving(text), "b": {"from": "a"}, "c": {"from": "b", **SPLIT}},
        {"a": {"from": "s", **SPLIT}, "b": deriving(text, origin="a")},
    ):
        with pytest.raises(SpecError, match="would leak"):
            verify(tmp_path, **tables)


@pytest.mark.parametrize(
    ("stage", "text"),
    [
        ("clean", "avg(x) FILTER (WHERE _split = 'train') OVER ()"),
        ("clean", "avg(x) OVER (PARTITION BY _split)"),
        ("clean", "avg(x) OVER (PARTITION BY patient, kind)"),
        ("clean", "avg(x) OVER (ORDER BY day ROWS 6 PRECEDING)"),
        ("clean", "lag(x) OVER ()"),
        ("clean", "(SELECT max(v) FROM unnest([x, y]) AS u(v))"),
        ("integrate", "row_number() OVER ()"),
        ("integrate", "count(*) OVER (PARTITION BY email)"),
    ],
)
def test_other_windows_are_accepted(tmp_path, stage, text):
    table = deriving(text, stage) | {"split": {"test": 0.3, "group": "patient"}}
    assert verify(tmp_path, t=table).tables["t"].steps_of(stage)[0].expressions() == [text]
