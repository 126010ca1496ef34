"""What is known about a gate's item without data: its errors, its columns, and the checks it stands for."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from prepline import user_sql
from prepline.engines import Relation
from prepline.errors import UsageError, at
from prepline.expectations.gx import warm_up
from prepline.expectations.judge import NO_FAILING_ROWS, Judge, LocatedError
from prepline.expectations.rules import RuleJudge, expands_columns, is_about_the_table
from prepline.spec.gate import Check

if TYPE_CHECKING:
    from prepline.expectations.gx.declared import Declared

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
# In a row condition any call but a test for nulls may look at other rows, as `price > price.mean()` does.
_CALL = re.compile(r"\b(?!(?:isna|isnull|notna|notnull|and|or|not|in)\b)\w+\s*\(", re.IGNORECASE)


def errors_in(check: Check, root: Path) -> list[LocatedError]:
    """All that is wrong with the item, each with its path inside it. Load plugins first."""
    return _read(check, root)[1]


def columns_of(check: Check, root: Path) -> list[str]:
    """The columns that must exist for the item to be judged, as it spells them."""
    if check.check:
        return user_sql.columns_in(check.check.where)
    return list(dict.fromkeys(column for one in _read(check, root)[0] for column in one.column_names()))


def judges_of(
    check: Check, root: Path, rows: Relation, unique: Sequence[str], bind: user_sql.Binder | None = None
) -> list[Judge]:
    declared, errors = _read(check, root)
    if errors:
        raise UsageError("\n".join(f"{'.'.join(map(str, path))}: {message}" for path, message in errors))
    if rule := check.check:
        with at("check"):
            return [RuleJudge(rule, rule.on_fail or check.on_fail or "block", rows, bind)]

    from prepline.expectations.gx.judging import ExpectationJudge

    return [ExpectationJudge(one, rows, unique) for one in declared]


def _read(check: Check, root: Path) -> tuple[list["Declared"], list[LocatedError]]:
    if rule := check.check:
        if expands_columns(rule):
            return [], [(("check", "where"), "a rule cannot use COLUMNS(…). Name each column.")]
        if (rule.on_fail or check.on_fail) == "quarantine" and is_about_the_table(rule):
            path = ("check", "on_fail") if rule.on_fail else ("on_fail",)
            return [], [(path, f"this rule {NO_FAILING_ROWS}")]
        return [], []
    warm_up()
    from prepline.expectations.gx.declared import read_item

    return read_item(check, root)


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
