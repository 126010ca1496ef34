"""How expectations and their results are shown: in plain words, without sensitive values or variables."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from great_expectations.expectations.row_conditions import PassThroughCondition

from prepline.errors import counted, listing
from prepline.expectations.gx import built_in_kind
from prepline.expectations.gx.values import bounds
from prepline.expectations.rules import without_literals
from prepline.privacy import HIDDEN
from prepline.variables import as_written, filled_in

_MOST_VALUES = 8
_LONGEST = 60
_COMPARED = {">=": "at least", ">": "above", "<=": "at most", "<": "below"}
_NOT_ARGUMENTS = (
    "column",
    "column_A",
    "column_B",
    "column_list",
    "mostly",
    "row_condition",
    "condition_parser",
)
# By the expectation's name less `expect_`. Each field is one of its arguments, or comes from `_fields`.
_SENTENCES = {
    "column_values_to_be_null": "{columns} is always missing",
    "column_values_to_not_be_null": "{columns} is never missing",
    "column_values_to_be_between": "{columns} is {range}",
    "column_values_to_be_in_set": "{columns} is one of {value_set}",
    "column_values_to_not_be_in_set": "{columns} is none of {value_set}",
    "column_values_to_be_unique": "{columns} is unique",
    "column_value_lengths_to_be_between": "the length of {columns} is {range}",
    "column_value_lengths_to_equal": "the length of {columns} is {value}",
    "column_values_to_match_regex": "{columns} matches {regex}",
    "column_values_to_not_match_regex": "{columns} does not match {regex}",
    "column_values_to_match_regex_list": "{columns} matches {match_on} of {regex_list}",
    "column_values_to_not_match_regex_list": "{columns} matches none of {regex_list}",
    "column_values_to_match_like_pattern": "{columns} is like {like_pattern}",
    "column_values_to_not_match_like_pattern": "{columns} is not like {like_pattern}",
    "column_values_to_match_like_pattern_list": "{columns} is like {match_on} of {like_pattern_list}",
    "column_values_to_not_match_like_pattern_list": "{columns} is like none of {like_pattern_list}",
    "column_values_to_match_strftime_format": "{columns} has the form {strftime_format}",
    "column_values_to_be_dateutil_parseable": "{columns} can be read as a date",
    "column_values_to_be_json_parseable": "{columns} is valid JSON",
    "column_values_to_match_json_schema": "{columns} meets its JSON schema",
    "column_values_to_be_increasing": "{columns} is {strictly}increasing",
    "column_values_to_be_decreasing": "{columns} is {strictly}decreasing",
    "column_value_z_scores_to_be_less_than": "the {absolute}z-score of {columns} is below {threshold}",
    "column_values_to_not_be_outliers": "{columns} has no outlier by {multiplier} × {method}",
    "column_values_to_be_of_type": "{columns} has the type {type_}",
    "column_type_to_be": "{columns} has the type {type_}",
    "column_values_to_be_in_type_list": "{columns} has one of the types {type_list}",
    "column_pair_values_to_be_equal": "{column_A} equals {column_B}",
    "column_pair_values_a_to_be_greater_than_b": "{column_A} is {greater} {column_B}",
    "column_pair_values_to_be_in_set": "({columns}) is one of {value_pairs_set}",
    "compound_columns_to_be_unique": "{columns} are unique together",
    "multicolumn_sum_to_equal": "{columns} add up to {sum_total}",
    "multicolumn_values_to_be_equal": "{columns} are equal",
    "select_column_values_to_be_unique_within_record": "{columns} differ from each other",
    "column_min_to_be_between": "the minimum of {columns} is {range}",
    "column_max_to_be_between": "the maximum of {columns} is {range}",
    "column_mean_to_be_between": "the mean of {columns} is {range}",
    "column_median_to_be_between": "the median of {columns} is {range}",
    "column_sum_to_be_between": "the sum of {columns} is {range}",
    "column_stdev_to_be_between": "the standard deviation of {columns} is {range}",
    "column_quantile_values_to_be_between": "the quantiles {quantiles} of {columns} lie in {value_ranges}",
    "column_unique_value_count_to_be_between": "the number of distinct values of {columns} is {range}",
    "column_proportion_of_unique_values_to_be_between": "the share of distinct {columns} is {range}",
    "column_proportion_of_non_null_values_to_be_between": "the share of rows that have {columns} is {range}",
    "column_most_common_value_to_be_in_set": "the most common {columns} is one of {value_set}",
    "column_distinct_values_to_be_in_set": "{columns} holds no other values than {value_set}",
    "column_distinct_values_to_contain_set": "{columns} holds each of {value_set}",
    "column_distinct_values_to_equal_set": "{columns} holds exactly the values {value_set}",
    "column_kl_divergence_to_be_less_than": "the KL divergence of {columns} is at most {threshold}",
    "column_to_exist": "the column {column} exists{position}",
    "table_row_count_to_be_between": "the number of rows is {range}",
    "table_row_count_to_equal": "the number of rows is {value}",
    "table_column_count_to_be_between": "the number of columns is {range}",
    "table_column_count_to_equal": "the number of columns is {value}",
    "table_columns_to_match_ordered_list": "the columns are {column_list}, in this order",
    "table_columns_to_match_set": "the columns {match} {column_set}",
    "unexpected_rows_expectation": "no row comes from {query}",
}
# These observe a count, a share or a type. A mean or a sum is hidden, because over one row it is the value.
_OBSERVE_NO_VALUE = ("count", "proportion", "type", "table_", "unexpected_rows")
_WORDING = ("mostly", "severity", "condition_parser", "result_format")
_COUNTS = ("_count", "_percent", "_percent_total", "_percent_nonmissing")


def describe(expectation: Any, columns: Sequence[str]) -> str:
    if expectation.description:
        return expectation.description
    sentence = _SENTENCES.get((built_in_kind(expectation) or "").removeprefix("expect_"))
    text = sentence.format_map(_fields(expectation, columns)) if sentence else _by_name(expectation, columns)
    if (mostly := getattr(expectation, "mostly", 1)) != 1:
        text += f" in at least {mostly * 100:g}% of rows"
    if condition := getattr(expectation, "row_condition", None):
        text += f", where {getattr(condition, 'pass_through_filter', None) or repr(condition)}"
    return text


def _by_name(expectation: Any, columns: Sequence[str]) -> str:
    words = expectation.expectation_type.replace("_", " ")
    given = expectation.configuration.kwargs.items()
    arguments = [f"{key} {formatted(value)}" for key, value in given if key not in _NOT_ARGUMENTS]
    return f"{words}: {', '.join([*columns, *arguments])}" if columns or arguments else words


def _fields(expectation: Any, columns: Sequence[str]) -> dict[str, str]:
    given = dict(expectation)
    given |= dict(given.get("quantile_ranges", {}))
    return {key: formatted(value) for key, value in given.items()} | {
        "columns": listing(columns),
        "range": _range(expectation) if "min_value" in given else "",
        "strictly": "strictly " if given.get("strictly") else "",
        "absolute": "absolute " if given.get("double_sided") else "",
        "greater": "at least" if given.get("or_equal") else "greater than",
        "match": "are" if given.get("exact_match") else "include",
        "position": "" if given.get("column_index") is None else f" at index {given['column_index']}",
        "query": " ".join(given.get("unexpected_rows_query", "").split()),
    }


def _range(expectation: Any) -> str:
    match bounds(expectation):
        case [(">=", low), ("<=", high)]:
            return f"between {formatted(low)} and {formatted(high)}"
        case limits:
            return " and ".join(f"{_COMPARED[op]} {formatted(value)}" for op, value in limits) or "anything"


def formatted(value: Any) -> str:
    if isinstance(value, list | tuple | set):
        items = [_item(v) for v in value]
        return listing(items, _MOST_VALUES) or "nothing"
    if isinstance(value, float):
        return f"{value:.15g}"
    text = "missing" if value is None else str(value)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"


def _item(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({formatted(value)})"
    # Quoted, so that the reader can tell the text "1" from the number, which it never equals.
    mistakable = isinstance(value, str) and re.fullmatch(r"(?i)-?[\d.]*|true|false", value)
    return f'"{value}"' if mistakable else formatted(value)


def observation(result: Mapping[str, Any], success: bool) -> str:
    """The observed value in words, for a result that has no failing rows."""
    mismatched = (result.get("details") or {}).get("mismatched")
    if isinstance(mismatched, Mapping):
        return "; ".join(f"{kind}: {formatted(columns)}" for kind, columns in mismatched.items())
    if mismatched:
        place, wanted, found = mismatched[0].values()
        return f"column {place + 1} is {formatted(found)}, not {wanted or 'the end'}"
    if (value := result.get("observed_value")) is not None:
        found = value.get("values", value) if isinstance(value, Mapping) else value
        return formatted(float(f"{found:.10g}") if isinstance(found, float) else found)
    parts = [
        f"{counted(count, f'{kind} value')}: {formatted(result.get(f'partial_{kind}_list') or HIDDEN)}"
        for kind in ("unexpected", "missing")
        if (count := result.get(f"{kind}_count"))
    ]
    return "; ".join(parts) or ("as expected" if success else "not as expected")


def without_variables(expectation: Any, arguments: Mapping[str, Any]) -> Any:
    """A copy to show, with `${NAME}` in its arguments. Those that only choose the wording keep their values."""
    given = dict(expectation)
    update = {
        key: as_written(value)
        for key, value in arguments.items()
        if list(filled_in(value)) and key not in _WORDING and not isinstance(given.get(key, False), bool)
    }
    if "row_condition" in update:
        update["row_condition"] = PassThroughCondition(pass_through_filter=str(update["row_condition"]))
    return expectation.copy(update=update) if update else expectation


def without_values(expectation: Any, *, in_columns: bool, in_condition: bool) -> Any:
    """A copy to show, without value sets and literals, which may hold a sensitive column's values."""
    given, update = dict(expectation), dict[str, Any]()
    if in_columns:
        update |= {key: [HIDDEN] for key in ("value_set", "value_pairs_set") if key in given}
        update |= {key: None for key in ("partition_object",) if key in given}
        if query := given.get("unexpected_rows_query"):
            update["unexpected_rows_query"] = without_literals(query)
    if in_condition:
        update["row_condition"] = PassThroughCondition(pass_through_filter=HIDDEN)
    return expectation.copy(update=update) if update else expectation


def counts_only(expectation: Any, found: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in found.items() if key.endswith(_COUNTS) and not _is_nested(value)}
    if found.get("observed_value") is not None:
        harmless = any(word in (built_in_kind(expectation) or "") for word in _OBSERVE_NO_VALUE)
        kept["observed_value"] = found["observed_value"] if harmless else HIDDEN
    return kept


def _is_nested(value: object) -> bool:
    return not isinstance(value, int | float | None)
