"""Conditions that compare one column with a constant, and the proof that no row meets two of them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlglot import exp

from prepline.spec.sql_lineage import conjuncts

_OPERATORS = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NEGATED = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
# For each operator, where the values that meet it lie: below the constant (-1), at it (0) or above it (1).
_SIDES = {"=": {0}, "<>": {-1, 1}, "<": {-1}, "<=": {-1, 0}, ">": {1}, ">=": {0, 1}}
_KEEPING_ORDER = (exp.Column, exp.Identifier, exp.Paren, exp.Cast, exp.DataType, exp.Year, exp.Date)
_PLACEHOLDER = "x"


@dataclass(frozen=True)
class Condition:
    origins: frozenset[object]
    """The column's identity, which it keeps through renames, joins and other tables."""
    term: Any
    """What is compared, such as `year(x)`, with a placeholder for the column."""
    operator: str
    constant: Any

    @property
    def is_lower_bound(self) -> bool:
        """Whether it holds from some value of the column on, as a split by time does."""
        ordered = all(isinstance(node, _KEEPING_ORDER) for node in self.term.walk())
        return ordered and (self.operator in (">", ">=") or (self.operator == "=" and self._is_period))

    @property
    def _is_period(self) -> bool:
        return self.term.find(exp.Year) is not None or isinstance(_value(self.constant), datetime | float)

    def sql(self, column: Any) -> str:
        term = self.term.transform(lambda node: column.copy() if isinstance(node, exp.Column) else node)
        return f"{term.sql('duckdb')} {self.operator} {self.constant.sql('duckdb')}"

    def excludes(self, other: "Condition") -> bool:
        """True only if it is certain that no row meets both."""
        if not (self.origins & other.origins and self.term == other.term):
            return False
        mine, theirs = _SIDES[self.operator], _SIDES[other.operator]
        a, b = _value(self.constant), _value(other.constant)
        if self.constant == other.constant or (a is not None and a == b):
            return not mine & theirs
        if a is None or type(a) is not type(b):
            return False
        return (1 not in mine and -1 not in theirs) if a < b else (-1 not in mine and 1 not in theirs)


def conditions(trees: Iterable[Any], origins: Callable[[str], frozenset[object]]) -> tuple[Condition, ...]:
    """The simple comparisons that the SQL conditions imply. Whatever else they say is left out."""
    found = []
    for left, operator, right in (c for tree in trees for part in conjuncts(tree) for c in _compared(part)):
        for term, sign, constant in ((left, operator, right), (right, _MIRRORED[operator], left)):
            columns = list(term.find_all(exp.Column))
            if len(columns) == 1 and not constant.find(exp.Column, exp.Rand) and not term.find(exp.Window):
                found.append(Condition(origins(columns[0].name), _with_placeholder(term), sign, constant))
    return tuple(found)


def _compared(condition: Any) -> Iterator[tuple[Any, str, Any]]:
    if isinstance(condition, exp.Not):
        inner = list(_compared(condition.this.unnest()))
        if len(inner) == 1:
            [(left, operator, right)] = inner
            yield left, _NEGATED[operator], right
    elif isinstance(condition, exp.Between):
        yield condition.this, ">=", condition.args["low"]
        yield condition.this, "<=", condition.args["high"]
    elif isinstance(condition, exp.In) and len(condition.expressions) == 1:
        yield condition.this, "=", condition.expressions[0]
    elif type(condition) in _OPERATORS:
        yield condition.left.unnest(), _OPERATORS[type(condition)], condition.right.unnest()
    else:
        yield condition, "=", exp.true()


def _with_placeholder(term: Any) -> Any:
    return term.transform(lambda node: exp.column(_PLACEHOLDER) if isinstance(node, exp.Column) else node)


def _value(constant: Any) -> Any:
    """A constant in a form that sorts as the engine sorts it, or None."""
    if isinstance(constant, exp.Cast) and constant.to.is_type(*exp.DataType.TEMPORAL_TYPES):
        constant = constant.this
    if constant.is_number:
        return float(constant.to_py())
    if not constant.is_string:
        return None
    with suppress(ValueError):
        time = datetime.fromisoformat(constant.name)
        return None if time.tzinfo else time
    # Text that starts with a digit may be cast to a number or a date, which sort differently.
    return constant.name if constant.name[:1].isalpha() else None
