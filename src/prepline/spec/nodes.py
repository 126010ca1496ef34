"""A source, table or output of the pipeline: what it reads, and what makes it stale."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from secrets import token_hex
from typing import Any

from prepline import user_sql
from prepline.plain import fingerprint
from prepline.spec.filling import Line, Place
from prepline.spec.gate import Check, Reference
from prepline.spec.table import published_beside
from prepline.steps.base import Step
from prepline.steps.effects import sql_of
from prepline.user_sql import Input, InvalidQuery


@dataclass(frozen=True, kw_only=True, eq=False)
class Node:
    """A source, table, cube, sample or summary."""

    kind: str
    name: str
    place: Place
    origins: Sequence[tuple[Place, str]] = ()
    """What its `from` names."""
    steps: Sequence[tuple[Place, str, Step]] = ()
    """Each with its place and stage."""
    checks: Sequence[tuple[Place, Check]] = ()
    sql: Sequence[tuple[Place, str]] = ()
    """Its SQL expressions outside steps and checks."""
    key: Sequence[str] = ()
    query: Any = None
    """The parsed `sql` of a table."""
    declared: Mapping[str, str] = field(default_factory=dict)
    """The kind of each of the pipeline's sources and tables, by name."""

    @property
    def owner(self) -> str:
        """As the warehouse and the reports know it, such as `table:sales`."""
        return f"{self.kind}:{self.name}"

    def reads(self) -> list[tuple[Place, str]]:
        """The sources and tables that it reads, each with the place that names it."""
        return [*self.origins, *self._tables_in(self._in_query), *self._looked_up]

    def inputs(self) -> list[str]:
        return list(dict.fromkeys(name for _, name in self.reads()))

    def inputs_of_rows(self) -> list[str]:
        """Without the sources that it only refers to, which change none of its rows."""
        late = {place for place, check, _ in self.references() if check.awaits_the_release}
        return list(dict.fromkeys(name for place, name in self.reads() if place not in late))

    def joined(self) -> list[str]:
        """The inputs that its steps and subqueries read."""
        return list(dict.fromkeys(name for _, name in self._looked_up))

    def references(self) -> list[tuple[Place, Check, Reference]]:
        return [(place, check, check.references) for place, check in self.checks if check.references]

    def queried(self) -> list[str]:
        """The inputs that its `sql` reads."""
        return list(dict.fromkeys(name for _, name in self._tables_in(self._in_query)))

    def subquery_inputs(self, *, in_query: bool = True) -> list[Input]:
        """Those whose columns decide whether a name in a subquery is the outer row's."""
        reads = [read for _, read in self._queried]
        if in_query and self.query and user_sql.has_subquery(self.query):
            reads += [read for _, read in self._in_query]
        undeclared = (step for _, _, step in self.steps if step.column_lineage() is None)
        return [*reads, *(Input("table", name) for step in undeclared for name in step.inputs())]

    def files(self) -> list[str]:
        """The files that it reads besides its inputs."""
        suites = [check.suite for _, check in self.checks if isinstance(check.suite, str)]
        queried = [read.name for _, read in self._queried if read.kind == "file"]
        return [*suites, *(path for _, _, step in self.steps for path in step.files()), *queried]

    @property
    def is_volatile(self) -> bool:
        """Whether it can come out differently although its inputs and files are the same."""
        texts = [text for _, text in self._expressions]
        texts += [text for _, _, step in self.steps for text in _undeclared_sql(step)]
        texts += [text for _, check in self.checks for text in _sql_of_expectation(check.model_dump())]
        return any(map(user_sql.is_volatile, texts))

    def fingerprint(
        self, versions: Sequence[object], folder: Path, digest: Callable[[list[Path]], str]
    ) -> str:
        """Changes whenever what it reads may have. `versions` are those of its inputs."""
        files = digest([folder / file for file in self.files()])
        suites = [folder / check.suite for _, check in self.checks if isinstance(check.suite, str)]
        volatile = self.is_volatile or any(map(_is_volatile_suite, suites))
        return fingerprint([versions, files, token_hex() if volatile else None])

    def query_fingerprint(
        self, versions: Sequence[object], folder: Path, digest: Callable[[list[Path]], str]
    ) -> str:
        """Changes whenever the result of its `sql` may have. `versions` are those of what that reads."""
        files = digest([folder / read.name for _, read in self._in_query if read.kind == "file"])
        return fingerprint([versions, files, token_hex() if user_sql.has_volatile_part(self.query) else None])

    @cached_property
    def _looked_up(self) -> list[tuple[Place, str]]:
        named = [(place, name) for place, _, step in self.steps for name in step.inputs()]
        # A reference to a table can wait for the release. A source has no version there, so it is an input.
        for place, check, reference in self.references():
            if not check.awaits_the_release or self.declared.get(reference.table) == "source":
                named.append((place, reference.table))
        return [*named, *self._tables_in(self._queried)]

    def _tables_in(self, reads: Iterable[tuple[Place, Input]]) -> list[tuple[Place, str]]:
        return [(place, spelled(read.name, self.declared)) for place, read in reads if read.kind == "table"]

    @cached_property
    def _in_query(self) -> list[tuple[Place, Input]]:
        reads = user_sql.inputs_of(self.query) if self.query else ()
        return [((*self.place, "sql", Line(read.line)), read) for read in reads]

    @cached_property
    def _expressions(self) -> list[tuple[Place, str]]:
        of_steps = [(place, text) for place, _, step in self.steps for text in sql_of(step.column_lineage())]
        return [*of_steps, *((p, check.check.where) for p, check in self.checks if check.check), *self.sql]

    @cached_property
    def _queried(self) -> list[tuple[Place, Input]]:
        trees = ((place, user_sql.parse(text)) for place, text in self._expressions)
        return [(place, read) for place, tree in trees for read in user_sql.inputs_of(tree)]


