"""SQL that a plain translation gets wrong gives DuckDB's answer on Spark."""

import math
import random
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from spark_support import differences
from support import relation

from prepline.engines.duck import DuckEngine, parquet_files
from prepline.engines.ordering import selection
from prepline.errors import QueryError
from prepline.privacy import hiding
from prepline.sql import Sql, aliased, sql

pytestmark = pytest.mark.spark

MOMENTS = [datetime(2024, 2, 29, 12, 30, 1, 500), datetime(1500, 1, 1), datetime(1969, 12, 31, 23), None]
TABLE = pa.table(
    {
        "i": [7, -7, 0, None, 2**62, 1, 1, 2**62],
        "j": pa.array([2, 2, 3, 1, None, -3, 3, 2], pa.int32()),
        "x": [2.5, -0.5, math.nan, None, 1e300, 3.5, math.inf, 1e-7],
        "y": [0.0, 1.5, 2.5, -2.5, None, 0.1, 3.0, 1.5],
        "f": pa.array([0.1, 1, None, 2.5] * 2, pa.float32()),
        "d": pa.array([Decimal("2.50"), Decimal("-0.05"), None, Decimal("1.00")] * 2, pa.decimal128(12, 2)),
        "u": pa.array([2**64 - 1, 0, 5, None] * 2, pa.uint64()),
        "s": ["İß ", "a\\b'c", "", None, "🙂x", "1.6", "aXa", "${env:HOME}"],
        "b": [True, False, None, True] * 2,
        "day": [date(2024, 12, 30), date(1500, 3, 1), None, date(2023, 1, 1)] * 2,
        "ts": pa.array(MOMENTS * 2, pa.timestamp("us")),
        "ns": pa.array([1, 10**18 + 1, None, 10**18] * 2, pa.timestamp("ns")),
        "tz": [datetime(2024, 1, 1, 23, tzinfo=UTC), None] * 4,
        "t": [time(1, 2, 3), None, time(23, 0), time(1, 2, 3, 4)] * 2,
        "l": [[1, None], [], None, [3]] * 2,
        "o": [{"a": 1, "b c": "x"}, None, {"a": None, "b c": "y"}, {"a": 1, "b c": None}] * 2,
    }
)
EXPRESSIONS = {
    "arithmetic": """
        i / j; x / y; -1 / y; y / 0; i // j; i % j; y % 2; y // 2; d / 3; d * d; d + 0.005; f * 2; f = 0.1;
        u // 2; -d; 2 ** j; i >> 1; abs(j) << 2; i & 5; xor(i, 3); j + 1.5; y * 0.1; abs(d); sign(y); floor(x);
        floor(y); ceil(y); round(y); round(d, 1); sqrt(abs(y)); ln(abs(y) + 1); greatest(i, y, NULL);
        least(d, j); 1e-320 * y; floor(i); floor(u); bit_count(i); bit_count(j); CAST(1 AS BIGINT) << (i & 31)""",
    "casts": """
        y::INTEGER; d::INTEGER; x::VARCHAR; f::VARCHAR; d::VARCHAR; ts::VARCHAR; day::VARCHAR; tz::VARCHAR;
        b::INTEGER; b::VARCHAR; j::BOOLEAN; TRY_CAST(s AS INTEGER); TRY_CAST(i AS INTEGER);
        TRY_CAST(x AS BIGINT); y::DECIMAL(4, 0); ts::DATE; day::TIMESTAMP; tz::DATE; ts::TIMESTAMPTZ;
        i::HUGEINT * 4; 'inf'::DOUBLE; '1.6'::INTEGER; '2024-01-01'::DATE; y::FLOAT; ns::TIMESTAMP; l::VARCHAR;
        u::DOUBLE""",
    "text": """
        lower(s); upper(s); trim(s); length(s); strlen(s); s || 'a'; concat(s, 'a', NULL); concat_ws('-', s, s);
        substr(s, 0, 2); s[2]; s[-2:]; left(s, -1); replace(s, '', 'z'); replace(s, 'a', '\\'); md5(s); hash(s);
        regexp_replace(s, 'a', '$1'); s LIKE '%\\b%'; s ILIKE 'ax%'; s NOT LIKE 'a%'; s ~ 'X'; s !~ 'X';
        s SIMILAR TO 'a.a'; contains(s, ''); jaro_winkler_similarity(s, 'aXb'); s < 'b'; string_split(s, 'X');
        s || j; trim(BOTH 'a' FROM s); substring(s FROM 2 FOR 1); position('X' IN s); printf('%05d', j);
        '{"a": 1}' ->> 'a'; map_extract_value(map(['aXa', '', '1.6'], ['a', 'b', NULL::VARCHAR]), s)""",
    "time": """
        year(day); quarter(ts); dayofweek(day); week(day); date_trunc('week', ts); day + 1;
        day - DATE '2024-01-01'; ts + INTERVAL 1 MONTH; ts - TIMESTAMP '2024-01-01'; strftime(ts, '%G-%V');
        extract(hour FROM ts); epoch(tz); day >= '2024-01-01'; day < ts; date_diff('month', day, ts);
        tz AT TIME ZONE 'Asia/Tokyo'; ns > '2000-01-01'; t; ns; hour(t)""",
    "logic": """
        b AND NULL; NOT b; b IS NOT TRUE; i IS DISTINCT FROM j; j IN (1, NULL); j NOT IN (1, 2);
        y BETWEEN 0 AND d; j NOT BETWEEN 1 AND 2; x = x; x > 1e308; isnan(x); isfinite(x); isinf(x);
        CASE j WHEN 2 THEN d ELSE 0.125 END; if(b, s, 'no'); coalesce(i, y); nullif(j, 2);
        CASE WHEN s = '1.6' THEN s::DOUBLE END; NULL; b = 1; j IS NOT NULL;
        s IN (SELECT unnest(['', 'aXa'])); x NOT IN (SELECT unnest([1, -2])); j IN (SELECT unnest([1, NULL]));
        list_contains(['', '1.6'], s); list_contains([2, -3], j); list_contains([2, NULL], j);
        list_contains([1], d); u IN (SELECT unnest([-1, 5]))""",
    "nested": """
        l; l[1]; len(l); list_transform(l, lambda v: v + j); [v * 2 FOR v IN l]; o; struct_extract(o, 'a'); o.a;
        o['b c']; {'k': s}; [j, 1]; map([1], [s]); j IN (SELECT unnest([1, 3]));
        (SELECT max(v) FROM (SELECT unnest([1, 2, 3]) AS v) WHERE v < j)""",
    "windows": """
        row_number() OVER (ORDER BY y DESC, _order); rank() OVER (ORDER BY x NULLS FIRST); sum(i) OVER ();
        lag(s, 1, 'none') OVER (ORDER BY _order); last_value(j IGNORE NULLS) OVER (ORDER BY _order);
        avg(y) OVER (ORDER BY _order ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING);
        count(DISTINCT j) OVER (PARTITION BY b); median(y) OVER (PARTITION BY lower(s) < 'b');
        max(o) OVER (ORDER BY _order); ntile(3) OVER (ORDER BY _order)""",
}
AGGREGATES = """
        count(*); count(DISTINCT x); sum(i); sum(d); sum(b); avg(d); avg(i); min(x); max(x); min(s); max(ns);
        min(o); median(j); quantile_cont(y, [0.1, 0.5]); quantile_disc(s, 0.5); stddev(y); var_pop(j);
        corr(y, j); corr(y, 1); arg_min(s, _order); string_agg(s, ',' ORDER BY _order);
        list(DISTINCT j ORDER BY j); count(*) FILTER (y > 1); bool_and(b); bit_xor(j); product(y); count_if(b);
        sum(i) / count(*); sum(i) > 0.5; first(s ORDER BY _order DESC);
        percentile_cont(0.5) WITHIN GROUP (ORDER BY y); geomean(abs(j)); mad(y); avg(ts)"""
