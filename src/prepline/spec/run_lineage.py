"""Which columns are sensitive, and which steps leak, as a run learns what undeclared steps read and write."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from prepline import privacy
from prepline.errors import DataError
from prepline.names import OWN, comparable_name
from prepline.privacy import EVERY_COLUMN, matches
from prepline.spec.column_lineage import InputColumns
from prepline.spec.filling import Place
from prepline.spec.leaks import TimeOrder, find_leaks
from prepline.spec.lineage import Lineage
from prepline.spec.pipeline import PipelineSpec
from prepline.steps.base import Step
from prepline.steps.effects import Effect


class RunLineage:
    """Until `align` or a step that declares nothing has run, any column that may reach it could turn out to be
    sensitive. So the tables that share a source with its table show no values until then."""

    def __init__(self, spec: PipelineSpec) -> None:
        self._graph = spec.dag
        self._listed = set(spec.listed_as_sensitive())
        self._found: set[str] = set()
        self._observed: dict[Place, Sequence[Effect]] = {}
        self._input_columns: dict[str, InputColumns] = {}
        self._pending = {
            place
            for node in self._graph.tables.values()
            for place, _, step in node.steps
            if step.column_lineage() is None
        }
        self._table: str | None = None
        self._analyse()
        self.declared_sensitive = sorted(self.sensitive)
        """As far as the pipeline file tells."""

    @contextmanager
    def hiding(self, table: str | None = None) -> Iterator[None]:
        """Hides the sensitive values while the table is worked on."""
        self._table = table
        with privacy.following(self):
            yield

    def hidden(self) -> frozenset[str]:
        return self.sensitive | {privacy.EVERY_COLUMN} if self._table in self._in_doubt else self.sensitive

    def before_any_step(self) -> frozenset[str]:
        """What to hide from a caller that runs the steps, but does not report them here."""
        return self.sensitive | {privacy.EVERY_COLUMN} if self._in_doubt else self.sensitive

    def add_sensitive(self, columns: Iterable[str]) -> None:
        """Columns that were found to be sensitive in the data, by this run or by an earlier one."""
        if new := set(map(comparable_name, columns)) - self.sensitive - self._found:
            self._found |= new
            self._analyse()

    def recall_fields(self, earlier: Sequence[str]) -> None:
        """Kept rows may have nested fields that no file of this run has. Of the `earlier` sensitive columns,
        those stay so that are named after one that is sensitive now, and so do the lists that hold them."""
        fields = [name for name in earlier if any(f"_{known}_" in f"_{name}_" for known in self.sensitive)]
        self.add_sensitive(
            name for name in earlier if any(f"{field}_".startswith(f"{name}_") for field in fields)
        )

    def leave_unchanged(self, table: str, sensitive: Iterable[str], inputs: InputColumns) -> None:
        """The table's steps do not run, so what they showed in an earlier run stands."""
        self._pending = {place for place in self._pending if place[1] != table}
        self._note_doubt()
        self.add_sensitive(sensitive)
        self.observe_inputs(table, inputs)

    def observe(self, table: str, step: Step, effects: Sequence[Effect]) -> None:
        self._observed |= dict.fromkeys(self._places(table, step), effects)
        self._pending -= self._observed.keys()
        self._analyse()
        if self.leaks.errors:
            raise DataError(next(iter(self.leaks.errors.values())))

    def observe_inputs(self, table: str, columns: InputColumns) -> None:
        """They show which names in the table's subqueries are the outer row's."""
        if columns and self._graph.feeds_a_split(table):
            self._input_columns[table] = columns
            self._analyse()

    def require_no_leak(self, table: str) -> None:
        """In the table, or in any that it is built from."""
        for place, message in self.leaks.errors.items():
            if place[1] in self._graph.ancestors([table]):
                raise DataError(message)

    def observe_query(self, table: str, columns: Iterable[str]) -> None:
        """Only running a query shows the names of some columns, as those of `COLUMNS(…)` or of a bare expression."""
        if self._graph.tables[table].query and (rows := self._as_read.get(table)):
            unnamed = [column.name for column in rows.columns.values() if column.name.endswith("*")]
            if not self.sensitive.isdisjoint(unnamed):
                self.add_sensitive(
                    column for column in columns if comparable_name(column) not in rows.columns
                )

    def time_orders(self, table: str, step: Step) -> list[TimeOrder]:
        places = self._places(table, step)
        return sorted(order for place in places for order in self.leaks.time_orders.get(place, ()))

    def time_orders_of_query(self, table: str) -> list[TimeOrder]:
        return sorted(self.leaks.time_orders.get(("tables", table, "sql"), ()))

    def _places(self, table: str, step: Step) -> list[Place]:
        return [place for place, _, declared in self._graph.tables[table].steps if declared is step]

    def _analyse(self) -> None:
        lineage = Lineage(self._graph, self._listed | self._found, self._observed)
        found = replace(lineage, input_columns=self._input_columns) if self._input_columns else lineage
        self.leaks, self._as_read = find_leaks(found), lineage.as_read
        self.sensitive = frozenset(sensitive_names(lineage, self._listed, self._found))
        self._note_doubt()

    def _note_doubt(self) -> None:
        graph = self._graph
        sources = {source for place in self._pending for source in graph.sources_of(str(place[1]))}
        self._in_doubt = {
            table for table in graph.tables if self._listed and graph.sources_of(table) & sources
        }


class TableLineage(NamedTuple):
    """The run's lineage, as one table's executor uses it."""

    run: RunLineage
    table: str

    def observe(self, step: Step, effects: Sequence[Effect]) -> None:
        self.run.observe(self.table, step, effects)

    def time_orders(self, step: Step) -> list[TimeOrder]:
        return self.run.time_orders(self.table, step)


def sensitive_names(lineage: Lineage, listed: Iterable[str], found: Iterable[str] = ()) -> set[str]:
    """The listed columns, those that they are made from or tied to, and all that is made from any of these.

    The `found` columns are known to hold sensitive values, but say nothing about their origins.
    """
    made_into: dict[str, set[str]] = defaultdict(set)
    made_from: dict[str, set[str]] = defaultdict(set)
    tied: dict[str, set[str]] = defaultdict(set)
    for column in lineage.columns:
        for read in column.reads if column.name not in OWN else ():
            # A column that only selects or matches rows gives none of its values to the result.
            if read.kind != "selection":
                made_into[read.column.name].add(column.name)
            if read.kind == "copy" or (read.kind in ("value", "ambiguous") and not read.rows):
                made_from[column.name].add(read.column.name)
    for first, second in (*lineage.equal, *lineage.graph.source_renames()):
        tied[first].add(second)
        tied[second].add(first)
    seeds, known = set(map(comparable_name, listed)), set(map(comparable_name, found))
    # A column that is made from a sensitive one does not make its other inputs sensitive.
    origins = _closure(seeds, made_from, tied)
    return (_closure(origins | known - {EVERY_COLUMN}, made_into, tied) | known) - (OWN - seeds)


def _closure(names: set[str], *links: Mapping[str, set[str]]) -> set[str]:
    reached = set(names)
    while (
        new := {n for link in links for name in link if matches(name, reached) for n in link[name]} - reached
    ):
        reached |= new
    return reached
