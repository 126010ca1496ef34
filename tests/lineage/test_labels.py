"""A test row's features read neither its own label nor another test row's."""

import pytest

from prepline.spec.graph import Graph
from prepline.spec.references import reference_errors

BY_TIME = {"test_where": "day >= '2024-02-01'"}
AT_RANDOM = {"test": 0.3}
RATE = {"aggregate": {"by": ["zip"], "measures": {"rate": "avg(y)"}}}
PAST = "PARTITION BY zip ORDER BY day"


def errors(**tables):
    graph = Graph.of(
        {"sources": {"s": "s.csv", "labels": "labels.csv", "zips": "zips.csv"}, "tables": tables}
    )
    return [message for _, message in reference_errors(graph)]


def training(split=BY_TIME, **fields):
    return {"from": "s", "key": ["id"], "target": "y", "split": split, **fields}


def deriving(text, split=BY_TIME):
    return errors(t=training(split, transform=[{"derive": {"f": text}}]))


def joining(*steps, split=BY_TIME, using=("zip",), **join):
    integrate = [{"join": {"with": "rates", "using": list(using), **join}}]
    return errors(rates={"from": "s", "integrate": list(steps)}, t=training(split, integrate=integrate))


def where(text):
    return {"filter": {"where": text}}


@pytest.mark.parametrize(
    "text",
    [
        "avg(y) OVER (PARTITION BY zip)",
        "avg(y) OVER (PARTITION BY zip, _split)",
        "avg(y) FILTER (WHERE _split = 'test') OVER (PARTITION BY zip)",
        "avg(y) FILTER (WHERE _split = 'train' OR x > 0) OVER (PARTITION BY zip)",
        "avg(x) FILTER (WHERE _split = 'train') OVER (PARTITION BY y)",
        "count(*) FILTER (WHERE y = 1) OVER (PARTITION BY _split)",
        f"avg(y) OVER ({PAST})",
        f"avg(y) OVER ({PAST} ROWS 3 PRECEDING)",
        f"avg(y) OVER ({PAST} ROWS BETWEEN 3 PRECEDING AND 0 PRECEDING)",
        f"lead(y) OVER ({PAST})",
        f"lag(y, 0) OVER ({PAST})",
        f"lag(y, -1) OVER ({PAST})",
        f"lag(y, 1, y) OVER ({PAST})",
        f"lag(y) OVER ({PAST} DESC)",
        "lag(y) OVER (ORDER BY x)",
        "rank() OVER (ORDER BY y)",
        "x * y",
        "x + (SELECT y)",
        "x + y.abs()",
        "greatest(*COLUMNS(*))",
        "(SELECT avg(y) FROM s WHERE x > 0)",
        "(SELECT avg(p.y) FROM 's.csv' AS p WHERE p.x > 0)",
        "zip IN (SELECT zip FROM s WHERE y = 1)",
        "(SELECT max(d) FROM s AS p(a, b, c, d) WHERE a > 0)",
        "(SELECT max(a) FROM query_table('s') WHERE a > 0)",
        "CASE WHEN _split = 'train' THEN lead(y) OVER (ORDER BY day) END",
    ],
)
def test_a_feature_that_reads_test_labels_is_refused(text):
    [message] = deriving(text)
    assert "would leak into" in message


