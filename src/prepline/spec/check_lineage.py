"""The columns whose values decide whether a gate's item lets a row stay.

Great Expectations is not asked: it is slow to import, and every command traces the lineage. An item that
cannot be read gives nothing here, as its gate refuses it.
"""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from prepline import user_sql
from prepline.errors import UsageError
from prepline.spec.gate import Check
from prepline.spec.nodes import as_subquery
from prepline.spec.row_conditions import NULL_TESTS, PandasQuery, as_sql
from prepline.spec.sql_lineage import trace
from prepline.sql import name

_ABOUT_ALL_ROWS = re.compile(
    r"expect_(table|query)_|expect_column_(distinct|kl|max|mean|median|min|most|proportion|quantile|stdev|sum|"
    r"to|type|unique|values_to_be_of|values_to_be_in_type)_"
)


def quarantine_conditions(check: Check, folder: Path) -> list[str]:
    """As SQL. Of an expectation, it tells only which columns are read."""
    if check.check:
        return [f"({check.check.where}\n) IS NOT FALSE"] if check.action == "quarantine" else []
    if check.references:
        columns = check.references.column if check.action == "quarantine" else []
    else:
        quarantining = _quarantining(check, folder)
        columns = [column for kind, arguments in quarantining for column in _columns_read(kind, arguments)]
    return [f"expected({name(column)})" for column in dict.fromkeys(columns)]


def is_about_all_rows(kind: str) -> bool:
    """Such an expectation has no failing rows, so it blocks where its suite quarantines."""
    return bool(_ABOUT_ALL_ROWS.match(kind))


def _quarantining(check: Check, folder: Path) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The kind and the arguments of each expectation that quarantines."""
    if check.expectation:
        entries = [(check.expectation, {"on_fail": check.on_fail} | check.arguments)]
    else:
        entries = list(_entries(check.suite, folder))
    for kind, arguments in entries:
        own = arguments.get("on_fail") or _mapping(arguments.get("meta")).get("on_fail")
        is_critical = str(arguments.get("severity") or "critical").lower() == "critical"
        on_fail = own or (check.on_fail if is_critical else "warn")
        if on_fail == "quarantine" and (own or not is_about_all_rows(kind)):
            yield kind, arguments


def _entries(suite: Any, folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(suite, str):
        with suppress(OSError, ValueError, RecursionError):
            suite = json.loads((folder / suite).read_bytes())
    suite = _mapping(suite)
    parameters = _mapping(suite.get("suite_parameters") or suite.get("evaluation_parameters"))
    for entry in map(_mapping, _list(suite.get("expectations"))):
        arguments = {
            option: parameters.get(str(value["$PARAMETER"])) if "$PARAMETER" in _mapping(value) else value
            for option, value in _mapping(entry.get("kwargs")).items()
        }
        about = {key: entry[key] for key in ("meta", "severity") if entry.get(key) is not None}
        yield str(entry.get("type") or entry.get("expectation_type")), arguments | about


def _columns_read(kind: str, arguments: Mapping[str, Any]) -> Iterator[str]:
    """A test for null does not count, here as in a `filter`."""
    for option, value in arguments.items():
        if option == "row_condition":
            yield from _in_condition(value, arguments.get("condition_parser"))
        elif option == "unexpected_rows_query":
            yield from _in_sql(as_subquery(str(value)))
        elif str(option).startswith("column") and kind != "expect_column_values_to_not_be_null":
            yield from map(str, _list(value))


def _in_condition(condition: Any, parser: object) -> Iterator[str]:
    if isinstance(condition, str):
        query = PandasQuery.read(condition, parser)
        yield from _in_pandas(query.tree, query.columns) if query else _in_sql(as_sql(condition))
    elif (parts := _mapping(condition)) and parts.get("type") != "nullity":
        yield from (str(part["name"]) for part in parts.values() if "name" in _mapping(part))
        for inner in (parts.get("pass_through_filter"), *_list(parts.get("conditions"))):
            yield from _in_condition(inner, parser)


def _in_pandas(node: ast.AST, columns: Mapping[str, str]) -> Iterator[str]:
    match node:
        case ast.Attribute(attr=method) if method.lower() in NULL_TESTS:
            return
        case ast.Call(ast.Name("col"), [ast.Constant(str(column))]):
            yield column
        case ast.Name(word) if word in columns:
            yield columns[word]
    for child in ast.iter_child_nodes(node):
        yield from _in_pandas(child, columns)


def _in_sql(text: str) -> list[str]:
    try:
        user_sql.parse(text)
    except UsageError:
        return []
    uses = (use.outer.use if use.outer else use for use in trace(text).uses)
    return [use.column for use in uses if use.column and not use.only_null_test]


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
