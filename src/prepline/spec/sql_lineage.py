"""Which columns an SQL expression reads, and in which rows: its own, a window's or a subquery's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlglot import ErrorLevel, exp

from prepline import user_sql
from prepline.errors import UsageError
from prepline.spec.name_lineage import tables_in_reach
from prepline.user_sql import Input

_NEIGHBOURS = {"lag", "lead", "first_value", "last_value", "nth_value"}
_POSITIONS = {"row_number", "rank", "dense_rank"}
_SHARES = {"percent_rank", "cume_dist", "ntile"}
# Within a group, these state facts about it, such as an order's total, and estimate nothing.
_FACTS = {"count", "count_if", "sum", "min", "max", "arg_min", "arg_max", "array_agg", "list", "group_concat"}


@dataclass(frozen=True)
class Window:
    text: str
    function: str
    partition: tuple[Any, ...]
    order: Any
    """The first sort key, if it is ascending."""
    mentions: frozenset[str]
    pools: bool
    """It is a statistic over all rows of the table or of a group, not just over those before or beside."""
    looks_back: bool
    """It reads no row that sorts after the current one."""
    skips_own_row: bool
    skips_ties: bool
    """It also leaves out the rows that have the same first sort key as the current one."""

    @property
    def is_position(self) -> bool:
        return self.function in _POSITIONS

    @property
    def is_group_fact(self) -> bool:
        return self.function in _FACTS and bool(self.partition)

    @property
    def partition_columns(self) -> list[str]:
        return [part.name for part in self.partition if type(part) is exp.Column]


@dataclass(frozen=True)
class Subquery:
    text: str
    inputs: tuple[Input, ...]
    aggregates: bool
    where: tuple[Any, ...]
    """The conditions that its rows meet. They are given only if it reads a single table."""
    filters: bool


@dataclass(frozen=True)
class Use:
    """One place where a column is read."""

    column: str | None
    """None stands for every column."""
    over: Window | Subquery | None = None
    where: tuple[Any, ...] = ()
    """The value counts only in rows that meet these conditions."""
    in_frame: bool = False
    """It is an argument of the window's function, and not a key that partitions or sorts."""
    around: tuple[Any, ...] = ()
    """For a window, the conditions that the current row meets wherever its result counts."""
    only_null_test: bool = False
    outer: "OuterUse | None" = None
    """For a name in a subquery, unless it is surely the subquery's own."""


@dataclass(frozen=True)
class OuterUse:
    """A name in a subquery is the outer row's column if none of the `tables` has it."""

    name: str
    """Of `a.b`, the first part decides."""
    tables: tuple[Input, ...]
    use: Use
    """How the outer row's column is read then."""
    is_selected: bool
    """It stands in a select list, and not in a condition."""


@dataclass(frozen=True)
class Traced:
    uses: tuple[Use, ...]
    windows: tuple[Window, ...] = ()
    subqueries: tuple[Subquery, ...] = ()
    copy_of: str | None = None
    """The column that is the whole expression, casts aside."""


@lru_cache(maxsize=4096)
def trace(text: str) -> Traced:
    """What cannot be traced counts as reading every column."""
    try:
        tree = user_sql.with_all_columns(user_sql.parse(text))
    except UsageError:
        return Traced((Use(None),))
    top = tree.parent_select
    windows = {id(w): _window(w) for w in tree.find_all(exp.Window) if w.parent_select is top}
    subqueries = {
        id(query): _subquery(query)
        for query in tree.find_all(exp.Select)
        if query.parent_select is top and any(user_sql.inputs_of(query))
    }
    uses = [_use(node, name, windows, subqueries) for node in tree.walk() for name in _names_read(node)]
    bare = without_casts(tree)
    copy_of = bare.name if type(bare) is exp.Column and not bare.table else None
    return Traced(tuple(uses), tuple(windows.values()), tuple(subqueries.values()), copy_of)


def conjuncts(condition: Any) -> list[Any]:
    condition = condition.unnest()
    if isinstance(condition, exp.And):
        return [*conjuncts(condition.left), *conjuncts(condition.right)]
    return [condition]


def conditions_on(table: Any, conditions: Iterable[Any]) -> tuple[Any, ...]:
    """Those that name no column of another table, such as the outer row's."""
    return tuple(c for c in conditions if all(may_be_of(column, table) for column in c.find_all(exp.Column)))


def may_be_of(column: Any, table: Any) -> bool:
    return column.table.lower() in ("", table.alias_or_name.lower())


def without_casts(node: Any) -> Any:
    while isinstance(node, exp.Cast | exp.Paren):
        node = node.this
    return node


def _names_read(node: Any) -> Iterator[str | None]:
    if isinstance(node, exp.Columns | exp.PositionalColumn):
        yield None
    elif isinstance(node, exp.Star):
        counted = isinstance(node.parent, exp.Count) or node.find_ancestor(exp.Exists)
        if not counted:
            yield None
    elif isinstance(node, exp.Column):
        # `a.b` is a field of the column `a`, or the column `b` of a subquery's table `a`.
        yield from (part.name for part in node.parts if isinstance(part, exp.Identifier))
        # A table's name alone is its whole row.
        tables = node.root().find_all(exp.Table)
        if not node.table and any(node.name == table.alias_or_name for table in tables):
            yield None
    elif isinstance(node, exp.Table):
        # Columns are renamed by position here, or the query stands in a text.
        renamed = isinstance(node.this, exp.Identifier) and node.alias_column_names
        if renamed or (not node.name and user_sql.function_name(node.this) in ("query", "query_table")):
            yield None


