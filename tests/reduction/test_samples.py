from collections import Counter
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy import stats

from prepline.engines.duck import DuckEngine
from prepline.errors import DataError
from prepline.outputs import samples
from prepline.outputs.samples import draw_sample, stratum_shares
from prepline.spec.summary import Sample
from prepline.stats.distributions import sample_distance
from prepline.steps import Scope

METHODS = [
    {"method": "srswor"},
    {"method": "srswr"},
    {"method": "stratified", "by": ["g"]},
    {"method": "cluster", "by": ["g"]},
]


def drawn(engine, columns, key=(), seed=0, name="s", warn=print, **options):
    rows = engine.from_arrow(pa.table(columns))
    output = draw_sample(
        name, Sample(from_="t", **options), rows, Scope(rows.types, key, seed=seed, warn=warn)
    )
    assert output.tables[name].types == rows.types
    return output.tables[name].fetch(), output.details


@pytest.fixture
def without_distances(monkeypatch):
    """They take most of the time of a small draw."""
    monkeypatch.setattr(samples, "sample_distance", lambda *_: None)


@pytest.mark.parametrize(("fraction", "size"), [(0.1, 100), (0.0285, 29), (0.00001, 1), (1, 1000)])
def test_a_fraction_gives_an_exact_size(engine, fraction, size):
    rows, details = drawn(engine, {"id": range(1000)}, fraction=fraction)
    assert len(rows) == len(set(rows)) == size
    assert details["size"] == {"unit": "rows", "before": 1000, "after": size, "saved": 1 - size / 1000}


@pytest.mark.parametrize("key", [(), ("id",), ("g",), ("gone",)])
@pytest.mark.parametrize("options", METHODS)
def test_threads_and_row_order_change_nothing(options, key, without_distances):
    random = np.random.default_rng(1)
    table = pa.table({"g": random.integers(0, 40, 600), "x": random.integers(0, 2, 600), "id": range(600)})
    table = table if key else table.drop_columns("id")
    results = []
    for threads, rows in ((1, table), (2, table.take(random.permutation(600)))):
        with DuckEngine(threads=threads) as engine:
            results.append(sorted(drawn(engine, rows, key, fraction=0.2, **options)[0]))
    assert results[0] == results[1]
    assert options["method"] == "cluster" or len(results[0]) == 120


def test_the_seed_and_the_name_change_the_draw(engine):
    draws = [drawn(engine, {"id": range(500)}, size=20, **o)[0] for o in ({}, {"seed": 1}, {"name": "other"})]
    assert len({frozenset(rows) for rows in draws}) == 3


def test_identical_rows_are_not_drawn_together(engine):
    rows, _ = drawn(engine, {"x": ["a"] * 7000 + ["b"] * 2000 + [None] * 1000}, size=1000)
    counts = Counter(x for (x,) in rows)
    assert stats.chisquare([counts["a"], counts["b"], counts[None]], [700, 200, 100]).pvalue > 0.001


@pytest.mark.parametrize(
    ("options", "ids"),
    [*((options, range(40)) for options in METHODS), ({}, [f"k{i}" for i in range(40)]), ({}, None)],
)
@pytest.mark.slow
def test_inclusion_frequencies_pass_a_chi_square_test(engine, options, ids, without_distances):
    groups = [i % 8 for i in range(40)]
    table = {"id": ids, "g": groups} if ids else {"g": groups}
    whole_groups, seeds = options.get("method") == "cluster", 25
    counts = Counter()
    for seed in range(seeds):
        rows, _ = drawn(engine, table, seed=seed, fraction=0.5 if whole_groups else 0.4, **options)
        counts.update({g for _, g in rows} if whole_groups else rows)
    units = 8 if whole_groups or not ids else 40
    # Without replacement, counts vary less than a multinomial's.
    shrink = 1 if options.get("method") == "srswr" else 0.5 if whole_groups else 0.6
    assert len(counts) == units
    assert (
        0.001 < stats.chi2.sf(stats.chisquare(list(counts.values())).statistic / shrink, units - 1) < 0.9999
    )


def test_with_replacement_rows_repeat_as_chance_has_it(engine):
    rows, _ = drawn(engine, {"id": range(4096)}, method="srswr", fraction=2)
    times = Counter(min(count, 5) for count in np.bincount([i for (i,) in rows], minlength=4096))
    expected = 4096 * np.append(stats.poisson.pmf(range(5), 2), stats.poisson.sf(4, 2))
    assert len(rows) == 8192
    assert stats.chisquare([times[count] for count in range(6)], expected).pvalue > 0.001


def test_strata_get_their_share_and_at_least_one_row(engine):
    table = {"g": ["a"] * 600 + [None] * 399 + ["rare"], "id": range(1000)}
    rows, details = drawn(engine, table, method="stratified", by="G", size=21)
    assert Counter(g for g, _ in rows) == {"a": 12, None: 8, "rare": 1}
    assert details["strata"] == 3


