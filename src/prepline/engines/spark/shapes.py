"""What the form of a query tells about its rows, so that Spark need not run it, or not all of it."""

from sqlglot import exp

from prepline.engines.spark.scope import Catalog, Known, Scope, reads_spark
from prepline.engines.spark.syntax import clauses, function_name

_CLOCK = (exp.CurrentDate, exp.CurrentTimestamp)


def row_wise_source(query: exp.Expr, catalog: Catalog) -> str | None:
    """The query's only table, if the query just projects and filters it, and so can run on any part of it."""
    if not isinstance(query, exp.Select) or not clauses(query) <= {"expressions", "from_", "where"}:
        return None
    scope = Scope(query, catalog)
    for node in query.walk():
        # The clock would move on between the parts.
        if scope.is_aggregate(node) or function_name(node) == "unnest" or isinstance(node, _CLOCK):
            return None
        if node is not query and reads_spark(node):
            return None
    return _first_table(query, catalog)


def known_size(query: exp.Expr, catalog: Catalog) -> int | None:
    """The number of its rows, if that follows from the sizes of its tables."""
    if not isinstance(query, exp.Select) or "with_" in clauses(query):
        return None
    if _is_empty(query, catalog):
        return 0
    source = row_wise_source(query, catalog)
    return catalog.tables[source].size if source and "where" not in clauses(query) else None


def row_wise_layers(table: str | None, catalog: Catalog) -> list[tuple[str, Known]]:
    """The table with its definition, then the one that it only projects and filters, and so on down."""
    layers = []
    while table:
        layers.append((table, catalog.tables[table]))
        table = catalog.tables[table].source
    return layers


def sorted_source(query: exp.Expr, catalog: Catalog) -> tuple[str, str] | None:
    """The table and its column, if the query takes columns of one table in ascending order of that one."""
    if not isinstance(query, exp.Select) or clauses(query) != {"expressions", "from_", "order"}:
        return None
    [first, *others], table = query.args["order"].expressions, _first_table(query, catalog)
    if not table or others or first.args.get("desc"):
        return None
    columns = [_plain_column(node, table, catalog) for node in (first.this, *query.expressions)]
    return (table, columns[0]) if columns[0] and all(columns) else None


def source_column(query: exp.Expr, column: str, catalog: Catalog) -> str | None:
    """For a query that only projects and filters: the column of its table that it gives unchanged as this one."""
    assert isinstance(query, exp.Select)
    table, found = _first_table(query, catalog), []
    assert table
    for item in query.expressions:
        if isinstance(item, exp.Star) and not clauses(item):
            found += [own for own in catalog.tables[table].types if own.lower() == column.lower()]
        elif item.is_star:
            return None
        elif item.output_name.lower() == column.lower():
            found.append(_plain_column(item.unalias(), table, catalog) or "")
    return found[0] or None if len(found) == 1 else None


def _plain_column(node: exp.Expr, table: str, catalog: Catalog) -> str | None:
    is_plain = isinstance(node, exp.Column) and not node.table and node.name in catalog.tables[table].types
    return node.name if is_plain else None


def _is_empty(query: exp.Select, catalog: Catalog) -> bool:
    scope, group, where = Scope(query, catalog), query.args.get("group"), query.args.get("where")
    has_keys = group and any(not isinstance(key, exp.Tuple) for key in group.expressions)
    # Without keys, aggregating no rows gives one.
    if not has_keys and (clauses(query) & {"group", "having"} or any(map(scope.is_aggregate, query.walk()))):
        return False
    if where and where.this.unnest() == exp.false():
        return True
    if any(join.side in ("RIGHT", "FULL") for join in query.args.get("joins", ())):
        return False
    first = _first_table(query, catalog)
    return first is not None and catalog.tables[first].size == 0


def _first_table(query: exp.Select, catalog: Catalog) -> str | None:
    source = start.this if (start := query.args.get("from_")) else None
    is_plain = isinstance(source, exp.Table) and not (source.args.get("pivots") or source.alias_column_names)
    return source.name if source and is_plain and source.name in catalog.tables else None
