"""The names and types that a translation knows: of Spark's tables, and inside one SELECT."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sqlglot import exp

from prepline.engines.duck import DuckEngine
from prepline.engines.spark.syntax import function_name, printed, printed_over
from prepline.engines.spark.types import UNTYPED, castable
from prepline.sql import Sql, aliased, cast, name, sql

TABLE_PREFIX = "prepline_rows_"
_TABLE = re.compile(rf"{TABLE_PREFIX}\d+_")
_AGGREGATE_MACROS = {"geomean", "geometric_mean", "wavg", "weighted_avg"}
# What may stand around an aggregate's call, and belongs to it.
WRAPPERS = (exp.Window, exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.RespectNulls)
ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod)


@dataclass(frozen=True)
class Known:
    types: Mapping[str, str]
    spark: str
    """What stands for it after FROM."""
    size: int | None = None
    """The number of its rows, if that is known without running anything."""
    query: str = ""
    """For a stand-in, DuckDB's query."""
    source: str | None = None
    """The table that this query only projects and filters."""
    embedded: int = 0
    """How many of the query's own expressions need DuckDB."""


@dataclass
class Catalog:
    """Keeps a twin of each Spark table in a DuckDB, which works out the types of queries. Most twins are empty."""

    twin: DuckEngine
    ship: Callable[[str], str]
    """Runs a query that reads no Spark table here, and names the Spark table that has its rows."""
    embed: Callable[[str, tuple[str, ...], str], str]
    """Names a Spark function for a DuckDB expression, given the types of its inputs and its result."""
    tables: dict[str, Known] = field(default_factory=dict)
    embedded: int = 0
    """How many expressions have needed DuckDB so far."""
    _exact: set[str] = field(default_factory=set)
    """The tables whose twins have all their rows."""
    _described: dict[str, list[tuple[str, str]]] = field(default_factory=dict)

    def add_table(self, types: Mapping[str, str], size: int) -> str:
        table = self.add(Known(types, "", size))
        self.tables[table] = Known(types, table, size)
        return table

    def add(self, known: Known) -> str:
        """Gives the name that stands in for it."""
        # With the final `_`, no name is the start of another.
        table = f"{TABLE_PREFIX}{len(self.tables)}_"
        template = "CREATE VIEW {table} AS SELECT {nulls} WHERE FALSE"
        self.twin.execute(sql(template, table=name(table), nulls=nulls(known.types)))
        self.tables[table] = known
        if known.size == 0:
            self._exact.add(table)
        elif known.query and self.twins_suffice(known.query):
            self.fill_twin(table, Sql(known.query))
        return table

    def fill_twin(self, table: str, rows: Sql) -> None:
        self.twin.execute(sql("CREATE OR REPLACE VIEW {table} AS {rows}", table=name(table), rows=rows))
        self._exact.add(table)

    def twins_suffice(self, query: str) -> bool:
        """Whether the driver's DuckDB has all the rows that the query reads."""
        return tables_in(query) <= self._exact

    def function_for(self, expression: str, inputs: tuple[str, ...], result: str) -> str:
        self.embedded += 1
        return self.embed(expression, inputs, result)

    def columns(self, query: str) -> list[tuple[str, str]]:
        """Each with its type. Names may repeat."""
        if query not in self._described:
            found = self.twin.fetch(sql("DESCRIBE {query}", query=Sql(query)))
            self._described[query] = [row[:2] for row in found]
        return self._described[query]

    def result_type(self, expression: str, inputs: Sequence[str]) -> str:
        values = nulls({f"_{number}": type_name for number, type_name in enumerate(inputs)}) or [Sql("0")]
        return self.columns(sql("SELECT {x} FROM (SELECT {nulls})", x=Sql(expression), nulls=values).text)[0][
            1
        ]

    def respelled(self, text: str, type_name: str) -> str | None:
        """A value as DuckDB prints it, if the text is one."""
        value = sql("TRY_CAST({text} AS {type})", text=text, type=Sql(type_name))
        return self.twin.fetch(sql("SELECT {text}", text=cast(value, "VARCHAR")))[0][0]

    @cached_property
    def aggregates(self) -> frozenset[str]:
        query = sql("SELECT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'")
        return frozenset({function for (function,) in self.twin.fetch(query)} | _AGGREGATE_MACROS)


