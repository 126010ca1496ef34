"""Every answer equals the same GROUP BY on the table."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache
from random import Random
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from cube_support import Released, alike
from hypothesis import given, settings
from hypothesis import strategies as st

from prepline.errors import UsageError

MEASURES = {
    "amount": "sum(amount)",
    "n": "count(*)",
    "cents": "sum(cents)",
    "mean": "avg(amount)",
    "mean_cents": "AVG(cents) FILTER (WHERE qty > 1)",
    "ratio": "sum(amount * qty) / nullif(sum(qty), 0)",
    "big": "count(*) filter (qty > 2) + count(amount)",
    "flagged": "count_if(amount > 0)",
    "span": "max(day) - min(day)",
    "deviation": "stddev(amount)",
    "far_variance": "var_pop(qty + 1e6)",
    "buyers": "count(DISTINCT buyer)",
    "middle": "median(amount)",
    "per_buyer": "sum(qty) / count(distinct buyer)",
    "mad": "mad(amount)",
}
LEVELS = {
    "week": "strftime(day, '%G-W%V')",
    "month": "left(day::VARCHAR, 7)",
    "year": "extract(year FROM day)",
    "city": "city",
    "state": "state",
    "kind": "kind",
}
FILTERS = [
    None,
    "year = 2024",
    "state IS NULL",
    "state = 'IL' AND kind <> 'ALL'",
    "city IN ('Springfield', 'Urbana') OR month < '2024-02'",
    "kind = 'nothing'",
    "false",
    "qty > 1 AND year = 2025",
    "city IN (SELECT city FROM main.facts WHERE qty = 3)",
]


def sales(seed, count):
    random = Random(seed)
    places = [("Springfield", "IL"), ("Springfield", "MA"), ("Urbana", "IL"), (None, "MA"), ("Oslo", None)]
    chosen = random.choices(places, k=count)
    days = [None, date(2024, 1, 31), date(2024, 2, 1), date(2024, 12, 31), date(2025, 1, 1)]

    def some(values, kind):
        return pa.array(random.choices(values, k=count), kind)

    return {
        "day": some(days, pa.date32()),
        "city": pa.array([city for city, _ in chosen], pa.string()),
        "state": pa.array([state for _, state in chosen], pa.string()),
        "kind": some(["a", "ALL", None], pa.string()),
        "buyer": some([1, 2, 3, 4, None], pa.int64()),
        "qty": some([0, 1, 2, 3], pa.int64()),
        "amount": some([None, 0.1, -7.25, 3.0, 1234.5], pa.float64()),
        "cents": some([None, Decimal("0.10"), Decimal("19.99")], pa.decimal128(9, 2)),
    }


@cache
def released(count, max_cuboids, measures):
    dimensions = {"time": {"date": "day", "levels": ["year", "week", "month"]}, "place": ["city", "state"]}
    return Released(
        sales(count, count),
        dimensions=dimensions | {"kind": "kind"},
        measures=dict(list(MEASURES.items())[:measures]),
        max_cuboids=max_cuboids,
    )


@pytest.mark.parametrize(
    ("count", "max_cuboids", "available"), [(150, 128, 15), (150, 128, 11), (600, 6, 11), (0, 8, 15)]
)
@settings(max_examples=50)
@given(
    by=st.lists(st.sampled_from(list(LEVELS)), unique=True, max_size=3),
    where=st.sampled_from(FILTERS),
    data=st.data(),
)
@pytest.mark.slow
def test_random_queries(count, max_cuboids, available, by, where, data):
    cube = released(count, max_cuboids, available)
    measures = data.draw(
        st.lists(st.sampled_from(list(cube.cube.measures)), unique=True, min_size=1, max_size=4)
    )
    dates = ", ".join(f"{LEVELS[level]} AS {level}" for level in ("week", "month", "year"))
    expected = cube.query(
        f"""SELECT {", ".join([*by, *map(MEASURES.get, measures)])} FROM (SELECT *, {dates} FROM facts)
        WHERE {where or "true"} {f"GROUP BY {', '.join(by)} ORDER BY {', '.join(by)}" if by else ""}"""
    )
    routed = cube.route(*by, where=where, measures=measures)
    assert alike(routed.answer.fetch(), expected)
    assert cube.engine.describe(routed.answer.query("FROM {rows}").sql) == routed.answer.types
    assert cube.query(f"SELECT count(*) FROM {routed.cuboid}") == [(routed.rows,)]


def test_a_missing_member_is_not_a_subtotal():
    cube = Released(
        {"region": ["N", "N", "N", None, "ALL"], "buyer": [1, 1, 2, 1, 3], "v": [10, 20, 30, 100, 40]},
        dimensions={"region": ["region"]},
        measures={"v": "sum(v)", "mean": "avg(v)", "buyers": "count(DISTINCT buyer)"},
    )
    assert cube.ask("region", measures=["v"]) == [("ALL", 40), ("N", 60), (None, 100)]
    assert cube.ask() == [(200, 40, 3)]


@pytest.mark.parametrize(
    ("by", "where", "measure", "read"),
    [
        ([], None, "amount", "c.total"),
        (["year"], None, "mean", "c.by_year"),
        (["year"], "state = 'IL'", "deviation", "c.by_year_state"),
        (["city"], None, "amount", "c.by_city"),
        (["month"], None, "buyers", "c.by_month"),
        (["year"], "state = 'IL'", "buyers", "c.by_year_state"),
        (["year"], "state IN ('IL', 'MA')", "buyers", "main.facts"),
        (["city"], None, "middle", "main.facts"),
        (["city", "state"], None, "middle", "c.by_city"),
        (["year"], "qty > 1", "amount", "main.facts"),
    ],
)
def test_the_smallest_able_cuboid_answers(by, where, measure, read):
    assert released(150, 128, 15).route(*by, where=where, measures=[measure]).cuboid == read


@pytest.mark.parametrize(
    ("by", "options", "message"),
    [
        (["yaer"], {}, "no level 'yaer'. Did you mean 'year'"),
        (["place"], {}, "is a dimension.*city, state"),
        ([], {"measures": ["amuont"]}, "Did you mean 'amount'"),
        ([], {"where": "stat = 'IL'"}, "Did you mean 'state'"),
        ([], {"where": "mean > 1"}, "is a measure"),
        ([], {"where": "sum(qty) > 1"}, "holds an aggregate"),
        ([], {"where": "true; DROP TABLE facts"}, "not a single SQL expression"),
    ],
)
def test_wrong_queries_name_the_remedy(by, options, message):
    with pytest.raises(UsageError, match=message):
        released(150, 128, 15).route(*by, **options)


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "Asia/Kathmandu"])
@pytest.mark.parametrize("stored_zone", [None, "UTC"])
def test_date_levels_equal_pythons_calendar(zone, stored_zone):
    moments = [datetime(2020, 12, 31, 23, 30, tzinfo=UTC) + timedelta(hours=i * 701) for i in range(14)]
    levels = ["hour", "day", "weekday", "week", "month", "quarter", "year"]
    cube = Released(
        {"at": pa.array(moments, pa.timestamp("us", stored_zone))},
        dimensions={"time": {"date": "at", "levels": levels, "timezone": zone}},
        measures={"n": "count(*)"},
    )
    expected = [
        (
            *(x.replace(minute=0, tzinfo=None), x.date(), x.isoweekday(), f"{x:%G-W%V}", f"{x:%Y-%m}"),
            *(f"{x.year}-Q{(x.month + 2) // 3}", x.year, 1),
        )
        for x in (moment.astimezone(ZoneInfo(zone)) for moment in moments)
    ]
    assert cube.ask(*levels) == cube.ask(*levels, where='"at" IS NOT NULL') == expected


def test_date_levels_beside_columns_and_levels_of_their_name():
    cube = Released(
        {"year": [date(2023, 5, 1), date(2024, 5, 1)], "shipped": [date(2024, 1, 1)] * 2, "month": [7, 8]},
        dimensions={
            "ordered": {"date": "year", "levels": ["month", "year"]},
            "sent": {"date": "shipped", "levels": "year"},
        },
        measures={"top": "max(month)", "months": "count(distinct month)"},
    )
    assert cube.ask("ordered_year", "sent.year") == [(2023, 2024, 7, 1), (2024, 2024, 8, 1)]
    assert cube.ask("month", where="month > '2024' AND shipped IS NOT NULL") == [("2024-05", 8, 1)]


def test_awkward_names_and_values_stay_text():
    cube = Released(
        {'a "b" {c}': ["x'); --", "{y}"], "Größe (m)": [1, 2]},
        dimensions={"d": ['a "b" {c}']},
        measures={"select {it}": """sum(CASE WHEN ')' <> 'sum(' THEN "Größe (m)" END) -- all"""},
    )
    assert cube.ask("a_b_c", where="a_b_c <> '{z}'") == [("x'); --", 1), ("{y}", 2)]
    assert cube.ask(where="a_b_c <> '{z}'") == [(3,)]
