"""Column lineage: for each column of each table, the columns that it comes from, and from which rows.

It is built from the pipeline file alone. The sources' columns are not known then, so each source is assumed
to have every column that the pipeline names anywhere. That would hide a subquery's reads of the outer row,
so a run traces again with the columns that the inputs of subqueries turn out to have.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from prepline import user_sql
from prepline.names import ENTITY, FOLD, SPLIT, TRAINS, comparable_name
from prepline.spec.check_lineage import quarantine_conditions
from prepline.spec.column_lineage import (
    NO_ROWS,
    Column,
    InputColumns,
    Rows,
    Site,
    SplitRule,
    Tracer,
    with_label,
)
from prepline.spec.filling import Place
from prepline.spec.graph import Graph
from prepline.spec.nodes import Node, TableNode, spelled
from prepline.spec.query_lineage import trace_query
from prepline.spec.table import GATES
from prepline.steps.base import Step
from prepline.steps.effects import Effect, Filters


@dataclass
class Lineage:
    graph: Graph
    names: Iterable[str] = ()
    """Columns of interest besides those that the steps name."""
    observed: Mapping[Place, Sequence[Effect]] = field(default_factory=dict)
    """The effects of the steps that show them only by running."""
    known: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The columns of those sources whose columns are known."""
    input_columns: Mapping[str, InputColumns] = field(default_factory=dict)
    """By table, as a run has found them."""

    def __post_init__(self) -> None:
        names = {comparable_name(name) for name in self.names if not name.endswith("*")}
        self.tables: dict[str, Rows] = {}
        self.as_read: dict[str, Rows] = {}
        """Each table's rows before its first step."""
        self._tracer = Tracer(self.graph, names, self.known)
        if not (names or any(node.splits for node in self.graph.tables.values())):
            # Nothing is sensitive and nothing can leak, and a wide table would take long to trace.
            return
        self._build()
        # Building finds the names that the steps read, and the next pass gives them to the sources.
        while names != self._tracer.names:
            names = self._tracer.names
            self._tracer = Tracer(self.graph, names, self.known)
            self._build()

    @property
    def columns(self) -> Sequence[Column]:
        return self._tracer.columns

    @property
    def equal(self) -> Sequence[tuple[str, str]]:
        return self._tracer.equal

    def rows_of(self, name: str, reader: Node) -> Rows:
        maker = self.graph.maker(name, reader.name if reader.kind == "table" else None)
        return (self.tables[maker] if maker else self._tracer.sources.get(name)) or NO_ROWS

    def _build(self) -> None:
        for name in self.graph.order():
            self.tables[name] = self._table(self.graph.tables[name])
        for node in self.graph.outputs.values():
            rows = self._first_rows(node)
            for place, _, step in node.steps:
                rows = self._step(rows, self._site(node, place), step)

    def _site(self, node: Node, place: Place) -> Site:
        found = self.input_columns.get(node.name, {}) if node.kind == "table" else {}

        def rows_of(name: str) -> Rows:
            return self._tracer.narrowed(self.rows_of(spelled(name, node.declared), node), found.get(name))

        return Site(place, rows_of, node.key, found)

    def _first_rows(self, node: Node) -> Rows:
        if node.query:
            return trace_query(node.query, self._tracer, self._site(node, (*node.place, "sql")))
        return self._tracer.stacked([self.rows_of(name, node) for _, name in node.origins])

    def _table(self, node: TableNode) -> Rows:
        rows = self._first_rows(node)
        if node.target:
            rows = with_label(replace(rows, target=self._tracer.name(node.target), label=None))
        self.as_read[node.name] = rows
        for stage in GATES:
            for place, _, step in (item for item in node.steps if item[1] == stage):
                rows = self._step(rows, self._site(node, place), step)
            for place, check in (item for item in node.checks if item[0][-2] == stage):
                for condition in quarantine_conditions(check, self.graph.folder):
                    rows = self._tracer.apply(rows, Filters(condition), self._site(node, place))
            if stage == "integrate" and node.splits:
                rows = self._split(rows, node)
        return rows

    def _split(self, rows: Rows, node: TableNode) -> Rows:
        marks = [FOLD] if node.folds else [SPLIT, TRAINS]
        rows = replace(rows, columns={**rows.columns, **{mark: self._tracer.column(mark) for mark in marks}})
        declared = self._tracer.conditions(rows, [user_sql.parse(node.test_where)] if node.test_where else [])
        has_entities = ENTITY in rows.columns and not rows.columns[ENTITY].assumed
        grouped = has_entities if node.group == [ENTITY] else bool(node.group)
        in_group = self._tracer.origins(rows, *node.group) if grouped else None
        test = [condition for condition in declared if in_group is None or condition.origins & in_group]
        test += () if node.folds else self._tracer.is_test(rows)
        bounds = tuple(condition for condition in declared if condition.is_lower_bound)
        return replace(
            rows, split=SplitRule(node.name, node.group, tuple(test), bool(node.test_where), bounds, grouped)
        )

    def _step(self, rows: Rows, site: Site, step: Step) -> Rows:
        # The windows of a step that only shows them by running get a warning then, and no refusal.
        learns = step.learns and not step.learns_before_split
        applied = self._tracer.applied(rows, step.expressions(), site, f"step {step.step_name()}", learns)
        for effect in self.observed.get(site.place, step.column_lineage()) or ():
            rows = with_label(self._tracer.apply(rows, effect, site))
        applied = replace(applied, drops_split=not applied.before_split and rows.split is None)
        return replace(rows, history=(*rows.history, applied))
