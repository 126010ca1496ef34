"""Builds a Great Expectations object from an expectation's name and arguments, and finds their errors."""

import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from threading import Lock
from typing import Any

import sqlglot
from great_expectations.compatibility.pydantic import ValidationError
from great_expectations.core.suite_parameters import build_suite_parameters
from great_expectations.expectations import registry
from great_expectations.expectations.core.expect_column_quantile_values_to_be_between import QuantileRange
from great_expectations.expectations.expectation import Expectation
from sqlglot import exp

from prepline.errors import UsageError, suggest
from prepline.expectations.evaluator import NO_FAILING_ROWS, LocatedError
from prepline.expectations.gx import built_in_kind, is_query, schema
from prepline.expectations.gx.domain import condition_columns, parse_condition
from prepline.expectations.gx.regexes import require_valid
from prepline.expectations.gx.values import as_datetime
from prepline.report import OnFail
from prepline.spec.gate import ON_FAIL
from prepline.variables import as_written

BATCH = "prepline_batch"
_INTERPOLATIONS = ("nearest", "linear", "lower", "higher", "midpoint")
_MAPPINGS = ("meta", "library_metadata", "json_schema", "partition_object")
_NEED_OTHER_TABLES = (
    "expect_table_row_count_to_equal_other_table",
    "expect_query_results_to_match_comparison",
)
# A gate has one batch, and its results always have the same form.
_IGNORED = ("batch_id", "id", "result_format", "catch_exceptions", "rendered_content")
# Great Expectations evaluates all parameter expressions on one shared stack.
_parsing_parameter = Lock()


@dataclass(frozen=True)
class Declared:
    expectation: Any
    on_fail: OnFail
    arguments: Mapping[str, Any]
    """As the user wrote them, with their variables."""

    def clock_expressions(self) -> dict[str, str]:
        """The parameter expressions that call `now()`, by argument."""
        texts = {key: value["$PARAMETER"] for key, value in self.arguments.items() if _is_parameter(value)}
        return {key: as_written(text) for key, text in texts.items() if re.search(r"\bnow\s*\(", str(text))}

    def checked_columns(self) -> list[str]:
        """The columns whose values it checks."""
        if schema.is_about_names(self.expectation):
            return []
        single = (getattr(self.expectation, key, None) for key in ("column", "column_A", "column_B"))
        return [*filter(None, single), *(getattr(self.expectation, "column_list", None) or ())]

    def column_names(self) -> list[str]:
        """The checked columns, and those of the row condition."""
        return [*self.checked_columns(), *condition_columns(self.expectation)]


