"""Each compiled expectation gives the verdict, counts and failing rows of Great Expectations on pandas."""

import math
import os
import re
from datetime import date, datetime
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import new_engine, relation

from prepline.expectations import run_gate, warm_up
from prepline.spec.gate import Check

warm_up()

from great_expectations.execution_engine import PandasExecutionEngine  # noqa: E402
from great_expectations.expectations import registry  # noqa: E402
from great_expectations.validator.validator import Validator  # noqa: E402

from prepline.expectations.gx import in_pandas  # noqa: E402
from prepline.expectations.gx.regexes import for_engine  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

WHOLE = st.integers(-3, 6) | st.sampled_from([31, 32, -33, 2**40])
FRACTIONS = st.sampled_from([-2.5, -0.0, 0.0, 0.125, 1.0, 2.0, 3.75, 40.0])
TEXTS = st.sampled_from(
    ["", "a", "ab", "B", "Köln", "12", "١٢", "12\n", "a b", "it's", "😀", "{}", "2024-01-31"]
)
MOMENTS = st.sampled_from([datetime(2024, 1, 1), datetime(2024, 1, 1, 12), datetime(2024, 3, 1)])
CELLS = {
    "i": (WHOLE, pa.int64()),
    "j": (WHOLE, pa.int64()),
    "x": (FRACTIONS | st.just(math.nan), pa.float64()),
    "y": (FRACTIONS | st.sampled_from([math.inf, -math.inf]), pa.float64()),
    "s": (TEXTS, pa.string()),
    "t": (TEXTS, pa.string()),
    "at": (MOMENTS, pa.timestamp("ns")),
}
PATTERNS = st.sampled_from(
    [r"^\w+$", r"^\d+$", "a|B", r"^\S*\Z", r"[^a-z\s]", r"(?i)^b", r"^(?!a)", r"\bb", "."]
)


@st.composite
def tables(draw):
    count = draw(st.sampled_from([9, 4, 14, 2, 1, 0]))
    return pa.table(
        {
            name: pa.array(
                draw(st.lists(st.one_of(cell, cell, st.none()), min_size=count, max_size=count)), kind
            )
            for name, (cell, kind) in CELLS.items()
        }
    )


def compared(column, operator, parameter):
    return {"type": "comparison", "column": {"name": column}, "operator": operator, "parameter": parameter}


NULLITY = {"type": "nullity", "column": {"name": "t"}, "is_null": False}
CONDITIONS = st.sampled_from(
    [
        *[{}] * 8,
        {"row_condition": compared("j", ">", 0)},
        {"row_condition": compared("t", "!=", "a")},
        {"row_condition": compared("j", "NOT_IN", [0, 1])},
        {"row_condition": {"type": "and", "conditions": [NULLITY, compared("x", "<=", 2)]}},
        {
            "row_condition": {
                "type": "or",
                "conditions": [compared("t", "IN", ["a", ""]), compared("j", "<", 2)],
            }
        },
        {
            "row_condition": {
                "type": "column_comparison",
                "column": {"name": "i"},
                "operator": "!=",
                "other_column": {"name": "x"},
            }
        },
        {"row_condition": 'col("j") >= 1', "condition_parser": "great_expectations"},
        {"row_condition": 'col("x").notnull()', "condition_parser": "great_expectations"},
        {"row_condition": '~(j > 1) & `t` != "a" | x.isna()', "condition_parser": "pandas"},
        {"row_condition": "-1 < j <= 4 or t in ['a', 'B']", "condition_parser": "pandas"},
        {"row_condition": "j % 2 == 0", "condition_parser": "pandas"},
    ]
)


def arguments(**parts):
    return st.fixed_dictionaries(
        {key: st.sampled_from(part) if isinstance(part, list) else part for key, part in parts.items()}
    )


def ranged(columns, bounds=((0, 2), (None, 1), (0.125, None), (-3, 3.75), (1, 1))):
    flags = {"strict_min": st.booleans(), "strict_max": st.booleans()}
    ends = st.sampled_from([{"min_value": low, "max_value": high} for low, high in bounds])
    return st.builds(dict.__or__, arguments(**({"column": columns} if columns else {}), **flags), ends)


def listed(columns, ignore=("all_values_are_missing", "any_value_is_missing", "never"), **more):
    return arguments(column_list=columns, ignore_row_if=list(ignore), **more)


def paired(**more):
    ignore = ["both_values_are_missing", "either_value_is_missing", "neither"]
    numbers = arguments(column_A=["i", "x"], column_B=["j", "y"], ignore_row_if=ignore, **more)
    return numbers | arguments(column_A=["s"], column_B=["t"], ignore_row_if=ignore, **more)


