"""`join` with `as_of`."""

from datetime import UTC, date, datetime

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import Project
from pydantic import ValidationError
from support import Fitted, relation

from prepline.commands.check import column_errors
from prepline.engines.duck import DuckEngine
from prepline.errors import Blocked, DataError, UsageError
from prepline.spec.graph import Graph
from prepline.spec.references import reference_errors
from prepline.steps import Join
from prepline.steps.scope import Catalog

ENGINE = DuckEngine()
KEYS, HOURS = st.sampled_from([1, 2, 3, None]), st.sampled_from([*range(0, 97, 12), None])


class Other(Catalog):
    def __init__(self, columns, split):
        self.rows, self.split = relation(columns, ENGINE), split

    def rows_of(self, name):
        return self.rows

    def feeds_a_split(self):
        return self.split


def join(left, right, as_of, split=False, **fields):
    step = Join(with_="other", using=["k"], as_of=as_of, **fields)
    return Fitted(step, left, ENGINE, outside=Other(right, split))


def times(hours, kind):
    seconds = pa.array([hour if hour is None else hour * 3600 for hour in hours], pa.timestamp("s"))
    return seconds.cast(kind)


def whole(values):
    return pa.array(list(values), pa.int64())


KINDS = st.sampled_from([pa.date32(), pa.timestamp("us"), pa.timestamp("ns"), pa.timestamp("us", "UTC")])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(KEYS, HOURS), min_size=1, max_size=12), st.sets(st.tuples(KEYS, HOURS)), KINDS, KINDS
)
def test_the_latest_row_is_that_of_merge_asof(facts, prices, ours, theirs):
    def cut(pairs, kind):
        return [(k, h - h % 24 if h and kind == pa.date32() else h) for k, h in pairs]

    facts, prices = cut(facts, ours), sorted(set(cut(prices, theirs)), key=str)
    left, right = (
        pd.DataFrame(pairs, columns=["k", "h"], dtype=float).reset_index().dropna().sort_values("h")
        for pairs in (facts, prices)
    )
    merged = pd.merge_asof(left, right, on="h", by="k").dropna()
    expected = dict(zip(merged["index_x"], merged["index_y"]))
    done = join(
        {"k": whole(k for k, _ in facts), "t": times([h for _, h in facts], ours)},
        {
            "k": whole(k for k, _ in prices),
            "t": times([h for _, h in prices], theirs),
            "v": whole(range(len(prices))),
        },
        {"t": "t"},
    )
    assert done.rows["v"] == [expected.get(row) for row in range(len(facts))]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(KEYS, HOURS), min_size=1, max_size=12),
    st.dictionaries(st.tuples(st.integers(1, 2), st.integers(1, 7)), st.booleans()),
    st.booleans(),
)
def test_the_version_is_the_one_that_was_valid(facts, log, split):
    """An entry of the log is a version or a deletion."""
    versions = [
        (k, 12 * step, min((12 * later for other, later in log if other == k and later > step), default=None))
        for (k, step), exists in sorted(log.items())
        if exists
    ]
    expected, early = [], 0
    for key, hour in facts:
        own = [(n, start, end) for n, (k, start, end) in enumerate(versions) if k == key and hour is not None]
        valid = [n for n, start, end in own if start <= hour < (end or 999)]
        if own and hour < own[0][1]:
            early, valid = early + 1, [] if split else [own[0][0]]
        expected.append(valid[0] if valid else None)
    history = {
        "k": whole(k for k, _, _ in versions),
        "_valid_from": times([start for _, start, _ in versions], pa.timestamp("us", "UTC")),
        "_valid_to": times([end for _, _, end in versions], pa.timestamp("us", "UTC")),
        "_version_id": whole(range(len(versions))),
    }
    rows = {"k": whole(k for k, _ in facts), "t": times([h for _, h in facts], pa.timestamp("us"))}
    done = join(rows, history, "t", split, columns=["_version_id"], unmatched="ignore")
    assert done.rows["_version_id"] == expected
    assert done.reports[0].details["before_first_version"] == early
    assert (done.reports[0].details["unmatched"], done.warnings) == (expected.count(None), [])


def test_ties_are_an_error_unless_identical():
    rows = {"k": [1], "year": [2024]}
    prices = {"k": [1, 1], "since": [2020, 2020], "v": [5, 5]}
    assert join(rows, prices, {"year": "since"}).rows == rows | {"since": [2020], "v": [5]}
    with pytest.raises(Blocked, match=r"same key and time \(k, year: .*2024"):
        join(rows, prices | {"v": [5, 6]}, {"year": "since"})


def test_versions_that_overlap_on_the_joins_key_are_an_error():
    starts = [datetime(2024, month, 1, tzinfo=UTC) for month in (1, 3)]
    history = {"k": [1, 1], "v": [5, 6], "_valid_from": starts, "_valid_to": times([None] * 2, pa.date32())}
    assert join({"k": [1], "t": [date(2024, 2, 1)]}, history, "t").rows["v"] == [5]
    with pytest.raises(Blocked, match="whole key"):
        join({"k": [1], "t": [date(2024, 4, 1)]}, history, "t")


