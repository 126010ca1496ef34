"""A pipeline together with its release."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from prepline.engines import Relation
from prepline.errors import at
from prepline.execution import LearnedStep, Plan
from prepline.execution.learned import load_steps, with_steps
from prepline.privacy import hiding
from prepline.redaction import redacting, redactor
from prepline.salting import require_unchanged, salting
from prepline.sources import Reading, Source, connect
from prepline.spec.pipeline import PipelineSpec
from prepline.state.context import state_address
from prepline.state.fingerprints import definition
from prepline.state.inputs import read_persons_file
from prepline.state.migration import migrated_state
from prepline.state.schemas import settled_in
from prepline.state.secrets import SALT, secrets_of, secrets_of_step
from prepline.state.tables import TableState
from prepline.steps.scope import Surroundings
from prepline.warehouse.release import Address, Release, open_release


@dataclass
class Published:
    spec: PipelineSpec
    release: Release
    warn: Callable[[str], None]
    _readings: dict[str, Reading] = field(default_factory=dict)

    def learned(self, table: str) -> dict[str, Any]:
        return self.release.learned(table)

    def steps(self, table: str) -> list[LearnedStep]:
        """With their variables filled in. These must have the values that the release was built with."""
        learned = self.learned(table)
        if self.is_as_declared(table):
            return with_steps(learned, self.spec.tables[table].steps())
        with at(f"table {table}"):
            require_unchanged(learned.get("variables", {}))
            steps = load_steps(learned)
        redactor().add(text for item in steps for text in secrets_of_step(item.step))
        return steps

    def is_as_declared(self, table: str) -> bool:
        """Whether the release's table has today's definition, with the same values of variables."""
        return table in self.spec.tables and definition(self.spec, table) == self.memory(table).definition

    def memory(self, table: str) -> TableState:
        self.learned(table)
        return migrated_state(self.release.document(f"table:{table}", "memory"), self.spec)

    def plan(self, table: str, rows: Relation, **options: Any) -> Plan:
        learned = self.learned(table)
        options["from_target"] = list(learned["from_target"])
        return Plan(
            rows, learned["key"], learned["target"], self.spec.seed, self.warn, _Lent(self, table), **options
        )

    def settled(self, source: str) -> Any:
        return settled_in(self.release, self.spec, source) if source in self.spec.sources else None

    def read(self, name: str, source: Source, *, settled: Any = None, head: int | None = None) -> Reading:
        engine, root = self.release.engine, self.spec.folder
        warn = self.warn if head is None else lambda message: None
        return connect(source, root).read(engine, name=name, warn=warn, schema=settled, head=head)

    def source(self, name: str) -> Reading:
        """One of the pipeline's sources as it is today."""
        if name not in self._readings:
            with at(f"source {name}"):
                self._readings[name] = self.read(name, self.spec.sources[name], settled=self.settled(name))
        return self._readings[name]


@contextmanager
def published(spec: PipelineSpec, warn: Callable[[str], None]) -> Iterator[Published]:
    with (
        open_release(spec.warehouse_path, spec.memory_limit) as release,
        hiding(spec.sensitive_columns()),
        salting(release.document(*SALT)),
        redacting(secrets_of(spec)) as active,
    ):
        # A file may be read in several ways, and each would say the same.
        yield Published(spec, release, cache(lambda message: warn(active.message(message))))


@dataclass
class _Lent(Surroundings):
    published: Published
    table: str

    def rows_of(self, name: str) -> Relation:
        if self.published.spec.is_table(name, self.table):
            return self.published.release.table(Address("main", name))
        return self.published.source(name).rows

    def file(self, path: str) -> Relation:
        return read_persons_file(
            path, self.published.release.engine, self.published.spec.folder, self.published.warn
        )

    def path(self, path: str) -> Path:
        return self.published.spec.folder / path

    def state(self, name: str) -> Relation | None:
        return self.published.release.find(state_address(self.table, f"step {name}"))
