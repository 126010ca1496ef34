"""SQL that users wrote. SQLGlot checks it and finds its columns; the engine gets the user's own text."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from prepline.errors import UnknownColumn, UsageError
from prepline.names import TRACKING, find
from prepline.redaction import redactor
from prepline.sql import Sql, name
from prepline.variables import Span, spliced

if TYPE_CHECKING:
    from sqlglot import exp

_ALSO_UNNEST = ("unlist", "generate_subscripts", "regexp_split_to_table")


@lru_cache(maxsize=4096)
def parse(text: str) -> "exp.Expression":
    """The tree of one expression. It is shared between callers: copy it before changing it."""
    import sqlglot
    from sqlglot import exp

    try:
        trees: list[Any] = sqlglot.parse(f"SELECT {text}", read="duckdb")
    except sqlglot.errors.SqlglotError as error:
        details = getattr(error, "errors", None)
        near = f" near {details[0]['highlight']!r}" if details else ""
        raise UsageError(f"{text!r} is not a valid SQL expression{near}.") from None
    select = trees[0]
    clauses = {clause for clause, value in select.args.items() if value}
    if len(trees) > 1 or clauses != {"expressions"} or len(select.expressions) > 1 or text.strip()[-1] == ";":
        raise UsageError(f"{text!r} is not a single SQL expression.")
    if isinstance(select.expressions[0], exp.Alias):
        raise UsageError(f"{text!r} is not a single SQL expression. Put a name with spaces in double quotes.")
    return select.expressions[0]


def columns_in(text: str) -> list[str]:
    """The columns that an expression reads, as the user spelled them."""
    return list(dict.fromkeys(identifier.name for identifier in _column_identifiers(text)))


def looks_across_rows(text: str) -> bool:
    """Whether one row's value depends on other rows."""
    from sqlglot import exp

    return parse(text).find(exp.Window, exp.AggFunc, exp.Select) is not None


def aggregates(text: str) -> bool:
    """Such as `sum(amount) > 0`: it has one answer, not one for each row."""
    from sqlglot import exp

    tree = parse(text)
    return any(
        found.parent_select is tree.parent_select and not found.find_ancestor(exp.Window)
        for found in tree.find_all(exp.AggFunc)
    )


def expression(text: str, known: Collection[str], standing_for: Mapping[str, Sql] | None = None) -> Sql:
    """The user's expression over the `known` columns, which it may spell as their file did."""
    shift, columns = len("SELECT "), []
    for identifier in sorted(_column_identifiers(text), key=lambda found: -found.meta["start"]):
        if (column := find(identifier.name, known)) is None and _is_keyword(identifier):
            continue
        start, end = identifier.meta["start"] - shift, identifier.meta["end"] + 1 - shift
        if column is None:
            fault = UnknownColumn(identifier.name, (c for c in known if c not in TRACKING))
            fault.message += " If it is a text, put it in single quotes." if identifier.quoted else ""
            raise fault
        columns.append(Span(start, end, (standing_for or {}).get(column, name(column)).text))
    bound = spliced(text, columns)
    # A line comment would swallow the closing parenthesis.
    bound = f"({bound}\n)" if "--" in bound else f"({bound})"
    redactor().note_sql(text, bound, columns)
    return Sql(bound)


def type_name(text: str) -> str:
    """DuckDB's own spelling of a type."""
    import duckdb

    try:
        return str(duckdb.sqltype(text))
    except duckdb.Error:
        raise UsageError(
            f"{text!r} is not a type. Common ones are VARCHAR, BIGINT, DOUBLE, DECIMAL(12,2), BOOLEAN, DATE "
            "and TIMESTAMP."
        ) from None


def _column_identifiers(text: str) -> list["exp.Identifier"]:
    from sqlglot import exp

    tree = parse(text)
    local = {part.name for node in tree.find_all(exp.Lambda) for part in node.expressions}
    local |= {node.expression.name for node in tree.find_all(exp.Comprehension)}
    outermost = (column for column in tree.find_all(exp.Column) if column.parent_select is tree.parent_select)
    # In `address.city` the column is the first part.
    firsts = (column.parts[0] for column in outermost)
    return [
        part
        for part in firsts
        if isinstance(part, exp.Identifier) and "start" in part.meta and part.name not in local
    ]


def _is_keyword(identifier: "exp.Identifier") -> bool:
    return not identifier.quoted and identifier.name.lower() in {"localtime", "localtimestamp"}


def _valid_expression(text: str) -> str:
    try:
        parse(text)
    except UsageError as error:
        raise ValueError(error.message) from None
    return text


def _for_each_row(text: str) -> str:
    from sqlglot import exp

    if aggregates(text):
        raise ValueError(f"{text!r} has one answer for all rows. Use the step `aggregate`, or add OVER ().")
    tree = parse(text)
    aliases = [call for call in tree.find_all(exp.Anonymous) if call.name.lower() in _ALSO_UNNEST]
    if any(found.parent_select is tree.parent_select for found in (*tree.find_all(exp.Explode), *aliases)):
        raise ValueError(f"{text!r} would make rows. Use the step `unnest`.")
    return text


def _valid_type(text: str) -> str:
    try:
        return type_name(text)
    except UsageError as error:
        raise ValueError(error.message) from None


def _constant_as_text(value: object) -> object:
    return str(value) if isinstance(value, int | float) else value


# Field types for models.
Expression = Annotated[
    str,
    BeforeValidator(_constant_as_text, json_schema_input_type=str | float | bool),
    AfterValidator(_valid_expression),
]
RowExpression = Annotated[Expression, AfterValidator(_for_each_row)]
TypeName = Annotated[str, AfterValidator(_valid_type)]