@dataclass(frozen=True, kw_only=True, eq=False)
class SourceNode(Node):
    path: str | None
    location: object
    """Equal for sources that read the same rows."""
    renames: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class TableNode(Node):
    invalid_query: InvalidQuery | None
    published: bool
    load: Any
    target: str
    splits: bool
    folds: bool
    test_where: str | None
    group: Sequence[str]
    """The columns whose rows the split keeps together."""

    def beside(self) -> list[str]:
        return published_beside((step for _, _, step in self.steps), self.load)

    def publishes(self) -> list[str]:
        return [self.name, *(f"{self.name}_{ending}" for ending in self.beside())]


def spelled(name: str, declared: Collection[str]) -> str:
    """SQL ignores letter case, also in the name of a table that stands beside another."""
    if name in declared:
        return name
    alike = (other for other in declared if f"{name.lower()}_".startswith(f"{other.lower()}_"))
    found = max(alike, key=len, default=None)
    return name if found is None else found + name[len(found) :].lower()


def _undeclared_sql(step: Step) -> Iterator[str]:
    """Any setting of a project's own step may be SQL."""
    if not step.is_built_in():
        yield from _texts(value for option, value in step.settings().items() if option != "columns")


def _is_volatile_suite(path: Path) -> bool:
    try:
        suite = json.loads(path.read_bytes())
    except (OSError, ValueError):
        # The gate reports a suite that cannot be read.
        return False
    return any(map(user_sql.is_volatile, _sql_of_expectation([suite])))


def as_subquery(unexpected_rows_query: str) -> str:
    return f"({unexpected_rows_query.replace('{batch}', 'batch').strip().rstrip(';')}\n)"


def _sql_of_expectation(settings: Any) -> Iterator[str]:
    for option, value in settings.items() if isinstance(settings, dict) else enumerate(settings):
        if option == "unexpected_rows_query" and isinstance(value, str):
            yield as_subquery(value)
        elif option in ("row_condition", "$PARAMETER") and isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            yield from _sql_of_expectation(value)


def _texts(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            yield from _texts(value.values() if isinstance(value, dict) else value)