ANY, NUMBERS, FINITE = list(CELLS), ["i", "x", "y"], ["i", "x"]
SETS = arguments(column=NUMBERS, value_set=st.lists(WHOLE | FRACTIONS, min_size=1, max_size=7)) | arguments(
    column=["s"], value_set=st.lists(TEXTS, min_size=1, max_size=7)
)
SHARES = ((0.5, 1), (None, 0.75), (1, None))
TIMES = ((datetime(2024, 1, 1, 12), None), ("2023-12-31 00:00:00", "2024-01-01 12:00:00"))
ABOUT_ROWS = {
    "column_values_to_be_null": arguments(column=ANY),
    "column_values_to_not_be_null": arguments(column=ANY),
    "column_values_to_be_between": ranged(NUMBERS) | ranged(["at"], TIMES),
    "column_values_to_be_in_set": SETS,
    "column_values_to_not_be_in_set": SETS | arguments(column=["at"], value_set=[["2024-01-01"]]),
    "column_values_to_be_unique": arguments(column=ANY),
    "column_value_lengths_to_be_between": ranged(["s"], ((1, 2), (None, 1), (3, None))),
    "column_value_lengths_to_equal": arguments(column=["s"], value=[0, 1, 2, 4]),
    "column_values_to_match_regex": arguments(column=["s"], regex=PATTERNS),
    "column_values_to_not_match_regex": arguments(column=["s"], regex=PATTERNS),
    "column_values_to_match_regex_list": arguments(
        column=["s"], regex_list=st.lists(PATTERNS, min_size=1, max_size=2), match_on=["any", "all"]
    ),
    "column_values_to_not_match_regex_list": arguments(
        column=["s"], regex_list=st.lists(PATTERNS, min_size=1, max_size=2)
    ),
    "column_values_to_match_strftime_format": arguments(column=["s"], strftime_format=["%Y-%m-%d", "%d"]),
    "column_values_to_be_dateutil_parseable": arguments(column=["s"]),
    "column_values_to_be_json_parseable": arguments(column=["s"]),
    "column_values_to_be_increasing": arguments(column=ANY, strictly=st.booleans()),
    "column_values_to_be_decreasing": arguments(column=ANY, strictly=st.booleans()),
    "column_value_z_scores_to_be_less_than": arguments(
        column=NUMBERS, threshold=[0.61, 1.23], double_sided=st.booleans()
    ),
    "column_values_to_not_be_outliers": arguments(
        column=FINITE, method=["iqr", "std"], multiplier=[0.61, 1.23]
    ),
    "column_pair_values_to_be_equal": paired(),
    "column_pair_values_a_to_be_greater_than_b": paired(or_equal=st.booleans()),
    "column_pair_values_to_be_in_set": paired(
        value_pairs_set=[[(0, 0), (1, 2), (0, None), ("", ""), ("", "a")]]
    ),
    "compound_columns_to_be_unique": listed([["i", "j"], ["x", "s"], ["at", "t", "y"]]),
    "multicolumn_sum_to_equal": listed([["i", "j"], ["i", "x", "y"]], sum_total=[0, 2, 3.75]),
    "multicolumn_values_to_be_equal": listed([["i", "j"], ["i", "x", "y"], ["s", "t"]]),
    "select_column_values_to_be_unique_within_record": listed([["i", "j"], ["i", "x", "y"], ["s", "t"]]),
}
ABOUT_COLUMNS = {
    "column_min_to_be_between": ranged(NUMBERS) | ranged(["at"], TIMES),
    "column_max_to_be_between": ranged(NUMBERS) | ranged(["at"], TIMES),
    "column_sum_to_be_between": ranged(NUMBERS),
    "column_mean_to_be_between": ranged(NUMBERS),
    "column_median_to_be_between": ranged(NUMBERS),
    "column_stdev_to_be_between": ranged(NUMBERS, ((0.3, 2.1), (None, 1.1))),
    "column_quantile_values_to_be_between": arguments(
        column=FINITE,
        quantile_ranges=[
            {"quantiles": [0, 0.25, 0.5], "value_ranges": [[None, 0], [-3, 1], [0, None]]},
            {"quantiles": [0.1, 0.9, 1], "value_ranges": [[-40, 2], [0, 40], [1, None]]},
        ],
        allow_relative_error=[False, "linear", "lower", "higher", "midpoint"],
    ),
    "column_unique_value_count_to_be_between": ranged(ANY, ((2, 4), (None, 1), (5, None))),
    "column_proportion_of_unique_values_to_be_between": ranged(ANY, SHARES),
    "column_proportion_of_non_null_values_to_be_between": ranged(ANY, SHARES),
    "column_most_common_value_to_be_in_set": st.builds(dict.__or__, SETS, arguments(ties_okay=st.booleans())),
    "column_distinct_values_to_be_in_set": SETS,
    "column_distinct_values_to_contain_set": SETS,
    "column_distinct_values_to_equal_set": SETS,
    "table_row_count_to_be_between": ranged(None, ((2, 4), (None, 1), (9, None))),
    "table_row_count_to_equal": arguments(value=[0, 4, 9]),
}
ABOUT_NAMES = {
    "column_to_exist": arguments(column=["i", "x", "nope"], column_index=[None, 0, 2, 30]),
    "table_column_count_to_equal": arguments(value=[7, 11]),
    "table_column_count_to_be_between": arguments(min_value=[1, 7, 8], max_value=[8, 20]),
    "table_columns_to_match_ordered_list": arguments(column_list=[ANY, ANY[::-1], ANY[:3]]),
    "table_columns_to_match_set": arguments(column_set=[ANY, ANY[:3], ["i", "k"]], exact_match=st.booleans()),
}
EXAMPLES = int(os.environ.get("PREPLINE_TEST_EXAMPLES", 8))
COUNTS = ("element_count", "unexpected_count", "missing_count", "unexpected_percent", "missing_percent")


