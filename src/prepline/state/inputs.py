"""The sources and tables that a run reads: their rows, versions, inferred schemas and freshness."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.errors import PassingFault, at
from prepline.execution.checks import freshness_check
from prepline.names import normalise
from prepline.report import CheckReport
from prepline.sources import Connector, Reading, Snapshots, connect
from prepline.sources.files import Digests, Stamp, unchanged
from prepline.spec.pipeline import PipelineSpec
from prepline.sql import sql
from prepline.state.context import Context, Range
from prepline.state.fingerprints import format_1_place_of
from prepline.state.tables import TableState
from prepline.warehouse.draft import Draft
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.objects import schema_title
from prepline.warehouse.records import RunLog
from prepline.warehouse.release import Release

_TRIES_OF_A_GROWING_FILE = 4
_DAY = 86_400


class Inputs:
    def __init__(self, context: Context) -> None:
        self.context, self.spec = context, context.spec
        self.unreachable: str | None = None
        """The source that had the last transient error."""
        self._whole: dict[str, Reading] = {}
        self._versions: dict[str, str] = {}
        self._schemas: dict[str, Any] = {}
        self._connectors: dict[str, Connector[Any]] = {}
        nodes = [*self.spec.dag.tables.values(), *self.spec.dag.outputs.values()]
        self._snapshots = Snapshots(self._snapshot_keys(name for node in nodes for name in node.inputs()))
        self._cache = self.spec.cache(for_a_run=True)
        declared = (connect(source, self.spec.folder) for source in self.spec.sources.values())
        self._cache.keep_only_groups({group for connector in declared for group in connector.cache_groups})
        self._sizes: dict[tuple[str, Path], list[int]] = defaultdict(list)

    def files(self, name: str) -> dict[Path, Stamp]:
        return self._connector(name).files

    def files_by_label(self, name: str) -> dict[str, Path]:
        connector = self._connector(name)
        return {connector.label_of(path): path for path in connector.files}

    def _connector(self, name: str) -> Connector[Any]:
        """One for the whole run, so that a source's files are listed once."""
        if name not in self._connectors:
            connector = connect(self.spec.sources[name], self.spec.folder, self._snapshots, self._cache)
            with self.reading(name):
                for path, stamp in connector.files.items():
                    self._sizes[name, path].append(stamp.size)
            self._connectors[name] = connector
        return self._connectors[name]

    def keeps_growing(self, name: str, path: Path) -> bool:
        """Whether the file was larger at each try, like a log that is written all the time."""
        sizes = self._sizes[name, path]
        return len(sizes) >= _TRIES_OF_A_GROWING_FILE and all(a < b for a, b in pairwise(sizes))

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """After a transient error, the next try looks at the source again."""
        try:
            with at(f"source {name}"), unchanged({}):
                yield
        except PassingFault:
            self.unreachable = name
            for known in (self._connectors, self._versions, self._whole):
                known.pop(name, None)
            raise

    def read_joined(self, table: str) -> None:
        """Call it before anything is written, so that a transient error leaves no work to undo."""
        for name in self.spec.dag.tables[table].joined():
            if not self.spec.is_table(name, table):
                self.whole(name)

    def whole(self, name: str) -> Reading:
        if name not in self._whole:
            self._whole[name] = self.read(name)
        return self._whole[name]

    def read(
        self,
        name: str,
        *,
        files: Sequence[Path] = (),
        growing: Collection[Path] = (),
        since: object = None,
        until: object = None,
    ) -> Reading:
        """Reads the given `files`, or else all. Those that are `growing` may change while they are read."""
        connector = self._connector(name)
        with self.reading(name):
            reading = connector.read(
                self.context.engine,
                name=name,
                warn=self.context.warner(f"source {name}"),
                schema=self._schema(name),
                keys=key_columns(self.spec, name),
                files=files,
                growing=growing,
                since=since,
                until=until,
                spark=self.context.spark,
            )
        self._keep_schema(name, reading.schema)
        self.context.report.record_source(name, reading.details)
        return reading

    def inherit_schema(self, name: str, former_name: str) -> None:
        """A source that was renamed keeps its inferred schema."""
        self._keep_schema(name, self._schema(name) or self._schema(former_name))

    def infer_again(self, name: str, columns: Collection[str]) -> None:
        schema: dict[str, Any] = self._schema(name) or {}
        inferred: dict[str, Any] = {
            c: {} if c in columns else held for c, held in schema.get("columns", {}).items()
        }
        self._schemas[name] = schema | {"columns": inferred}

    def _schema(self, name: str) -> Any:
        if name not in self._schemas:
            self._schemas[name] = stored_schema(self.context.draft.previous, self.spec, name)
        return self._schemas[name]

    def _keep_schema(self, name: str, schema: Any) -> None:
        self._schemas[name] = schema
        self.context.draft.documents.put(f"source:{name}", schema_title(self.spec.identity), schema)

    def version(self, name: str, reader: str | None = None) -> str:
        """Changes whenever the rows may have. It is taken before files are read, so a later edit shows."""
        if maker := self.spec.maker(name, reader):
            return self.context.tables[maker].version
        if name not in self._versions:
            connector = self._connector(name)
            documents, key = (
                self.context.draft.documents,
                (f"source:{name}", f"digests for {self.spec.identity}"),
            )
            earlier = documents.earlier(*key) or {}
            digests = Digests(earlier)
            with self.reading(name):
                version = connector.version(digests)
            if digests.reusable != earlier:
                documents.put(*key, digests.reusable or None)
            self._versions[name] = version or self.whole(name).version()
        return self._versions[name]

    def newest_file(self, name: str) -> datetime | None:
        times = [stamp.modified / 1e9 for stamp in self.files(name).values()]
        return datetime.fromtimestamp(max(times), UTC) if times else None

    def release(self, needed: set[str]) -> None:
        """Let the engine free the sources that nothing will read again."""
        self._whole = {name: reading for name, reading in self._whole.items() if name in needed}

    def release_snapshots(self, read_later: Iterable[str] = ()) -> None:
        """Let go of the databases that no later task will query."""
        self._snapshots.release(keep=self._snapshot_keys(read_later))

    def _snapshot_keys(self, inputs: Iterable[str]) -> Iterator[object]:
        """Those of the inputs that are still to be read. A source with a cursor is read for each table."""
        for name in inputs:
            if (source := self.spec.sources.get(name)) and (source.cursor or name not in self._whole):
                yield connect(source, self.spec.folder).snapshot_key