def _use(node: Any, name: str | None, windows: dict[int, Window], subqueries: dict[int, Subquery]) -> Use:
    null_test = isinstance(node.parent, exp.Is) and isinstance(node.parent.expression, exp.Null)
    where: list[Any] = []
    in_frame, child = True, node
    while (parent := child.parent) is not None:
        if subquery := subqueries.get(id(parent)):
            outer = _outer_use(node, parent, _use(node, name, windows, {}))
            return Use(name, subquery, outer=outer)
        if window := windows.get(id(parent)):
            in_frame &= child.arg_key == "this"
            return Use(name, window, tuple(where), in_frame, tuple(_conditions_around(parent)))
        if isinstance(parent, exp.Select) and parent.parent:
            # Inside a subquery, a name in a condition may mean another table's column.
            where = []
        where += _conditions_for(child, parent)
        # The default of `lag` is taken from the current row.
        in_frame &= not (isinstance(parent, exp.Lag) and child.arg_key != "this")
        child = parent
    return Use(name, None, tuple(where), only_null_test=null_test)


def _outer_use(node: Any, subquery: Any, use: Use) -> OuterUse | None:
    if not isinstance(node, exp.Column) or (tables := tables_in_reach(node, subquery.parent_select)) is None:
        return None
    is_selected = isinstance(node.find_ancestor(exp.Select, exp.Where, exp.Join, exp.Order), exp.Select)
    return OuterUse(node.parts[0].name, tables, use, is_selected)


def _conditions_around(node: Any) -> Iterator[Any]:
    while node.parent is not None:
        yield from _conditions_for(node, node.parent)
        node = node.parent


def _conditions_for(child: Any, parent: Any) -> list[Any]:
    """What holds wherever this branch of a CASE or IF is taken, or a row passes this FILTER."""
    if isinstance(parent, exp.Filter):
        return conjuncts(parent.expression.this)
    if isinstance(parent, exp.If) and not (isinstance(parent.parent, exp.Case) and parent.parent.this):
        branches = {"true": conjuncts(parent.this), "false": [exp.not_(parent.this)]}
        return branches.get(child.arg_key, [])
    if isinstance(parent, exp.Case) and child.arg_key == "default" and not parent.this:
        return [exp.not_(branch.this) for branch in parent.args["ifs"]]
    return []


def _subquery(query: Any) -> Subquery:
    where = query.args.get("where")
    plain = where and query.find(exp.Table) and len(list(query.find_all(exp.Table, exp.Select))) == 2
    return Subquery(
        text=f"({query.sql('duckdb')})",
        inputs=tuple(user_sql.inputs_of(query)),
        aggregates=query.find(exp.AggFunc) is not None,
        where=conditions_on(query.find(exp.Table), conjuncts(where.this)) if plain else (),
        filters=query.find(exp.Where) is not None,
    )


def _window(window: Any) -> Window:
    call = window.this
    while isinstance(call, exp.Filter | exp.IgnoreNulls | exp.RespectNulls):
        call = call.this
    function = user_sql.function_name(call)
    keys = window.args["order"].expressions if window.args.get("order") else []
    frame = window.args["spec"].args if window.args.get("spec") else {}
    kind, start_side, end, end_side, exclude = (
        str(frame.get(part) or "").upper() for part in ("kind", "start_side", "end", "end_side", "exclude")
    )
    whole = end == "UNBOUNDED" or not (keys or frame)
    pools = function in _SHARES or (whole and function not in _NEIGHBOURS)
    if function == "lag":
        looks_back = skips_own_row = _is_positive(call.args.get("offset") or exp.Literal.number(1))
        skips_ties = False
    else:
        looks_back = not whole and function != "lead" and "FOLLOWING" not in (start_side, end_side)
        ends_before = end_side == "PRECEDING" and _is_positive(frame["end"])
        skips_own_row = ends_before or exclude in ("GROUP", "CURRENT ROW")
        skips_ties = len(keys) == 1 and (exclude == "GROUP" or (ends_before and kind != "ROWS"))
    descending = any(key.args.get("desc") for key in keys[:1])
    return Window(
        text=window.sql("duckdb", unsupported_level=ErrorLevel.IGNORE),
        function=function,
        partition=tuple(window.args.get("partition_by") or ()),
        order=keys[0].this if keys and not descending else None,
        mentions=frozenset(column.name.lower() for column in window.find_all(exp.Column)),
        pools=pools,
        looks_back=looks_back and not pools and not descending,
        skips_own_row=skips_own_row,
        skips_ties=skips_ties,
    )


def _is_positive(amount: Any) -> bool:
    """Whether it is a constant number or interval above zero."""
    amount = amount.this if isinstance(amount, exp.Interval) else amount
    try:
        return isinstance(amount, exp.Literal) and float(amount.name) > 0
    except ValueError:
        return False
