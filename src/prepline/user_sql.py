"""SQL that users wrote. SQLGlot checks it and finds its columns; the engine gets the user's own text."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator

from prepline.errors import UnknownColumn, UsageError
from prepline.names import TRACKING, find
from prepline.redaction import redactor
from prepline.sql import Sql, name
from prepline.variables import Span, in_sql, spliced

if TYPE_CHECKING:
    from sqlglot import exp

NO_JINJA = (
    "this is Jinja, and a query has no templating. Write `x` for `{{ ref('x') }}` and `${x}` for "
    "`{{ var('x') }}`, and take out `config`, macros and `{% … %}`."
)
_ALSO_UNNEST = ("unlist", "generate_subscripts", "regexp_split_to_table")
_VOLATILE = {
    *("current_date", "current_time", "current_timestamp", "current_datetime", "now", "today"),
    *("localtime", "localtimestamp", "current_localtime", "current_localtimestamp"),
    *("get_current_time", "get_current_timestamp", "transaction_timestamp"),
    *("rand", "random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid"),
}
_JINJA = re.compile(r"\{\{-?\s*[\w.]+\s*[(|}]|\{%")
_JINJA_VARIABLE = re.compile(r"\{\{-?\s*(env_)?var\s*\(")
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
    line: int = 1


class InvalidQuery(UsageError):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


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
    select.meta["prefix"] = len("SELECT ")
    return select.expressions[0]


@lru_cache(maxsize=4096)
def parse_query(text: str) -> Any:
    """The tree of one whole query. It is shared between callers: copy it before changing it."""
    import sqlglot
    from sqlglot import exp

    try:
        _refuse_templating(text)
        parsed: list[Any] = sqlglot.parse(text, read="duckdb")
    except sqlglot.errors.SqlglotError as error:
        [found, *_] = getattr(error, "errors", None) or [{}]
        near = f" near {found['highlight']!r}" if found else ". A quote or a comment is never closed"
        line = found["line"] if found else _last_line_read(text)
        raise InvalidQuery(f"this is not valid SQL{near}.", line) from None
    trees = [tree for tree in parsed if tree and not isinstance(tree, exp.Semicolon)]
    if len(trees) != 1:
        line = line_of(trees[1]) if trees else 1
        raise InvalidQuery(f"a table is one query, but this has {len(trees)} statements.", line)
    if not isinstance(trees[0], exp.Query | exp.Pivot | exp.Values) or trees[0].find(exp.DML, exp.Into):
        remedy = "Write only the SELECT that gives its rows; prepline creates and updates the table."
        if len(text.split()) == 1:
            remedy = "The name of a query's file ends in `.sql`, and a source or table goes under `from`."
        raise InvalidQuery(f"this statement is no SELECT. {remedy}", line_of(trees[0]))
    return trees[0]


def _last_line_read(text: str) -> int:
    """Of a text that cannot be split into tokens."""
    from sqlglot import Dialect
    from sqlglot.errors import TokenError

    tokenizer = Dialect.get_or_raise("duckdb").tokenizer()
    with suppress(TokenError):
        tokenizer.tokenize(text)
    return max((token.line for token in tokenizer.tokens), default=1)


def _refuse_templating(text: str) -> None:
    from sqlglot import TokenType

    for token in _tokens(text) if "{" in text or "$" in text else ():
        if _JINJA.match(text, token.start):
            raise InvalidQuery(NO_JINJA, token.line)
        if token.token_type is TokenType.PARAMETER and token.text == "$":
            raise InvalidQuery("a query has no parameters. Write a variable as `${name}`.", token.line)


def lines_with_quoted_jinja(text: str) -> list[int]:
    """Within quotes, dbt's `var` is valid SQL, and would match no row."""
    return (
        [token.line for token in _tokens(text) if _JINJA_VARIABLE.search(token.text)] if "{{" in text else []
    )


def is_in_comment(text: str, space: int) -> bool:
    """Whether a `--` comment hides SQL after the space at this position, as it would not after a line break."""
    return len(_tokens(f"{text[:space]}\n{text[space:]}")) > len(_tokens(text))