def freshness_checks(table: str, inputs: Inputs, state: TableState) -> list[CheckReport]:
    """A source's age is that of its cursor if the cursor holds times, and else that of its newest file."""
    spec, now, checks = inputs.spec, inputs.context.report.started_at, []
    declared = spec.tables[table]
    for name in spec.dag.tables[table].inputs():
        if not spec.is_table(name, table) and (allowed := spec.sources[name].freshness) is not None:
            kept = declared.load != "replace" and name in declared.from_
            if kept and not inputs.context.reload.get(name, Range()).is_everything:
                # A range of the cursor does not show how new the source's latest rows are.
                continue
            seconds = state.load["origins"][name]["newest"] if kept else _newest_cursor(name, inputs)
            newest = inputs.newest_file(name) if seconds is None else datetime.fromtimestamp(seconds, UTC)
            checks.append(freshness_check(name, newest, now, allowed))
    return checks


def _newest_cursor(name: str, inputs: Inputs) -> float | None:
    if not (cursor := inputs.spec.sources[name].cursor):
        return None
    return newest_time(inputs.whole(name).rows, cursor, inputs.context.report.started_at)


def newest_time(rows: Relation, cursor: str, now: datetime) -> float | None:
    """In seconds since 1970. A date counts as the end of its day. A time far ahead is ignored as a typo."""
    column = rows.column(cursor)
    if column.kind is not Kind.TIME:
        return None
    template = "max(CASE WHEN epoch({x}) <= {tomorrow} THEN epoch({x}) END)"
    [seconds] = rows.aggregate([sql(template, x=column.sql, tomorrow=now.timestamp() + _DAY)])
    return seconds + _DAY if seconds is not None and column.type == "DATE" else seconds


def key_columns(spec: PipelineSpec, source: str) -> list[str]:
    """The keys of the tables that are made from the source."""
    readers = (
        table
        for name, table in spec.tables.items()
        if source in table.from_ and not spec.is_table(source, name)
    )
    return [column for table in readers for column in table.key or ()]


def stored_schema(release: Release | None, spec: PipelineSpec, name: str) -> Any:
    """A source's inferred schema. It is stored by pipeline, since two may use the same source name."""
    if release is None:
        return None
    titles = (schema_title(spec.identity), *_inherited_titles(release, spec, name))
    schema = next(filter(None, (release.document(f"source:{name}", title) for title in titles)), None)
    if schema and "headers" not in schema:
        return schema | {"headers": _recorded_headers(spec, name, schema["columns"])}
    return schema


def _recorded_headers(spec: PipelineSpec, name: str, columns: Collection[str]) -> dict[str, list[str]]:
    """0.1.0 stored no headers in a schema, but its run records say which of two similar ones got the suffix."""
    if any(f"{column}_2" in columns for column in columns):
        log = RunLog(Warehouse(spec.warehouse_path))
        for record in log.read(reversed(log.ids())):
            details = record.sources.get(name, {})
            clashes = details.get("name_clashes", {})
            if record.status == "published" and clashes and all(column in columns for column in clashes):
                firsts = {normalise(h): h for h, new in details["renamed"].items() if new not in clashes}
                plain = filter(None, map(normalise, clashes.values()))
                headers = {column: firsts.get(column, column) for column in plain} | clashes
                return {column: [header] for column, header in headers.items()}
    return {}


def inherit_schemas(draft: Draft, spec: PipelineSpec) -> None:
    """A run that takes tables over may read none of their sources, yet the next one needs the schemas."""
    if {owned.pipeline.identity for owned in draft.objects.claimed.values()} <= {spec.identity}:
        return
    for name in spec.sources:
        draft.documents.put(
            f"source:{name}", schema_title(spec.identity), stored_schema(draft.previous, spec, name)
        )


def _inherited_titles(release: Release, spec: PipelineSpec, name: str) -> Iterator[str]:
    """The titles under which earlier owners of the source's tables stored its schema."""
    readers = {f"table:{t}" for t, node in spec.dag.tables.items() if name in node.inputs()}
    claimed = spec.claim.objects_among(release.objects).values()
    for other in dict.fromkeys(o.pipeline for o in claimed if o.owner in readers or not readers):
        titles = [schema_title(other.identity)]
        if other.from_format_1 and name in spec.sources:
            # Files of one stem shared that document, and sources at one place shared this one.
            stems = {owned.pipeline.name for owned in release.objects.values()}
            titles.insert(len(stems) > 1, f"settled for {format_1_place_of(spec.sources[name])}")
        yield from titles
