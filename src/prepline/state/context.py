"""What the parts of one run share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, cast

from prepline.engines.duck import DuckEngine
from prepline.errors import UsageError
from prepline.execution.batch import Difference
from prepline.report import RunReport, StepReport
from prepline.spec.nodes import Node
from prepline.spec.pipeline import PipelineSpec
from prepline.spec.run_lineage import RunLineage
from prepline.warehouse.draft import Draft
from prepline.warehouse.release import OWN_SCHEMA, Address

if TYPE_CHECKING:
    from prepline.engines.spark.engine import SparkEngine


class Range(NamedTuple):
    """Of a cursor's values, with both ends. An end that is None is open."""

    first: object = None
    last: object = None

    @classmethod
    def of(cls, ends: object) -> "Range":
        if ends is None:
            return cls()
        if not (isinstance(ends, tuple | list) and len(ends) == 2):
            raise UsageError(
                f"a range in `reload` is `(first, last)`, with None for an open end, not {ends!r}."
            )
        return cls(*ends)

    @property
    def is_everything(self) -> bool:
        return self.first is None and self.last is None


@dataclass(frozen=True)
class BuiltTable:
    """A table that this run has finished with, as later tables and outputs see it."""

    version: str
    """The run that last changed it."""
    key: Sequence[str]
    target: str | None
    steps: Sequence[StepReport] = ()
    difference: Difference | None = None
    """Against `earlier_version`, if it was patched. For a table in another's `from`, with the tracking columns."""
    earlier_version: str | None = None
    from_target: Sequence[str] = ()
    """The columns that were made from its target."""
    history_difference: Difference | None = None
    patchable: bool = False


@dataclass(frozen=True)
class Context:
    spec: PipelineSpec
    draft: Draft
    report: RunReport
    lineage: RunLineage
    refit: bool = False
    dry_run: bool = False
    reload: Mapping[str, Range] = field(default_factory=dict)
    """The sources to read again, each with the range of its cursor."""
    tables: dict[str, BuiltTable] = field(default_factory=dict)
    source_columns: set[str] = field(default_factory=set)
    """Those of the sources that queries and joins have read, which no table need have."""
    columns_seen: dict[str, set[str]] = field(default_factory=dict)
    """For each table that was built, the columns that it had at any gate."""

    @property
    def engine(self) -> DuckEngine:
        return self.draft.engine

    @property
    def spark(self) -> "SparkEngine | None":
        """Where the rows are worked on, if not in `engine`."""
        return None if self.draft.compute is self.engine else cast("SparkEngine", self.draft.compute)

    def add_table(self, name: str, table: BuiltTable) -> None:
        self.tables[name] = table

    def reloads_input_of(self, table: str) -> bool:
        """Whether the table is built from a source that is read again, directly or not."""
        return bool(self.reload and self.reload.keys() & self.spec.dag.sources_of(table))

    def versions_read_by(self, node: Node) -> dict[str, str]:
        return {parent: self.tables[parent].version for parent in self.spec.dag.parents(node)}

    def note_columns(self, table: str, columns: Iterable[str]) -> None:
        self.columns_seen.setdefault(table, set()).update(columns)

    def note_source_columns(self, columns: Iterable[str]) -> None:
        self.source_columns.update(columns)

    def warner(self, place: str) -> Callable[[str], None]:
        return lambda message: self.report.warn(f"{place}: {message}")

    def may_reuse(self, earlier: str | None, signature: str) -> bool:
        """Whether a table or output of the last release is unaltered, and was made from the same inputs."""
        return earlier == signature and self.draft.history.trusted and not self.refit


def state_address(table: str, title: str) -> Address:
    """The address of an internal table, in which a table keeps rows for its later runs."""
    return Address(OWN_SCHEMA, f"{table}/{title}")
