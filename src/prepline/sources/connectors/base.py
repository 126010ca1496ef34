"""The base of all connectors: from a declared source to typed rows."""

import os
import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from prepline.errors import QueryError, at
from prepline.remote.location import scheme_of
from prepline.sources.assembly import assemble
from prepline.sources.cache import FileCache
from prepline.sources.connectors.catalog import CatalogTable
from prepline.sources.files import Digests, Stamp, unchanged
from prepline.sources.options import Options, Source
from prepline.sources.parts import InPlaceReadFailed, Job, Part, Reading

if TYPE_CHECKING:
    from prepline.engines.duck import DuckEngine
    from prepline.engines.spark.engine import SparkEngine

S = TypeVar("S", bound=Source)
T = TypeVar("T")

_MOST_WARNINGS = 20
_MOST_FILES_LISTED = 100


class Snapshots:
    """The databases that a run holds open, so that all its sources on one database see the same state."""

    def __init__(self, expected: Iterable[object] = ()) -> None:
        """`expected` has a database's key once for each time that the run may read it."""
        self._expected = Counter(expected)
        self._held: dict[object, tuple[Any, ExitStack]] = {}

    def hold(self, key: object, start: Callable[[], AbstractContextManager[T]]) -> T:
        """The snapshot with this key. It is started on first use, and stays open until `release`."""
        if key not in self._held:
            stack = ExitStack()
            self._held[key] = stack.enter_context(start()), stack
        snapshot: T = self._held[key][0]
        return snapshot

    def is_shared(self, key: object) -> bool:
        return self._expected[key] > 1

    def release(self, keep: Iterable[object] = ()) -> None:
        unneeded = set(self._held)
        for key in keep if unneeded else ():
            unneeded.discard(key)
            if not unneeded:
                # A run asks after every task, and `keep` may be as long as the run.
                return
        with ExitStack() as ending:
            for key in unneeded:
                ending.push(self._held.pop(key)[1])


class Connector(ABC, Generic[S]):
    """Reads one kind of source. A subclass fetches raw `parts`; naming, typing and quarantine are shared."""

    options: ClassVar[type[Source]]
    """The model of its options."""
    schemes: ClassVar[tuple[str, ...]] = ()
    """The URL schemes that it reads. With none, it takes any location under its model's `key`."""
    url_prefix: ClassVar[str] = ""
    """For a database in one file, what stands before its path in a URL."""
    signature: ClassVar[bytes] = b""
    """For such a database, a pattern that matches its first 16 bytes."""

    def __init__(
        self, source: S, root: Path, snapshots: Snapshots | None = None, cache: FileCache | None = None
    ) -> None:
        self.source, self.root, self.cache = source, root, cache or FileCache()
        self.snapshots = snapshots or Snapshots()
        self.owns_snapshots = snapshots is None

    @classmethod
    def accepts(cls, options: Options) -> bool:
        location = options.get(cls.options.key)
        if not cls.schemes:
            return location is not None
        return isinstance(location, str) and "://" in location and scheme_of(location) in cls.schemes

    @classmethod
    def tables(cls, options: Options, engine: "DuckEngine", root: Path) -> list[Options]:
        """The options for each table at a location, if it has several and these options choose none."""
        return [options]

    @classmethod
    def catalog(
        cls, options: Options, engine: "DuckEngine", root: Path
    ) -> list[tuple[Options, CatalogTable]]:
        """For a database of which these options choose no part: each table's options, and what is declared of it."""
        return []

    @cached_property
    def files(self) -> dict[Path, Stamp]:
        """The source's files as they were when first listed, so that what is read is what was compared."""
        return {}

    def first_files(self) -> list[Path]:
        """Those to look at if only the first rows are wanted."""
        return list(self.files)

    def label_of(self, path: Path) -> str:
        """What `_file`, messages and the state call one of its files."""
        return Path(os.path.relpath(path, self.root)).as_posix()

    @property
    def cache_groups(self) -> list[str]:
        """Where it keeps copies in the `cache`."""
        return []

    def local_files(self) -> list[Path]:
        """All that it reads on this machine, which no command may overwrite."""
        return list(self.files)

    @property
    def snapshot_key(self) -> object:
        """Equal for the sources on one database, and None for other sources."""
        return None

    def version(self, digests: Digests | None = None) -> str | None:
        """Changes whenever the rows may have. None if only the rows can tell; see `Reading.version`."""
        return None

    @abstractmethod
    def parts(self, job: Job[S]) -> list[Part]:
        """The rows as they are found. Keeping to `job.since`, `job.until` and `job.head` only saves work."""

    def read(
        self,
        engine: "DuckEngine",
        *,
        name: str,
        warn: Callable[[str], None],
        schema: Mapping[str, Any] | None = None,
        keys: Collection[str] = (),
        since: object | None = None,
        until: object | None = None,
        files: Sequence[Path] = (),
        growing: Collection[Path] = (),
        head: int | None = None,
        spark: "SparkEngine | None" = None,
    ) -> Reading:
        """Read all rows, those with a cursor from `since` to `until`, those of some `files`, or the first `head`.

        `schema` is that of an earlier reading, whose types and formats then hold. With `spark`, the rows end up
        there. It is a transient error if a file has changed since it was listed, unless it is known to be `growing`.
        """
        paths = files or (list(self.files) if head is None else self.first_files())

        def attempt(*, may_trust: bool) -> tuple[Reading, Job[S]]:
            with tempfile.TemporaryDirectory(dir=engine.scratch) as folder:
                job = Job(
                    self.source,
                    engine,
                    self.label_of,
                    Path(folder),
                    paths,
                    head,
                    since,
                    until,
                    spark,
                    may_trust,
                    schema or {},
                    keys,
                )
                try:
                    parts = self.parts(job)
                    with at(job.labels[0] if len(paths) == 1 else self.source.place):
                        reading = assemble(job, parts, name)
                except QueryError as error:
                    if job.trusted:
                        raise InPlaceReadFailed from error
                    raise
            if spark:
                rows, rejected = spark.adopt(reading.rows), reading.rejected and spark.adopt(reading.rejected)
                reading = replace(reading, rows=rows, rejected=rejected)
            return reading, job

        with unchanged({path: self.files[path] for path in paths if head is None and path not in growing}):
            try:
                reading, job = attempt(may_trust=head is None)
            except InPlaceReadFailed:
                reading, job = attempt(may_trust=False)
        _pass_on_warnings(job, warn)
        if paths:
            job.report(files=job.labels[:_MOST_FILES_LISTED], file_count=len(paths))
        return replace(reading, details=job.details)


def _pass_on_warnings(job: Job[Source], warn: Callable[[str], None]) -> None:
    warnings = list(dict.fromkeys(job.warnings))
    for warning in warnings[:_MOST_WARNINGS]:
        warn(warning)
    if len(warnings) > _MOST_WARNINGS:
        job.report(more_warnings=warnings[_MOST_WARNINGS : 50 * _MOST_WARNINGS])
        warn(
            f"{len(warnings) - _MOST_WARNINGS:,} more warnings about this source are in the report's details."
        )
