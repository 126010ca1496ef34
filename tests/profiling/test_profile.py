import json
import math
import random
import sqlite3
from datetime import date, datetime
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import command
from support import public_data, relation

from prepline.engines.duck import DuckEngine
from prepline.profiling import profile_rows
from prepline.profiling.findings import Dependency, Frequency, Redundancy


@pytest.fixture(scope="module")
def engine():
    with DuckEngine() as engine:
        yield engine


@pytest.fixture(scope="module")
def profile(engine):
    return lambda **columns: profile_rows(relation(columns, engine), "test")


def generated(engine, rows, columns):
    query = f"SELECT {columns}, i AS _order FROM range({rows}) AS r (i)"
    return profile_rows(engine.query(query).store(), "test")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(
        st.none() | st.integers(-30, 30).map(float) | st.floats(-1e9, 1e9, width=32), min_size=1, max_size=400
    )
)
def test_figures_of_numbers_are_numpys(profile, values):
    [found] = profile(x=pd.array(values, "Float64")).columns
    x = np.array([value for value in values if value is not None])
    assert (found.present, found.missing, found.distinct) == (len(x), len(values) - len(x), len(set(x)))
    if not len(x):
        return
    near = {"rel": 1e-9, "abs": 1e-9 * np.abs(x).max()}
    assert (found.min, found.max) == (x.min(), x.max())
    assert (found.mean, found.deviation) == pytest.approx((x.mean(), x.std()), **near)
    assert found.quantiles == pytest.approx(
        {p: np.percentile(x, int(p[1:])) for p in found.quantiles}, **near
    )
    if found.outliers:
        assert found.outliers.count == ((x < found.outliers.low) | (x > found.outliers.high)).sum()
    assert found.histogram is None or sum(found.histogram.counts) == len(x)


def test_histogram_counts_a_value_on_a_cut_above_it(profile):
    x = [round(i * 0.1, 1) for i in range(-7, 31)] * 3
    histogram = profile(x=x).columns[0].histogram
    assert histogram.counts == list(np.histogram(x, [-99, *histogram.cuts, 99])[0])


def test_extreme_values_stay_exact(profile):
    found = profile(
        big=[2**62 + 1, 2**62, 2**62 + 2, None],
        huge=[1e308, -1e308, math.inf, math.nan],
        day=[date(1, 1, 1), date(9999, 12, 31), date(2024, 5, 1), None],
        seen=[datetime(2024, 5, 1, 12, 30)] * 4,
        tags=[[1], [1], [2], None],
    )
    big, huge, day, seen, tags = found.columns
    assert (big.distinct, big.min, big.max) == (3, 2**62, 2**62 + 2)
    assert (huge.missing, huge.infinite, huge.mean, huge.deviation) == (1, 1, 0, 1e308)
    assert [marker.value for marker in day.markers] == ["0001-01-01", "9999-12-31"]
    assert (seen.max, tags.top[0]) == ("2024-05-01 12:30:00", Frequency("[1]", 2))


def test_markers_are_told_from_values(profile):
    draw = random.Random(1)
    usual = [round(draw.uniform(-5, 40), 1) for _ in range(95)]
    found = profile(
        sensor=[*usual, *[-200.0] * 5],
        gain=[*range(0, 9500, 100), *[99999] * 5],
        hours=[*range(4, 99), *[99] * 5],
        rating=[-1, 0, 1, 2, 3] * 20,
        job=["clerk", "cook", "?", "none"] * 25,
    )
    markers = {one.name: [marker.value for marker in one.markers] for one in found.columns}
    assert markers == {"sensor": [-200], "gain": [99999], "hours": [], "rating": [], "job": ["?"]}


