"""Reads a gate's item (a rule, an expectation or a suite) into its checks, and finds its errors."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prepline import user_sql
from prepline.engines import Relation
from prepline.errors import UsageError, at, suggest
from prepline.expectations.evaluator import NO_FAILING_ROWS, Evaluator, LocatedError
from prepline.expectations.gx import warm_up
from prepline.expectations.references import ReferenceEvaluator
from prepline.expectations.rules import RuleEvaluator, expands_columns, is_about_the_table
from prepline.spec.gate import Check

if TYPE_CHECKING:
    from prepline.expectations.gx.declared import Declared

# A suite file has these keys beside `kwargs`. An inline expectation has them among its arguments.
_METADATA = ("meta", "notes", "description", "severity")
_ENTRY_KEYS = (
    "type",
    "expectation_type",
    "kwargs",
    *_METADATA,
    "id",
    "rendered_content",
    "expectation_context",
)


def errors_in(check: Check, root: Path) -> list[LocatedError]:
    """Every error in the item, with its path inside the item. Load plugins first."""
    return _read(check, root)[1]


def columns_of(check: Check, root: Path) -> list[str]:
    """The columns that must exist for the item to be evaluated, as it spells them."""
    if check.check:
        return user_sql.columns_in(check.check.where)
    if check.references:
        return check.references.column
    return list(dict.fromkeys(column for one in _read(check, root)[0] for column in one.column_names()))


def evaluators_of(
    check: Check, root: Path, rows: Relation, unique: Sequence[str], bind: user_sql.Binder | None = None
) -> list[Evaluator]:
    declared, errors = _read(check, root)
    if errors:
        raise UsageError("\n".join(f"{'.'.join(map(str, path))}: {message}" for path, message in errors))
    if rule := check.check:
        with at("check"):
            return [RuleEvaluator(rule, check.action, rows, bind)]
    if reference := check.references:
        assert bind
        with at("references"):
            other = rows.engine.query(
                "SELECT * FROM {rows}", rows=bind(user_sql.Input("table", reference.table))
            )
            return [ReferenceEvaluator(reference, check.action, rows, other, unique)]

    from prepline.expectations.gx.evaluator import ExpectationEvaluator

    return [ExpectationEvaluator(one, rows, unique) for one in declared]


def _read(check: Check, root: Path) -> tuple[list["Declared"], list[LocatedError]]:
    if rule := check.check:
        if expands_columns(rule):
            return [], [(("check", "where"), "a rule cannot use COLUMNS(…). Name each column.")]
        if (rule.on_fail or check.on_fail) == "quarantine" and is_about_the_table(rule):
            path = ("check", "on_fail") if rule.on_fail else ("on_fail",)
            return [], [(path, f"this rule {NO_FAILING_ROWS}")]
        return [], []
    if check.references:
        return [], []
    warm_up()
    from prepline.expectations.gx.declared import declare

    if kind := check.expectation:
        arguments = check.arguments
        own = arguments.pop("on_fail", None)
        declared, errors = declare(kind, arguments, on_fail=own or check.on_fail)
        beside = ("on_fail",) if check.on_fail and not own else None
        return declared, [(path if path == beside else (kind, *path), message) for path, message in errors]
    label = check.suite if isinstance(check.suite, str) else "the suite"
    try:
        suite = _read_json(root / check.suite) if isinstance(check.suite, str) else check.suite
        return _read_suite(suite, check, label)
    except UsageError as error:
        return [], [(("suite",), f"{label} {error.message}")]


def _read_json(path: Path) -> Any:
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
        raise UsageError("is not valid JSON.") from None


def _read_suite(suite: Any, check: Check, label: str) -> tuple[list["Declared"], list[LocatedError]]:
    from prepline.expectations.gx.declared import declare

    if not isinstance(suite, Mapping) or not isinstance(entries := suite.get("expectations"), list):
        raise UsageError("is not a suite of Great Expectations: it has no list of `expectations`.")
    if not entries:
        raise UsageError("holds no expectation, so it would check nothing.")
    parameters = suite.get("suite_parameters") or suite.get("evaluation_parameters") or {}
    if not isinstance(parameters, Mapping):
        raise UsageError("must give its `suite_parameters` as a mapping of names to values.")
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
        if unknown := next((key for key in entry if key not in _ENTRY_KEYS), None):
            hint = "It belongs under `meta`." if unknown == "on_fail" else suggest(str(unknown), _ENTRY_KEYS)
            raise UsageError(f"{unknown!r} is not a key of an expectation. {hint}")
        if isinstance(kind, str) and isinstance(arguments, Mapping):
            return kind, {**arguments, **{key: entry[key] for key in _METADATA if entry.get(key) is not None}}
    raise UsageError("it needs a `type`, and its arguments under `kwargs`.")