def _tokens(text: str) -> list[Any]:
    """There are none if a quote is never closed, which parsing reports."""
    from sqlglot import tokenize
    from sqlglot.errors import TokenError

    try:
        return tokenize(text, read="duckdb")
    except TokenError:
        return []


def keeps_order(query: Any) -> bool:
    """Whether DuckDB gives the rows of a parsed query in the order of the rows that it reads."""
    from sqlglot import exp

    reordering = (exp.Join, exp.Group, exp.Distinct, exp.Window, exp.Pivot, exp.Except, exp.Intersect)
    in_expressions = any(
        isinstance(select.find_ancestor(exp.From, exp.CTE, exp.Select), exp.Select)
        for select in query.find_all(exp.Select)
    )
    return not (
        query.find(*reordering)
        or in_expressions
        or any(union.args["distinct"] for union in query.find_all(exp.Union))
    )


def names_in(query: Any) -> dict[str, int]:
    """Each name in a parsed query, in lower case, with the first line that has it."""
    from sqlglot import exp

    found = sorted(
        ((line_of(name), name.name.lower()) for name in query.find_all(exp.Identifier)), reverse=True
    )
    return {name: line for line, name in found}


def may_select(query: Any, *columns: str) -> bool:
    """False only if the result of a parsed query surely has none of these columns."""
    from sqlglot import exp

    if not isinstance(query, exp.Select):
        return True
    excluded = {
        c.name for star in query.selects if isinstance(star, exp.Star) for c in star.args.get("except_") or ()
    }
    unnamed = any(item.is_star or item.find(exp.Columns) for item in query.selects)
    return (unnamed and excluded.isdisjoint(columns)) or not set(columns).isdisjoint(query.named_selects)


def has_collation(query: Any) -> bool:
    from sqlglot import exp

    return query.find(exp.Collate) is not None


def has_pivot(query: Any) -> bool:
    from sqlglot import exp

    return query.find(exp.Pivot) is not None


def columns_pivoted_on(query: Any) -> Iterator[Any]:
    """Those whose values in the data become the names of columns."""
    from sqlglot import exp

    for pivot in with_all_columns(query).find_all(exp.Pivot):
        keys = [] if pivot.args.get("unpivot") else pivot.fields or pivot.expressions
        for key in keys:
            if not isinstance(key, exp.In) or key.find(exp.Select):
                yield from key.find_all(exp.Column)


def aliases_in(query: Any) -> list[str]:
    from sqlglot import exp

    return [alias.alias for alias in query.find_all(exp.Alias)]


def line_of(node: Any) -> int:
    """The first line on which a part of a parsed query has a name or a value."""
    return min((part.meta["line"] for part in node.walk() if "line" in part.meta), default=1)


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
            yield Input("unknown", ".".join(part.name for part in table.parts), line=line_of(table))
        elif not cte_named_by(table):
            needs_alias = not (table.alias or isinstance(table.parent, exp.Describe | exp.Summarize))
            yield Input("table", table.name, *_span(table.parts), needs_alias, line_of(table))


def has_subquery(query: Any) -> bool:
    """Whether a SELECT stands in an expression or a join, where it may read the outer row."""
    from sqlglot import exp

    holders = (select.find_ancestor(exp.Select, exp.CTE, exp.From) for select in query.find_all(exp.Select))
    return any(isinstance(holder, exp.Select) for holder in holders)


def cte_named_by(table: Any) -> Any:
    """In `WITH orders AS (FROM orders) FROM orders`, only the second name means the CTE."""
    node, inside = table, None
    while not table.db and (node := node.parent) is not None:
        if node.key == "cte":
            inside = node
        elif clause := node.args.get("with_"):
            ctes = clause.expressions
            if inside is not None and inside.parent is clause:
                ctes = ctes[: inside.index + bool(clause.recursive and inside.this.key == "union")]
            if found := [cte for cte in ctes if cte.alias.lower() == table.name.lower()]:
                return found[-1]
    return None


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
    try:
        return has_volatile_part(parse(text))
    except UsageError:
        return False


