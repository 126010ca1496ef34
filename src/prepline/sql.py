"""SQL in DuckDB's dialect, composed from templates so that no name or value is ever pasted in.

>>> print(expr("{x} - {low}", x=name("unit price"), low=-1.5))
("unit price" - (-1.5e0))

A part is an `Sql` fragment, a list of parts (joined by commas), or a Python value, which becomes a literal.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise
from numbers import Integral, Real


@dataclass(frozen=True, slots=True)
class Sql:
    text: str
    holds: frozenset[object] = field(default=frozenset(), compare=False, repr=False)
    """The scratch tables that the text reads. The engine drops a table once no fragment holds it."""
    names: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    """The names that were put in with `name`, in lower case."""
    templates: frozenset[str] | None = field(default=None, compare=False, repr=False)
    """The text around the names and values. None if the whole text was given as it is, as a user's SQL is."""

    def __str__(self) -> str:
        return self.text


# Stands for each part in `Sql.templates`.
_PART = "__part__"
# Words, and pairs of words, that read columns without naming them. Any other star counts rows or multiplies.
_READS_UNNAMED = frozenset(
    {"natural", "pivot", "unpivot", "summarize", "#", ("columns", "("), ("*", "from")}
    | {(before, "*") for before in ("select", "distinct", ",", ".")}
    | {(before, "from") for before in ("select", "(")}
)
TRUE, FALSE, NULL = Sql("TRUE"), Sql("FALSE"), Sql("NULL")
# SQL calls these functions without parentheses.
_BARE_FUNCTIONS = frozenset(
    {"user", "session_user", "localtime", "localtimestamp"}
    | {f"current_{what}" for what in ("user", "role", "schema", "catalog", "date", "time", "timestamp")}
)


def sql(template: str, /, **parts: object) -> Sql:
    """A query, a clause or a function call."""
    filled = {key: _fragment(part) for key, part in parts.items()}
    bare = template.format_map(dict.fromkeys(filled, _PART))
    return _composed(template.format_map(filled), bare, filled.values())


def expr(template: str, /, **parts: object) -> Sql:
    """An expression, in parentheses so that it keeps its meaning wherever it is put."""
    return sql(f"({template})", **parts)


@lru_cache(maxsize=16_384)
def name(*path: str) -> Sql:
    text = ".".join('"' + part.replace('"', '""') + '"' for part in path)
    return Sql(text, names=frozenset(map(str.lower, path)), templates=frozenset())


def names(columns: Iterable[str]) -> list[Sql]:
    return [name(column) for column in columns]


def aliased(columns: Mapping[str, Sql]) -> list[Sql]:
    return [sql("{value} AS {alias}", value=value, alias=name(alias)) for alias, value in columns.items()]


def joined(separator: str, parts: Iterable[object]) -> Sql:
    fragments = [_fragment(part) for part in parts]
    text = separator.join(fragment.text for fragment in fragments)
    return _composed(text, _PART + separator + _PART, fragments)


def balanced(operator: str, parts: Iterable[Sql], empty: Sql) -> Sql:
    """The parts under an associative operator, nested in halves: parsers limit the depth of a chain."""
    terms = list(parts)
    if len(terms) <= 1:
        return expr("{term}", term=terms[0]) if terms else empty
    halves = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    return expr("{both}", both=joined(f" {operator} ", [balanced(operator, half, empty) for half in halves]))


def all_of(conditions: Iterable[Sql]) -> Sql:
    return balanced("AND", conditions, TRUE)


def any_of(conditions: Iterable[Sql]) -> Sql:
    return balanced("OR", conditions, FALSE)


def total(terms: Iterable[Sql]) -> Sql:
    return balanced("+", terms, Sql("0"))


def case(branches: Iterable[tuple[Sql, object]], otherwise: object = None) -> Sql:
    whens = [sql("WHEN {test} THEN {value}", test=test, value=value) for test, value in branches]
    if not whens:
        return _fragment(otherwise)
    return sql("CASE {whens} ELSE {otherwise} END", whens=joined(" ", whens), otherwise=otherwise)


