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


def row_wise_layers(top: Known, catalog: Catalog) -> list[tuple[str, Known]]:
    """From the top down, the name and the definition of each table that the one above only projects and filters."""
    layers = []
    while source := top.source:
        top = catalog.tables[source]
        layers.append((source, top))
    return layers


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
    is_plain = isinstance(source, exp.Table) and not source.args.get("pivots")
    return source.name if source and is_plain and source.name in catalog.tables else None
