"""Which checks can judge new rows without the old ones."""

import re

from prepline import user_sql
from prepline.expectations.judge import Judge
from prepline.expectations.rules import RuleJudge, is_about_the_table

_ROW_BY_ROW = (
    "expect_column_values_to_",
    "expect_column_value_lengths_",
    "expect_column_pair_values_",
    "expect_multicolumn_sum_",
    "expect_select_column_values_to_be_unique_within_record",
    "expect_column_to_exist",
    "expect_table_column",
)
_ACROSS_ROWS = ("_to_be_unique", "_increasing", "_decreasing", "_outliers")
# In a row condition any call but a test for gaps may look at other rows, as `price > price.mean()` does.
_CALL = re.compile(r"\b(?!(?:isna|isnull|notna|notnull|and|or|not|in)\b)\w+\s*\(", re.IGNORECASE)


def judges_rows_alone(judge: Judge) -> bool:
    """Whether a table passes exactly when each of its parts does. The rows of one key are in one part."""
    if isinstance(judge, RuleJudge):
        rule = judge.rule
        return rule.mostly == 1 and not (user_sql.looks_across_rows(rule.where) or is_about_the_table(rule))

    from prepline.expectations.gx.judging import ExpectationJudge

    assert isinstance(judge, ExpectationJudge)
    found = judge.expectation
    if judge.known_unique and judge.name.endswith("_to_be_unique"):
        return True
    return (
        type(found).__module__.startswith("great_expectations.")
        and judge.name.startswith(_ROW_BY_ROW)
        and not judge.name.endswith(_ACROSS_ROWS)
        and getattr(found, "mostly", 1) in (1, None)
        and not _CALL.search(getattr(getattr(found, "row_condition", None), "pass_through_filter", ""))
    )