def declare(
    kind: str,
    arguments: Mapping[str, Any],
    *,
    on_fail: Any = None,
    default: OnFail | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> tuple[list[Declared], list[LocatedError]]:
    """The first of these that is set applies: `on_fail`, `meta.on_fail`, `severity`, the suite's `default`."""
    known = registry.list_registered_expectation_implementations()
    if kind in _NEED_OTHER_TABLES:
        return [], [((), f"{kind} needs a second table, and a gate sees one. Join it, and write a `check`.")]
    if kind not in known:
        return [], [((), f"there is no expectation {kind!r}. {suggest(kind, known)}")]
    expectation, errors = _build(registry.get_expectation_impl(kind), arguments, parameters or {})
    meta = arguments.get("meta")
    own = on_fail or (meta.get("on_fail") if isinstance(meta, Mapping) else None)
    place = ("on_fail",) if on_fail else ("meta", "on_fail")
    if own is not None and own not in ON_FAIL:
        errors.append((place, f"`on_fail` cannot be {own!r}. {suggest(str(own), ON_FAIL)}"))
    if expectation is None:
        return [], errors
    errors += _argument_errors(expectation)
    if errors:
        return [], errors
    if own == "quarantine" and not _has_failing_rows(expectation):
        return [], [(place, f"{kind} {NO_FAILING_ROWS}")]
    if default == "quarantine" and not _has_failing_rows(expectation):
        default = "block"
    by_severity: OnFail | None = None if expectation.severity.value == "critical" else "warn"
    return [Declared(expectation, own or by_severity or default or "block", arguments)], []


def _has_failing_rows(expectation: Any) -> bool:
    if is_query(expectation):
        return _parse_query(expectation.unexpected_rows_query).is_star
    return bool(getattr(expectation, "map_metric", None)) and not schema.is_about_types(expectation)


def _build(
    model: type[Expectation], arguments: Mapping[str, Any], parameters: Mapping[str, Any]
) -> tuple[Any, list[LocatedError]]:
    given, errors = {}, list[LocatedError]()
    for key, value in arguments.items():
        try:
            if key not in _IGNORED:
                given[key] = _argument(model, key, value, parameters)
        except UsageError as error:
            errors.append(((key,), error.message))
    condition = given.get("row_condition")
    if isinstance(condition, str) and condition.lstrip().startswith("col("):
        given.setdefault("condition_parser", "great_expectations")
    try:
        # Great Expectations deprecates row conditions in text, but they suit a pipeline file best.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            expectation = model(**given)
    except ValidationError as error:
        # A misspelt argument has been reported already, so it is not also reported as missing.
        invalid = [(path, message) for path, message in _validation_errors(error) if path or not errors]
        return None, [*errors, *invalid]
    except Exception as error:  # noqa: BLE001 - its validators, and those of plugins, raise what they like
        return None, [*errors, (("row_condition",) if condition else (), f"{error}")]
    # Great Expectations converts bounds to floats, which would round large integers.
    whole = {key: given[key] for key in ("min_value", "max_value") if type(given.get(key)) is int}
    return expectation.copy(update=whole), errors


def _argument(model: type[Expectation], key: str, value: Any, parameters: Mapping[str, Any]) -> Any:
    if key not in model.__fields__:
        valid = [*(field for field in model.__fields__ if field not in _IGNORED), "on_fail"]
        hint = "In a suite it belongs under `meta`." if key == "on_fail" else suggest(str(key), valid)
        raise UsageError(f"{model.expectation_type} has no argument {key!r}. {hint}")
    if _is_parameter(value):
        value = _parameter_value(value, parameters)
    if key == "unexpected_rows_query":
        # Checked first, because Great Expectations prints a warning of its own for a bad query.
        _parse_query(str(value))
    if key == "quantile_ranges":
        return _quantile_range(value)
    return parse_condition(value) if key == "row_condition" else value


def _is_parameter(value: Any) -> bool:
    return isinstance(value, Mapping) and "$PARAMETER" in value


def _parameter_value(reference: Mapping[str, Any], parameters: Mapping[str, Any]) -> Any:
    """The value of `{"$PARAMETER": text}`, where the text is a parameter's name or an expression."""
    text = str(reference["$PARAMETER"])
    if text in parameters and len(reference) == 1:
        return parameters[text]
    try:
        with _parsing_parameter:
            values, _ = build_suite_parameters({"value": {**reference, "$PARAMETER": text}}, dict(parameters))
    except Exception as error:  # noqa: BLE001 - besides its own errors, it lets those of its parser through
        if text.isidentifier():
            raise UsageError(f"the parameter {text!r} has no value. Give it in `suite_parameters`.") from None
        cause = str(error.__cause__ or error).splitlines()[0].rstrip(".")
        raise UsageError(
            f"the parameter {text!r} cannot be evaluated: {cause}. Give each name in it a value in "
            "`suite_parameters`, and write it like `rows * 0.9` or `now() - timedelta(days=7)`."
        ) from None
    return values["value"]


def _validation_errors(error: ValidationError) -> Iterator[LocatedError]:
    """One error for each argument. Pydantic reports one for each type that the argument may have."""
    first: dict[Any, Any] = {}
    for detail in error.errors():
        first.setdefault(detail["loc"][0], detail)
    for key, detail in first.items():
        if key == "__root__":
            if len(first) == 1:
                yield (), f"{detail['msg'].rstrip('.')}."
        elif detail["type"] == "value_error.missing" and len(detail["loc"]) == 1:
            yield (), f"the argument `{key}` is missing."
        elif key in ("min_value", "max_value") and detail["type"] == "type_error.float":
            yield (key,), f"`{key}` must be a number, or a date such as 2024-12-31."
        else:
            yield (key,), f"`{'.'.join(map(str, detail['loc']))}`: {detail['msg'].rstrip('.')}."


def _argument_errors(expectation: Any) -> Iterator[LocatedError]:
    """Errors that Great Expectations would raise only once it has data."""
    for key, value in expectation:
        if value is None or not (built_in_kind(expectation) or key == "row_condition"):
            continue
        try:
            # Great Expectations accepts a mapping for any argument, because it may be a suite parameter.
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
        raise UsageError("a set must list single values, not lists or mappings.")


def _pairs(pairs: Any, expectation: Any) -> None:
    for pair in pairs:
        _plain_values(pair, expectation)


def _quantile_range(value: Any) -> QuantileRange:
    try:
        ranges = QuantileRange.validate(value)
    except (ValueError, TypeError):
        raise UsageError("write it as {quantiles: [0.5], value_ranges: [[10, 20]]}.") from None
    if len(ranges.quantiles) != len(ranges.value_ranges) or any(len(r) != 2 for r in ranges.value_ranges):
        raise UsageError("each of the `quantiles` needs one of the `value_ranges`, as [min, max].")
    if not all(0 <= share <= 1 for share in ranges.quantiles):
        raise UsageError("quantiles must lie between 0 and 1.")
    return ranges


def _interpolation(value: Any, _: Any) -> None:
    if isinstance(value, str) and value not in _INTERPOLATIONS:
        raise UsageError(f"{value!r} is not an interpolation method. {suggest(value, _INTERPOLATIONS)}")


def _regexes(value: Any, _: Any) -> None:
    for pattern in [value] if isinstance(value, str) else value:
        require_valid(pattern)


def _like_patterns(value: Any, expectation: Any) -> None:
    escape = getattr(expectation, "escape", None)
    for pattern in [value] if isinstance(value, str) else value:
        unescaped = re.sub(f"{re.escape(escape)}.", "_", pattern) if escape else pattern
        if re.search(r"\[.+\]", unescaped):
            raise UsageError(
                f"the brackets in {pattern!r} are a character class in SQL Server, and plain text in other "
                "databases. For a class, use a regex expectation. For plain text, set `escape: '!'` and write `![`."
            )


def _names(value: Any, _: Any) -> None:
    if not all(isinstance(column, str) for column in value):
        raise UsageError("column names must be text. Put a number in quotes.")


def _parse_query(text: str) -> Any:
    if "{batch}" not in text:
        raise UsageError("the query must select from {batch}, which stands for the table.")
    try:
        trees = [tree for tree in sqlglot.parse(query_sql(text), read="duckdb") if tree]
    except sqlglot.errors.SqlglotError:
        raise UsageError("the query is not valid SQL.") from None
    if len(trees) != 1 or not isinstance(trees[0], exp.Query):
        raise UsageError("the query must be a single SELECT.")
    return trees[0]


def query_sql(text: str) -> str:
    """An `unexpected_rows_query` that reads the table `BATCH`."""
    return text.replace("{batch}", BATCH).strip().rstrip(";")


_CHECKS = {
    "row_condition": lambda _, expectation: condition_columns(expectation),
    "max_value": _bounds,
    "value_set": _plain_values,
    "value_pairs_set": _pairs,
    "allow_relative_error": _interpolation,
    **dict.fromkeys(("regex", "regex_list"), _regexes),
    **dict.fromkeys(("like_pattern", "like_pattern_list"), _like_patterns),
    **dict.fromkeys(("type_", "type_list"), lambda value, _: schema.require_known_type(value)),
    **dict.fromkeys(("column_list", "column_set"), _names),
}
