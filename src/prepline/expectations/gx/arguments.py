"""Errors in arguments that Great Expectations accepts, and would stumble over only when it has data."""

from collections.abc import Iterator, Mapping
from typing import Any

from great_expectations.expectations.core.expect_column_quantile_values_to_be_between import QuantileRange

from prepline.errors import UsageError, suggest
from prepline.expectations.gx import conditions, queries, schema
from prepline.expectations.gx.regexes import require_valid
from prepline.expectations.gx.subject import built_in_kind
from prepline.expectations.gx.values import as_datetime
from prepline.expectations.judge import LocatedError

INTERPOLATIONS = ("nearest", "linear", "lower", "higher", "midpoint")
_MAPPINGS = ("meta", "library_metadata", "json_schema", "partition_object")


def argument_errors(expectation: Any) -> Iterator[LocatedError]:
    for key, value in expectation:
        if value is None or not (built_in_kind(expectation) or key == "row_condition"):
            continue
        try:
            # Where a list or a number is wanted, it takes any mapping for a suite parameter.
            if isinstance(value, Mapping) and key not in _MAPPINGS:
                raise UsageError(f"`{key}` cannot be {value!r}.")
            if key in _CHECKS:
                _CHECKS[key](value, expectation)
        except UsageError as error:
            yield (key,), error.message


def _bounds(high: Any, expectation: Any) -> None:
    low = expectation.min_value
    if low is None or isinstance(low, Mapping):
        return
    datetimes = as_datetime(low), as_datetime(high)
    if (datetimes[0] is None) != (datetimes[1] is None):
        raise UsageError("one bound is a date, and the other is not.")
    if datetimes[0] > datetimes[1] if datetimes[0] and datetimes[1] else low > high:
        raise UsageError(f"`max_value` is below `min_value` ({low}), so nothing could pass.")


def _plain_values(values: Any, _: Any) -> None:
    if any(isinstance(value, Mapping | list | tuple | set) for value in values):
        raise UsageError("a set lists single values.")


def _pairs(pairs: Any, expectation: Any) -> None:
    for pair in pairs:
        _plain_values(pair, expectation)


def quantile_range(value: Any) -> QuantileRange:
    try:
        ranges = QuantileRange.validate(value)
    except (ValueError, TypeError):
        raise UsageError("write it as {quantiles: [0.5], value_ranges: [[10, 20]]}.") from None
    if len(ranges.quantiles) != len(ranges.value_ranges) or any(len(r) != 2 for r in ranges.value_ranges):
        raise UsageError("each of the `quantiles` needs one of the `value_ranges`, as [least, greatest].")
    if not all(0 <= share <= 1 for share in ranges.quantiles):
        raise UsageError("quantiles lie between 0 and 1.")
    return ranges


def _interpolation(value: Any, _: Any) -> None:
    if isinstance(value, str) and value not in INTERPOLATIONS:
        raise UsageError(f"{value!r} is no way to interpolate. {suggest(value, INTERPOLATIONS)}")


def _regexes(value: Any, _: Any) -> None:
    for pattern in [value] if isinstance(value, str) else value:
        require_valid(pattern)


def _types(value: Any, _: Any) -> None:
    for spelling in [value] if isinstance(value, str) else value:
        schema.type_test(spelling)


def _names(value: Any, _: Any) -> None:
    if not all(isinstance(column, str) for column in value):
        raise UsageError("the names of columns are text. Put a number in quotes.")


_CHECKS = {
    "row_condition": lambda _, expectation: conditions.columns_in(expectation),
    "unexpected_rows_query": lambda text, _: queries.parse(text),
    "max_value": _bounds,
    "value_set": _plain_values,
    "value_pairs_set": _pairs,
    "allow_relative_error": _interpolation,
    **dict.fromkeys(("regex", "regex_list"), _regexes),
    **dict.fromkeys(("type_", "type_list"), _types),
    **dict.fromkeys(("column_list", "column_set"), _names),
}
