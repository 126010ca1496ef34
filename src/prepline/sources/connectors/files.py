"""Files on this machine, each read by its format."""

import errno
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from prepline.errors import DataError, UsageError, listing
from prepline.sources.connectors.base import Connector
from prepline.sources.files import Digests, Stamp, files_version, matching_files, stamps_of, writers_own_part
from prepline.sources.formats import DELIMITED, PARQUET, Format, format_of
from prepline.sources.options import FileSource, Options
from prepline.sources.parts import FileJob, Part

if TYPE_CHECKING:
    from prepline.engines.duck import DuckEngine

# What Spark, Hadoop and Delta Lake leave beside their data needs no warning.
_WRITERS_OWN = re.compile("_(temporary|SUCCESS|(common_|spark_)?metadata|delta_log|started_|committed_)")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class FileConnector(Connector[FileSource]):
    options = FileSource
    is_on_every_machine: ClassVar[bool] = True
    """Whether Spark's executors may be asked to read the files."""

    @classmethod
    def tables(cls, options: Options, engine: "DuckEngine", root: Path) -> list[Options]:
        path = root / Path(options["path"]).expanduser()
        list_sheets = (
            format_of(path, options.get("format")).sheets
            if path.is_file() and "sheet" not in options
            else None
        )
        sheets = list_sheets(path) if list_sheets else []
        return [{**options, "sheet": sheet} for sheet in sheets] if len(sheets) > 1 else [options]

    @cached_property
    def _local_matches(self) -> dict[Path, str | None]:
        """Each file that the path matches, with the name for which it is left out."""
        paths = matching_files(self.source.path, self.root)
        return {path: writers_own_part(path, self.source.path, self.root) for path in paths}

    @cached_property
    def files(self) -> dict[Path, Stamp]:
        return stamps_of(self._paths())

    def _paths(self) -> list[Path]:
        return [path for path, left_out in self._local_matches.items() if not left_out]

    def _left_out(self) -> list[str | None]:
        return list(self._local_matches.values())

    def version(self, digests: Digests | None = None) -> str:
        return files_version(list(self.files), digests)

    def parts(self, job: FileJob) -> list[Part]:
        unusual = sorted({part for part in self._left_out() if part and not _WRITERS_OWN.match(part)})
        note = (
            f"Names that start with `_` are left out, here {listing(unusual)}. To read those, write the `_` in "
            "`path`."
        ) * bool(unusual)
        if not job.files:
            folder = "" if self.source.is_remote else f" in {self.root}"
            raise DataError(f"no file matches {self.source.place}{folder}. {note}".strip())
        if note:
            job.warn(note)
        try:
            return _read_by_format(job, self.is_on_every_machine)
        except OSError as error:
            if error.errno in _NO_ROOM:
                raise DataError(
                    f"{job.engine.scratch} cannot be written: {error.strerror}. Free some disk space."
                ) from None
            raise DataError(
                f"{error.filename or job.source.place} cannot be read: {error.strerror}."
            ) from None


def _read_by_format(job: FileJob, is_on_every_machine: bool) -> list[Part]:
    by_format: dict[Format, list[int]] = {}
    for file, path in enumerate(job.files):
        by_format.setdefault(format_of(path, job.source.format), []).append(file)
    if len(by_format) == 1:
        _check_options(job, next(iter(by_format)))
    if PARQUET in by_format:
        _refuse_replaced_files(job.files[file] for file in by_format[PARQUET])
    if job.spark and is_on_every_machine and by_format.keys() <= {DELIMITED, PARQUET}:
        from prepline.sources.distributed import is_large, read_on_executors

        if is_large(job):
            return read_on_executors(job, job.spark, by_format.get(DELIMITED, []), by_format.get(PARQUET, []))
    return [part for file_format, files in by_format.items() for part in file_format.read(job, files)]


def _refuse_replaced_files(paths: Iterable[Path]) -> None:
    """A Delta table keeps the files that an update or a delete has replaced."""
    for folder in {
        folder for parent in {path.parent for path in paths} for folder in (parent, *parent.parents)
    }:
        for entry in folder.glob("_delta_log/0*"):
            if ".checkpoint." in entry.name or (
                entry.suffix == ".json" and b'{"remove":' in entry.read_bytes()
            ):
                raise DataError(
                    f"{folder} is a Delta table, whose files may hold rows that were deleted or changed since. "
                    "Give that folder as `path`, with `format: delta`."
                )


def _check_options(job: FileJob, file_format: Format) -> None:
    for option in job.source.layout_options:
        if option not in ("format", *file_format.options) and getattr(job.source, option) is not None:
            raise UsageError(
                f"`{option}` does not apply to {file_format.title}, which {job.labels[0]} is read as."
            )
