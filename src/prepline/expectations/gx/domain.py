"""An expectation's domain: its columns, and the rows that its row condition selects.

Row conditions are translated to SQL. As in pandas, a null equals nothing and so differs from everything.
"""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from great_expectations.expectations import row_conditions as gx

from prepline import user_sql
from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.errors import UsageError
from prepline.expectations.evaluator import among
from prepline.expectations.gx import in_pandas
from prepline.expectations.gx.values import compare, compare_columns, is_in
from prepline.spec.row_conditions import NULL_TESTS, PandasQuery, as_sql
from prepline.sql import TRUE, Sql, all_of, any_of, case, count_where, expr, sql

_OPERATORS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_OPERATORS |= {ast.In: "IN", ast.NotIn: "NOT_IN"}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


class NotCompiled(Exception):
    """The expectation has no translation to SQL for these columns, so it runs in pandas."""


@dataclass(frozen=True)
class Domain:
    expectation: Any
    rows: Relation
    columns: list[Column]
    scope: Sql
    """The row condition."""
    known_unique: bool
    """Whether the columns are already known to be a unique key."""

    @property
    def column(self) -> Column:
        return self.columns[0]

    def within(self, value: Sql) -> Sql:
        """The value, and a null where the row condition does not hold."""
        return value if self.scope == TRUE else case([(self.scope, value)])

    def where(self, *conditions: Sql) -> Sql:
        return all_of(condition for condition in (self.scope, *conditions) if condition != TRUE)

    def count(self, *conditions: Sql) -> Sql:
        """The aggregate that counts the rows in scope that meet the conditions."""
        condition = self.where(*conditions)
        return sql("count(*)") if condition == TRUE else count_where(condition)


class _OnlyPandas(Exception):
    """The row condition has no translation to SQL."""


def parse_condition(value: Any) -> Any:
    if isinstance(value, str) and not value.strip():
        return None
    try:
        return gx.deserialize_row_condition(value)
    except (ValueError, TypeError, KeyError):
        raise UsageError(
            "this is not a row condition. Write one as text, such as 'country == \"DE\"', or as "
            "{type: comparison, column: {name: country}, operator: '==', parameter: DE}."
        ) from None


def condition_columns(expectation: Any) -> list[str]:
    """The row condition's columns, as it spells them. Raises if the condition cannot be parsed."""
    condition = _condition(expectation)
    if text := getattr(condition, "pass_through_filter", None):
        query = _Query.read(text, getattr(expectation, "condition_parser", None))
        return list(query.columns.values()) if query else user_sql.columns_in(as_sql(text))
    return _named(condition.dict()) if condition else []


def _named(part: Mapping[str, Any]) -> list[str]:
    if "pass_through_filter" in part:
        raise UsageError("a text condition cannot be nested in a condition object. Write all of it as text.")
    own = [part[key]["name"] for key in ("column", "other_column") if key in part]
    return own + [column for inner in part.get("conditions", ()) for column in _named(inner)]


def scope_of(expectation: Any, rows: Relation) -> Sql:
    """True of the rows that the expectation is about."""
    condition = _condition(expectation)
    if text := getattr(condition, "pass_through_filter", None):
        query = _Query.read(text, getattr(expectation, "condition_parser", None))
        return query.sql(rows) if query else user_sql.expression(as_sql(text), rows.types)
    return _sql(condition, rows) if condition else TRUE


def _condition(expectation: Any) -> Any:
    condition = getattr(expectation, "row_condition", None)
    return gx.PassThroughCondition(pass_through_filter=condition) if isinstance(condition, str) else condition


def _sql(condition: Any, rows: Relation) -> Sql:
    if condition.type in ("and", "or"):
        parts = [_sql(inner, rows) for inner in condition.conditions]
        return all_of(parts) if condition.type == "and" else any_of(parts)
    if condition.type == "nullity":
        return _is_null(rows, condition.column.name, condition.is_null)
    if condition.type == "comparison":
        return _comparison(rows, condition.column.name, str(condition.operator), condition.parameter)
    # When two columns are compared in this syntax, a null fails every operator, including `!=`.
    both = condition.column.name, condition.other_column.name
    holds = _comparison(rows, both[0], str(condition.operator), condition.other_column)
    return all_of([holds, *(_is_null(rows, spelling, False) for spelling in both)])


def _is_null(rows: Relation, spelling: str, wanted: bool) -> Sql:
    missing = rows.column(spelling).is_missing
    return missing if wanted else _not(missing)


def _comparison(rows: Relation, spelling: str, operator: str, other: Any) -> Sql:
    if operator in ("!=", "NOT_IN"):
        return _not(_comparison(rows, spelling, "==" if operator == "!=" else "IN", other))
    column, operator = rows.column(spelling), "=" if operator == "==" else operator
    if isinstance(other, gx.Column):
        return compare_columns(column, operator, rows.column(other.name))
    return is_in(column, other) if operator == "IN" else compare(column, operator, other)


def _not(condition: Sql) -> Sql:
    return expr("{condition} IS NOT TRUE", condition=condition)


class _Query(PandasQuery):
    """The usual forms become SQL; pandas evaluates the rest."""

    def sql(self, rows: Relation) -> Sql:
        try:
            return self._translate(self.tree, rows)
        except _OnlyPandas:
            return among(in_pandas.rows_where(rows, self.text, self.columns))

    def _translate(self, node: ast.expr, rows: Relation) -> Sql:
        match node:
            case ast.BoolOp(op, values):
                parts = [self._translate(value, rows) for value in values]
                return all_of(parts) if isinstance(op, ast.And) else any_of(parts)
            case ast.UnaryOp(ast.Not() | ast.Invert(), inner):
                return _not(self._translate(inner, rows))
            case ast.Call(ast.Attribute(ast.Name(word), method), [], []) if method in NULL_TESTS:
                return _is_null(rows, self.columns[word], NULL_TESTS[method])
            case ast.Name(word) if rows.column(self.columns[word]).kind is Kind.BOOLEAN:
                return rows.column(self.columns[word]).sql
            case ast.Compare(first, operators, others):
                links = zip([first, *others], operators, others, strict=False)
                return all_of(self._link(left, operator, right, rows) for left, operator, right in links)
        raise _OnlyPandas

    def _link(self, left: ast.expr, link: ast.cmpop, right: ast.expr, rows: Relation) -> Sql:
        operator = _OPERATORS.get(type(link))
        if not isinstance(left, ast.Name):
            left, operator, right = right, _MIRRORED.get(operator or ""), left
        if operator is None or not isinstance(left, ast.Name):
            raise _OnlyPandas
        other = gx.Column(self.columns[right.id]) if isinstance(right, ast.Name) else _constant(right)
        if isinstance(other, list | tuple) != operator.endswith("IN"):
            raise _OnlyPandas
        return _comparison(rows, self.columns[left.id], operator, other)


def _constant(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise _OnlyPandas from None