QUERIES = [
    "SELECT * FROM {rows} QUALIFY row_number() OVER (PARTITION BY j ORDER BY _order) = 1 ORDER BY _order",
    "SELECT lower(s) AS k, count(*) FROM {rows} GROUP BY k HAVING sum(j) > 1 ORDER BY max(y) DESC, k",
    "SELECT upper(s) || count(*) FROM {rows} GROUP BY upper(s) ORDER BY ALL",
    "SELECT j + 1 AS k, k * 2 AS m FROM {rows} WHERE m > 4 AND j ORDER BY 1 DESC LIMIT 3 OFFSET 1",
    "SELECT unnest(l) AS a, unnest([1, 2, 3]) AS b, _order FROM {rows} ORDER BY _order, b",
    "SELECT * EXCLUDE (x, o) FROM {rows} WHERE (j IN (SELECT i FROM {rows})) IS NOT FALSE ORDER BY _order",
    "SELECT j NOT IN (SELECT _order FROM {rows}), j IN (SELECT i FROM {rows} WHERE FALSE) FROM {rows} ORDER BY _order",
    "SELECT s FROM {rows} UNION SELECT NULL EXCEPT SELECT 'aXa' ORDER BY s DESC",
    "SELECT * FROM (SELECT i, j FROM {rows}) JOIN (VALUES (2, 'two')) AS v (j, word) USING (j) ORDER BY ALL",
    "SELECT a._order, b.n FROM {rows} AS a LEFT JOIN range(3) AS b (n) ON hash(a.j) % 3 = b.n ORDER BY 1",
    "WITH w AS (SELECT j FROM {rows}) SELECT j, (SELECT count(*) FROM w WHERE w.j < r.j) FROM w AS r ORDER BY 1",
]