def tables_in(text: str) -> set[str]:
    """A string that looks like a table's name counts too."""
    return set(_TABLE.findall(text))


def nulls(types: Mapping[str, str]) -> list[Sql]:
    return aliased({column: cast(None, castable(type_name)) for column, type_name in types.items()})


class Scope:
    def __init__(self, select: exp.Select, catalog: Catalog, outer: "Scope | None" = None) -> None:
        self.select, self.catalog, self.outer = select, catalog, outer
        self._types: dict[int, str] = {}
        self._inner: dict[int, Scope] = {}

    @cached_property
    def sources(self) -> list[tuple[exp.Expr, Mapping[str, str]]]:
        """What stands after FROM and JOIN, with its columns."""
        clauses = [self.select.args.get("from_"), *self.select.args.get("joins", ())]
        return [(clause.this, self._columns_of(clause.this)) for clause in clauses if clause]

    def tell_fields_from_tables(self) -> None:
        """In `address.city` and in `name.lower()`, the first part may be a column."""
        for node in list(self.select.find_all(exp.Column, exp.Dot)):
            parts = node.parts if isinstance(node, exp.Column) else [node.this, node.expression]
            if len(parts) < 2 or not isinstance(parts[0], exp.Identifier) or node.is_star:
                continue
            is_column = isinstance(node, exp.Column) and self._column_type(node)
            first = exp.Column(this=parts[0].copy())
            if node.parent_select is self.select and not is_column and self._own_type(first):
                rest = (part.copy() if isinstance(part, exp.Identifier) else part for part in parts[1:])
                node.replace(exp.Dot.build([first, *rest]))

    def type_of(self, node: exp.Expr) -> str:
        if id(node) not in self._types:
            self._types[id(node)] = self._found_type(node)
        return self._types[id(node)]

    def aliased(self, column: exp.Expr) -> exp.Expr | None:
        """The selected expression that a name stands for, where no column has that name."""
        if not isinstance(column, exp.Column) or column.table or self._own_type(column):
            return None
        items = (item for item in self.select.expressions if item.alias.lower() == column.name.lower())
        return next((item.this for item in items if column.find_ancestor(exp.Alias) is not item), None)

    def is_aggregate(self, node: exp.Expr) -> bool:
        """Window functions count too."""
        return isinstance(node, WRAPPERS) or function_name(node) in self.catalog.aggregates

    def is_input(self, node: exp.Expr) -> bool:
        """Whether its value must come from Spark."""
        if isinstance(node, exp.Column):
            # Other names are a comprehension's variables, or keywords.
            return self._column_type(node) is not None
        return (
            function_name(node) == "unnest"
            or self.is_aggregate(node)
            or reads_spark(node)
            or any(type(node) is type(key) and node == key for key in self._group_keys)
        )

    def detached(self, node: exp.Expr) -> tuple[str, list[exp.Expr]]:
        """The node as DuckDB's SQL over `_0`, `_1`, …, and the inputs that these stand for."""
        inputs: dict[object, list[exp.Expr]] = {}
        for found in self._inputs_below(node):
            key = (found.table, found.name) if isinstance(found, exp.Column) else id(found)
            inputs.setdefault(key, []).append(found)
        return printed_over(node, list(inputs.values())), [nodes[0] for nodes in inputs.values()]

    @cached_property
    def _group_keys(self) -> list[exp.Expr]:
        group = self.select.args.get("group")
        return [key for key in group.expressions if not isinstance(key, exp.Literal)] if group else []

    @cached_property
    def _folded(self) -> list[tuple[str, dict[str, str]]]:
        return [
            (source.alias_or_name.lower(), {column.lower(): found for column, found in types.items()})
            for source, types in self.sources
        ]

    def _columns_of(self, source: exp.Expr) -> Mapping[str, str]:
        known = isinstance(source, exp.Table) and self.catalog.tables.get(source.name)
        if known and not source.args.get("pivots") and not source.alias_column_names:
            return known.types
        if isinstance(source, exp.Unnest | exp.Lateral) and source.find(exp.Column):
            return dict.fromkeys(source.alias_column_names or ["unnest"], UNTYPED)
        return dict(self.catalog.columns(standalone(source, f"SELECT * FROM {printed(source)}")))

    def _own_type(self, column: exp.Column) -> str | None:
        table, wanted = column.table.lower(), column.name.lower()
        holders = (types for alias, types in self._folded if wanted in types and table in ("", alias))
        return next((types[wanted] for types in holders), None)

    def _inputs_below(self, node: exp.Expr) -> Iterator[exp.Expr]:
        if isinstance(node, exp.Select):
            yield from self._outer_columns(node)
            return
        for child in node.iter_expressions():
            if self.is_input(child):
                yield child
            else:
                yield from self._inputs_below(child)

    def _outer_columns(self, select: exp.Select) -> Iterator[exp.Column]:
        """Those that a subquery takes from this SELECT."""
        for column in select.find_all(exp.Column):
            inner = column.find_ancestor(exp.Select)
            while inner is not self.select and inner and not self._has(inner, column):
                inner = inner.find_ancestor(exp.Select)
            if inner is self.select and self._own_type(column):
                yield column

    def _has(self, select: exp.Select, column: exp.Column) -> bool:
        scope = self._inner.setdefault(id(select), Scope(select, self.catalog))
        # What stands after FROM does not see its own columns.
        around = column.find_ancestor(exp.From, exp.Where, exp.Select)
        return not (isinstance(around, exp.From) and around.parent is select) and bool(
            scope._own_type(column)
        )

    def _found_type(self, node: exp.Expr) -> str:
        if isinstance(node, exp.Column) and (found := self._column_type(node)):
            return found
        if isinstance(node, exp.Paren | exp.Filter | exp.IgnoreNulls | exp.RespectNulls):
            return self.type_of(node.this)
        if isinstance(node, exp.Null):
            return UNTYPED
        if isinstance(node, exp.Predicate | exp.Connector | exp.Not | exp.Boolean):
            return "BOOLEAN"
        if isinstance(node, exp.Literal) and (node.is_string or "e" in node.name.lower()):
            return "VARCHAR" if node.is_string else "DOUBLE"
        if isinstance(node, exp.Cast):
            return self.catalog.result_type(f"CAST(NULL AS {printed(node.to)})", [])
        if isinstance(node, exp.Subquery) and reads_spark(node):
            inner = next(node.find_all(exp.Select))
            return Scope(inner, self.catalog, self).type_of(inner.selects[0].unalias())
        return self._asked_type(node)

    def _asked_type(self, node: exp.Expr) -> str:
        if isinstance(node, ARITHMETIC):
            # One level is enough, and its answer is usually cached.
            inputs = [x for x in (node.left, node.right) if not (isinstance(x, exp.Literal) and x.is_int)]
            inputs = [x for x in inputs if not x.is_string]
            text = printed_over(node, [[x] for x in inputs])
        elif isinstance(node, exp.Window):
            text, inputs = self.detached(call_of(node))
            text += " OVER ()"
        else:
            text, inputs = self.detached(node)
        return self.catalog.result_type(text, [self.type_of(x) for x in inputs])

    def _column_type(self, column: exp.Column) -> str | None:
        if found := self._own_type(column):
            return found
        if selected := self.aliased(column):
            return self.type_of(selected)
        return self.outer._column_type(column) if self.outer else None


def standalone(node: exp.Expr, query: str) -> str:
    """A query that stands where the node does, with the WITH clauses that it may read."""
    while node.parent:
        clause = node.parent.args.get("with_")
        if isinstance(node, exp.CTE):
            named = node.parent.expressions[: node.index]
        else:
            named = clause.expressions if clause and clause is not node else []
        if named:
            query = f"WITH {', '.join(map(printed, named))} SELECT * FROM ({query})"
        node = node.parent
    return query


def call_of(node: exp.Expr) -> exp.Expr:
    while isinstance(node, WRAPPERS) and not isinstance(node, exp.WithinGroup):
        node = node.this
    return node


def reads_spark(node: exp.Expr) -> bool:
    """Whether it is a query that may read a Spark table, directly or by a name that WITH gave."""
    if isinstance(node, exp.In) and node.args.get("query"):
        node = node.args["query"]
    if not isinstance(node, exp.Query | exp.Exists):
        return False
    own = {cte.alias for cte in node.find_all(exp.CTE)}
    tables = (table.name for table in node.find_all(exp.Table) if isinstance(table.this, exp.Identifier))
    return any(table.startswith(TABLE_PREFIX) or table not in own for table in tables)
