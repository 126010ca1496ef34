"""Takes the values of `sensitive` columns and of variables out of an expectation and its result."""

from collections.abc import Mapping
from typing import Any

from great_expectations.expectations.row_conditions import PassThroughCondition

from prepline.expectations.gx.kinds import built_in_kind
from prepline.expectations.rules import without_texts
from prepline.privacy import HIDDEN
from prepline.variables import as_written, filled_in

# These observe a count, a share or a type. Even a mean or a sum is a value, where one row is in scope.
_OBSERVE_NO_VALUE = ("count", "proportion", "type", "table_", "unexpected_rows")
_WORDING = ("mostly", "severity", "condition_parser", "result_format")
_COUNTS = ("_count", "_percent", "_percent_total", "_percent_nonmissing")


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


def without_values(expectation: Any, *, in_subject: bool, in_condition: bool) -> Any:
    """A copy to show: a set of allowed or forbidden values is made of the column's values."""
    given, update = dict(expectation), dict[str, Any]()
    if in_subject:
        update |= {key: [HIDDEN] for key in ("value_set", "value_pairs_set") if key in given}
        update |= {key: None for key in ("partition_object",) if key in given}
        if query := given.get("unexpected_rows_query"):
            update["unexpected_rows_query"] = without_texts(query)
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