@pytest.fixture(scope="module")
def both(spark):
    with DuckEngine() as duck:
        yield relation(TABLE, spark), relation(TABLE, duck)


def selected(listed, rows, ending):
    items = {text.strip(): Sql(text) for text in listed.split(";")}
    found = rows.fetch("SELECT {items} FROM {rows} " + ending, items=aliased(items))
    return dict(zip(items, zip(*found)))


@pytest.mark.parametrize("family", EXPRESSIONS)
def test_expressions_agree(family, both):
    assert not differences(*(selected(EXPRESSIONS[family], rows, "ORDER BY _order") for rows in both))


@pytest.mark.parametrize("ending", ["", "WHERE FALSE", "GROUP BY b ORDER BY b"])
def test_aggregates_agree(ending, both):
    assert not differences(*(selected(AGGREGATES, rows, ending) for rows in both))


@pytest.mark.parametrize("query", QUERIES)
def test_queries_agree(query, both):
    assert not differences(*(rows.fetch(query) for rows in both))


def test_every_type_survives_being_stored(both):
    ours, theirs = (rows.where(sql("TRUE")).store().in_order() for rows in both)
    assert ours.arrow().schema == theirs.arrow().schema
    assert not differences(ours.fetch(), theirs.fetch())


def test_a_filter_finds_a_stored_nan(both):
    stored = (rows.query("SELECT x, {{'x': x}} AS o FROM {rows} WHERE NOT isinf(x)").store() for rows in both)
    for rows in stored:
        assert rows.where(sql("x > 1e301")).count() == rows.where(sql("o.x > 1e301")).count() == 1


def test_layers_that_need_duckdb_are_stored_alike(both):
    def stored(rows):
        rows = rows.with_columns({"k": sql("upper(s)"), "later": sql("ts + INTERVAL 1 MONTH")})
        rows = rows.where(sql("k IS NULL OR k NOT LIKE 'A%'")).with_columns({"s": sql("left(k, 2) || j")})
        return rows.store().in_order().fetch()

    assert not differences(*map(stored, both))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT j + 1 AS k FROM {rows}",
        "SELECT unnest(l) AS k FROM {rows}",
        "SELECT max(j) AS k FROM {none}",
        "SELECT count(*) AS k FROM {rows} WHERE FALSE GROUP BY ALL",
        "SELECT j AS k, count(*) AS n FROM {none} GROUP BY j",
        "SELECT b.j AS k FROM {none} AS a RIGHT JOIN {rows} AS b ON a.j = b.j",
        "SELECT j AS k FROM {none} UNION ALL SELECT 1",
        "SELECT j AS k FROM {none} UNION ALL SELECT j FROM {rows} LIMIT 3",
    ],
)
def test_counts_agree_where_the_form_of_a_query_may_tell_them(query, both):
    ours, theirs = (rows.query(query, none=rows.where(sql("FALSE")).sql) for rows in both)
    assert ours.count() == ours.store().count() == theirs.count()


