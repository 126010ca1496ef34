"""Columns, what each of them reads, and how the effects of steps change that."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal, NamedTuple

from prepline import user_sql
from prepline.names import ENTITY, FOLD, SPLIT, TRAINS, comparable_name
from prepline.spec.conditions import Condition, conditions
from prepline.spec.filling import Place
from prepline.spec.graph import Graph
from prepline.spec.sql_lineage import Subquery, Use, Window, trace
from prepline.steps import effects
from prepline.steps.effects import Effect
from prepline.steps.scope import is_pattern


@dataclass(frozen=True, eq=False)
class OtherRows:
    """The rows that a window, an aggregate, a subquery or a join reads in place of the current one."""

    text: str
    place: Place
    same: frozenset[object] = frozenset()
    """The origins of the columns in which these rows agree with the current one."""
    earlier_in: frozenset[object] = frozenset()
    """The origins of the column by which they sort before it."""
    window: Window | None = None


@dataclass(frozen=True)
class Read:
    column: "Column"
    kind: Literal["copy", "value", "context", "ambiguous", "selection"] = "value"
    """`context` shapes a learned step's result, or is a column that SQL may or may not mean. An `ambiguous`
    one is selected by a subquery whose source may lack the name. `selection` decides which rows there are."""
    rows: OtherRows | None = None
    where: tuple[Condition, ...] = ()
    """What is known about the rows that are read."""

    @property
    def is_certain(self) -> bool:
        return self.kind not in ("context", "ambiguous")


@dataclass(frozen=True, eq=False)
class Column:
    """A column as one step left it. Without `reads`, it is a source's or a constant."""

    name: str
    reads: tuple[Read, ...] = ()
    place: Place = ()
    assumed: bool = False
    """No step names it, so it may not exist."""

    @cached_property
    def origins(self) -> frozenset[object]:
        """The first columns that had these very values."""
        copied = [read.column.origins for read in self.reads if read.kind == "copy"]
        return frozenset[object]().union(*copied) or frozenset([self])


@dataclass(frozen=True)
class SplitRule:
    """A split, as the tables that have or inherit it know it."""

    table: str
    group: Sequence[str]
    test: tuple[Condition, ...]
    """What every test row meets."""
    by_condition: bool
    bounds: tuple[Condition, ...] = ()
    """For a split by time, the conditions in `test_where` that hold from some time on."""
    tests_whole_groups: bool = False
    """Whether a row from before the bound may be a test row, because another row of its group is."""


@dataclass(frozen=True)
class Applied:
    """A step or a query in the history of a table's rows."""

    place: Place
    title: str
    learns_from_rows: bool
    """If so, it belongs after the split."""
    before_split: bool
    windows: tuple[Window, ...]
    subqueries: tuple[tuple[Subquery, frozenset[str]], ...]
    """Each with the sources that it reads, directly or not."""
    drops_split: bool = False


@dataclass(frozen=True)
class Rows:
    """A source, or a table after some of its steps."""

    columns: Mapping[str, Column]
    sources: frozenset[str]
    filters: tuple[Column, ...] = ()
    where: tuple[Condition, ...] = ()
    target: str | None = None
    label: Column | None = None
    """The target's last version, also if it was dropped since."""
    split: SplitRule | None = None
    history: tuple[Applied, ...] = ()
    totals: Subquery | None = None
    """The query, if it aggregates all that it reads into one row."""


NO_ROWS = Rows({}, frozenset())
InputColumns = Mapping[str, Sequence[str]]
"""The columns of the inputs that a table's subqueries read, by the name or path that its SQL has for each."""


class Site(NamedTuple):
    """Where an effect stands."""

    place: Place
    rows_of: Callable[[str], Rows]
    """What the name of a source or table means there."""
    key: Sequence[str] = ()
    input_columns: InputColumns = {}