def test_spellings_and_stray_words(profile):
    city = ["Chicago"] * 30 + ["CHICAGO"] * 4 + ["Chicgao"] + ["Austria"] * 10 + ["Australia"] * 5
    found = profile(city=city, age=[*map(str, range(49)), "old"], area=[*map(str, range(49)), "007"])
    city, age, area = found.columns
    assert {one.value: one.meant for one in city.spellings} == {"CHICAGO": "Chicago", "Chicgao": "Chicago"}
    assert (age.stray_words, area.stray_words) == ([Frequency("old", 1)], [])


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.tuples(*[st.none() | st.integers(0, 3)] * 3), min_size=2, max_size=40))
def test_what_is_claimed_holds(profile, rows):
    frame = pd.DataFrame(rows, columns=list("abc"), dtype="Int64").assign(d=lambda f: f.a // 2)
    found, plain = profile(**frame), frame.fillna(-1)
    assert found.duplicates == plain.duplicated().sum()
    for key in found.keys + found.keys_without_duplicates:
        assert frame[key].notna().all(axis=None)
        assert plain.duplicated(key).sum() == found.duplicates
    claims = [(one.determinant, one.dependent) for one in found.dependencies]
    for a, b in [*claims, *(pair for chain in found.hierarchies for pair in pairwise(chain))]:
        assert plain.groupby(a)[b].nunique().max() == 1


def test_one_row_beyond_the_sample_refutes_a_claim(engine):
    found = generated(
        engine,
        120_000,
        """i // 4 AS order_id, i % 4 AS line, if(i = 77777, 5, i) AS ticket,
        'c' || i % 600 AS city, 's' || i % 60 AS state, 'l' || i % 6 AS land,
        'z' || if(i = 77777, 9, i % 5) AS zone""",
    )
    assert ["order_id", "line"] in found.keys
    assert ["ticket"] not in found.keys
    assert found.hierarchies[0] == ["city", "state", "land"]
    assert Dependency("city", "zone", 1) in found.near_dependencies
    assert "zone" not in [one.dependent for one in found.dependencies]


def test_redundant_columns_are_found_among_many(engine):
    noise = ", ".join(f"hash(i * 100 + {n}) % 1000 / 10 AS n{n}" for n in range(60))
    more = (
        "n7 * 1.8 + i % 3 AS warm, md5(i::VARCHAR) AS token, token AS again, 1 AS one, NULL::INT AS nothing"
    )
    assert generated(engine, 500, f"{noise}, {more}").redundant == [
        Redundancy("warm", "correlated", "n7"),
        Redundancy("again", "copy", "token"),
        Redundancy("one", "constant"),
        Redundancy("nothing", "empty"),
    ]


def test_a_class_is_not_redundant_beside_a_measurement(profile):
    found = profile(size=[i % 3 * 10 + i / 100 for i in range(60)], kind=["a", "b", "c"] * 20)
    assert (found.correlations[0].value > 0.99, found.redundant) == (True, [])


def test_titanic_has_its_known_figures():
    found = json.loads(command("profile", public_data("titanic/titanic.csv"), "--format", "json").stdout)
    columns = {one["name"]: one for one in found["columns"]}
    age = columns["age"]
    assert (age["missing"], age["quantiles"]["p50"], round(age["mean"], 6)) == (177, 28, 29.699118)
    assert (columns["fare"]["outliers"]["count"], found["keys"][0]) == (116, ["passengerid"])


def test_the_command_takes_options_and_whole_databases(tmp_path):
    (tmp_path / "a.csv").write_text("1;\x1b[2Jx\n2;y\n2;y\n")
    printed = command(
        "profile", "a.csv", "--set", "header=false", "--set", "names=[n, t]", cwd=tmp_path
    ).stdout
    assert "a.csv: 3 rows, 2 columns" in printed
    assert "1 row equal to an earlier one" in printed
    assert "\x1b" not in printed
    with sqlite3.connect(tmp_path / "shop.db") as database:
        database.executescript("CREATE TABLE a (x); CREATE TABLE b (y); INSERT INTO b VALUES (1)")
    database.close()
    found = json.loads(command("profile", tmp_path / "shop.db", "--format", "json").stdout)
    assert [(table["name"], table["rows"]) for table in found] == [("a", 0), ("b", 1)]
    assert command("profile", "a.csv", "--out", "a.csv", cwd=tmp_path).returncode == 2


@pytest.mark.slow
def test_the_page_draws_every_view_offline_and_keeps_markup_as_text(profile, tmp_path):
    from playwright.sync_api import sync_playwright

    from prepline.dashboard.page import profile_page

    markup = "</script><img src=x onerror=alert(1)>"
    numbers = list(range(0, 120, 2))
    found = profile(
        **{markup: [markup, "b", "c"] * 20, "x": numbers, "y": numbers, "z": [n % 3 or None for n in numbers]}
    )
    page_file = tmp_path / "report.html"
    page_file.write_bytes(profile_page([found, profile(empty=pd.array([], "Int64"))]))
    with sync_playwright() as playwright:
        page, trouble = playwright.chromium.launch(executable_path="/usr/bin/chromium").new_page(), []
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url),
        )
        for table in (1, 0):
            for view in ("overview", "columns", "structure"):
                page.goto(f"{page_file.as_uri()}#{view}?table={table}")
                page.get_by_role("heading", name=view.title(), level=1).wait_for()
                assert (markup in page.inner_text("main")) == (table == 0)
                assert page.locator("img").count() == 0
    assert trouble == []
