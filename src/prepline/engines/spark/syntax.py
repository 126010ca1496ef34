"""DuckDB's SQL as SQLGlot trees that print back as they were written."""

import re
from collections.abc import Iterator, Sequence

import sqlglot
from sqlglot import Token, exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.generators.duckdb import DuckDBGenerator
from sqlglot.parsers.duckdb import DuckDBParser

from prepline.errors import QueryError

_SPECIAL_SYNTAX = ("CAST", "TRY_CAST", "EXTRACT", "OVERLAY", "POSITION", "SUBSTRING", "TRIM")
_TOKENS = re.compile(
    r"""(?:'[^']*')+|(?:"[^"]*")+|--[^\n]*|/\*.*?\*/|DISTINCT\s+FROM"""
    r"""|(?P<source>(?:FROM|JOIN)\s+\((?=\s*(?:SELECT|WITH)\b))|[()]""",
    re.DOTALL,
)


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
    depth = start = 0
    for token in _TOKENS.finditer(text):
        if token["source"] and not depth:
            depth, start = 1, token.end()
        elif depth and (token["source"] or token[0] == "("):
            depth += 1
        elif depth and token[0] == ")":
            depth -= 1
            if not depth:
                yield start, token.start()