class Tracer:
    """One pass over a pipeline. Each source is assumed to have all the given `names`."""

    def __init__(self, graph: Graph, names: Iterable[str], known: Mapping[str, Sequence[str]]) -> None:
        self._graph, self.names = graph, set(names)
        """With those that were read in this pass."""
        self.columns: list[Column] = []
        self.equal: list[tuple[str, str]] = []
        """Pairs of names that renames, joins and `align` tie together."""
        # Sources that name the same file or database table have the same rows.
        alike: dict[object, Rows] = {}
        for source in graph.sources.values():
            if source.location not in alike:
                found = map(comparable_name, known.get(source.name) or sorted(self.names))
                columns = {
                    n: self.column(n, place=source.place, assumed=source.name not in known) for n in found
                }
                alike[source.location] = Rows(columns, frozenset([source.name]))
        self.sources = {name: alike[source.location] for name, source in graph.sources.items()}

    def applied(
        self, rows: Rows, texts: Iterable[str], site: Site, title: str, learns: bool = False
    ) -> Applied:
        """For a step or a query that starts from these rows, and has these SQL expressions."""
        traced = list(map(trace, texts))
        subqueries = (query for each in traced for query in each.subqueries)
        return Applied(
            site.place,
            title,
            learns,
            before_split=rows.split is None,
            windows=tuple(window for each in traced for window in each.windows),
            subqueries=tuple((query, sources_of(self.queried(query.inputs, site))) for query in subqueries),
        )

    def equate(self, pairs: Iterable[tuple[Column, Column]]) -> None:
        self.equal += [(first.name, second.name) for first, second in pairs]

    def stacked(self, parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        columns = {}
        for name in dict.fromkeys(name for part in parts for name in part.columns):
            reads = [Read(p.columns[name], "copy", where=p.where) for p in parts if name in p.columns]
            columns[name] = self.column(name, reads, assumed=all(read.column.assumed for read in reads))
        splits = [part.split for part in parts if part.split]
        stacked = Rows(
            columns,
            sources_of(parts),
            filters=tuple(column for part in parts for column in part.filters),
            target=next((part.target for part in parts if part.target), None),
            history=tuple(applied for part in parts for applied in part.history),
        )
        if len({split.table for split in splits}) > 1:
            # Of rows from several splits, only `_split` tells which are test rows.
            splits = [replace(splits[0], test=self.is_test(stacked), bounds=())]
        return with_label(replace(stacked, split=next(iter(splits), None)))

    def is_test(self, rows: Rows) -> tuple[Condition, ...]:
        return self.conditions(rows, [user_sql.parse(f"{SPLIT} = 'test' AND NOT {TRAINS}")])

    def apply(self, rows: Rows, effect: Effect, site: Site) -> Rows:
        match effect:
            case effects.Writes():
                column = self.written(rows, effect, site)
                return replace(rows, columns={**rows.columns, column.name: column})
            case effects.Rewrites():
                return replace(rows, columns={**rows.columns, **self._rewritten(rows, effect, site.place)})
            case effects.Renames():
                return self._renamed(rows, effect.names)
            case effects.Equates():
                self.equal.append((self.name(effect.first), self.name(effect.second)))
                return rows
            case effects.Keeps():
                kept = {column.name for column in self._select(rows, effect.columns)}
                spared = {rows.target, ENTITY, SPLIT, FOLD, TRAINS, *map(self.name, site.key)}
                return replace(rows, columns={n: c for n, c in rows.columns.items() if n in kept | spared})
            case effects.Drops():
                certain = [self.name(name) for name in effect.columns if name not in ("numeric", "text")]
                left = {n: c for n, c in rows.columns.items() if not any(fnmatchcase(n, d) for d in certain)}
                return replace(rows, columns=left)
            case effects.Filters():
                uses = [use for use in trace(effect.sql).uses if not use.only_null_test]
                decision = Column("", tuple(self._reads(rows, uses, site)), site.place)
                known = self.conditions(rows, [user_sql.parse(effect.sql)])
                return replace(rows, filters=(*rows.filters, decision), where=(*rows.where, *known))
            case effects.Groups():
                return self._grouped(rows, effect, site)
            case effects.Joins():
                return self._joined(rows, effect, site.rows_of(effect.table), site.place)

    def written(self, rows: Rows, effect: effects.Writes, site: Site) -> Column:
        reads = [
            Read(column, "context" if _spares_target(rows, selector) else "value")
            for selector in effect.reads
            for column in self._select(rows, [selector])
        ]
        if effect.sql and (traced := trace(effect.sql)).copy_of:
            reads += [Read(column, "copy") for column in self.find(rows, traced.copy_of)]
        elif effect.sql:
            reads += self._reads(rows, traced.uses, site)
            for window in traced.windows:
                reads += selection(rows, self._window(rows, window, site.place), rows.where)
            for query in traced.subqueries:
                for other in self.queried(query.inputs, site):
                    where = (*other.where, *self.conditions(other, query.where))
                    reads += selection(other, OtherRows(query.text, site.place), where)
        return self.column(self.name(effect.column), reads, site.place)

    def _reads(self, rows: Rows, uses: Iterable[Use], site: Site) -> Iterator[Read]:
        for use in uses:
            own, where = self._used(rows, use), self.conditions(rows, use.where)
            if isinstance(use.over, Subquery):
                for other in self.queried(use.over.inputs, site):
                    where = (*other.where, *self.conditions(other, use.over.where))
                    across = OtherRows(use.over.text, site.place)
                    yield from (Read(column, "value", across, where) for column in self._used(other, use))
                inner = self.find_in(use.outer.tables, use.outer.name, site) if use.outer else []
                if use.outer and not inner:
                    yield from self._reads(rows, [use.outer.use], site)
                else:
                    may_be_outer = use.outer and use.outer.is_selected and all(c.assumed for c in inner)
                    yield from (Read(column, "ambiguous" if may_be_outer else "context") for column in own)
            elif use.over:
                across = self._window(rows, use.over, site.place)
                if not use.in_frame:
                    across, where = replace(across, earlier_in=frozenset()), ()
                where += tuple(c for c in self.conditions(rows, use.around) if c.origins & across.same)
                yield from (Read(column, "value", across, (*rows.where, *where)) for column in own)
            else:
                yield from (Read(column, where=where) for column in own)

    def _window(self, rows: Rows, window: Window, place: Place) -> OtherRows:
        order = trace(window.order.sql("duckdb")).copy_of if window.order else None
        earlier = [order] if order and window.looks_back and window.skips_own_row else []
        same = self.origins(rows, *window.partition_columns)
        return OtherRows(window.text, place, same, self.origins(rows, *earlier), window)

    def find_in(self, inputs: Iterable[user_sql.Input], spelling: str, site: Site) -> list[Column]:
        """A file is assumed to have the column, until a run shows its columns."""
        name, found = self.name(spelling), []
        for read in inputs:
            if read.kind != "file":
                found += [
                    column for rows in self.queried([read], site) for column in self.find(rows, spelling)
                ]
            elif name in map(comparable_name, site.input_columns.get(read.name, [name])):
                found.append(Column(name, assumed=True))
        return found

    def narrowed(self, rows: Rows, present: Sequence[str] | None) -> Rows:
        """With only the columns that are `present`, if those are known."""
        if present is None:
            return rows
        columns, globs = {}, {n: c for n, c in rows.columns.items() if n.endswith("*")}
        for name in map(comparable_name, present):
            found = [column for glob, column in globs.items() if fnmatchcase(name, glob)]
            exact = rows.columns.get(name)
            if exact and not (found and exact.assumed):
                columns[name] = exact
            elif found:
                reads = [Read(column, "copy") for column in filter(None, [exact, *found])]
                columns[name] = self.column(name, reads, found[0].place)
        return replace(rows, columns=columns)

    def queried(self, inputs: Iterable[user_sql.Input], site: Site) -> Iterator[Rows]:
        for read in inputs:
            if read.kind == "table":
                yield site.rows_of(read.name)
            else:
                present = site.input_columns.get(read.name)
                yield from (self.narrowed(self.sources[s], present) for s in self._graph.sources_in(read))

    def _rewritten(self, rows: Rows, effect: effects.Rewrites, place: Place) -> dict[str, Column]:
        # Only after a split can a step keep test rows' labels out of what it learns.
        everywhere = OtherRows(", ".join(effect.using), place)
        context = [
            Read(column, "context")
            if rows.split or _spares_target(rows, selector)
            else Read(column, "value", everywhere, rows.where)
            for selector in effect.using
            for column in self._select(rows, [selector])
        ]
        written = {}
        for selector in effect.columns:
            for column in self._select(rows, [selector]):
                stem = column.name if is_pattern(selector) else self.name(selector)
                reads = [Read(column, "copy" if effect.keeps_values else "value"), *context]
                for ending in effect.endings:
                    name = stem if stem.endswith("*") else comparable_name(stem + ending)
                    written[name] = self.column(name, reads, place, assumed=column.assumed)
        return written

    def _renamed(self, rows: Rows, spellings: Mapping[str, str]) -> Rows:
        names = {self.name(old): self.name(new) for old, new in spellings.items()}
        # prepline's own columns are copied, since later stages need them.
        columns = {n: c for n, c in rows.columns.items() if n not in names or n in (SPLIT, FOLD)}
        for old, new in names.items():
            self.equal.append((old, new))
            columns[new] = self.column(new, [Read(column, "copy") for column in self.find(rows, old)])
        return replace(rows, columns=columns, target=rows.target and names.get(rows.target, rows.target))

    def _grouped(self, rows: Rows, effect: effects.Groups, site: Site) -> Rows:
        keys = [
            column
            for key in effect.by
            for column in (
                self._select(rows, [key]) if isinstance(key, str) else [self.written(rows, key, site)]
            )
        ]
        certain = [key for key in effect.by if isinstance(key, str) and not is_pattern(key)]
        same = self.origins(rows, *certain).union(*(key.origins for key in keys if key.place == site.place))
        columns = {key.name: key for key in keys}
        for measure in effect.measures:
            value, across = (
                self.written(rows, measure, site),
                OtherRows(measure.sql or "", site.place, same),
            )
            reads = [
                replace(read, rows=read.rows or across, where=(*rows.where, *read.where))
                for read in value.reads
            ]
            reads += selection(rows, across, rows.where)
            reads += [Read(key, "selection", across, rows.where) for key in keys if key.name != rows.target]
            columns[value.name] = self.column(value.name, reads, site.place)
        split = rows.split if columns.keys() & {SPLIT, FOLD} else None
        return replace(rows, columns=columns, label=None, split=split)

    def _joined(self, rows: Rows, effect: effects.Joins, other: Rows, place: Place) -> Rows:
        keys = [(self.name(here), self.name(there)) for here, there in effect.keys.items()]
        self.equal += keys
        same = frozenset[object]().union(*(self.origins(rows, a) & self.origins(other, b) for a, b in keys))
        across = OtherRows(f"join {effect.table}", place, same)
        compared = [*keys, *effect.times]
        matching = [
            *selection(other, across, other.where),
            *(Read(c, "selection", across, other.where) for _, b in compared for c in self.find(other, b)),
            *(Read(c, "selection") for a, _ in compared for c in self.find(rows, a)),
        ]
        if effect.prefix:
            stem = comparable_name(f"{effect.prefix}*")[:-1]
            self.names |= {n.removeprefix(stem) for n in self.names if n.startswith(stem) and n != stem}
        columns = dict(rows.columns)
        for selector in effect.columns:
            for column in self._select(other, [selector]):
                if is_pattern(selector) and (column.name[:1] == "_" or column.name in dict(keys).values()):
                    continue
                name = comparable_name(effect.prefix + column.name)
                assumed, here = column.assumed and is_pattern(selector), rows.columns.get(name)
                reads = [Read(column, "copy", across, other.where), *matching]
                # Only one side can have the name, or else the join fails.
                if assumed and here and not here.assumed:
                    continue
                if assumed and here:
                    reads = [Read(here, "copy"), *reads]
                self.equal += [(column.name, name)] if effect.prefix else []
                columns[name] = self.column(name, reads, place, assumed=assumed)
        decisions = [Column("", tuple(matching), place)] if effect.filters else []
        return replace(rows, columns=columns, filters=(*rows.filters, *decisions))

    def column(
        self, name: str, reads: Iterable[Read] = (), place: Place = (), *, assumed: bool = False
    ) -> Column:
        self.columns.append(column := Column(name, tuple(reads), place, assumed))
        return column

    def name(self, spelling: str) -> str:
        name = comparable_name(spelling)
        if not name.endswith("*"):
            self.names.add(name)
        return name

    def find(self, rows: Rows, spelling: str) -> list[Column]:
        """The columns that a name may mean: itself, or one of those that a step names after the data."""
        if "." in spelling and spelling in rows.columns:
            # In a query, a column also stands under the alias of its table.
            return [rows.columns[spelling]]
        name = self.name(spelling)
        exact = [rows.columns[name]] if name in rows.columns else []
        if exact and not exact[0].assumed:
            return exact
        return exact + [c for n, c in rows.columns.items() if n.endswith("*") and fnmatchcase(name, n)]

    def _select(self, rows: Rows, selectors: Iterable[str]) -> Iterator[Column]:
        for selector in selectors:
            if selector != "*":
                # A header such as `Paid?` or `text` looks like a pattern.
                yield from self.find(rows, selector)
            if is_pattern(selector):
                glob = "*" if selector in ("numeric", "text") else selector.lower()
                yield from (
                    c for n, c in rows.columns.items() if fnmatchcase(n, glob) or fnmatchcase(glob, n)
                )

    def _used(self, rows: Rows, use: Use) -> list[Column]:
        return list(rows.columns.values()) if use.column is None else self.find(rows, use.column)

    def origins(self, rows: Rows, *names: str) -> frozenset[object]:
        return frozenset[object]().union(*(c.origins for name in names for c in self.find(rows, name)))

    def conditions(self, rows: Rows, trees: Iterable[object]) -> tuple[Condition, ...]:
        return conditions(trees, lambda name: self.origins(rows, name))


def _spares_target(rows: Rows, selector: str) -> bool:
    """A glob, `numeric` and `text` select only features, if the table knows its target."""
    return rows.target is not None and is_pattern(selector)


def with_label(rows: Rows) -> Rows:
    return replace(rows, label=rows.columns.get(rows.target or "", rows.label))


def selection(rows: Rows, across: OtherRows, where: tuple[Condition, ...]) -> list[Read]:
    """A count over other rows depends on whatever decided that they are there."""
    return [Read(decision, "selection", across, where) for decision in rows.filters]


def sources_of(parts: Iterable[Rows]) -> frozenset[str]:
    return frozenset[str]().union(*(part.sources for part in parts))
