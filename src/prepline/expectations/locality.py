"""Which checks can judge new rows without the old ones."""

import re
from pathlib import Path

from prepline import user_sql
from prepline.expectations.items import _read
from prepline.spec.gate import Check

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


def judges_rows_alone(check: Check, root: Path) -> bool:
    """Whether a table passes exactly when each of its parts does."""
    if rule := check.check:
        return rule.mostly == 1 and not user_sql.looks_across_rows(rule.where)
    return all(
        type(found).__module__.startswith("great_expectations.")
        and found.expectation_type.startswith(_ROW_BY_ROW)
        and not found.expectation_type.endswith(_ACROSS_ROWS)
        and getattr(found, "mostly", 1) in (1, None)
        and not _CALL.search(getattr(getattr(found, "row_condition", None), "pass_through_filter", ""))
        for found in (declared.expectation for declared in _read(check, root)[0])
    )