@pytest.mark.parametrize(
    "text",
    [
        "avg(y) FILTER (WHERE _split = 'train') OVER (PARTITION BY zip)",
        "avg(y) FILTER (WHERE x > 0 AND _split <> 'test') OVER (PARTITION BY zip)",
        "avg(CASE WHEN _split = 'train' THEN y END) OVER (PARTITION BY zip)",
        f"lag(y) OVER ({PAST})",
        f"x + lag(y, 2, 0) OVER ({PAST})",
        f"avg(y) OVER ({PAST} ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING)",
        f"avg(y) OVER ({PAST} RANGE BETWEEN INTERVAL 7 DAYS PRECEDING AND INTERVAL 1 DAY PRECEDING)",
        f"avg(y) OVER ({PAST} RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW EXCLUDE GROUP)",
        f"avg(x) OVER ({PAST})",
        "(SELECT avg(y) FROM s WHERE day < '2024-02-01')",
        "(SELECT avg(y) FROM zips)",
        "y = 1",
        "avg(y) FILTER (_split IN ('train')) OVER (PARTITION BY zip)",
        "CASE WHEN _split = 'train' THEN sum(y) OVER (PARTITION BY zip, _split) - y END",
        "(SELECT max(y) FROM rates.csv)",
    ],
)
def test_training_labels_and_earlier_ones_are_accepted(text):
    assert deriving(text) == []


@pytest.mark.parametrize("split", [AT_RANDOM, {"folds": 5}, {"test": 0.3, "group": "zip"}])
def test_earlier_labels_need_a_split_by_time(split):
    assert deriving(f"lag(y) OVER ({PAST})", split)


@pytest.mark.parametrize(
    "steps",
    [
        [RATE],
        [where("zip IS NOT NULL"), RATE],
        [where("day <= '2024-02-01'"), RATE],
        [where("day < '2024-03-01'"), RATE],
        [where("day < '2024-02-01' OR x > 0"), RATE],
        [{"derive": {"bad": "(y = 1)::INT"}}, {"aggregate": {"by": "zip", "measures": {"rate": "avg(bad)"}}}],
        [{"rename": {"y": "z"}}, {"aggregate": {"by": "zip", "measures": {"rate": "avg(z)"}}}],
        [where("y = 1"), {"aggregate": {"by": "zip", "measures": {"n": "count(*)"}}}],
        [{"derive": {"y": "avg(y) OVER (PARTITION BY zip)"}}, where("day < '2024-02-01'"), RATE],
        [{"pca": {"columns": "numeric"}}, {"aggregate": {"by": "zip", "measures": {"rate": "avg(pc1)"}}}],
        [{"impute": {"columns": "x", "by": "y"}}, {"aggregate": {"by": "zip", "measures": {"m": "avg(x)"}}}],
        [
            {"dedupe": {"by": "zip", "order_by": "y"}},
            {"aggregate": {"by": "zip", "measures": {"m": "max(x)"}}},
        ],
        [{"derive": {"day": "day - 60"}}, where("day < '2024-02-01'"), RATE],
    ],
)
def test_a_joined_table_that_may_hold_test_labels_is_refused(steps):
    [message] = joining(*steps)
    assert "reads the target 'y' in test rows of 't'" in message


@pytest.mark.parametrize(
    "steps",
    [
        [where("day < '2024-02-01'"), RATE],
        [where("x > 0 AND DATE '2024-01-31' >= day"), RATE],
        [where("NOT (day >= '2024-02-01')"), RATE],
        [where("day BETWEEN '2023-01-01' AND '2023-12-31'"), RATE],
        [{"cast": {"day": "DATE"}}, {"rename": {"day": "seen"}}, where("seen < '2024-01-01'"), RATE],
        [where("y IS NOT NULL"), {"aggregate": {"by": "zip", "measures": {"n": "count(*)"}}}],
    ],
)
def test_a_joined_table_from_before_the_bound_is_accepted(steps):
    assert joining(*steps) == []


def test_daily_rates_may_be_joined_only_from_earlier_days():
    daily = {"aggregate": {"by": ["zip", "day"], "measures": {"rate": "avg(y)"}}}
    steps = [daily, {"derive": {"before": f"lag(rate) OVER ({PAST})"}}]
    assert joining(*steps, using=["zip", "day"], columns=["before"]) == []
    assert joining(*steps, using=["zip", "day"], columns=["rate"])
    assert joining(*steps, using=["zip"], columns=["before"])


