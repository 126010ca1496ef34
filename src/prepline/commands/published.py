"""A pipeline together with its release."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from prepline.engines import Relation
from prepline.errors import at
from prepline.execution import Dataset, Executor, LearnedStep, Mode
from prepline.execution.learned import load_steps, with_steps
from prepline.privacy import hiding
from prepline.redaction import redacting, redactor
from prepline.salting import require_unchanged, salting
from prepline.sources import Reading, Source, connect
from prepline.spec.pipeline import PipelineSpec
from prepline.spec.run_lineage import RunLineage
from prepline.state.catalog import PipelineCatalog
from prepline.state.fingerprints import definition
from prepline.state.migration import migrated_state
from prepline.state.schemas import stored_schema
from prepline.state.secrets import SALT, secrets_of, secrets_of_step
from prepline.state.tables import TableState
from prepline.warehouse.release import Release, open_release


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
        return table in self.spec.tables and definition(self.spec, table) == self.state(table).definition

    def state(self, table: str) -> TableState:
        self.learned(table)
        return migrated_state(self.release.document(f"table:{table}", "memory"), self.spec)

    def dataset(self, table: str, rows: Relation) -> Dataset:
        """The rows, ready for the table's first step."""
        learned = self.learned(table)
        return Dataset.of(rows, learned["key"], learned["target"], learned["from_target"])

    def catalog(self, table: str) -> PipelineCatalog:
        return PipelineCatalog(
            self.spec,
            self.release.engine,
            source=lambda name: self.source(name).rows,
            table=self.release.table,
            earlier=self.release.find,
            reader=table,
            warn=self.warn,
        )

    def executor(self, table: str, mode: Mode) -> Executor:
        return Executor(mode, self.catalog(table), self.spec.seed, self.warn)

    def schema(self, source: str) -> Any:
        return stored_schema(self.release, self.spec, source) if source in self.spec.sources else None

    def read(self, name: str, source: Source, *, schema: Any = None, head: int | None = None) -> Reading:
        engine, root = self.release.engine, self.spec.folder
        warn = self.warn if head is None else lambda message: None
        return connect(source, root).read(engine, name=name, warn=warn, schema=schema, head=head)

    def source(self, name: str) -> Reading:
        """One of the pipeline's sources as it is today."""
        if name not in self._readings:
            with at(f"source {name}"):
                self._readings[name] = self.read(name, self.spec.sources[name], schema=self.schema(name))
        return self._readings[name]


@contextmanager
def published(spec: PipelineSpec, warn: Callable[[str], None]) -> Iterator[Published]:
    with (
        open_release(spec.warehouse_path, spec.memory_limit) as release,
        hiding(_sensitive_in(release, spec)),
        salting(release.document(*SALT)),
        redacting(secrets_of(spec)) as active,
    ):
        # A file may be read in several ways, and each would say the same.
        yield Published(spec, release, cache(lambda message: warn(active.message(message))))


def _sensitive_in(release: Release, spec: PipelineSpec) -> list[str]:
    """The run recorded the columns that only the data showed to be sensitive."""
    states = (release.document(f"table:{name}", "memory") or {} for name in spec.tables)
    return [
        *RunLineage(spec).sensitive,
        *(column for state in states for column in state.get("sensitive", ())),
    ]
