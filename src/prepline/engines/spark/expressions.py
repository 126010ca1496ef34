"""Expressions over one row. Spark gets the forms, and types, for which it is known to agree with DuckDB."""

import re
from collections.abc import Callable, Sequence

from sqlglot import exp

from prepline.columns import FLOAT_TYPES, WHOLE_TYPES, Kind, kind_of
from prepline.engines.spark.scope import ARITHMETIC, Scope, reads_spark
from prepline.engines.spark.syntax import clauses, function_name, printed
from prepline.engines.spark.types import UNTYPED, ZONED, quoted, spark_cast, spark_type, text_literal

_COMPARISONS: dict[type, str] = {
    exp.EQ: "({0} = {1})",
    exp.NEQ: "({0} <> {1})",
    exp.LT: "({0} < {1})",
    exp.LTE: "({0} <= {1})",
    exp.GT: "({0} > {1})",
    exp.GTE: "({0} >= {1})",
    exp.NullSafeEQ: "({0} <=> {1})",
    exp.NullSafeNEQ: "(NOT {0} <=> {1})",
}
_OPERATORS: dict[type, str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Mod: "%",
    exp.IntDiv: "div",
    exp.BitwiseAnd: "&",
    exp.BitwiseOr: "|",
}
# By name and by the `_letter` of each argument's type.
_FUNCTIONS = {
    ("abs", "[ifd]"): "abs({0})",
    ("sign", "i"): "signum({0})",
    ("isnan", "f"): "({0} = DOUBLE('NaN'))",
    ("isinf", "f"): "(abs({0}) = DOUBLE('Infinity'))",
    ("isfinite", "f"): "(abs({0}) < DOUBLE('Infinity'))",
    # Spark's own floor gives a BIGINT, and so loses large values and NaN.
    ("floor", "f"): "IF(rint({0}) > {0}, rint({0}) - 1, rint({0}))",
    ("floor", "i"): "{0}",
    ("bit_count", "i"): "bit_count({0})",
    ("xor", "ii"): "({0} ^ {1})",
    ("length", "t"): "length({0})",
    ("strlen", "t"): "octet_length({0})",
    ("md5", "t"): "md5({0})",
    ("contains", "tt"): "contains({0}, {1})",
    ("starts_with", "tt"): "startswith({0}, {1})",
    ("replace", "ttt"): "replace({0}, {1}, {2})",
    ("concat", "t+"): "concat_ws('', {all})",
    ("concat_ws", "tt+"): "concat_ws({all})",
    **{(part, "[Ds]"): f"{part}({{0}})" for part in ("year", "quarter", "month", "day")},
}
_CHOOSING = ("coalesce", "ifnull", "nullif", "least", "greatest")
# On narrower types, these count the bits of a negative number differently.
_ONLY_ON_BIGINT = ("xor", "bit_count")
# Finding the type of each member of a longer list would take more time than calling DuckDB.
_MOST_MEMBERS = 100
_CLOCK: dict[type, str] = {exp.CurrentDate: "current_date()", exp.CurrentTimestamp: "current_timestamp()"}
_LETTERS = {"VARCHAR": "t", "BOOLEAN": "b", "DATE": "D", "TIMESTAMP": "s", ZONED: "z", UNTYPED: "n"}
# From each type, those to which both engines cast alike.
_CASTS = {"i": "ifdtb", "f": "f", "d": "f", "b": "itb", "D": "Dst", "s": "Dsz", "z": "sz"}


class Foreign(Exception):
    """Spark has nothing that is known to give the same."""


def letter(type_name: str) -> str:
    """`i` for whole numbers, `f` for floats, `d` for decimals, `?` for what Spark cannot work on."""
    if kind_of(type_name) is Kind.NUMBER:
        return "i" if type_name in WHOLE_TYPES else "f" if type_name in FLOAT_TYPES else "d"
    return _LETTERS.get(type_name, "?")