def test_collected_rows_agree_alone_and_beside_others(both):
    def results(rows):
        few = rows.where(sql("j > 1")).store()
        rows.engine.collect(few.sql)
        groups = few.query("SELECT j, max(ns) AS ns FROM {rows} GROUP BY j").store()
        template = "SELECT r._order, g.ns FROM {rows} AS r JOIN {groups} AS g ON r.j = g.j ORDER BY 1"
        return [few.in_order().fetch(), *(each.fetch(template, groups=groups.sql) for each in (few, rows))]

    assert not differences(*map(results, both))


@pytest.mark.parametrize(
    ("disorder", "last", "key", "in_ranges"),
    [
        (0, 600, "k", True),
        (30, 600, "k", True),
        (600, 600, "k", False),
        (0, None, "k", False),
        (0, 600, "-k", False),
    ],
)
def test_sorted_rows_are_written_in_their_order(disorder, last, key, in_ranges, spark, tmp_path, monkeypatch):
    monkeypatch.setattr("prepline.engines.spark.writing.RANGE_BYTES", 4000)
    draw = random.Random(1)
    keys = [*sorted((n // 2 for n in range(599)), key=lambda n: n + draw.uniform(0, disorder)), last]
    (tmp_path / "in").mkdir()
    for number, part in enumerate([keys[400:], keys[:400]]):
        table = pa.table({"k": part, "v": part})
        pq.write_table(table, tmp_path / "in" / f"{number}.parquet", row_group_size=25)
    rows = spark.read_parquet(tmp_path / "in", {"k": "BIGINT", "v": "BIGINT"})
    rows = rows.project({"_order": Sql(key), "k": sql("v * 2")}).where(sql("k IS DISTINCT FROM 14"))
    spark.write_parquet(selection(rows, ["k"], in_order=True), tmp_path / "out")
    files = parquet_files(tmp_path / "out")
    expected = sorted((2 * k for k in keys if k not in (7, None)), reverse=key == "-k")
    assert [k for file in files for k in pq.read_table(file)["k"].to_pylist()] == expected + [None] * (
        not last
    )
    # These tests' Spark sorts into one partition.
    assert (len(files) > 1) == in_ranges


FORMULAS = st.recursive(
    st.sampled_from(["j", "y", "d", "f", "2", "0.5", "(-3)", "1e-1"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*/"), inner)
        | st.builds("{}({}, {})".format, st.sampled_from(["least", "coalesce", "nullif"]), inner, inner)
        | st.builds("if({} < {}, {}, NULL)".format, inner, inner, inner)
        | st.builds("TRY_CAST({} AS {})".format, inner, st.sampled_from(["BIGINT", "DOUBLE", "DECIMAL(9,1)"]))
    ),
    max_leaves=5,
)


@settings(max_examples=6, phases=[Phase.generate])
@given(formulas=st.lists(FORMULAS, min_size=25, max_size=25))
def test_any_formula_agrees(formulas, both):
    assert not differences(*(selected(";".join(formulas), rows, "ORDER BY _order") for rows in both))


@pytest.mark.parametrize("fault", ["i * 4", "s::INTEGER", "j // 0"])
def test_what_fails_on_duckdb_fails_in_one_line(fault, both):
    for rows in both:
        with pytest.raises(QueryError) as raised:
            selected(fault, rows, "")
        assert "\n" not in str(raised.value)


def test_a_fault_quotes_no_sensitive_value(both):
    with hiding(["s"]), pytest.raises(QueryError, match="sensitive") as raised:
        selected("s::INTEGER", both[0], "WHERE s = 'aXa'")
    assert "aXa" not in str(raised.value)