def test_a_label_is_not_joined_back_under_another_name():
    assert joining({"dedupe": {"by": "zip"}}, prefix="first_")
    assert joining({"dedupe": {"by": "zip"}}, prefix="first_", columns=["x"]) == []


def test_the_label_may_come_from_a_join_or_be_derived():
    steps = [{"join": {"with": "labels", "using": "id"}}, {"join": {"with": "zips", "using": "zip"}}]
    steps += [{"join": {"with": "zips", "on": {"home": "zip"}, "prefix": "home_"}}]
    assert errors(t=training(integrate=steps)) == []
    rates = {"from": "labels", "integrate": [RATE]}
    assert errors(rates=rates, t=training(integrate=[*steps, {"join": {"with": "rates", "using": "zip"}}]))
    steps = [{"derive": {"y": "status = 'lost'", "f": f"max(status) OVER ({PAST})"}}]
    assert errors(t=training(integrate=steps))


def test_tomorrows_value_as_the_label_leaves_todays_a_feature():
    steps = [
        {"derive": {"y": f"lead(sales) OVER ({PAST})", "week": f"avg(sales) OVER ({PAST} ROWS 6 PRECEDING)"}}
    ]
    assert errors(t=training(integrate=steps)) == []


def test_a_leak_is_followed_through_the_tables_before_and_after_the_split():
    leak = [{"derive": {"f": f"sum(y) OVER ({PAST})"}}]
    assert errors(a={"from": "s", "clean": leak}, t=training() | {"from": "a"})
    assert errors(t=training(), b={"from": "t", "clean": leak})
    assert errors(t=training(clean=[*leak, {"drop": {"columns": "f"}}])) == []


def test_steps_that_learn_from_training_labels_are_accepted():
    clean = [{"impute": {"columns": "x", "by": "y"}}, {"discretize": {"columns": "x", "method": "entropy"}}]
    reduce = [{"pca": {"columns": "numeric"}}, {"derive": {"f": "pc1 + x"}}]
    assert errors(t=training(AT_RANDOM, clean=clean, reduce=reduce)) == []


def test_a_group_may_take_rows_from_before_the_bound_into_the_test_set():
    [message] = joining(where("day < '2024-02-01'"), RATE, split=BY_TIME | {"group": "customer"})
    assert "`group: false`" in message


COUNT = {"aggregate": {"by": ["zip"], "measures": {"n": "count(*)"}}}


@pytest.mark.parametrize(
    ("check", "leaks"),
    [
        ({"check": {"where": "y = 1", "on_fail": "quarantine"}}, True),
        (
            {"expect_column_values_to_be_in_set": {"column": "y", "value_set": [1], "on_fail": "quarantine"}},
            True,
        ),
        ({"check": {"where": "y = 1", "on_fail": "warn"}}, False),
        ({"check": {"where": "x > 0", "on_fail": "quarantine"}}, False),
        ({"expect_column_values_to_not_be_null": {"column": "y", "on_fail": "quarantine"}}, False),
    ],
)
def test_a_count_of_the_rows_that_a_gate_keeps_by_their_label_is_refused(check, leaks):
    counts = {"from": "s", "expect": {"extract": [check]}, "integrate": [COUNT]}
    found = errors(counts=counts, t=training(integrate=[{"join": {"with": "counts", "using": ["zip"]}}]))
    assert bool(found) == leaks


@pytest.mark.parametrize(("path", "leaks"), [("./s.csv", True), ("last_year.csv", False)])
def test_a_second_source_of_the_same_file_has_the_same_labels(path, leaks):
    tables = {
        "rates": {"from": "again", "integrate": [RATE]},
        "t": training(integrate=[{"join": {"with": "rates", "using": ["zip"]}}]),
    }
    graph = Graph.of({"sources": {"s": "s.csv", "again": {"path": path}}, "tables": tables})
    assert bool(list(reference_errors(graph))) == leaks
