"""The SQL that has no translation. It is refused, as a clause that nothing translates would get lost."""

from collections.abc import Iterator

from sqlglot import TokenType, exp

from prepline.engines.spark.scope import reads_spark
from prepline.engines.spark.syntax import Untranslatable, clauses, function_name, parse, tokens

_WINDOW_OR_QUERY = {TokenType.OVER, TokenType.SELECT, TokenType.FROM}
_ENDINGS = {"with_", "order", "limit", "offset"}
_TRANSLATED: dict[type, set[str]] = {
    exp.Select: {
        "expressions",
        "distinct",
        "from_",
        "joins",
        "where",
        "group",
        "having",
        "qualify",
        "windows",
    }
    | _ENDINGS,
    **{
        kind: {"this", "expression", "distinct"} | _ENDINGS for kind in (exp.Union, exp.Except, exp.Intersect)
    },
    exp.With: {"expressions"},
    exp.Subquery: {"this", "alias", "pivots"},
    exp.Table: {"this", "alias", "pivots"},
    exp.Join: {"this", "on", "using", "side", "kind"},
    exp.Group: {"expressions", "all"},
    exp.Distinct: {"expressions"},
    exp.Star: {"except_"},
    exp.Limit: {"expression"},
    exp.Window: {"this", "partition_by", "order", "spec", "alias", "over"},
    exp.WindowSpec: {"kind", "start", "start_side", "end", "end_side"},
}
_WORDS = {"on": "DISTINCT ON", "by_name": "UNION BY NAME", "exclude": "EXCLUDE in a window frame"}
_UNKNOWN: dict[type, str] = {exp.Rollup: "ROLLUP", exp.Cube: "CUBE", exp.GroupingSets: "GROUPING SETS"}


def refuse_untranslatable(tree: exp.Expr) -> None:
    for node in _for_spark(tree):
        if what := _unsupported(node):
            raise Untranslatable(what)


def refuse_in_text(text: str) -> None:
    """For any text of a pipeline. Only windows and queries can hold what Spark cannot run."""
    text = text.replace("{batch}", "batch")
    try:
        if _WINDOW_OR_QUERY.isdisjoint(token.token_type for token in tokens(text)):
            return
        tree = parse(text)
    except Untranslatable:
        return
    refuse_untranslatable(exp.Paren(this=tree))


def _for_spark(node: exp.Expr) -> Iterator[exp.Expr]:
    """Leaves out the queries that read none of Spark's tables, as DuckDB runs those."""
    yield node
    for child in node.iter_expressions():
        is_operand = isinstance(node, exp.SetOperation | exp.CTE)
        if is_operand or not isinstance(child, exp.Query) or reads_spark(child):
            yield from _for_spark(child)


def _unsupported(node: exp.Expr) -> str | None:
    if isinstance(node, exp.Join) and node.method:
        return f"{node.method} JOIN"
    if isinstance(node, exp.Lateral | exp.Unnest) and node.find(exp.Column):
        return "LATERAL, or unnest() of a column after FROM"
    if isinstance(node, exp.Pivot) and (node.this or not node.args.get("unpivot")):
        return "PIVOT"
    if isinstance(node, exp.WindowSpec) and node.text("kind").upper() == "GROUPS":
        return "a window frame of GROUPS"
    if isinstance(node, exp.Window) and function_name(node.this) == "fill":
        return "fill()"
    if type(node) in _TRANSLATED and (others := clauses(node) - _TRANSLATED[type(node)]):
        clause = min(others)
        return _WORDS.get(clause) or ("* " * isinstance(node, exp.Star) + clause.strip("_").upper())
    return _UNKNOWN.get(type(node)) or ("COLUMNS()" if function_name(node) == "columns" else None)
