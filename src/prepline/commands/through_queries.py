"""For `explain`: the columns by which a row of a table's query can be found in what the query reads."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from sqlglot import exp

from prepline import user_sql
from prepline.commands.column_links import ColumnLinks
from prepline.commands.offline import source_types
from prepline.commands.published import Published
from prepline.names import comparable_name, find
from prepline.spec.sql_lineage import conjuncts

Pairs = dict[str, str]
"""For some columns of an input, the query's column that has their values unchanged."""


class QueryColumns:
    def __init__(self, published: Published) -> None:
        self._published = published

    @cached_property
    def _lineage(self) -> ColumnLinks:
        spec = self._published.spec
        known = {source: list(types) for source, types in source_types(self._published.release, spec).items()}
        return ColumnLinks(spec.graph, [], known)

    def pairs(self, table: str, name: str, columns: Sequence[str]) -> Pairs:
        """Empty, unless all of these columns of the query come unchanged from the input `name`."""
        origins = {column: self._lineage.copied_from(table, column) for column in columns}
        found = {
            origin.column: column for column, origin in origins.items() if origin and origin.table == name
        }
        return found if len(found) == len(columns) else {}

    def identifying(self, table: str, name: str, columns: Sequence[str], key: Sequence[str]) -> Pairs:
        """The input's own key if it is among the query's `columns`, and else the `key` of the query's table."""
        is_table = self._published.spec.maker(name, table) == name
        theirs = list(map(comparable_name, self._published.state(name).key)) if is_table else []
        copied = {
            c: mine for column in reversed(columns) for c, mine in self.pairs(table, name, [column]).items()
        }
        joined = _joined_on(self._published.spec.graph.tables[table].query, name)
        copied = {there: found for there, here in joined if (found := find(here, columns))} | copied
        if theirs and copied.keys() >= set(theirs):
            return {column: copied[column] for column in theirs}
        return self.pairs(table, name, key)


def _joined_on(query: Any, name: str) -> Iterator[tuple[str, str]]:
    """Each column of a joined input that equals a column of the result, with that one."""
    for join in query.args.get("joins") or () if isinstance(query, exp.Select) else ():
        table = join.this
        is_input = isinstance(table, exp.Table) and not user_sql.cte_named_by(table)
        if not is_input or table.name.lower() != name.lower() or join.kind == "ANTI" or join.method:
            continue
        equal = [(using.name, exp.column(using.name)) for using in join.args.get("using") or ()]
        for test in conjuncts(join.args["on"]) if join.args.get("on") else ():
            if isinstance(test, exp.EQ) and type(test.left) is type(test.right) is exp.Column:
                sides = ((test.left, test.right), (test.right, test.left))
                equal += [(a.name, b) for a, b in sides if a.table.lower() == table.alias_or_name.lower()]
        for there, here in equal:
            selecting = (item for item in query.expressions if _selects(item.unalias(), here))
            yield from (
                (comparable_name(there), here.name if i.is_star else i.alias_or_name) for i in selecting
            )


def _selects(item: Any, column: Any) -> bool:
    if isinstance(item, exp.Star):
        return not (column.table or any(item.args.values()))
    if not isinstance(item, exp.Column) or item.table.lower() != column.table.lower():
        return False
    return (
        not any(item.this.args.values()) if item.is_star else bool(item.name.lower() == column.name.lower())
    )