def test_bad_times_are_explained():
    day = [date(2024, 1, 1)]
    with pytest.raises(UsageError, match="no history"):
        join({"k": [1], "t": day}, {"k": [1], "u": day}, "t")
    with pytest.raises(DataError, match="'t' is VARCHAR"):
        join({"k": [1], "t": ["soon"]}, {"k": [1], "u": day}, {"t": "u"})
    with pytest.raises(DataError, match="'u' in 'other', which is VARCHAR"):
        join({"k": [1], "t": day}, {"k": [1], "u": ["soon"]}, {"t": "u"})
    with pytest.raises(ValidationError, match="many"):
        Join(with_="other", using=["k"], as_of="t", many=True)
    nulls = pa.array([None], pa.string())
    assert join({"k": [1], "t": day}, {"k": [1], "u": nulls, "v": [1]}, {"t": "u"}).rows["v"] == [None]
    assert join({"k": [1], "t": nulls}, {"k": [1], "u": day, "v": [1]}, {"t": "u"}).rows["v"] == [None]


@pytest.mark.parametrize(
    ("fields", "leaks"), [({}, False), ({"how": "inner"}, True), ({"unmatched": "quarantine"}, True)]
)
def test_a_join_that_drops_rows_is_a_filter_in_the_lineage(fields, leaks):
    tables = {
        "positive": {
            "from": "s",
            "integrate": [{"filter": {"where": "y = 1"}}, {"select": {"columns": ["id"]}}],
        },
        "some": {
            "from": "s",
            "integrate": [
                {"join": {"with": "positive", "using": ["id"], "columns": ["id"], "prefix": "p_", **fields}}
            ],
        },
        "t": {
            "sql": "SELECT id, zip, y, n FROM s JOIN (SELECT zip, count(*) AS n FROM some GROUP BY zip) USING (zip)",
            "target": "y",
            "split": {"test": 0.2},
        },
    }
    tables["t"]["sql"] = tables["t"]["sql"].replace("some", '"some"')
    errors = [
        message for _, message in reference_errors(Graph.of({"sources": {"s": "s.csv"}, "tables": tables}))
    ]
    assert ["leak" in message for message in errors] == [True] * leaks


STAR = """
    sources:
      crm: {path: crm.csv, cursor: changed}
      lines: lines.csv
    tables:
      customers: {from: crm, key: [id], load: history, deletes: true, track: [tier]}
      sales:
        from: lines
        key: [sale]
        load: merge
        integrate:
          - join: {with: customers_history, using: [id], as_of: sold_at, columns: [tier, _version_id]}
    cubes:
      tiers:
        from: sales
        joins: [{with: customers_history, using: [id], as_of: sold_at, columns: [tier], prefix: then_}]
        dimensions: {tier: [then_tier]}
        measures: {n: count(*)}
"""
CRM = "id,tier,mail,changed\n1,{},2024-0{}-01\n"
LINES = """sale,id,sold_at
1,1,2023-12-01 00:00:00
2,1,2024-02-29 23:30:00
3,1,2024-03-01 00:00:00
4,2,2024-03-01 00:00:00
"""
SOLD = "SELECT tier, _version_id FROM sales ORDER BY sale"


@pytest.mark.slow
def test_a_star_schema_through_loads_and_commands(tmp_path):
    p = Project(tmp_path, STAR, crm_csv=CRM.format("silver,a", 1) + "2,gold,b,2024-01-02\n", lines_csv=LINES)
    assert column_errors(p.pipeline) == []
    p.publish()
    p.write("crm.csv", CRM.format("gold,a", 3))
    [step] = [step for stage in p.publish().tables["sales"].stages for step in stage.steps]
    assert step.details["before_first_version"] == 1
    p.write("lines.csv", LINES + "5,1,2024-01-15 00:00:00\n")
    assert p.publish().tables["sales"].details["way"] == "difference"
    expected = [("silver", 1), ("silver", 1), ("gold", 3), ("gold", 2), ("silver", 1)]
    assert p.rows(SOLD) == expected
    assert p.pipeline.cube("tiers", by="then_tier")["n"].tolist() == [2, 3]
    new = pd.DataFrame({"sale": [8, 9], "id": [1, 7], "sold_at": pd.to_datetime(["2024-06-01"] * 2)})
    assert p.pipeline.apply("sales", new, warn=print)["tier"].fillna("").tolist() == ["gold", ""]
    assert "gold" in p.command("explain", "sales", "3").stdout
    query = p.pipeline.sql("sales")
    with duckdb.connect(p.warehouse, read_only=True) as connection:
        connection.execute("SET TimeZone = 'America/Chicago'")
        assert connection.sql(query).select("tier, _version_id").fetchall() == expected

    p.edit("cubes:", "  training: {from: sales, split: {test: 0.4}}\ncubes:")
    p.publish()
    assert p.rows(SOLD) == [(None, None), *expected[1:]]
    p.edit("[tier, _version_id]", "[mail]")
    assert "does not track 'mail'" in p.run().error


def test_an_infinite_time_sorts_first_or_last():
    prices = ENGINE.query(
        "FROM (VALUES (1, DATE '-infinity', 5), (1, DATE 'infinity', 6)) AS t (k, since, v)"
    )
    rows = {"k": [1], "t": [datetime(2024, 1, 1)]}
    assert join(rows, prices.arrow(), {"t": "since"}, columns=["v"]).rows["v"] == [5]
