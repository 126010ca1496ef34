"""Remote files and the members of zip archives. Their local copies are read as any files are."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from prepline.errors import DataError, at
from prepline.plain import fingerprint
from prepline.remote.location import Location
from prepline.remote.objects import RemoteObject, download, list_objects
from prepline.sources.archives import open_archive
from prepline.sources.connectors.files import FileConnector
from prepline.sources.files import stamps_of, unchanged, writers_own_name
from prepline.sources.options import FileSource, Options

if TYPE_CHECKING:
    from prepline.engines.duck import DuckEngine


class CachedFileConnector(FileConnector):
    is_on_every_machine = False

    @classmethod
    def accepts(cls, options: Options) -> bool:
        path = str(options.get("path") or "")
        return bool(path) and (
            "://" in path or _is_archive(path, options.get("member"), options.get("format"))
        )

    @classmethod
    def tables(cls, options: Options, engine: "DuckEngine", root: Path) -> list[Options]:
        return [options]

    @property
    def cache_groups(self) -> list[str]:
        """That of its downloads, and that of its members."""
        address = self.source.address
        return [fingerprint(address), fingerprint([address, self.source.member])]

    def local_files(self) -> list[Path]:
        return [] if self.source.is_remote else list(self._local_matches)

    def first_files(self) -> list[Path]:
        """Of the objects that were never downloaded, only the first and the last."""
        if not self.source.is_remote:
            return list(self.files)
        find, ends = partial(self.cache.find, self.cache_groups[0]), self._objects[:1] + self._objects[-1:]
        chosen = [each for each in self._objects if each in ends or find(each.label, each.version)]
        return self._unpacked(self._downloaded(chosen))

    def label_of(self, path: Path) -> str:
        return self._labels.get(path) or super().label_of(path)

    @cached_property
    def _labels(self) -> dict[Path, str]:
        return {}

    @cached_property
    def _location(self) -> Location:
        return Location(self.source.given_path, self.source.storage_options)

    @cached_property
    def _remote_matches(self) -> dict[RemoteObject, str | None]:
        pattern = self._location.displayed.split("/")
        return {
            each: writers_own_name(each.label.split("/"), pattern) for each in list_objects(self._location)
        }

    @cached_property
    def _objects(self) -> list[RemoteObject]:
        return [each for each, left_out in self._remote_matches.items() if not left_out]

    def _left_out(self) -> list[str | None]:
        return list(self._remote_matches.values()) if self.source.is_remote else super()._left_out()

    def _paths(self) -> list[Path]:
        paths = self._downloaded(self._objects) if self.source.is_remote else super()._paths()
        files = self._unpacked(paths)
        if self.source.is_remote:
            self.cache.keep_only(self.cache_groups[0], paths)
        if files is not paths:
            self.cache.keep_only(self.cache_groups[1], files)
        return files

    def _downloaded(self, objects: list[RemoteObject]) -> list[Path]:
        group = self.cache_groups[0]

        def fetch(wanted: RemoteObject) -> Path:
            write = partial(download, self._location, wanted)
            known = self.cache.find(group, wanted.label, wanted.version)
            return known or self.cache.add(group, wanted.label, wanted.version, wanted.modified, write)

        with _reporting_disk_errors():
            paths = self._location.for_each(fetch, objects)
        self._labels.update(zip(paths, (each.label for each in objects), strict=True))
        return paths

    def _unpacked(self, paths: list[Path]) -> list[Path]:
        source: FileSource = self.source
        if not _is_archive(source.place, source.member, source.format):
            return paths
        with unchanged(stamps_of(paths)), _reporting_disk_errors():
            return [member for path in paths for member in self._members(path)]

    def _members(self, path: Path) -> Iterator[Path]:
        group, modified = self.cache_groups[1], path.stat().st_mtime
        with at(self.label_of(path)), open_archive(path) as archive:
            for name, info in archive.members(self.source.member).items():
                # The archive's time is the member's, which `freshness` goes by.
                label, version = f"{self.label_of(path)}/{name}", f"{info.CRC} {info.file_size} {modified}"
                write = partial(archive.unpack, info)
                copy = self.cache.find(group, label, version) or self.cache.add(
                    group, label, version, modified, write
                )
                self._labels[copy] = label
                yield copy


def _is_archive(path: str, member: str | None, stated: str | None) -> bool:
    """A workbook is a zip archive too."""
    is_workbook = stated is not None and stated.startswith(("xls", "ods"))
    return member is not None or (path.lower().endswith(".zip") and not is_workbook)


@contextmanager
def _reporting_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"{error.filename or 'a local copy'}: {error.strerror}. Check the disk's space and permissions."
        ) from None
