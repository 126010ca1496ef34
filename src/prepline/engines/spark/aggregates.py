"""Aggregates and window functions."""

import re

from sqlglot import exp

from prepline.engines.spark.expressions import Expressions
from prepline.engines.spark.scope import call_of
from prepline.engines.spark.syntax import Untranslatable, function_name, printed
from prepline.engines.spark.types import plain_fields, quoted, spark_cast, spark_type

_NUMBER, _ORDERED = "[ifd]", "[^?]"
_SPREADS = ("var_pop", "var_samp", "variance", "stddev_pop", "stddev_samp", "stddev")
# By name and by the letter of each argument's type. `{only}` is DISTINCT, and `{over}` is FILTER and OVER.
_AGGREGATES = {
    ("count", ""): "count(*){over}",
    ("count_star", ""): "count(*){over}",
    ("count", "."): "count({only}{0}){over}",
    ("min", _ORDERED): "min({0}){over}",
    ("max", _ORDERED): "max({0}){over}",
    ("sum", "[ib]"): "sum({only}CAST({0} AS DECIMAL(38,0))){over}",
    ("count_if", "b"): "sum(CAST({0} AS BIGINT)){over}",
    ("sum", "[fd]"): "sum({only}{0}){over}",
    ("fsum", _NUMBER): "sum({only}DOUBLE({0})){over}",
    **{(mean, _NUMBER): "avg({only}DOUBLE({0})){over}" for mean in ("avg", "mean", "favg")},
    **{(spread, _NUMBER): spread + "({only}DOUBLE({0})){over}" for spread in _SPREADS},
    **{(f, "b"): f + "({0}){over}" for f in ("bool_and", "bool_or")},
    **{(f, "i"): f + "({only}BIGINT({0})){over}" for f in ("bit_and", "bit_or", "bit_xor")},
    ("any_value", "."): "any_value({0}, TRUE){over}",
    **{
        (spelling, "." + _ORDERED): end + "_by({0}, IF({0} IS NULL, NULL, {1})){over}"
        for end in ("min", "max")
        for spelling in (f"{end}_by", f"arg_{end}")
    },
    # Spark's own function fails on a constant column.
    (
        "corr",
        _NUMBER * 2,
    ): "IF(regr_count({0}, {1}){over} = 0, NULL, coalesce(try_divide(regr_sxy({0}, {1}){over}, "
    "sqrt(regr_sxx({0}, {1}){over}) * sqrt(regr_syy({0}, {1}){over})), DOUBLE('NaN')))",
}
_RANKING = ("row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile", "lag", "lead")
_PICKING = ("first_value", "last_value", "nth_value")
_IN_A_WINDOW = {"first": "first_value", "last": "last_value"}


def aggregate(node: exp.Expr, values: Expressions) -> str:
    scope, call = values.scope, call_of(node)
    function, result = function_name(call), scope.type_of(node)
    over = _window(node, values, ordered=function in _RANKING) if isinstance(node, exp.Window) else ""
    if over and not any(isinstance(x, exp.Order) for x in call.expressions):
        function = _IN_A_WINDOW.get(str(function), function)
    arguments = [x.this if isinstance(x, exp.IgnoreNulls) else x for x in call.expressions]
    if function in (*_RANKING, *_PICKING):
        if any(isinstance(x, exp.Order) for x in arguments):
            raise Untranslatable(f"ORDER BY inside {function}()")
        skipping = " IGNORE NULLS" if node.find(exp.IgnoreNulls) else ""
        return spark_cast(f"{function}({', '.join(map(values.write, arguments))}){skipping}{over}", result)
    if isinstance(call.parent, exp.Filter):
        over = f" FILTER (WHERE {values.condition(call.parent.expression.this)}){over}"
    if native := _native(function, arguments, values, over, windowed=isinstance(node, exp.Window)):
        return spark_cast(native, result)
    return _collected(call, values, over, result)


def ordering(keys: list[exp.Ordered], written: list[str]) -> str:
    return "ORDER BY " + ", ".join(
        f"{x}{' DESC' * bool(key.args.get('desc'))} NULLS {'FIRST' if key.args.get('nulls_first') else 'LAST'}"
        for key, x in zip(keys, written, strict=True)
    )


def _native(
    function: str | None, arguments: list[exp.Expr], values: Expressions, over: str, *, windowed: bool
) -> str | None:
    distinct = bool(arguments) and isinstance(arguments[0], exp.Distinct)
    arguments = (
        arguments[0].expressions if distinct else [x for x in arguments if not isinstance(x, exp.Star)]
    )
    if (distinct and windowed) or any(isinstance(x, exp.Order) for x in arguments):
        return None
    types = [values.scope.type_of(x) for x in arguments]
    if function in ("min", "max") and len(types) == 1 and (fields := plain_fields(types[0])):
        # Spark sorts a missing field first, and DuckDB last.
        x = values.write(arguments[0])
        keys = ", ".join(f"({x}).{quoted(field)} IS NULL, ({x}).{quoted(field)}" for field in fields)
        return f"{function}_by({x}, IF({x} IS NULL, NULL, struct({keys}))){over}"
    # Types that are carried as text sort correctly as text.
    letters = "".join(
        "t" if spark_type(each) == "STRING" else found
        for each, found in zip(types, values.letters(arguments), strict=True)
    )
    for (known, pattern), template in _AGGREGATES.items():
        if known == function and re.fullmatch(pattern, letters):
            return template.format(*map(values.write, arguments), only="DISTINCT " * distinct, over=over)
    return None


def _collected(call: exp.Expr, values: Expressions, over: str, result: str) -> str:
    """Spark gathers each group's values on an executor, and DuckDB aggregates them there."""
    text, inputs = values.scope.detached(call)
    fields = [(values.write(x), values.scope.type_of(x)) for x in inputs] or [("0", "INTEGER")]
    members = ", ".join(f"'_{n}', {spark_cast(*field)}" for n, field in enumerate(fields))
    types = ", ".join(f"_{n} {type_name}" for n, (_, type_name) in enumerate(fields))
    gathered = (f"collect_list(named_struct({members})){over}", f"STRUCT({types})[]")
    return values.embedded(f"(SELECT {text} FROM (SELECT unnest(_0, max_depth := 2)))", [gathered], result)


def _window(node: exp.Window, values: Expressions, *, ordered: bool) -> str:
    named = {window.name.lower(): window for window in values.scope.select.args.get("windows", ())}
    given = {key: value for key, value in node.args.items() if value}
    while base := given.pop("alias", None):
        given = {key: value for key, value in named[base.name.lower()].args.items() if value} | given
    parts = []
    if "partition_by" in given:
        parts.append(f"PARTITION BY {', '.join(map(values.write, given['partition_by']))}")
    if "order" in given:
        keys = given["order"].expressions
        parts.append(ordering(keys, [values.write(key.this) for key in keys]))
    elif ordered:
        parts.append("ORDER BY 0")
    if "spec" in given and not ordered:
        parts.append(printed(given["spec"]))
    return f" OVER ({' '.join(parts)})"