def has_volatile_part(tree: "exp.Expression") -> bool:
    from sqlglot import exp

    calls = [(function_name(call), len(list(call.iter_expressions()))) for call in tree.find_all(exp.Func)]
    return (
        any(name in _VOLATILE or (name, arguments) == ("age", 1) for name, arguments in calls)
        or any(map(_is_keyword, tree.find_all(exp.Identifier)))
        or tree.find(exp.TableSample) is not None
        or any(read.kind == "unknown" for read in inputs_of(tree))
    )


def function_name(call: Any) -> str:
    from sqlglot import exp

    named = isinstance(call, exp.Func) and not isinstance(call, exp.Anonymous)
    return (call.sql_name() if named else call.name).lower()


def with_all_columns(tree: Any) -> Any:
    """SQLGlot does not take `email` for a column in `c.email.upper()` or in `f(email -> 'key')`. This does."""
    from sqlglot import exp

    if not tree.find(exp.Dot, exp.Lambda):
        return tree
    root = tree.root().copy()
    found = next(new for old, new in zip(tree.root().walk(), root.walk(), strict=True) if old is tree)
    for node in list(found.find_all(exp.Dot, exp.Lambda, bfs=False)):
        if isinstance(node, exp.Lambda):
            parameter, *others = node.expressions
            if not others and parameter.name.lower() not in names_in(node.this):
                node.replace(exp.JSONExtract(this=exp.column(parameter), expression=node.this))
        elif isinstance(node.this, exp.Identifier):
            names = [node.this]
            while isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
                names.append(node.expression)
                node = node.parent
            if isinstance(node, exp.Dot):
                node.set("this", exp.column(*reversed(names[:4])))
    return found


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
    inputs, holds = _bound_inputs(parse(text), bind) if bind else ([], frozenset())
    columns += inputs
    bound = spliced(text, columns)
    # A line comment would swallow the closing parenthesis.
    bound = f"({bound}\n)" if "--" in bound else f"({bound})"
    redactor().note_sql(text, bound, columns)
    return Sql(bound, holds)


def query(text: str, bind: Binder) -> Sql:
    """The user's whole query, with `bind` for the tables and files that it names, and without a semicolon."""
    from sqlglot import TokenType, exp, tokenize

    edits, holds = _bound_inputs(parse_query(text), bind)
    # What stands for a table is in no schema, so `main.orders.id` becomes `orders.id`.
    for schema, table, *_ in (c.parts for c in parse_query(text).find_all(exp.Column) if c.db):
        if schema.name.lower() == "main" and table.name.lower() in _names_of_tables(parse_query(text)):
            edits.append(Span(_span([schema])[0], _span([table])[0], ""))
    ends = (token for token in tokenize(text, read="duckdb") if token.token_type is TokenType.SEMICOLON)
    return Sql(spliced(text, [*edits, *(Span(end.start, end.end + 1, "") for end in ends)]) + "\n", holds)


def _names_of_tables(tree: "exp.Expression") -> set[str]:
    return {read.name.lower() for read in inputs_of(tree) if read.kind == "table"}


def _bound_inputs(tree: "exp.Expression", bind: Binder) -> tuple[list[Span], frozenset[object]]:
    edits, holds = [], frozenset[object]()
    for read in (read for read in inputs_of(tree) if read.end):
        rows = bind(read)
        alias = f" AS {name(read.name).text}" if read.needs_alias else ""
        edits.append(Span(read.start, read.end, rows.text + alias))
        holds |= rows.holds
    return edits, holds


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
    if "://" in path.name:
        return Input("unknown", path.name)
    return Input("unknown" if any(mark in path.name for mark in "*?[") else "file", path.name, *_span(parts))


def _span(parts: list[Any]) -> tuple[int, int]:
    shift = parts[0].root().meta.get("prefix", 0)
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
    BeforeValidator(in_sql),
    BeforeValidator(_constant_as_text, json_schema_input_type=str | float | bool),
    AfterValidator(_valid_expression),
]
Query = Annotated[str, BeforeValidator(in_sql)]
RowExpression = Annotated[Expression, AfterValidator(_for_each_row)]
TypeName = Annotated[str, AfterValidator(_valid_type)]
