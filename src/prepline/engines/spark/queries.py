"""Whole queries, clause by clause. A clause that is not translated here is refused, never left out."""

from collections.abc import Iterable

from sqlglot import exp

from prepline.engines.spark.aggregates import aggregate, ordering
from prepline.engines.spark.expressions import Expressions
from prepline.engines.spark.limits import refuse_untranslatable
from prepline.engines.spark.scope import TABLE_PREFIX, Catalog, Known, Scope, reads_spark, standalone
from prepline.engines.spark.shapes import known_size, row_wise_source
from prepline.engines.spark.syntax import (
    Untranslatable,
    clauses,
    function_name,
    nested_queries,
    parse,
    printed,
)
from prepline.engines.spark.types import quoted, spark_cast
from prepline.errors import QueryError

# Inside an expression Spark's IN is never NULL, and its NOT IN compares all rows with all.
_AMONG = (
    "CASE WHEN {x} IN {query} THEN TRUE WHEN INT({x} IS NULL) + (SELECT sign(count(*)) + sign(count(*) - count(v)) "
    "FROM {query} AS members (v)) < 2 THEN FALSE END"
)


class Translator:
    """A relation's text holds the text of all that it came from, so each nested query is translated once."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._stand_ins: dict[str, str] = {}

    def translate(self, short: str) -> Known:
        """`short` is what `shortened` gave."""
        catalog, before = self.catalog, self.catalog.embedded
        refuse_untranslatable(tree := parse(short))
        size, source = known_size(tree, catalog), row_wise_source(tree, catalog)
        spark = f"({_query(tree, catalog, None)})"
        return Known(dict(catalog.columns(short)), spark, size, short, source, catalog.embedded - before)

    def shortened(self, text: str) -> str:
        """With stand-ins for the nested queries that need nothing around them."""
        pieces, position = [], 0
        for start, end in nested_queries(text):
            pieces += [text[position : start - 1], self._stand_in(text[start:end])]
            position = end + 1
        return "".join([*pieces, text[position:]])

    def _stand_in(self, query: str) -> str:
        if TABLE_PREFIX not in query:
            return f"({query})"
        if query not in self._stand_ins:
            short = self.shortened(query)
            try:
                self.catalog.columns(short)
            except QueryError:
                return f"({short})"
            self._stand_ins[query] = self.catalog.add(self.translate(short))
        return self._stand_ins[query]


def conformed(query: str, columns: Iterable[tuple[str, str]]) -> str:
    """Spark's query with these names and types, by position."""
    items = [f"{spark_cast(f'c{n}', found)} AS {quoted(column)}" for n, (column, found) in enumerate(columns)]
    numbered = ", ".join(f"c{n}" for n in range(len(items)))
    return f"SELECT {', '.join(items)} FROM ({query}) AS conformed ({numbered})"


def _query(node: exp.Expr, catalog: Catalog, outer: Scope | None) -> str:
    if isinstance(node, exp.Subquery):
        return _query(node.this, catalog, outer)
    if isinstance(node, exp.Select):
        writer = _Select(Scope(node, catalog, outer))
        body = writer.text()
    elif isinstance(node, exp.SetOperation):
        operator = f") {node.key.upper()} {'DISTINCT' if node.args.get('distinct') else 'ALL'} ("
        columns = catalog.columns(standalone(node, printed(node)))
        sides = (conformed(_query(side, catalog, outer), columns) for side in (node.left, node.right))
        body = f"({operator.join(sides)})"
        if order := node.args.get("order"):
            body += " " + ordering(order.expressions, [key.this.sql("spark") for key in order.expressions])
    else:
        raise Untranslatable(node.key.upper())
    limits = [printed(clause).strip() for key in ("limit", "offset") if (clause := node.args.get(key))]
    return " ".join([*_with(node, catalog, outer), body, *limits])


def _with(node: exp.Expr, catalog: Catalog, outer: Scope | None) -> list[str]:
    if not (clause := node.args.get("with_")):
        return []
    named = (f"{_alias(cte)} AS ({_query(cte.this, catalog, outer)})" for cte in clause.expressions)
    return [f"WITH {', '.join(named)}"]


def _alias(node: exp.Expr) -> str:
    columns = ", ".join(map(quoted, node.alias_column_names))
    return quoted(node.alias) + (f" ({columns})" if columns else "")