@pytest.fixture(scope="module")
def shared_engine():
    with new_engine(threads=1) as engine:
        yield engine


def on_pandas(table, kind, given_arguments):
    validator = Validator(execution_engine=PandasExecutionEngine(batch_data_dict={"rows": table.to_pandas()}))
    validator.metrics_calculator.show_progress_bars = False
    expectation = registry.get_expectation_impl(kind)(**given_arguments)
    (result,) = validator.graph_validate([expectation.configuration], {"result_format": "COMPLETE"})
    assert result.result or kind == "expect_column_to_exist", result.exception_info
    return result


def same_value(ours, theirs):
    if isinstance(theirs, dict):
        return all(same_value(ours[key], value) for key, value in theirs.items())
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(
            map(same_value, sorted(ours, key=key), sorted(theirs, key=key))
        )
    if theirs is None or theirs != theirs:
        return ours is None
    if isinstance(theirs, date):
        return ours == theirs.isoformat()
    return ours == theirs if isinstance(theirs, str) else float(ours) == pytest.approx(theirs, rel=1e-9)


def key(value):
    return value if isinstance(value, str) and "inf" not in value else float(value or 0)


@pytest.mark.parametrize("short", [*ABOUT_ROWS, *ABOUT_COLUMNS, *ABOUT_NAMES])
@settings(max_examples=EXAMPLES, phases=[Phase.generate], report_multiple_bugs=False)
@given(data=st.data(), table=tables())
def test_verdicts_and_counts_are_those_of_pandas(short, data, table, shared_engine):
    kind, chosen = f"expect_{short}", data.draw({**ABOUT_ROWS, **ABOUT_COLUMNS, **ABOUT_NAMES}[short])
    # On pandas, Great Expectations forgets the row condition of the set of pairs.
    if short not in ABOUT_NAMES and short != "column_pair_values_to_be_in_set":
        chosen |= data.draw(CONDITIONS)
    if short in ABOUT_ROWS:
        chosen["mostly"] = data.draw(st.sampled_from([1, 0.5, 0.75]))
    check = Check.model_validate({kind: chosen, "on_fail": "quarantine" if short in ABOUT_ROWS else "block"})
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(in_pandas, "validate")
        gate = run_gate(relation(table, shared_engine), [check], root=Path())
    ours, theirs = gate.reports[0].result, on_pandas(table, kind, chosen)

    assert gate.reports[0].verdict != "error", gate.reports[0].observed
    assert ours["success"] == theirs.success
    for count in (*COUNTS, "observed_value"):
        assert same_value(ours["result"].get(count), theirs.result.get(count)), count
    if short in ABOUT_ROWS:
        left = gate.quarantined.fetch("SELECT _order FROM {rows} ORDER BY 1") if gate.quarantined else []
        assert [order for (order,) in left] == theirs.result["unexpected_index_list"]
        assert gate.kept.count() == len(table) - len(left)


ESCAPES = [rf"\{character}" for character in "dwsDWSAZbn.$\\"]
CLASSES = ["[a-c]", r"[^\d]", r"[\s\S]", "[]a]", "[^]a]", r"[\w.-]", "[a[]", r"[$\]]"]
ATOMS = st.sampled_from([*"ab1 .^$é{", *ESCAPES, *CLASSES, r"\x61", "a{02}", "a{}", "a{,}", "(?=a)"])
REGEXES = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("({}|{})".format, inner, inner)
        | st.builds("(?:{}){}".format, inner, st.sampled_from(["*", "+", "?", "{2}", "{,2}", "+?"]))
    ),
    max_leaves=6,
)


@settings(max_examples=300)
@given(
    pattern=REGEXES,
    flags=st.sampled_from(["", "(?s)"]),
    texts=st.lists(st.text("ab1é٣_ []{$-.\n\x1c\xa0²", max_size=4)),
)
def test_a_translated_regex_finds_what_python_finds(pattern, flags, texts, shared_engine):
    if (spelled := for_engine(flags + pattern)) is not None and texts:
        found = relation({"s": texts}, shared_engine).fetch(
            "SELECT regexp_matches(s, {pattern}) FROM {rows} ORDER BY _order", pattern=spelled
        )
        assert found == [(re.search(flags + pattern, text) is not None,) for text in texts]
