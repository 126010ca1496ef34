import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from support import Fitted, public_data, relation

from prepline.engines.duck import DuckEngine
from prepline.stats.asks import answer
from prepline.stats.association import association
from prepline.steps import DropRedundant

ENGINE = DuckEngine(threads=1)
RANDOM = np.random.default_rng(0)
X, NOISE, CODES = RANDOM.normal(size=300), RANDOM.normal(size=300), RANDOM.integers(12, size=300)


def measured(a, b):
    rows = relation({"a": a, "b": b}, ENGINE)
    return answer(association(rows.column("a"), rows.column("b")), rows)


def kept(columns, /, target=None, **fields):
    return list(Fitted(DropRedundant(**fields), columns, ENGINE, target=target).rows)


def labels(codes):
    return [f"v{code}" for code in codes]


def test_worked_chi_square():
    found = measured(["f"] * 450 + ["n"] * 1050, ["m"] * 250 + ["w"] * 200 + ["m"] * 50 + ["w"] * 1000)
    assert found.chi_square.statistic == pytest.approx(507.9365, abs=1e-4)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2), st.integers(-9, 9)), min_size=6, max_size=30))
def test_the_three_measures_equal_scipy(rows):
    a, b, x = map(np.array, zip(*rows, strict=True))
    assume(min(len(set(column)) for column in (a, b, x)) > 1)
    table = pd.crosstab(a, b).to_numpy()
    test, found = stats.chi2_contingency(table, correction=False), measured(labels(a), labels(b))
    assert (found.chi_square.statistic, found.chi_square.p_value) == pytest.approx(test[:2], abs=1e-6)
    assert found.value == pytest.approx(stats.contingency.association(table), abs=1e-6)
    assert measured(a * 1e200, x * 1e-200).value == pytest.approx(stats.pearsonr(a, x).statistic, abs=1e-9)
    means = pd.Series(x).groupby(a).transform("mean")
    assert measured(x, labels(a)).value == pytest.approx(means.std(ddof=0) / x.std(), abs=1e-7)


def test_the_earlier_column_stays_for_every_kind_of_pair():
    columns = {"x": X, "minus": -2 * X + NOISE / 100, "noise": NOISE}
    columns |= {"kind": labels(CODES), "alias": labels(CODES * 7), "code": CODES, "even": CODES % 2 == 0}
    done = Fitted(DropRedundant(), columns, ENGINE)
    assert list(done.rows) == ["x", "noise", "kind"]
    details = done.reports[0].details
    assert details["correlations"][0]["pearson"] == pytest.approx(np.corrcoef(X, columns["minus"])[0, 1])
    assert (
        details["chi_square"][0]["cramers_v"]
        == details["correlation_ratios"][0]["correlation_ratio"]
        == pytest.approx(1)
    )
    assert done.apply({"x": [1.0], "minus": [5.0]})[0] == {"x": [1.0]}
    assert kept(columns, columns=["minus", "x"])[:2] == ["minus", "noise"]


def test_a_dropped_column_makes_no_other_redundant():
    assert kept({"a": X, "b": X + NOISE / 4, "c": X + NOISE / 2}) == ["a", "c"]


def test_ids_make_nothing_redundant_but_their_copies():
    ids = labels(range(300))
    columns = {
        "ticket": ids,
        "email": ids[::-1],
        "copy": ids,
        "shop_id": labels(CODES),
        "big": CODES > 5,
        "x": X,
    }
    assert kept(columns) == ["ticket", "email", "shop_id", "big", "x"]


def test_a_nearly_unique_column_settles_nothing_in_a_small_table():
    columns = {"email": list("abcdeff"), "city": list("xxyyzzz"), "price": [9, 2, 7, 4, 1, 6, 6]}
    assert kept(columns) == list(columns)


def test_a_column_that_holds_more_stays():
    assert kept({"country": labels(CODES // 4), "city": labels(CODES)}) == ["country", "city"]
    assert kept({"sparse": np.where(CODES < 3, X, np.nan), "full": X}) == ["sparse", "full"]


def test_the_target_stays_and_test_rows_teach_nothing():
    assert kept({"x": X, "y": X}, target="y", columns=["x", "y"]) == ["x", "y"]
    split = np.where(CODES < 6, "train", "test")
    assert kept({"a": X, "b": np.where(CODES < 6, X, NOISE), "_split": split}) == ["a", "_split"]


def test_constants_gaps_and_no_rows_warn():
    for rows in (0, 1, 3):
        columns = {"a": pa.array([0.1] * rows, pa.float64()), "b": pa.nulls(rows, pa.string())}
        done = Fitted(DropRedundant(), columns, ENGINE)
        assert (list(done.rows), len(done.warnings)) == (["a", "b"], 1)


def test_finds_the_few_copies_among_many_columns():
    columns = {f"n{i}": RANDOM.normal(size=200) for i in range(150)}
    columns |= {f"c{i}": labels(RANDOM.integers(4, size=200)) for i in range(50)}
    copies = {f"{column}_again": columns[column] for column in list(columns)[::5]}
    assert kept(columns | copies) == list(columns)


def test_adult_has_one_redundant_column():
    adult = pd.read_csv(public_data("adult/adult.data"), header=None, nrows=5000).add_prefix("c")
    assert set(adult) - set(kept(pa.Table.from_pandas(adult))) == {"c4"}