class Expressions:
    def __init__(self, scope: Scope, other: Callable[[exp.Expr], str]) -> None:
        """`other` translates aggregates, subqueries and `unnest`."""
        self.scope, self._other = scope, other

    def write(self, node: exp.Expr) -> str:
        """If one part needs DuckDB, the whole goes there: Spark would run that part even under a false CASE."""
        try:
            return self._native(node)
        except Foreign:
            text, inputs = self.scope.detached(node)
            values = [(self.write(x), self.scope.type_of(x)) for x in inputs]
            return self.embedded(text, values, self.scope.type_of(node))

    def condition(self, node: exp.Expr) -> str:
        """Equalities are not hidden in a DuckDB function, because Spark needs them to plan a join."""
        node = node.unnest() if isinstance(node, exp.Paren) else node
        if isinstance(node, exp.And):
            return f"({self.condition(node.left)} AND {self.condition(node.right)})"
        if type(node) in _COMPARISONS and self._are_alike(sides := [node.this, node.expression]):
            return _COMPARISONS[type(node)].format(*map(self.write, sides))
        return self.write(node if self.scope.type_of(node) == "BOOLEAN" else _as_boolean(node))

    def embedded(self, text: str, values: Sequence[tuple[str, str]], result: str) -> str:
        """`values` are Spark's expressions for `_0`, `_1`, …, each with its type."""
        arguments, types = zip(*(values or [("0", "INTEGER")]), strict=True)
        return f"{self.scope.catalog.function_for(text, types, result)}({', '.join(arguments)})"

    def letters(self, nodes: Sequence[exp.Expr]) -> str:
        return "".join(letter(self.scope.type_of(node)) for node in nodes)

    def _native(self, node: exp.Expr) -> str:
        match node:
            case exp.Column():
                _require(self.scope.is_input(node))
                selected = self.scope.aliased(node)
                return self.write(selected) if selected else ".".join(quoted(p.name) for p in node.parts)
            case exp.Paren():
                return self._native(node.this)
            case exp.Literal() if node.is_string:
                return text_literal(node.name)
            case exp.Literal() if re.fullmatch(r"[\d.]{1,38}([eE][-+]?\d+)?", node.name):
                return node.name
            case exp.Null() | exp.Boolean():
                return printed(node)
            case exp.Cast():
                return self._cast(node)
            case exp.Case() | exp.If():
                return self._case(node)
            case exp.Query() | exp.Exists() | exp.In() if reads_spark(node):
                return self._other(node)
            case exp.Predicate() | exp.Connector() | exp.Not():
                return self._test(node)
            case _ if self.scope.is_aggregate(node) or function_name(node) == "unnest":
                return self._other(node)
            case exp.Anonymous():
                return self._call(node)
        return _CLOCK.get(type(node)) or self._operation(node)

    def _all(self, nodes: Sequence[exp.Expr]) -> list[str]:
        return [self._native(node) for node in nodes]

    def _alike(self, nodes: Sequence[exp.Expr]) -> list[str]:
        _require(self._are_alike(nodes))
        return self._all(nodes)

    def _are_alike(self, nodes: Sequence[exp.Expr]) -> bool:
        """Whether both engines bring the values to the same type."""
        types = {self.scope.type_of(node) for node in nodes} - {UNTYPED}
        letters = set(map(letter, types))
        if len(types) <= 1:
            return letters != {"?"} or all(spark_type(each) == "STRING" for each in types)
        widest = any(spark_type(each).startswith("DECIMAL(38") for each in types)
        return (
            letters <= set("ifd")
            and "FLOAT" not in types
            and ("f" in letters or not widest or "d" not in letters)
        )

    def _test(self, node: exp.Expr) -> str:
        if type(node) in _COMPARISONS:
            return _COMPARISONS[type(node)].format(*self._alike([node.this, node.expression]))
        if isinstance(node, exp.And | exp.Or | exp.Not):
            operands = self._conditions(list(node.iter_expressions()))
            return (
                f"(NOT {operands[0]})"
                if len(operands) == 1
                else f"({f' {node.key.upper()} '.join(operands)})"
            )
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null | exp.Boolean):
            _require(isinstance(node.expression, exp.Null) or self.letters([node.this]) == "b")
            negated = "NOT " if node.args.get("negate") else ""
            return f"({self._native(node.this)} IS {negated}{printed(node.expression)})"
        if isinstance(node, exp.Between) and clauses(node) == {"this", "low", "high"}:
            x, low, high = self._alike([node.this, node.args["low"], node.args["high"]])
            return f"({x} >= {low} AND {x} <= {high})"
        if isinstance(node, exp.In) and clauses(node) == {"this", "query"}:
            return self._among(node.this, _constants(_unnested(node.args["query"])))
        _require(isinstance(node, exp.In) and clauses(node) == {"this", "expressions"})
        return self._among(node.this, node.expressions)

    def _among(self, value: exp.Expr, listed: Sequence[exp.Expr]) -> str:
        x, *members = self._alike([value, *listed])
        return f"({x} IN ({', '.join(members)}))"

    def _conditions(self, nodes: Sequence[exp.Expr]) -> list[str]:
        _require(set(self.letters(nodes)) <= set("bn"))
        return [x if x != "NULL" else "BOOLEAN(NULL)" for x in self._all(nodes)]

    def _case(self, node: exp.Expr) -> str:
        branches = node.args["ifs"] if isinstance(node, exp.Case) else [node]
        otherwise = node.args.get("default") or node.args.get("false")
        tests = [branch.this for branch in branches]
        if isinstance(node, exp.Case) and node.this:
            subject, *values = self._alike([node.this, *tests])
            conditions = [f"{subject} = {value}" for value in values]
        else:
            conditions = self._conditions(tests)
        results = self._alike([*(branch.args["true"] for branch in branches), *filter(None, [otherwise])])
        whens = " ".join(f"WHEN {test} THEN {x}" for test, x in zip(conditions, results, strict=False))
        return f"CASE {whens} ELSE {results[-1] if otherwise else 'NULL'} END"

    def _cast(self, node: exp.Cast) -> str:
        old, new = self.scope.type_of(node.this), self.scope.type_of(node)
        if old in (new, UNTYPED):
            return spark_cast(self._native(node.this), new)
        if node.this.is_string and letter(new) in "ifdbDs":
            return self._constant(node, new)
        exact = not new.startswith("U") and new != "FLOAT"
        if (letter(old), letter(new)) == ("f", "i") and exact and not isinstance(node, exp.TryCast):
            return spark_cast(f"rint({self._native(node.this)})", new)
        _require(exact and letter(new) in _CASTS.get(letter(old), ""))
        return f"{'TRY_' * isinstance(node, exp.TryCast)}{spark_cast(self._native(node.this), new)}"

    def _constant(self, node: exp.Cast, type_name: str) -> str:
        """Text in DuckDB's own spelling is read alike by both."""
        text = self.scope.catalog.respelled(node.this.name, type_name)
        _require(
            text is not None and (letter(type_name) not in "Ds" or re.fullmatch(r"\d{4}-[-\d :.]+", text))
        )
        return spark_cast(text_literal(str(text)), type_name)

    def _call(self, node: exp.Anonymous) -> str:
        function, arguments = node.name.lower(), node.expressions
        if function in _CHOOSING and len(arguments) > 1:
            return f"{function}({', '.join(self._alike(arguments))})"
        if function == "map_extract_value":
            return self._map_value(*arguments)
        if function == "list_contains" and len(arguments) == 2:
            return self._among(arguments[1], _constants(arguments[0]))
        for (known, pattern), template in _FUNCTIONS.items():
            if known == function and re.fullmatch(pattern, self.letters(arguments)):
                typed = node if function == "xor" else arguments[0]
                _require(function not in _ONLY_ON_BIGINT or self.scope.type_of(typed) == "BIGINT")
                values = self._all(arguments)
                return spark_cast(template.format(*values, all=", ".join(values)), self.scope.type_of(node))
        raise Foreign

    def _map_value(self, mapping: exp.Expr, key: exp.Expr) -> str:
        """Only of a map that is written out as two lists."""
        _require(isinstance(mapping, exp.Map))
        lists = [mapping.args["keys"], mapping.args["values"]]
        _require(all(isinstance(each, exp.Array) and each.expressions for each in lists))
        x, *keys = self._alike([key, *lists[0].expressions])
        values = self._alike(lists[1].expressions)
        return f"try_element_at(map_from_arrays(array({', '.join(keys)}), array({', '.join(values)})), {x})"

    def _operation(self, node: exp.Expr) -> str:
        if isinstance(node, exp.Neg) and self.letters([node.this]) in ("i", "f", "d"):
            return f"(- {self._native(node.this)})"
        if isinstance(node, exp.BitwiseLeftShift):
            return self._one_bit(node)
        _require(isinstance(node, (*ARITHMETIC, *_OPERATORS, exp.BitwiseRightShift, exp.DPipe)))
        operands = [node.this, node.expression]
        letters = self.letters(operands)
        if isinstance(node, exp.DPipe):
            _require(letters == "tt")
            return "({} || {})".format(*self._all(operands))
        result = self.scope.type_of(node)
        _require(set(letters) <= set("ifd") and result != "FLOAT" and not result.startswith("U"))
        if letter(result) == "d":
            # At 38 digits Spark gives up decimals to keep whole digits.
            _require(isinstance(node, exp.Add | exp.Sub | exp.Mul) and not result.startswith("DECIMAL(38"))
            return spark_cast(f" {_OPERATORS[type(node)]} ".join(self._all(operands)), result)
        a, b = (
            x if self.scope.type_of(operand) == result else spark_cast(x, result)
            for x, operand in zip(self._all(operands), operands, strict=True)
        )
        return self._on_one_type(node, a, b, result)

    def _one_bit(self, node: exp.Expr) -> str:
        """Only a shift that cannot overflow, as Spark would not notice."""
        places = node.expression.unnest()
        _require(printed(node.this) == "CAST(1 AS BIGINT)" and self.scope.type_of(node) == "BIGINT")
        _require(isinstance(places, exp.BitwiseAnd) and printed(places.expression) == "31")
        return f"shiftleft(1L, INT({self._native(places)}))"

    def _on_one_type(self, node: exp.Expr, a: str, b: str, result: str) -> str:
        constant = float(node.expression.to_py()) if node.expression.is_number else None
        if isinstance(node, exp.Div):
            _require(result == "DOUBLE")
            # Spark refuses to divide by zero. Each repeat doubles the text, so only short text is repeated.
            _require(constant or len(a + b) < 4000)
            return f"({a} / {b})" if constant else f"IF({b} = 0, {a} * pow({b}, -1), {a} / {b})"
        if isinstance(node, exp.BitwiseRightShift):
            _require(result == "BIGINT" and constant is not None and 0 <= constant < 64)
            return f"shiftright({a}, {node.expression.to_py()})"
        if not isinstance(node, exp.Add | exp.Sub | exp.Mul):
            _require(letter(result) == "i" and (result != "HUGEINT" or isinstance(node, exp.Mod)))
        text = f"({a} {_OPERATORS[type(node)]} {b})"
        return spark_cast(text, result) if isinstance(node, exp.IntDiv) else text


def _require(condition: object) -> None:
    if not condition:
        raise Foreign


def _unnested(subquery: exp.Expr) -> exp.Expr:
    """The list in `(SELECT unnest(list))`."""
    select = subquery.this
    _require(clauses(subquery) == {"this"} and isinstance(select, exp.Select))
    _require(clauses(select) == {"expressions"} and len(select.expressions) == 1)
    call = select.expressions[0]
    _require(function_name(call) == "unnest" and len(call.expressions) == 1)
    return call.expressions[0]


def _constants(listed: exp.Expr) -> list[exp.Expr]:
    """The members of a list of strings or of whole numbers, none of which is null."""
    members = listed.expressions if isinstance(listed, exp.Array) else []
    _require(0 < len(members) <= _MOST_MEMBERS)
    _require(all(x.is_string for x in members) or all(x.is_int for x in members))
    return members


def _as_boolean(node: exp.Expr) -> exp.Expr:
    cast = exp.Cast(to=exp.DataType.build("BOOLEAN"))
    node.replace(cast)
    cast.set("this", node)
    return cast