class _Select:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.select, self.catalog = scope, scope.select, scope.catalog
        self.values = Expressions(scope, self._other)
        self._unnested: list[str] = []
        self._sort_keys: dict[str, str] = {}

    def text(self) -> str:
        select, values = self.select, self.values
        self.scope.tell_fields_from_tables()
        items = [self._item(item) for item in select.expressions]
        order = self._order()
        items += [f"{key} AS {alias}" for alias, key in self._sort_keys.items()]
        text = [
            "SELECT DISTINCT" if select.args.get("distinct") else "SELECT",
            ", ".join(items),
            *self._from(),
            *self._lateral_view(),
        ]
        for key in ("where", "group", "having", "qualify"):
            if clause := select.args.get(key):
                text.append(
                    self._group(clause)
                    if key == "group"
                    else f"{key.upper()} {values.condition(clause.this)}"
                )
        if self._sort_keys:
            text = [f"SELECT * EXCEPT ({', '.join(self._sort_keys)}) FROM (", *text, ")"]
        return " ".join([*text, *order])

    def _item(self, item: exp.Expr) -> str:
        if isinstance(item, exp.Star | exp.Column) and item.is_star:
            return self._star(item)
        value = item.unalias()
        if function_name(value) == "unnest" and len(value.expressions) > 1:
            return f"{self._other(value)}.*"
        text = self.values.write(value)
        if not isinstance(value, exp.Column):
            text = spark_cast(text, self.scope.type_of(value))
        return f"{text} AS {quoted(item.output_name)}" if isinstance(item, exp.Alias) else text

    def _star(self, item: exp.Expr) -> str:
        table = item.table if isinstance(item, exp.Column) else ""
        joins = self.select.args.get("joins", ())
        unnests = any(function_name(node) == "unnest" for x in self.select.expressions for node in x.walk())
        left_out = {x.name.lower() for x in (item.this if table else item).args.get("except_") or ()}
        if not (unnests or left_out or any(join.args.get("using") for join in joins)):
            return f"{quoted(table)}.*" if table else "*"
        # Spark would add what is unnested, and put the columns of USING first.
        shared = {column.name.lower() for join in joins for column in join.args.get("using") or ()}
        items = []
        for source, columns in self.scope.sources:
            join = source.parent if isinstance(source.parent, exp.Join) else exp.Join()
            if (table and source.alias_or_name.lower() != table.lower()) or join.is_semi_or_anti_join:
                continue
            repeated = {column.name.lower() for column in join.args.get("using") or () if not table}
            prefix = f"{quoted(source.alias)}." if source.alias else ""
            items += [
                ("" if column.lower() in shared and not table else prefix) + quoted(column)
                for column in columns
                if column.lower() not in repeated | left_out
            ]
        return ", ".join(items)

    def _from(self) -> list[str]:
        if not (start := self.select.args.get("from_")):
            return []
        text = ["FROM", self._source(start.this)]
        for join in self.select.args.get("joins", ()):
            text += [join.side, join.kind, "JOIN", self._source(join.this)]
            if on := join.args.get("on"):
                text += ["ON", self.values.condition(on)]
            elif using := join.args.get("using"):
                text.append(f"USING ({', '.join(quoted(column.name) for column in using)})")
        return text

    def _source(self, node: exp.Expr) -> str:
        alias = f" AS {_alias(node)}" if node.alias else ""
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            known = self.catalog.tables.get(node.name)
            text = known.spark if known else quoted(node.name)
        elif isinstance(node, exp.Subquery) and reads_spark(node):
            text = f"({_query(node.this, self.catalog, self.scope.outer)})"
        else:
            return self.catalog.ship(f"SELECT * FROM {printed(node)}") + alias
        return text + "".join(f" {unpivot.sql('spark')}" for unpivot in node.args.get("pivots") or ()) + alias

    def _lateral_view(self) -> list[str]:
        """Several `unnest` in one SELECT run side by side, where Spark would pair each with each."""
        if not self._unnested:
            return []
        lists = ", ".join(f"coalesce({x}, array())" for x in self._unnested)
        columns = ", ".join(f"_unnested_{number}" for number in range(len(self._unnested)))
        start = [] if self.select.args.get("from_") else ["FROM range(1)"]
        return [*start, f"LATERAL VIEW inline(arrays_zip({lists})) _unnested AS {columns}"]

    def _group(self, clause: exp.Expr) -> str:
        return f"GROUP BY {', '.join(map(self.values.write, clause.expressions)) or 'ALL'}"

    def _order(self) -> list[str]:
        keys = clause.expressions if (clause := self.select.args.get("order")) else []
        return [ordering(keys, [self._sort_key(key.this) for key in keys])] if keys else []

    def _sort_key(self, node: exp.Expr) -> str:
        if node.is_int or printed(node).upper() == "ALL":
            return printed(node)
        selected = {item.alias.lower() for item in self.select.expressions}
        if isinstance(node, exp.Column) and not node.table and node.name.lower() in selected:
            return quoted(node.name)
        if not clauses(self.select) & {"having", "qualify"}:
            return self.values.write(node)
        # Behind these clauses Spark no longer finds the aggregates, so they are selected too.
        alias = f"_sort_key_{len(self._sort_keys)}"
        self._sort_keys[alias] = self.values.write(node)
        return alias

    def _other(self, node: exp.Expr) -> str:
        if function_name(node) == "unnest":
            if (items := self.values.write(node.expressions[0])) not in self._unnested:
                self._unnested.append(items)
            return f"_unnested_{self._unnested.index(items)}"
        if isinstance(node, exp.In):
            return _AMONG.format(x=self.values.write(node.this), query=self._other(node.args["query"]))
        if isinstance(node, exp.Exists):
            return f"EXISTS {self._other(node.this)}"
        if isinstance(node, exp.Query):
            return f"({_query(node, self.catalog, self.scope)})"
        return aggregate(node, self.values)
