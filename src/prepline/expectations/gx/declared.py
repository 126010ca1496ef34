"""Reads an inline expectation or a suite file into Great Expectations' objects, and finds its errors."""

import json
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from great_expectations.compatibility.pydantic import ValidationError
from great_expectations.expectations import registry
from great_expectations.expectations.expectation import Expectation

from prepline.errors import UsageError, suggest
from prepline.expectations.gx import conditions, queries, schema
from prepline.expectations.gx.arguments import argument_errors, quantile_range
from prepline.expectations.judge import NO_FAILING_ROWS, LocatedError
from prepline.report import OnFail
from prepline.spec.gate import ON_FAIL, Check

_NEED_OTHER_TABLES = (
    "expect_table_row_count_to_equal_other_table",
    "expect_query_results_to_match_comparison",
)
# A gate has one batch, and its results always have the same form.
_IGNORED = ("batch_id", "id", "result_format", "catch_exceptions", "rendered_content")
# These stand beside `kwargs` in a suite file, and among the arguments everywhere else.
_ABOUT = ("meta", "notes", "description", "severity")
_ENTRY_KEYS = ("type", "expectation_type", "kwargs", *_ABOUT, "id", "rendered_content", "expectation_context")


@dataclass(frozen=True)
class Declared:
    expectation: Any
    on_fail: OnFail
    arguments: Mapping[str, Any]
    """As they were given, with their variables."""

    def subjects(self) -> list[str]:
        """The columns whose values it judges."""
        if schema.is_about_names(self.expectation):
            return []
        single = (getattr(self.expectation, key, None) for key in ("column", "column_A", "column_B"))
        return [*filter(None, single), *(getattr(self.expectation, "column_list", None) or ())]

    def column_names(self) -> list[str]:
        """Its subjects, and the columns of its row condition."""
        return [*self.subjects(), *conditions.columns_in(self.expectation)]