@given(st.lists(st.integers(1, 500), min_size=1, max_size=30), st.data())
def test_shares_add_up_and_fit_their_strata(counts, data):
    size = data.draw(st.integers(len(counts), sum(counts)))
    shares = stratum_shares(size, counts)
    quotas = [size * count / sum(counts) for count in counts]
    assert sum(shares) == size
    assert all(1 <= share <= count for share, count in zip(shares, counts, strict=True))
    assert min(quotas) < 1 or np.abs(np.subtract(shares, quotas)).max() < 1


def test_clusters_are_taken_whole(engine):
    table = {"a": [1, 1, 1, 2, 2, None, None], "b": ["x", "x", "y", "x", "x", "x", "x"]}
    whole = Counter(zip(*table.values(), strict=True))
    for size in (2, 4):
        counts = Counter(drawn(engine, table, method="cluster", by=["a", "b"], size=size)[0])
        assert len(counts) == size
        assert counts.items() <= whole.items()


def test_any_type_survives(engine):
    table = {
        "n": [None, None, None],
        "d": [date(2024, 1, 1), None, date(1900, 1, 1)],
        "m": [Decimal("1.10"), Decimal("2.25"), None],
        "f": [float("inf"), 1e308, -1e308],
        "l": [[1], [], None],
        "s": [{"a": 1}, None, {"a": 2}],
        "b": [b"\xff", b"", None],
        'it\'s "{x}"': [True, False, None],
    }
    rows, details = drawn(engine, table, size=3)
    assert sorted(map(repr, rows)) == sorted(map(repr, zip(*table.values(), strict=True)))
    assert details["error"]["value"] == 0


def test_distances_agree_with_scipy(engine):
    random = np.random.default_rng(2)
    table = {
        "x": random.lognormal(size=3000),
        "c": random.choice(list("abcd"), 3000),
        "name": list(map(str, range(3000))),
    }
    for size, slack in ((30, 1e-9), (500, 1 / 31)):
        rows, details = drawn(engine, table, size=size)
        x, c, _ = zip(*rows, strict=True)
        assert details["distances"]["x"] == pytest.approx(stats.ks_2samp(x, table["x"]).statistic, abs=slack)
        variation = sum(abs(c.count(v) / size - (table["c"] == v).mean()) for v in "abcd") / 2
        assert details["distances"]["c"] == pytest.approx(variation)
        assert details["distances"]["name"] == 0


@pytest.mark.parametrize(
    ("later", "distance"), [([1, 2, 3, 4], 0), ([9, 10], 1), ([1, 2, None, None], 0.5), ([], None)]
)
def test_a_null_is_one_more_value_of_a_distribution(engine, later, distance):
    table, drawn = (
        engine.from_arrow(pa.table({"x": pa.array(x, pa.int64())})) for x in ([1, 2, 3, 4], later)
    )
    assert sample_distance(drawn, table, "x") == distance


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 5}, "asks for 5 rows, but 't' has only 4.*srswr"),
        ({"method": "stratified", "by": "g", "size": 2}, "2 rows cannot cover the 3 strata"),
        ({"method": "cluster", "by": "g", "size": 4}, "4 clusters, but 't' has only 3"),
        ({"method": "cluster", "by": "gg", "size": 1}, "Did you mean 'g'"),
        ({"method": "srswr", "fraction": 1e300}, "at most"),
    ],
)
def test_impossible_samples_say_why(engine, options, message):
    with pytest.raises(DataError, match=message):
        drawn(engine, {"g": [1, 1, 2, 3]}, **options)


def test_an_empty_table_gives_an_empty_sample_and_a_warning(engine):
    warnings = []
    assert drawn(engine, {"x": pa.array([], pa.int64())}, fraction=0.5, warn=warnings.append)[0] == []
    assert "no rows" in warnings[0]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": 1, "fraction": 0.1},
        {"fraction": 10},
        {"size": 1, "by": "g"},
        {"size": 1, "method": "cluster"},
    ],
)
def test_fields_that_do_not_fit_are_refused(options):
    with pytest.raises(ValidationError):
        Sample(from_="t", **options)


def test_rows_that_only_several_numbers_tell_apart_are_drawn_evenly(engine, without_distances):
    table = {"a": [i % 5 for i in range(5000)], "b": [i // 5 / 3 if i % 7 else None for i in range(5000)]}
    rows, _ = drawn(engine, table, size=1000)
    assert len(rows) == 1000
    assert not Counter(rows) - Counter(zip(*table.values(), strict=True))
    assert stats.chisquare(list(Counter(a for a, _ in rows).values())).pvalue > 0.001
    assert stats.binomtest(sum(b is None for _, b in rows), 1000, 1 / 7).pvalue > 0.001
    assert stats.kstest([b for _, b in rows if b is not None], "uniform", (0, 1000 / 3)).pvalue > 0.001
