"""Column lineage: for each column of each table, the columns that it comes from, and from which rows.

It is built from the pipeline file alone. The sources' columns are not known then, so each source is assumed
to have every column that the pipeline names anywhere.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from prepline import user_sql
from prepline.names import ENTITY, FOLD, SPLIT, TRAINS, comparable_name
from prepline.spec.conditions import Condition, conditions
from prepline.spec.document import Place
from prepline.spec.graph import Graph, Node, TableNode
from prepline.spec.lineage_types import Applied, Column, OtherRows, Read, Rows, SplitRule
from prepline.spec.sql_lineage import Subquery, Use, Window, trace
from prepline.spec.table import GATES
from prepline.steps import effects
from prepline.steps.base import Step
from prepline.steps.effects import Effect
from prepline.steps.scope import is_pattern


@dataclass
class Lineage:
    graph: Graph
    names: Iterable[str] = ()
    """Columns of interest besides those that the steps name."""
    observed: Mapping[Place, Sequence[Effect]] = field(default_factory=dict)
    """The effects of the steps that show them only by running."""

    def __post_init__(self) -> None:
        self._names = {comparable_name(name) for name in self.names if not name.endswith("*")}
        self.columns: list[Column] = []
        self.equal: list[tuple[str, str]] = []
        """Pairs of names that renames, joins and `align` tie together."""
        self.tables: dict[str, Rows] = {}
        self.as_read: dict[str, Rows] = {}
        """Each table's rows before its first step."""
        if not (self._names or any(node.splits for node in self.graph.tables.values())):
            # Nothing is sensitive and nothing can leak, and a wide table would take long to trace.
            return
        assumed = None
        # Building finds the names that the steps read, and the next pass gives them to the sources.
        while assumed != self._names:
            assumed = set(self._names)
            self._build(sorted(assumed))

    def _build(self, assumed: Sequence[str]) -> None:
        self.columns, self.equal = [], []
        # Sources that name the same file or database table have the same rows.
        alike: dict[object, Rows] = {}
        for source in self.graph.sources.values():
            if source.location not in alike:
                columns = {name: self._column(name, assumed=True) for name in assumed}
                alike[source.location] = Rows(columns, frozenset([source.name]))
        self._sources = {name: alike[source.location] for name, source in self.graph.sources.items()}
        for name in self.graph.order():
            self.tables[name] = self._table(self.graph.tables[name])
        for node in self.graph.outputs.values():
            self._output(node)

    def rows_of(self, name: str, reader: Node) -> Rows:
        maker = self.graph.maker(name, reader.name if reader.kind == "table" else None)
        return (self.tables[maker] if maker else self._sources.get(name)) or Rows({}, frozenset())

    def _table(self, node: TableNode) -> Rows:
        rows = self._stacked([self.rows_of(name, node) for _, name in node.origins])
        if node.target:
            rows = _with_label(replace(rows, target=self._name(node.target), label=None))
        self.as_read[node.name] = rows
        for stage in GATES:
            for place, _, step in (item for item in node.steps if item[1] == stage):
                rows = self._step(rows, node, place, step)
            for place, check in (item for item in node.checks if item[0][-2] == stage):
                for condition in check.quarantine_conditions():
                    rows = self._apply(rows, effects.Filters(condition), node, place)
            if stage == "integrate" and node.splits:
                rows = self._split(rows, node)
        return rows

    def _output(self, node: Node) -> None:
        rows = self._stacked([self.rows_of(name, node) for _, name in node.origins])
        for place, _, step in node.steps:
            rows = self._step(rows, node, place, step)

    def _stacked(self, parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        columns = {}
        for name in dict.fromkeys(name for part in parts for name in part.columns):
            reads = [Read(p.columns[name], "copy", where=p.where) for p in parts if name in p.columns]
            columns[name] = self._column(name, reads, assumed=all(read.column.assumed for read in reads))
        splits = [part.split for part in parts if part.split]
        stacked = Rows(
            columns,
            frozenset[str]().union(*(part.sources for part in parts)),
            filters=tuple(column for part in parts for column in part.filters),
            target=next((part.target for part in parts if part.target), None),
            history=tuple(applied for part in parts for applied in part.history),
        )
        if len({split.table for split in splits}) > 1:
            # Of rows from several splits, only `_split` tells which are test rows.
            splits = [replace(splits[0], test=self._is_test(stacked), bounds=())]
        return _with_label(replace(stacked, split=next(iter(splits), None)))

    def _split(self, rows: Rows, node: TableNode) -> Rows:
        marks = [FOLD] if node.folds else [SPLIT, TRAINS]
        rows = replace(rows, columns={**rows.columns, **{mark: self._column(mark) for mark in marks}})
        declared = self._conditions(rows, [user_sql.parse(node.test_where)] if node.test_where else [])
        has_entities = ENTITY in rows.columns and not rows.columns[ENTITY].assumed
        grouped = has_entities if node.group == [ENTITY] else bool(node.group)
        in_group = self._origins(rows, *node.group) if grouped else None
        test = [condition for condition in declared if in_group is None or condition.origins & in_group]
        test += () if node.folds else self._is_test(rows)
        bounds = tuple(condition for condition in declared if condition.is_lower_bound)
        return replace(
            rows, split=SplitRule(node.name, node.group, tuple(test), bool(node.test_where), bounds, grouped)
        )

    def _is_test(self, rows: Rows) -> tuple[Condition, ...]:
        return self._conditions(rows, [user_sql.parse(f"{SPLIT} = 'test' AND NOT {TRAINS}")])

    def _step(self, rows: Rows, node: Node, place: Place, step: Step) -> Rows:
        declared, split = self.observed.get(place, step.column_lineage()) or (), rows.split
        for effect in declared:
            rows = _with_label(self._apply(rows, effect, node, place))
        # The windows of a step that only shows them by running get a warning then, and no refusal.
        traced = [trace(text) for text in step.expressions()]
        applied = Applied(
            place,
            step,
            before_split=split is None,
            windows=tuple(window for each in traced for window in each.windows),
            subqueries=tuple(
                (query, frozenset[str]().union(*(read.sources for read in self._queried(query, node))))
                for each in traced
                for query in each.subqueries
            ),
            drops_split=split is not None and rows.split is None,
        )
        return replace(rows, history=(*rows.history, applied))

    def _apply(self, rows: Rows, effect: Effect, node: Node, place: Place) -> Rows:
        match effect:
            case effects.Writes():
                column = self._written(rows, effect, node, place)
                return replace(rows, columns={**rows.columns, column.name: column})
            case effects.Rewrites():
                return replace(rows, columns={**rows.columns, **self._rewritten(rows, effect, place)})
            case effects.Renames():
                return self._renamed(rows, effect.names)
            case effects.Equates():
                self.equal.append((self._name(effect.first), self._name(effect.second)))
                return rows
            case effects.Keeps():
                kept = {column.name for column in self._select(rows, effect.columns)}
                spared = {rows.target, ENTITY, SPLIT, FOLD, TRAINS, *map(self._name, node.key)}
                return replace(rows, columns={n: c for n, c in rows.columns.items() if n in kept | spared})
            case effects.Drops():
                certain = [self._name(name) for name in effect.columns if name not in ("numeric", "text")]
                left = {n: c for n, c in rows.columns.items() if not any(fnmatchcase(n, d) for d in certain)}
                return replace(rows, columns=left)
            case effects.Filters():
                uses = [use for use in trace(effect.sql).uses if not use.only_null_test]
                decision = Column("", tuple(self._reads(rows, uses, node, place)), place)
                known = self._conditions(rows, [user_sql.parse(effect.sql)])
                return replace(rows, filters=(*rows.filters, decision), where=(*rows.where, *known))
            case effects.Groups():
                return self._grouped(rows, effect, node, place)
            case effects.Joins():
                return self._joined(rows, effect, self.rows_of(effect.table, node), place)

    def _written(self, rows: Rows, effect: effects.Writes, node: Node, place: Place) -> Column:
        reads = [
            Read(column, "context" if _spares_target(rows, selector) else "value")
            for selector in effect.reads
            for column in self._select(rows, [selector])
        ]
        if effect.sql and (traced := trace(effect.sql)).copy_of:
            reads += [Read(column, "copy") for column in self._find(rows, traced.copy_of)]
        elif effect.sql:
            reads += self._reads(rows, traced.uses, node, place)
            for window in traced.windows:
                reads += _selection(rows, self._window(rows, window, place), rows.where)
            for query in traced.subqueries:
                for other in self._queried(query, node):
                    where = (*other.where, *self._conditions(other, query.where))
                    reads += _selection(other, OtherRows(query.text, place), where)
        return self._column(self._name(effect.column), reads, place)

    def _reads(self, rows: Rows, uses: Iterable[Use], node: Node, place: Place) -> Iterator[Read]:
        for use in uses:
            own, where = self._used(rows, use), self._conditions(rows, use.where)
            if isinstance(use.over, Subquery):
                for other in self._queried(use.over, node):
                    where = (*other.where, *self._conditions(other, use.over.where))
                    across = OtherRows(use.over.text, place)
                    yield from (Read(column, "value", across, where) for column in self._used(other, use))
                # A name that the subquery's tables lack means the current row's column.
                yield from (Read(column, "context") for column in own)
            elif use.over:
                across = self._window(rows, use.over, place)
                if not use.in_frame:
                    across, where = replace(across, earlier_in=frozenset()), ()
                where += tuple(c for c in self._conditions(rows, use.around) if c.origins & across.same)
                yield from (Read(column, "value", across, (*rows.where, *where)) for column in own)
            else:
                yield from (Read(column, where=where) for column in own)

    def _window(self, rows: Rows, window: Window, place: Place) -> OtherRows:
        order = trace(window.order.sql("duckdb")).copy_of if window.order else None
        earlier = [order] if order and window.looks_back and window.skips_own_row else []
        same = self._origins(rows, *window.partition_columns)
        return OtherRows(window.text, place, same, self._origins(rows, *earlier), window)

    def _queried(self, query: Subquery, node: Node) -> Iterator[Rows]:
        for read in query.inputs:
            if read.kind == "table":
                yield self.rows_of(read.name, node)
            else:
                yield from (self._sources[source] for source in self.graph.sources_in(read))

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
                stem = column.name if is_pattern(selector) else self._name(selector)
                reads = [Read(column, "copy" if effect.keeps_values else "value"), *context]
                for ending in effect.endings:
                    name = stem if stem.endswith("*") else comparable_name(stem + ending)
                    written[name] = self._column(name, reads, place, assumed=column.assumed)
        return written

    def _renamed(self, rows: Rows, spellings: Mapping[str, str]) -> Rows:
        names = {self._name(old): self._name(new) for old, new in spellings.items()}
        # prepline's own columns are copied, since later stages need them.
        columns = {n: c for n, c in rows.columns.items() if n not in names or n in (SPLIT, FOLD)}
        for old, new in names.items():
            self.equal.append((old, new))
            columns[new] = self._column(new, [Read(column, "copy") for column in self._find(rows, old)])
        return replace(rows, columns=columns, target=rows.target and names.get(rows.target, rows.target))

    def _grouped(self, rows: Rows, effect: effects.Groups, node: Node, place: Place) -> Rows:
        keys = [
            column
            for key in effect.by
            for column in (
                self._select(rows, [key]) if isinstance(key, str) else [self._written(rows, key, node, place)]
            )
        ]
        certain = [key for key in effect.by if isinstance(key, str) and not is_pattern(key)]
        same = self._origins(rows, *certain).union(*(key.origins for key in keys if key.place == place))
        columns = {key.name: key for key in keys}
        for measure in effect.measures:
            value, across = (
                self._written(rows, measure, node, place),
                OtherRows(measure.sql or "", place, same),
            )
            reads = [
                replace(read, rows=read.rows or across, where=(*rows.where, *read.where))
                for read in value.reads
            ]
            reads += _selection(rows, across, rows.where)
            reads += [Read(key, "selection", across, rows.where) for key in keys if key.name != rows.target]
            columns[value.name] = self._column(value.name, reads, place)
        split = rows.split if columns.keys() & {SPLIT, FOLD} else None
        return replace(rows, columns=columns, label=None, split=split)

    def _joined(self, rows: Rows, effect: effects.Joins, other: Rows, place: Place) -> Rows:
        keys = [(self._name(here), self._name(there)) for here, there in effect.keys.items()]
        self.equal += keys
        same = frozenset[object]().union(*(self._origins(rows, a) & self._origins(other, b) for a, b in keys))
        across = OtherRows(f"join {effect.table}", place, same)
        matching = [
            *_selection(other, across, other.where),
            *(Read(c, "selection", across, other.where) for _, b in keys for c in self._find(other, b)),
            *(Read(c, "selection") for a, _ in keys for c in self._find(rows, a)),
        ]
        if effect.prefix:
            stem = comparable_name(f"{effect.prefix}*")[:-1]
            self._names |= {n.removeprefix(stem) for n in self._names if n.startswith(stem) and n != stem}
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
                columns[name] = self._column(name, reads, place, assumed=assumed)
        return replace(rows, columns=columns)

    def _column(
        self, name: str, reads: Iterable[Read] = (), place: Place = (), *, assumed: bool = False
    ) -> Column:
        self.columns.append(column := Column(name, tuple(reads), place, assumed))
        return column

    def _name(self, spelling: str) -> str:
        name = comparable_name(spelling)
        if not name.endswith("*"):
            self._names.add(name)
        return name

    def _find(self, rows: Rows, spelling: str) -> list[Column]:
        """The columns that a name may mean: itself, or one of those that a step names after the data."""
        name = self._name(spelling)
        exact = [rows.columns[name]] if name in rows.columns else []
        if exact and not exact[0].assumed:
            return exact
        return exact + [c for n, c in rows.columns.items() if n.endswith("*") and fnmatchcase(name, n)]

    def _select(self, rows: Rows, selectors: Iterable[str]) -> Iterator[Column]:
        for selector in selectors:
            if selector != "*":
                # A header such as `Paid?` or `text` looks like a pattern.
                yield from self._find(rows, selector)
            if is_pattern(selector):
                glob = "*" if selector in ("numeric", "text") else selector.lower()
                yield from (
                    c for n, c in rows.columns.items() if fnmatchcase(n, glob) or fnmatchcase(glob, n)
                )

    def _used(self, rows: Rows, use: Use) -> list[Column]:
        return list(rows.columns.values()) if use.column is None else self._find(rows, use.column)

    def _origins(self, rows: Rows, *names: str) -> frozenset[object]:
        return frozenset[object]().union(*(c.origins for name in names for c in self._find(rows, name)))

    def _conditions(self, rows: Rows, trees: Iterable[object]) -> tuple[Condition, ...]:
        return conditions(trees, lambda name: self._origins(rows, name))


def _spares_target(rows: Rows, selector: str) -> bool:
    """A glob, `numeric` and `text` select only features, if the table knows its target."""
    return rows.target is not None and is_pattern(selector)


def _with_label(rows: Rows) -> Rows:
    return replace(rows, label=rows.columns.get(rows.target or "", rows.label))


def _selection(rows: Rows, across: OtherRows, where: tuple[Condition, ...]) -> list[Read]:
    """A count over other rows depends on whatever decided that they are there."""
    return [Read(decision, "selection", across, where) for decision in rows.filters]
