"""DuckDB's SQL as SQLGlot trees that print back as they were written."""

from collections.abc import Iterator, Sequence

import sqlglot
from sqlglot import Token, TokenType, exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.generators.duckdb import DuckDBGenerator
from sqlglot.parsers.duckdb import DuckDBParser

from prepline.errors import QueryError

_SPECIAL_SYNTAX = ("CAST", "TRY_CAST", "EXTRACT", "OVERLAY", "POSITION", "SUBSTRING", "TRIM")


class Untranslatable(QueryError):
    def __init__(self, what: str) -> None:
        super().__init__(f"Spark cannot run {what}. Write it another way, or use the DuckDB engine.")


def _subscripts(arguments: list[exp.Expr]) -> exp.Expr:
    length = exp.Anonymous(this="len", expressions=arguments[:1])
    series = exp.Anonymous(this="generate_series", expressions=[exp.Literal.number(1), length])
    return exp.Anonymous(this="unnest", expressions=[series])


class Verbatim(DuckDB):
    """Keeps function calls as written. SQLGlot would map them to similar ones that differ silently."""

    INDEX_OFFSET = 0

    class Parser(DuckDBParser):
        FUNCTIONS = {"GENERATE_SUBSCRIPTS": _subscripts}
        FUNCTION_PARSERS = {key: DuckDBParser.FUNCTION_PARSERS[key] for key in _SPECIAL_SYNTAX}

    class Generator(DuckDBGenerator):
        withingroup_sql = sqlglot.Generator.withingroup_sql


def parse(text: str) -> exp.Expr:
    try:
        return sqlglot.parse_one(text, read=Verbatim)
    except sqlglot.errors.SqlglotError as error:
        raise Untranslatable("SQL that SQLGlot does not read") from error


def tokens(text: str) -> list[Token]:
    try:
        return sqlglot.tokenize(text, read=Verbatim)
    except sqlglot.errors.TokenError as error:
        raise Untranslatable("SQL that SQLGlot does not read") from error


def printed(node: exp.Expr) -> str:
    return node.sql(Verbatim, comments=False)


def printed_over(node: exp.Expr, inputs: Sequence[Sequence[exp.Expr]]) -> str:
    """With `_0` in place of the nodes of the first input, `_1` for those of the second, and so on."""
    swaps = [(old, exp.column(f"_{number}")) for number, nodes in enumerate(inputs) for old in nodes]
    for old, new in swaps:
        old.replace(new)
    try:
        return printed(node)
    finally:
        for old, new in swaps:
            new.replace(old)


def function_name(node: exp.Expr) -> str | None:
    return node.name.lower() if isinstance(node, exp.Anonymous) else None


def clauses(node: exp.Expr) -> set[str]:
    return {key for key, value in node.args.items() if value}


def nested_queries(text: str) -> Iterator[tuple[int, int]]:
    """Where the outermost queries after FROM or JOIN start and end, without parsing what they hold."""
    found, depth, start = tokens(text), 0, 0
    kinds = [token.token_type for token in found]
    # For each open parenthesis. FROM also occurs outside a SELECT, as in `extract(year FROM …)`.
    in_select = [False]
    for place, token in enumerate(found):
        if token.token_type is TokenType.SELECT:
            in_select[-1] = True
        elif token.token_type is TokenType.L_PAREN:
            if not depth and in_select[-1] and _opens_a_nested_query(kinds[max(0, place - 2) : place + 2]):
                depth, start = len(in_select), token.end + 1
            in_select.append(False)
        elif token.token_type is TokenType.R_PAREN and len(in_select) > 1:
            in_select.pop()
            if len(in_select) == depth:
                depth = 0
                yield start, token.start


def _opens_a_nested_query(around: Sequence[TokenType]) -> bool:
    match around:
        case [before, TokenType.FROM | TokenType.JOIN, TokenType.L_PAREN, TokenType.SELECT | TokenType.WITH]:
            return before is not TokenType.DISTINCT
    return False
