"""Reads an inline expectation or a suite file into expectations and faults."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from prepline.errors import UsageError, suggest
from prepline.expectations.gx.declared import Declared, declare
from prepline.expectations.judge import Fault
from prepline.spec.gate import Check

# These stand beside `kwargs` in a suite file, and among the arguments everywhere else.
_ABOUT = ("meta", "notes", "description", "severity")
_ENTRY_KEYS = ("type", "expectation_type", "kwargs", *_ABOUT, "id", "rendered_content", "expectation_context")


def read_item(check: Check, root: Path) -> tuple[list[Declared], list[Fault]]:
    if kind := check.expectation:
        arguments = check.arguments
        own = arguments.pop("on_fail", None)
        declared, wrong = declare(kind, arguments, on_fail=own or check.on_fail)
        beside = ("on_fail",) if check.on_fail and not own else None
        return declared, [(path if path == beside else (kind, *path), message) for path, message in wrong]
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


def _read_suite(suite: Any, check: Check, label: str) -> tuple[list[Declared], list[Fault]]:
    if not isinstance(suite, Mapping) or not isinstance(entries := suite.get("expectations"), list):
        raise UsageError("is not a suite of Great Expectations: it has no list of `expectations`.")
    if not entries:
        raise UsageError("holds no expectation, so it would check nothing.")
    parameters = suite.get("suite_parameters") or suite.get("evaluation_parameters") or {}
    if not isinstance(parameters, Mapping):
        raise UsageError("needs its `suite_parameters` by name.")
    all_declared: list[Declared] = []
    all_wrong: list[Fault] = []
    for number, entry in enumerate(entries, 1):
        try:
            kind, arguments = _entry(entry)
            declared, wrong = declare(kind, arguments, default=check.on_fail, parameters=parameters)
        except UsageError as error:
            declared, wrong = [], [((), error.message)]
        all_declared += declared
        for path, message in wrong:
            place = ", ".join([label, f"expectation {number}", *map(str, path[:1])])
            all_wrong.append((("suite",), f"{place}: {message}"))
    return all_declared, all_wrong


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