def cast(value: object, type_name: str) -> Sql:
    """`type_name` comes from the engine, or has passed `user_sql.type_name`."""
    return sql("CAST({value} AS {type})", value=value, type=Sql(type_name))


def try_cast(value: object, type_name: str) -> Sql:
    """Null where the cast would fail."""
    return sql("TRY_CAST({value} AS {type})", value=value, type=Sql(type_name))


def count_where(condition: Sql) -> Sql:
    # FILTER clauses cost time in the square of their number.
    return sql("count(CASE WHEN {condition} THEN 1 END)", condition=condition)


def same(left: str, right: str, columns: Iterable[str]) -> Sql:
    """Rows of the aliases `left` and `right` agree in the columns; two nulls count as equal."""
    return all_of(
        sql("{a} IS NOT DISTINCT FROM {b}", a=name(left, column), b=name(right, column)) for column in columns
    )


def columns_read(fragments: Iterable[Sql]) -> set[str] | None:
    """Every name by which the fragments may read a column, in lower case. None if they may read any column."""
    whole = joined(", ", fragments)
    found = set(whole.names)
    for template in whole.templates or ():
        if (words := _words_of(template)) is None:
            return None
        found |= words
    return found


def fits_a_subquery(fragment: Sql) -> bool:
    """Inside a subquery, DuckDB takes an outer column such as `user` for SQL's function, however it is quoted."""
    read = columns_read([fragment])
    return read is not None and read.isdisjoint(_BARE_FUNCTIONS)


def literal(value: object) -> Sql:
    match value:
        case None:
            return NULL
        case bool():
            return TRUE if value else FALSE
        case str():
            return _text(value)
        case Integral():
            return _number(str(value))
        case Decimal() if value.is_finite():
            return _number(format(value, "f"))
        case Real() | Decimal():
            return _double(float(value))
        case datetime():
            return cast(value.isoformat(sep=" "), "TIMESTAMPTZ" if value.tzinfo else "TIMESTAMP")
        case date() | time():
            return cast(value.isoformat(), "DATE" if isinstance(value, date) else "TIME")
        case bytes():
            return sql("unhex({digits})", digits=value.hex())
    raise TypeError(f"no SQL literal for {type(value).__name__}")


def _fragment(part: object) -> Sql:
    if isinstance(part, Sql):
        return part
    return joined(", ", part) if isinstance(part, list | tuple) else literal(part)


def _composed(text: str, template: str, parts: Iterable[Sql]) -> Sql:
    holds: set[object] = set()
    named: set[str] = set()
    templates = {template}
    for part in parts:
        holds |= part.holds
        named |= part.names
        templates |= {part.text} if part.templates is None else part.templates
    return Sql(text, frozenset(holds), frozenset(named), frozenset(templates))


@lru_cache(maxsize=4096)
def _words_of(template: str) -> frozenset[str] | None:
    """A template may name a column without quotes, so each of its words counts. None if it reads unnamed ones."""
    from sqlglot import TokenType, tokenize
    from sqlglot.errors import TokenError

    try:
        tokens = tokenize(f"SELECT {template}", read="duckdb")
    except TokenError:
        return None
    texts = (TokenType.STRING, TokenType.BYTE_STRING, TokenType.HEREDOC_STRING)
    words = [_PART if token.token_type in texts else token.text.lower() for token in tokens]
    # A part that touches a word makes a name that neither of the two shows.
    spliced = any(_PART in word and word != _PART for word in words)
    if spliced or not _READS_UNNAMED.isdisjoint([*words, *pairwise(words)]):
        return None
    return frozenset(words)


def _constant(text: str) -> Sql:
    return Sql(text, templates=frozenset())


def _text(value: str) -> Sql:
    quoted = "'" + value.replace("'", "''") + "'"
    return _constant("(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in value else quoted)


def _number(digits: str) -> Sql:
    return _constant(f"({digits})" if digits.startswith("-") else digits)


def _double(value: float) -> Sql:
    if not math.isfinite(value):
        return cast(repr(value), "DOUBLE")
    # Without an exponent the engines read a decimal, not a double.
    return _number(repr(value) if "e" in repr(value) else f"{value!r}e0")
