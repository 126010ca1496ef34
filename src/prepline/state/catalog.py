"""What the names and paths in a pipeline stand for, as steps and outputs see them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.errors import Blocked, DataError, QueryError, at, counted
from prepline.execution.quarantine import quarantine_table, too_many
from prepline.sources import Reading, connect, parse_source
from prepline.spec.document import local_path
from prepline.spec.nodes import spelled
from prepline.spec.pipeline import PipelineSpec
from prepline.state.context import state_address
from prepline.state.inputs import Inputs
from prepline.state.ownership import quarantine_of_source
from prepline.steps.review_files import append_to_review_file
from prepline.steps.scope import Catalog
from prepline.user_sql import Input
from prepline.warehouse.release import Address


@dataclass(frozen=True)
class PipelineCatalog(Catalog):
    """Resolves a name to rows: those of this run, or else those of the last release."""

    spec: PipelineSpec
    engine: DuckEngine
    source: Callable[[str], Relation]
    table: Callable[[Address], Relation]
    earlier: Callable[[Address], Relation | None] = lambda address: None
    """A table of the last release, whatever this run has done to it."""
    reader: str | None = None
    """The table whose steps use the catalog. There, its own name means the source of that name."""
    warn: Callable[[str], None] = lambda message: None
    adopt: Callable[[Relation], Relation] = lambda rows: rows
    """Hands a file's rows from `engine` to the engine that runs the steps."""
    export: Callable[[Relation], Relation] = lambda rows: rows
    """Hands rows the other way."""
    stored: Callable[[Address], Relation] | None = None
    """A table as `engine` reads it, if another engine runs the steps."""
    reviewing: bool = False
    """Whether steps may add rows to the files that people review."""
    replaced: Mapping[str, Relation] = field(default_factory=dict)
    """Rows that stand in for some tables and sources."""

    def rows_of(self, name: str) -> Relation:
        name = spelled(name, self.spec.dag.tables.keys() | self.spec.sources.keys())
        if name in self.replaced:
            return self.replaced[name]
        return (
            self.table(self.spec.address(name))
            if self.spec.is_table(name, self.reader)
            else self.source(name)
        )

    def in_duckdb(self, name: str) -> Relation:
        """As `rows_of`, in `engine`. A table's files keep the order of its rows, which Spark's scan does not."""
        local = replace(self, table=self.stored or self.table, source=lambda n: self.export(self.source(n)))
        return local.rows_of(name)

    def subquery_columns(self, *, in_query: bool = True) -> dict[str, list[str]]:
        """For the lineage: those of the inputs that the reader's subqueries read."""
        node, columns = self.spec.dag.tables[self.reader or ""], {}
        for read in node.subquery_inputs(in_query=in_query):
            if read.kind == "table":
                columns[read.name] = self.rows_of(read.name).columns
            elif read.kind == "file":
                columns[read.name] = self._columns_of_file(read)
        return columns

    def _columns_of_file(self, read: Input) -> list[str]:
        try:
            return self.engine.query("SELECT * FROM {file}", file=self.bind(read)).columns
        except QueryError:
            # It may take options to read the file. Without columns, any name counts as the outer row's.
            return []

    def file(self, path: str) -> Relation:
        """A line that cannot be read is refused, or a person's corrections and verdicts would be lost."""

        def warn(message: str) -> None:
            self.warn(f"{path}: {message}")

        with at(path):
            reading = connect(parse_source({"path": path}), self.spec.folder).read(
                self.engine, name=path, warn=warn
            )
            if reading.rejected and (first := reading.rejected.few(["_row", "_reason"], 1)):
                raise DataError(f"line {first[0][0]}: {first[0][1]}. Fix the line.")
        return self.adopt(reading.rows)

    def ask_review(self, path: str, rows: Sequence[Mapping[str, str]]) -> None:
        if self.reviewing:
            append_to_review_file(local_path(self.path(path)), rows)

    def path(self, path: str) -> Path:
        return self.spec.folder / path

    def state(self, name: str) -> Relation | None:
        return self.earlier(state_address(self.reader or "", f"step {name}"))

    def feeds_a_split(self) -> bool:
        return self.reader is not None and self.spec.dag.feeds_a_split(self.reader)

    def tracked_in(self, name: str) -> Sequence[str] | None:
        maker = self.spec.maker(name, self.reader)
        if maker is None or name != f"{maker}_history":
            return None
        table = self.spec.tables[maker]
        return table.track and [*table.key, *table.track]


@dataclass(frozen=True)
class JoinedSources:
    """The sources that one table or output reads through its catalog."""

    inputs: Inputs
    max_quarantined: float = 0.05
    counts: dict[str, int] = field(default_factory=dict)
    """The number of rows of each source that was read."""

    def rows_of(self, name: str) -> Relation:
        reading = self.inputs.whole(name)
        if name not in self.counts:
            self.counts[name] = reading.rows.count()
            self.inputs.context.note_source_columns(reading.rows.types)
            self._quarantine_rejected(name, reading)
        return reading.rows

    def _quarantine_rejected(self, name: str, reading: Reading) -> None:
        """A joined source has no ledger, so its unreadable rows get a quarantine table of their own."""
        context, owner = self.inputs.context, f"source:{name}"
        if not (rejected := reading.rejected.count() if reading.rejected else 0):
            context.draft.objects.drop(context.draft.objects.owned_by(owner))
            return
        assert reading.rejected
        rows, read = quarantine_table([reading.rejected], reading.rows), self.counts[name] + rejected
        if rejected > self.max_quarantined * read:
            raise Blocked(f"source {name}: {too_many(rows, read, self.max_quarantined)}")
        address = quarantine_of_source(context, name)
        context.draft.objects.drop(set(context.draft.objects.owned_by(owner)) - {address})
        context.draft.write(owner, address, rows)
        context.report.warn(f"source {name}: {counted(rejected, 'row')} not joined; see {'.'.join(address)}.")


def catalog_of_run(sources: JoinedSources, reader: str | None = None) -> PipelineCatalog:
    context = sources.inputs.context
    catalog = PipelineCatalog(
        context.spec,
        context.engine,
        source=sources.rows_of,
        table=context.draft.table,
        earlier=context.draft.earlier,
        reader=reader,
        warn=context.report.warn,
        reviewing=not context.dry_run,
    )
    if not (spark := context.spark):
        return catalog
    return replace(
        catalog,
        adopt=spark.adopt,
        export=partial(spark.export, duck=context.engine),
        stored=context.draft.in_duckdb,
    )
