"""SQL that users wrote. SQLGlot checks it and finds its columns; the engine gets the user's own text."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator

from prepline.errors import UnknownColumn, UsageError
from prepline.names import TRACKING, find
from prepline.redaction import redactor
from prepline.sql import Sql, name
from prepline.variables import Span, spliced

if TYPE_CHECKING:
    from sqlglot import exp

_ALSO_UNNEST = ("unlist", "generate_subscripts", "regexp_split_to_table")
_VOLATILE = {
    *("current_date", "current_time", "current_timestamp", "current_datetime", "now", "today"),
    *("localtime", "localtimestamp", "current_localtime", "current_localtimestamp"),
    *("get_current_time", "get_current_timestamp", "transaction_timestamp"),
    *("rand", "random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid"),
}
_FILE_ENDINGS = {"csv", "tsv", "json", "jsonl", "ndjson", "parquet"}
_GENERATORS = {"range", "generate_series", "unnest", "explode", "json_each", "json_tree", "repeat"}


class Input(NamedTuple):
    """What a subquery reads: a source or table of the pipeline, a file, or something that cannot be traced."""

    kind: Literal["table", "file", "unknown"]
    name: str
    start: int = 0
    end: int = 0
    """Where the name stands in the expression."""
    needs_alias: bool = False


Binder = Callable[[Input], Sql]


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


def inputs_of(tree: "exp.Expression") -> Iterator[Input]:
    """What the subqueries in a parsed expression read."""
    from sqlglot import exp

    own = {cte.alias.lower() for cte in tree.root().find_all(exp.CTE)}
    for table in tree.find_all(exp.Table):
        if not isinstance(table.this, exp.Identifier):
            if (function := function_name(table.this)) not in _GENERATORS:
                first = next(table.this.iter_expressions(), None)
                reads_file = function.startswith("read_") and first is not None and first.is_string
                yield _file(first, [first]) if reads_file else Input("unknown", function)
        elif any(mark in table.name for mark in "./"):
            yield _file(table.this, table.parts)
        elif table.db and table.name.lower() in _FILE_ENDINGS:
            yield Input("file", ".".join(part.name for part in table.parts), *_span(table.parts))
        elif table.db.lower() not in ("", "main", "_draft"):
            yield Input("unknown", table.name)
        elif table.db or table.name.lower() not in own:
            yield Input("table", table.name, *_span(table.parts), needs_alias=not table.alias)


def names_in_query(query: str) -> list[str] | None:
    """The tables and schemas that a whole query names, or None if it cannot be parsed."""
    from sqlglot import exp

    try:
        tree = parse(f"({query.strip().rstrip(';')}\n)")
    except UsageError:
        return None
    own = {cte.alias for cte in tree.find_all(exp.CTE)}
    return [part.name for table in tree.find_all(exp.Table) for part in table.parts if part.name not in own]


def is_volatile(text: str) -> bool:
    """Whether the value depends on when it is computed, or on something that cannot be traced."""
    from sqlglot import exp

    try:
        tree = parse(text)
    except UsageError:
        return False
    calls = [(function_name(call), len(list(call.iter_expressions()))) for call in tree.find_all(exp.Func)]
    return (
        any(name in _VOLATILE or (name, arguments) == ("age", 1) for name, arguments in calls)
        or any(map(_is_keyword, tree.find_all(exp.Identifier)))
        or any(read.kind == "unknown" for read in inputs_of(tree))
    )


def function_name(call: Any) -> str:
    from sqlglot import exp

    named = isinstance(call, exp.Func) and not isinstance(call, exp.Anonymous)
    return (call.sql_name() if named else call.name).lower()


def is_method_receiver(node: Any) -> bool:
    """Such as `email` in `email.upper()`, which SQLGlot does not take for a column."""
    from sqlglot import exp

    return isinstance(node, exp.Identifier) and isinstance(node.parent, exp.Dot) and node.arg_key == "this"


def aggregates(text: str) -> bool:
    """Such as `sum(amount) > 0`: it has one answer, not one for each row."""
    from sqlglot import exp

    tree = parse(text)
    return any(
        found.parent_select is tree.parent_select and not found.find_ancestor(exp.Window)
        for found in tree.find_all(exp.AggFunc)
    )


def expression(
    text: str,
    known: Collection[str],
    standing_for: Mapping[str, Sql] | None = None,
    bind: Binder | None = None,
) -> Sql:
    """The user's expression over the `known` columns, which it may spell as their file did.

    `bind` gives the SQL that stands for each table and file that a subquery names.
    """
    columns = []
    for identifier in _column_identifiers(text):
        if (column := find(identifier.name, known)) is None and _is_keyword(identifier):
            continue
        if column is None:
            hint = " If it is a text, put it in single quotes." if identifier.quoted else ""
            raise UnknownColumn(identifier.name, (c for c in known if c not in TRACKING), hint)
        columns.append(Span(*_span([identifier]), (standing_for or {}).get(column, name(column)).text))
    holds: frozenset[object] = frozenset()
    for read in inputs_of(parse(text)):
        if bind and read.kind != "unknown":
            rows = bind(read)
            alias = f" AS {name(read.name).text}" if read.needs_alias else ""
            columns.append(Span(read.start, read.end, rows.text + alias))
            holds |= rows.holds
    bound = spliced(text, columns)
    # A line comment would swallow the closing parenthesis.
    bound = f"({bound}\n)" if "--" in bound else f"({bound})"
    redactor().note_sql(text, bound, columns)
    return Sql(bound, holds)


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


def _file(path: Any, parts: list[Any]) -> Input:
    """A glob or an address may hold other files each time."""
    local = "://" not in path.name and not any(mark in path.name for mark in "*?[")
    return Input("file", path.name, *_span(parts)) if local else Input("unknown", path.name)


def _span(parts: list[Any]) -> tuple[int, int]:
    shift = len("SELECT ")
    return parts[0].meta["start"] - shift, parts[-1].meta["end"] + 1 - shift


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
