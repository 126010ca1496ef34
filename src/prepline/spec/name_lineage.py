"""Whose column a name in a subquery is. One that the subquery's tables lack is the outer row's."""

from collections.abc import Iterator
from typing import Any

from sqlglot import exp

from prepline import user_sql
from prepline.user_sql import Input


def tables_in_reach(column: Any, outer: Any) -> tuple[Input, ...] | None:
    """The inputs that may have the column, as far as they are read within the SELECT `outer`.

    None if the subquery itself defines the name: as an alias, or as a column of a derived table or a CTE.
    """
    name, path, found = column.parts[0].name.lower(), [column], list[Input | None]()
    while (node := path[-1].parent) is not None and node is not outer:
        tables = _visible(node, path)
        if name in (table.alias_or_name.lower() for table in tables) or _names_result(name, node, path):
            return None
        found += (read for table in tables for read in _providers(table, name))
        path.append(node)
    return None if None in found else tuple(filter(None, found))


def _tables_of(node: Any) -> Iterator[Any]:
    """Of a SELECT, or of a join in parentheses, which SQLGlot hangs on its first table."""
    start = node.args.get("from_")
    first = [start.this] if start else [] if isinstance(node, exp.Select) else [node]
    for table in (*first, *(join.this for join in node.args.get("joins") or ())):
        is_join = table is not node and isinstance(table, exp.Subquery) and table.this.args.get("joins")
        yield from _tables_of(table.this) if is_join and not isinstance(table.this, exp.Select) else [table]


def _visible(node: Any, path: list[Any]) -> list[Any]:
    """A table in FROM sees those before it. A join's condition also sees the joined table."""
    clause = path[-1]
    if clause.arg_key == "joins":
        later = node.args["joins"][clause.index + (path[-2].arg_key != "this") :]
        hidden = {id(part) for join in later for part in join.walk()}
        return [table for table in _tables_of(node) if id(table) not in hidden]
    in_select = isinstance(node, exp.Select) and clause.arg_key not in ("with_", "from_")
    return list(_tables_of(node)) if in_select else []


def _names_result(name: str, select: Any, path: list[Any]) -> bool:
    """Whether the name is an alias of this query, or stands in a clause that can read only the query's rows."""
    clause = path[-1]
    if not isinstance(select, exp.Select):
        is_pivot = isinstance(select, exp.Pivot) and clause.arg_key != "this"
        return is_pivot or (isinstance(select, exp.Query) and clause.arg_key == "order")
    # Where DuckDB cannot use an alias, as within an aggregate, it goes on to the outer query.
    if clause.arg_key in ("with_", "from_", "joins") or any(isinstance(n, exp.AggFunc) for n in path):
        return False
    items = select.expressions[: clause.index] if clause.arg_key == "expressions" else select.expressions
    return any(
        item.alias.lower() == name and not (clause.arg_key == "where" and item.find(exp.AggFunc, exp.Window))
        for item in items
    )


def _providers(table: Any, name: str) -> Iterator[Input | None]:
    """The inputs from which a table in FROM may have the column, or None where it surely has it."""
    if name in map(str.lower, table.alias_column_names):
        yield None
    elif isinstance(table, exp.Table) and (cte := user_sql.cte_named_by(table)):
        # The first part of a recursive CTE names its columns.
        if not any(part is table for part in cte.find_all(exp.Table)):
            yield from _providers(cte, name)
    elif isinstance(table, exp.Subquery | exp.CTE | exp.Lateral):
        yield from _providers(table.this, name)
    elif isinstance(table, exp.SetOperation):
        for side in (table.left, table.right) if table.args.get("by_name") else (table.left,):
            yield from _providers(side, name)
    elif isinstance(table, exp.Select):
        yield from (read for item in table.expressions for read in _selected(item, table, name))
    else:
        yield from user_sql.inputs_of(table)


def _selected(item: Any, select: Any, name: str) -> Iterator[Input | None]:
    star, qualifier = (item.this, item.table.lower()) if type(item) is exp.Column else (item, "")
    if not isinstance(star, exp.Star | exp.Columns):
        if item.alias_or_name.lower() == name:
            yield None
        return
    renamed = {alias.this.name.lower(): alias.alias.lower() for alias in star.args.get("rename") or ()}
    excluded = {column.name.lower() for column in star.args.get("except_") or ()}
    if name in renamed.values():
        yield None
    elif name not in {*renamed, *excluded}:
        for table in _tables_of(select):
            if qualifier in ("", table.alias_or_name.lower()):
                yield from _providers(table, name)