def declare(
    kind: str,
    arguments: Mapping[str, Any],
    *,
    on_fail: Any = None,
    default: OnFail | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> tuple[list[Declared], list[LocatedError]]:
    """`on_fail` outranks what the expectation says of itself, and that outranks its suite's `default`."""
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
    errors += argument_errors(expectation)
    if errors:
        return [], errors
    if own == "quarantine" and not _has_failing_rows(expectation):
        return [], [(place, f"{kind} {NO_FAILING_ROWS}")]
    if default == "quarantine" and not _has_failing_rows(expectation):
        default = "block"
    by_severity: OnFail | None = None if expectation.severity.value == "critical" else "warn"
    return [Declared(expectation, own or by_severity or default or "block", arguments)], []


def _has_failing_rows(expectation: Any) -> bool:
    if queries.is_query(expectation):
        return queries.selects_whole_rows(expectation)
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
        # Row conditions in text are deprecated there, but are the handiest form in a pipeline file.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            expectation = model(**given)
    except ValidationError as error:
        # An argument that was misspelt is also missing, which needs no second mention.
        refused = [(path, message) for path, message in _refusals(error) if path or not errors]
        return None, [*errors, *refused]
    except Exception as error:  # noqa: BLE001 - its validators, and those of plugins, raise what they like
        return None, [*errors, (("row_condition",) if condition else (), f"{error}")]
    # It reads every bound as a float, which large whole numbers do not survive.
    whole = {key: given[key] for key in ("min_value", "max_value") if type(given.get(key)) is int}
    return expectation.copy(update=whole), errors


def _argument(model: type[Expectation], key: str, value: Any, parameters: Mapping[str, Any]) -> Any:
    if key not in model.__fields__:
        valid = [*(field for field in model.__fields__ if field not in _IGNORED), "on_fail"]
        hint = "In a suite it belongs under `meta`." if key == "on_fail" else suggest(str(key), valid)
        raise UsageError(f"{model.expectation_type} has no argument {key!r}. {hint}")
    if isinstance(value, Mapping) and "$PARAMETER" in value:
        if (parameter := str(value["$PARAMETER"])) not in parameters:
            raise UsageError(f"the parameter {parameter!r} has no value. Give it in `suite_parameters`.")
        value = parameters[parameter]
    if key == "unexpected_rows_query":
        # Before Great Expectations sees it, which prints its objections.
        queries.parse(str(value))
    if key == "quantile_ranges":
        return quantile_range(value)
    return conditions.deserialized(value) if key == "row_condition" else value


def _refusals(error: ValidationError) -> Iterator[LocatedError]:
    """One for each argument: it complains once for every type that an argument may have."""
    first: dict[Any, Any] = {}
    for complaint in error.errors():
        first.setdefault(complaint["loc"][0], complaint)
    for key, complaint in first.items():
        if key == "__root__":
            if len(first) == 1:
                yield (), f"{complaint['msg'].rstrip('.')}."
        elif complaint["type"] == "value_error.missing" and len(complaint["loc"]) == 1:
            yield (), f"the argument `{key}` is missing."
        elif key in ("min_value", "max_value") and complaint["type"] == "type_error.float":
            yield (key,), f"`{key}` must be a number, or a date such as 2024-12-31."
        else:
            yield (key,), f"`{'.'.join(map(str, complaint['loc']))}`: {complaint['msg'].rstrip('.')}."


def read_item(check: Check, root: Path) -> tuple[list[Declared], list[LocatedError]]:
    if kind := check.expectation:
        arguments = check.arguments
        own = arguments.pop("on_fail", None)
        declared, errors = declare(kind, arguments, on_fail=own or check.on_fail)
        beside = ("on_fail",) if check.on_fail and not own else None
        return declared, [(path if path == beside else (kind, *path), message) for path, message in errors]
    label = check.suite if isinstance(check.suite, str) else "the suite"
    try:
        suite = _content(root / check.suite) if isinstance(check.suite, str) else check.suite
        return _read_suite(suite, check, label)
    except UsageError as error:
        return [], [(("suite",), f"{label} {error.message}")]


def _content(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        others = [other.name for other in path.parent.glob("*.json")]
        hint = suggest(path.name, others) if others else f"It was looked for in {path.parent}."
        raise UsageError(f"does not exist. {hint}") from None
    except OSError as error:
        raise UsageError(f"cannot be read: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise UsageError(f"is not valid JSON: {error.msg}, in line {error.lineno}.") from None
    except (ValueError, RecursionError):
        raise UsageError("is not a JSON text.") from None


def _read_suite(suite: Any, check: Check, label: str) -> tuple[list[Declared], list[LocatedError]]:
    if not isinstance(suite, Mapping) or not isinstance(entries := suite.get("expectations"), list):
        raise UsageError("is not a suite of Great Expectations: it has no list of `expectations`.")
    if not entries:
        raise UsageError("holds no expectation, so it would check nothing.")
    parameters = suite.get("suite_parameters") or suite.get("evaluation_parameters") or {}
    if not isinstance(parameters, Mapping):
        raise UsageError("needs its `suite_parameters` by name.")
    all_declared: list[Declared] = []
    all_errors: list[LocatedError] = []
    for number, entry in enumerate(entries, 1):
        try:
            kind, arguments = _entry(entry)
            declared, errors = declare(kind, arguments, default=check.on_fail, parameters=parameters)
        except UsageError as error:
            declared, errors = [], [((), error.message)]
        all_declared += declared
        for path, message in errors:
            place = ", ".join([label, f"expectation {number}", *map(str, path[:1])])
            all_errors.append((("suite",), f"{place}: {message}"))
    return all_declared, all_errors


def _entry(entry: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(entry, Mapping):
        # Versions before 1.0 wrote `expectation_type`.
        kind, arguments = entry.get("type") or entry.get("expectation_type"), entry.get("kwargs", {})
        if stray := next((key for key in entry if key not in _ENTRY_KEYS), None):
            hint = "It belongs under `meta`." if stray == "on_fail" else suggest(str(stray), _ENTRY_KEYS)
            raise UsageError(f"{stray!r} is not a key of an expectation. {hint}")
        if isinstance(kind, str) and isinstance(arguments, Mapping):
            return kind, {**arguments, **{key: entry[key] for key in _ABOUT if entry.get(key) is not None}}
    raise UsageError("it needs a `type`, and its arguments under `kwargs`.")
