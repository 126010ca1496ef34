"""Local copies of remote objects and of archives' members, so that each version is fetched once."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterable
from pathlib import Path, PurePosixPath
from threading import Lock

from prepline.plain import fingerprint
from prepline.sources.files import content_digest
from prepline.sources.parts import partition_folders
from prepline.warehouse.folder import copy_access, flush

_SUFFIXES = re.compile(r"(\.[a-z0-9]{1,8}){1,2}$")


class FileCache:
    """A copy lies in `<folder>/<group>/<version>/`, under a name that is made up: a server chooses the real one."""

    def __init__(self, folder: Path | None = None, written_for: Path | None = None) -> None:
        """Only a run, which holds the lock of the warehouse `written_for`, changes the folder.

        For any other command, new copies last as long as this object.
        """
        self._folder, self._warehouse = folder, written_for
        self._temporary: list[Path] = []
        self._lock = Lock()

    def find(self, group: str, label: str, version: str | None) -> Path | None:
        paths = (root / group / _place(label, version) for root in self._roots) if version else ()
        return next((path for path in paths if path.is_file()), None)

    def add(
        self,
        group: str,
        label: str,
        version: str | None,
        modified: float | None,
        write: Callable[[Path], None],
    ) -> Path:
        """A copy appears whole or not at all. Without a `version`, its content stands for one."""
        folder = self._folder_to_write() / group
        folder.mkdir(parents=True, exist_ok=True)
        aside = folder / f"{fingerprint(label)}.partial"
        try:
            aside.unlink(missing_ok=True)
            if self._warehouse and self._warehouse.exists():
                aside.touch(0o600)
                copy_access(self._warehouse, aside)
            write(aside)
            version = version or content_digest(aside)
            if known := self.find(group, label, version):
                return known
            if modified:
                os.utime(aside, (modified, modified))
            if self._warehouse:
                flush(aside)
            (path := folder / _place(label, version)).parent.mkdir(parents=True, exist_ok=True)
            return aside.replace(path)
        finally:
            aside.unlink(missing_ok=True)

    def keep_only(self, group: str, paths: Iterable[Path]) -> None:
        if self._warehouse and self._folder:
            _remove_others(
                self._folder / group, {p.relative_to(self._folder / group).parts[0] for p in paths}
            )

    def keep_only_groups(self, groups: Collection[str]) -> None:
        if self._warehouse and self._folder:
            _remove_others(self._folder, groups)

    @property
    def _roots(self) -> list[Path]:
        return [*filter(None, [self._folder]), *self._temporary]

    def _folder_to_write(self) -> Path:
        if self._warehouse and self._folder:
            return self._folder
        with self._lock:
            if not self._temporary:
                self._temporary.append(Path(tempfile.mkdtemp(prefix="prepline-")))
                weakref.finalize(self, shutil.rmtree, self._temporary[0], ignore_errors=True)
        return self._temporary[0]


def _place(label: str, version: str) -> Path:
    """The suffix tells the format, and the engine takes Parquet's partition columns from folders like `year=2024`."""
    suffix = _SUFFIXES.search(label.lower())
    partitions = (re.sub(r"[\\\0]", "_", folder) for folder in partition_folders(PurePosixPath(label)))
    return Path(
        fingerprint([label, version]), *partitions, fingerprint(label) + (suffix[0] if suffix else "")
    )


def _remove_others(folder: Path, kept: Collection[str]) -> None:
    for entry in folder.glob("*"):
        if entry.name not in kept:
            shutil.rmtree(entry, ignore_errors=True) if entry.is_dir() else entry.unlink()
