"""Column lineage through a whole query: its CTEs, selected columns, groups and unions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlglot import ErrorLevel, exp

from prepline import user_sql
from prepline.names import FOLD, SPLIT, TRAINS, comparable_name
from prepline.privacy import EVERY_COLUMN
from prepline.spec.column_lineage import (
    NO_ROWS,
    Applied,
    Column,
    OtherRows,
    Read,
    Rows,
    Site,
    Tracer,
    selection,
    sources_of,
)
from prepline.spec.from_lineage import FromClause
from prepline.spec.name_lineage import tables_in_reach
from prepline.spec.sql_lineage import Subquery, conjuncts
from prepline.steps.effects import Filters, Groups, Writes

_OF_A_ROW = ("to_json", "row_to_json", "struct_values")


def trace_query(query: Any, tracer: Tracer, site: Site) -> Rows:
    return _QueryTracer(tracer, site).rows(user_sql.with_all_columns(query))


@dataclass
class _QueryTracer:
    tracer: Tracer
    site: Site
    ctes: dict[int, Rows] = field(default_factory=dict)
    """By the id of their node."""

    def rows(self, query: Any, names: Sequence[str] = ()) -> Rows:
        """`names` are for its first columns, in place of their own."""
        for cte in clause.expressions if (clause := query.args.get("with_")) else ():
            if not self._is_recursive(cte):
                self.ctes[id(cte)] = self.rows(cte.this, cte.alias_column_names)
            else:
                own = cte.alias_column_names or [name or EVERY_COLUMN for name in cte.this.named_selects]
                self.ctes[id(cte)] = self._untraced(cte.this, own, complete=len(own) == len(cte.this.selects))
        if (isinstance(query, exp.Pivot) or query.args.get("pivots")) and isinstance(query.this, exp.Query):
            # This notes the names that sensitive columns have within it.
            self.rows(query.this)
        if query.args.get("pivots") or (query.args.get("joins") and not isinstance(query, exp.Select)):
            return self._untraced(query)
        if isinstance(query, exp.Subquery):
            return self.rows(query.this, names or query.alias_column_names)
        if isinstance(query, exp.SetOperation):
            return self._combined(query, names)
        if isinstance(query, exp.Select) and not (names and query.is_star):
            return _SelectTracer(self, query).rows(names)
        if isinstance(query, exp.Table) and not (names or query.alias_column_names):
            return self.tracer.stacked(list(self._inputs(query)) or [NO_ROWS])
        return self._untraced(query, names=names or query.alias_column_names)

    def site_in(self, select: Any) -> Site:
        """For a subquery in one of its expressions, a name may mean a CTE."""
        ctes = {t.name: cte for t in select.find_all(exp.Table) if (cte := user_sql.cte_named_by(t))}
        known = {name: self.ctes[id(cte)] for name, cte in ctes.items() if id(cte) in self.ctes}
        return self.site._replace(rows_of=lambda name: known.get(name) or self.site.rows_of(name))

    def _is_recursive(self, cte: Any) -> bool:
        return any(user_sql.cte_named_by(table) is cte for table in cte.find_all(exp.Table))

    def _inputs(self, node: Any) -> Iterator[Rows]:
        for table in node.find_all(exp.Table):
            if (cte := user_sql.cte_named_by(table)) and id(cte) in self.ctes:
                yield self.ctes[id(cte)]
        yield from self.tracer.queried(user_sql.inputs_of(node), self.site)

    def _combined(self, operation: Any, names: Sequence[str]) -> Rows:
        left = self.rows(operation.left, names)
        by_position = not operation.args.get("by_name")
        if by_position and not _is_known(left):
            return self._untraced(operation)
        if by_position and operation.right.is_star:
            right = self._untraced(operation.right, list(left.columns), complete=True)
        else:
            right = self.rows(operation.right, list(left.columns) if by_position else ())
        if isinstance(operation, exp.Union):
            return self.tracer.stacked([self._as_branch(left), self._as_branch(right)])
        compared = (column for side in (left, right) for column in side.columns.values())
        decision = Column("", tuple(map(Read, compared)), self.site.place)
        return replace(left, filters=(*left.filters, *right.filters, decision))

    def _as_branch(self, rows: Rows) -> Rows:
        """In a union, a constant tells which branch a row is from, and so what that branch filters by."""
        reads = [
            Read(read.column, "selection", read.rows, read.where) for f in rows.filters for read in f.reads
        ]
        constants = (
            name
            for name, c in rows.columns.items()
            if reads and not (c.reads or c.assumed) and c.place == self.site.place
        )
        return replace(
            rows,
            columns={**rows.columns, **{n: self.tracer.column(n, reads, self.site.place) for n in constants}},
        )

    def _untraced(self, node: Any, names: Sequence[str] = (), *, complete: bool = False) -> Rows:
        """Each column counts as reading all in reach. Unless `complete`, there may be more than `names`."""
        inputs, place = list(self._inputs(node)), self.site.place
        if not inputs and not names:
            return NO_ROWS
        across = OtherRows(_text(node)[:80], place)
        reads = [
            read
            for rows in inputs
            for read in (
                *(Read(column, "value", across, rows.where) for column in rows.columns.values()),
                *selection(rows, across, rows.where),
            )
        ]
        columns = {name: self.tracer.column(name, reads, place) for name in map(comparable_name, names)}
        if inputs and not complete:
            columns[EVERY_COLUMN] = self.tracer.column(EVERY_COLUMN, reads, place)
        history = tuple(applied for rows in inputs for applied in rows.history)
        marked = next((rows for rows in inputs if rows.split), NO_ROWS)
        label = marked.label and columns.get(EVERY_COLUMN)
        return Rows(columns, sources_of(inputs), (), (), marked.target, label, marked.split, history)


class _SelectTracer:
    def __init__(self, outer: _QueryTracer, select: Any) -> None:
        self.outer, self.tracer, self.select = outer, outer.tracer, select
        self.site, self.place = outer.site_in(select), outer.site.place
        self.conditions = conjuncts(where.this) if (where := select.args.get("where")) else []
        clause = FromClause(self.tracer, outer.site, self.conditions)
        if start := select.args.get("from_"):
            clause.start(start.this, outer.rows(start.this))
        for join in select.args.get("joins") or ():
            clause.join(join, outer.rows(join.this))
        self.sides, self.scope = clause.sides, clause.rows
        self._aliases = {
            t.alias.lower() for t in select.find_all(exp.Table) if t.alias.lower() != t.name.lower()
        }

    def rows(self, names: Sequence[str]) -> Rows:
        select = self.select
        items = self._items(names)
        self._add_aliases(items)
        clauses = [select.args.get(clause) for clause in ("having", "qualify")]
        self._filter([*self.conditions, *(clause.this for clause in clauses if clause), *self._limits()])
        grouped = bool(select.args.get("group")) or any(self._aggregates(item) for _, item in items)
        columns = self._grouped(items) if grouped and not select.is_star else self._projected(items)
        texts = [
            _text(self._with_windows(node))
            for node in (*(i for _, i in items), *self.conditions)
            if isinstance(node, exp.Expression)
        ]
        applied = self.tracer.applied(self.scope, texts, self.site, "its query")
        # Joined totals are what a subquery in an expression would give.
        totals = [(side.totals, side.sources) for side in list(self.sides.values())[1:] if side.totals]
        return self._result(columns, replace(applied, subqueries=(*applied.subqueries, *totals)), grouped)

    def _items(self, names: Sequence[str]) -> list[tuple[str, Any]]:
        """Each column of the result by its name: an expression, or a `Column` that a star stands for."""
        items: list[tuple[str, Any]] = []
        for item in self.select.expressions:
            if item.is_star and isinstance(item, exp.Star | exp.Column):
                items += self._expanded(item)
            else:
                named = isinstance(item, exp.Alias | exp.Column) and not item.find(exp.Columns)
                items.append((comparable_name(item.alias_or_name) if named else EVERY_COLUMN, item.unalias()))
        return [
            (comparable_name(names[i]) if i < len(names) else name, item)
            for i, (name, item) in enumerate(items)
        ]

    def _expanded(self, item: Any) -> Iterator[tuple[str, Any]]:
        star, table = (item, None) if isinstance(item, exp.Star) else (item.this, item.table)
        if table and table.lower() not in self.sides:
            yield EVERY_COLUMN, exp.column(table)
            return
        name = self.tracer.name
        excluded = {name(c.name) for c in star.args.get("except_") or () if table or not c.table}
        replaced = {name(alias.alias): alias.this for alias in star.args.get("replace") or ()}
        renamed = {name(alias.this.name): name(alias.alias) for alias in star.args.get("rename") or ()}
        sides = [self.sides[table.lower()]] if table else list(self.sides.values())
        for key in dict.fromkeys(key for side in sides for key in side.columns if key not in excluded):
            column = (sides[0] if table else self.scope).columns[key]
            yield renamed.get(key, key), replaced.get(key, column)
            # DuckDB numbers the names that several tables have.
            again = [side.columns[key] for side in sides if key in side.columns][1:]
            yield from ((f"{key}_{number}", other) for number, other in enumerate(again, 1))

    def _add_aliases(self, items: Sequence[tuple[str, Any]]) -> None:
        """Later expressions may name an alias. A column of that name wins, and a source may have one."""
        named = {
            comparable_name(column.name) for column in self.select.find_all(exp.Column) if not column.table
        }
        for name, item in items:
            if name in named and isinstance(item, exp.Expression) and isinstance(item.parent, exp.Alias):
                inside = {comparable_name(column.name) for column in item.find_all(exp.Column)}
                known = self.scope.columns.get(name)
                if name not in inside and (known is None or known.assumed):
                    reads = [Read(c, "copy") for c in (known, self._written(name, item)) if c]
                    column = self.tracer.column(name, reads, self.place)
                    self.scope = replace(self.scope, columns={**self.scope.columns, name: column})

    def _limits(self) -> list[Any]:
        """What decides the rows that LIMIT and DISTINCT ON keep."""
        args = self.select.args
        on = args["distinct"].args.get("on") if args.get("distinct") else None
        order = [key.this for key in args["order"].expressions] if args.get("order") else []
        return [*(on.expressions if on else ()), *order] if on or args.get("limit") else []

    def _filter(self, conditions: Iterable[Any]) -> None:
        for condition in conditions:
            # What a condition says of each table's rows is already noted there.
            filtered = self.tracer.apply(self.scope, Filters(self._in_scope(condition)), self.site)
            self.scope = replace(filtered, where=self.scope.where)

    def _aggregates(self, item: Any) -> bool:
        calls = item.find_all(exp.AggFunc) if isinstance(item, exp.Expression) else ()
        return any(call.parent_select is self.select and not _is_windowed(call) for call in calls)

    def _projected(self, items: Sequence[tuple[str, Any]]) -> dict[str, Column]:
        return _by_name((name, self._written(name, item)) for name, item in items)

    def _written(self, name: str, item: Any) -> Column:
        if isinstance(item, Column):
            copy = [Read(item, "copy")]
            return (
                item
                if item.name == name
                else self.tracer.column(name, copy, self.place, assumed=item.assumed)
            )
        return self._with_further_reads(
            self.tracer.written(self.scope, Writes(name, sql=self._in_scope(item)), self.site), item
        )

    def _with_further_reads(self, column: Column, item: Any) -> Column:
        """Those that the expression's text alone does not show."""
        # A table's name alone is its whole row, unless a column has that name too, as a source's may.
        reads = []
        for named in (c for c in item.find_all(exp.Column) if not c.table and c.name.lower() in self.sides):
            found = self.tracer.find(self.scope, named.name)
            if all(other.assumed for other in found):
                is_row = (
                    not found
                    or named.name.lower() in self._aliases
                    or user_sql.function_name(named.parent) in _OF_A_ROW
                )
                row = self.sides[named.name.lower()].columns.values()
                reads += [Read(other, "value" if is_row else "context") for other in row]
        reads += [Read(own, "selection") for own in self._correlated(item)]
        return self.tracer.column(column.name, [*column.reads, *reads], self.place) if reads else column

    def _correlated(self, item: Any) -> Iterator[Column]:
        """The current row's columns that a subquery surely reads, as it names them with their table."""
        for subquery in (s for s in item.find_all(exp.Select) if s.parent_select is self.select):
            inner = {table.alias_or_name.lower() for table in subquery.find_all(exp.Table, exp.Subquery)}
            for column in subquery.find_all(exp.Column):
                if (table := column.table.lower()) in self.sides.keys() - inner:
                    yield from self.tracer.find(self.sides[table], column.name)

    def _group_keys(self, items: Sequence[tuple[str, Any]]) -> Iterator[Any]:
        group = self.select.args.get("group")
        if group and group.args.get("all"):
            yield from (item for _, item in items if not item.find(exp.AggFunc, exp.Anonymous, exp.Window))
        by_alias = {name: item for name, item in items if not self._aggregates(item)}
        for key in group.expressions if group else ():
            if key.is_int and key.to_py() <= len(items):
                yield items[key.to_py() - 1][1]
            elif type(key) is exp.Column and not key.table:
                yield by_alias.get(comparable_name(key.name), key)
            # With subtotals, the rows of a group need not agree in these.
            elif not isinstance(key, exp.Rollup | exp.Cube | exp.GroupingSets):
                yield key

    def _grouped(self, items: Sequence[tuple[str, Any]]) -> dict[str, Column]:
        texts = [self._in_scope(key) for key in self._group_keys(items)]
        by = [Writes(f"_key_{index}", sql=text) for index, text in enumerate(texts)]
        columns = []
        for name, item in items:
            if (text := self._in_scope(item)) in texts:
                columns.append((name, self._written(name, item)))
            else:
                rows = self.tracer.apply(self.scope, Groups(by, [Writes(name, sql=text)]), self.site)
                columns.append((name, self._with_further_reads(rows.columns[name], item)))
        return _by_name(columns)

    def _result(self, columns: dict[str, Column], applied: Applied, grouped: bool) -> Rows:
        sides = list(self.sides.values())
        marked = next((side for side in sides if side.split), None)
        keeps_split = marked and columns.keys() & {SPLIT, FOLD}
        labelled = marked or next((side for side in sides if side.target), NO_ROWS)
        history = (*(marked or self.scope).history, applied)
        if marked and not keeps_split and grouped:
            history = (*history[:-1], replace(applied, drops_split=True))
        elif marked and not keeps_split:
            # A later split would make test rows of some that the earlier steps have learned from.
            history = tuple(replace(earlier, before_split=True) for earlier in history)
        return Rows(
            {name: column for name, column in columns.items() if name != TRAINS},
            sources_of([marked or self.scope]),
            self.scope.filters,
            self.scope.where,
            labelled.target,
            columns.get(labelled.target or "") or (None if grouped else labelled.label),
            marked.split if marked and keeps_split else None,
            history,
            self._as_totals() if grouped and not self.select.args.get("group") else None,
        )

    def _as_totals(self) -> Subquery:
        filters = bool(self.scope.filters or self.select.find(exp.Where))
        return Subquery(f"({_text(self.select)})", (), aggregates=True, where=(), filters=filters)

    def _with_windows(self, node: Any) -> Any:
        """A copy in which each window of the WINDOW clause is written out."""
        named = {window.name.lower(): window for window in self.select.args.get("windows") or ()}
        node = node.copy()
        for window in node.find_all(exp.Window):
            base = window
            for _ in named:
                if (base := named.get(base.alias.lower())) is None:
                    break
                for part in ("partition_by", "order", "spec"):
                    window.set(part, window.args.get(part) or base.copy().args.get(part))
            window.set("alias", None)
        return node

    def _in_scope(self, node: Any) -> str:
        """The expression as text, with each column under the name that `scope` has for it."""

        def renamed(part: Any) -> Any:
            if not isinstance(part, exp.Column) or part.is_star:
                return part
            first, *rest = (identifier.name for identifier in part.parts)
            if not rest or first.lower() not in self.sides or tables_in_reach(part, None) is None:
                return part
            key = f"{first.lower()}.{self.tracer.name(rest[0])}"
            # In a subquery, the bare name would mean the subquery's own column.
            qualified = (len(self.sides) > 1 or part.parent_select) and key in self.scope.columns
            return exp.column(key if qualified else rest[0], quoted=True)

        return _text(self._with_windows(node).transform(renamed))


def _is_known(rows: Rows) -> bool:
    """Whether its columns are known, and in order. Those of a source are not."""
    return bool(rows.columns) and not any(c.assumed for c in rows.columns.values())


def _is_windowed(call: Any) -> bool:
    while isinstance(call.parent, exp.Filter | exp.IgnoreNulls | exp.RespectNulls):
        call = call.parent
    return isinstance(call.parent, exp.Window) and call.arg_key == "this"


def _by_name(columns: Iterable[tuple[str, Column]]) -> dict[str, Column]:
    """A name that repeats is numbered, as DuckDB does."""
    found: dict[str, Column] = {}
    for name, column in columns:
        free, number = name, 0
        while free in found:
            number += 1
            free = f"{free}*" if name.endswith("*") else f"{name}_{number}"
        found[free] = column
    return found


def _text(node: Any) -> str:
    return node.sql("duckdb", comments=False, unsupported_level=ErrorLevel.IGNORE)
