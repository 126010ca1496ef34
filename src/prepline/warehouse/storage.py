"""A warehouse's own folders under `storage`: where they are now, and which releases read what is in them."""

import json
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from typing import Any, NamedTuple, Self

from prepline.plain import fingerprint
from prepline.warehouse.folder import Warehouse, WarehouseError, clone, copy_access, flush


class Place(NamedTuple):
    """Where a folder was when that was recorded."""

    absolute: str
    relative: str | None
    """From the folder of the warehouse file, so that it is found after a move of the project."""

    @classmethod
    def of(cls, folder: Path, warehouse: Warehouse) -> Self:
        return cls(str(folder), os.path.relpath(folder, warehouse.path.resolve().parent))

    def found(self, warehouse: Warehouse) -> Path | None:
        """A copy of a project has copies of the folders inside it, and those come before the original's."""
        candidates = (
            warehouse.path.resolve().parent / path for path in (self.relative, self.absolute) if path
        )
        return next((folder.resolve() for folder in candidates if folder.is_dir()), None)


def locate(places: Iterable[Place], warehouse: Warehouse) -> dict[Place, Path]:
    """Where each folder is now. It takes no lock, and changes nothing."""
    moved, located = _read_record(warehouse).get("moved", {}), {}
    for place in places:
        later = Place(*moved.get(place.absolute, place))
        located[place] = later.found(warehouse) or place.found(warehouse) or Path(later.absolute)
    return located


def own_folders(warehouse: Warehouse) -> list[Path]:
    """The folder beside the warehouse, and those that it has written under `storage`."""
    return [warehouse.folder, *map(Path, _read_record(warehouse).get("roots", ()))]


def variable_for(root: Path | str) -> str:
    """The DuckDB variable that tells views where a folder is now."""
    return f"prepline_{fingerprint(str(root))}"


def _read_record(warehouse: Warehouse) -> dict[str, Any]:
    try:
        return json.loads(warehouse.storage_record.read_bytes())
    except FileNotFoundError:
        return {}


class ParquetFolders:
    """Records each folder that a run writes, and removes those that no release reads. Use it under the lock.

    They lie in a root: a folder under `storage` that no other warehouse writes to.
    """

    def __init__(self, warehouse: Warehouse, storage: Path | None) -> None:
        if storage and storage.exists() and not storage.is_dir():
            raise WarehouseError(f"`storage` must be a folder, and {storage} is a file. Choose another name.")
        self._warehouse, self._storage = warehouse, storage
        self._path, self._inode = warehouse.path.resolve(), warehouse.folder.stat().st_ino
        record = _read_record(warehouse)
        self._readers = {Path(folder): ids for folder, ids in record.get("folders", {}).items()}
        """The releases that read each folder."""
        self._roots = {Path(root): inode for root, inode in record.get("roots", {}).items()}
        self._moved = {old: Place(*place) for old, place in record.get("moved", {}).items()}
        self._begun = record.get("begun")
        """How the folders are named that the last run made, which may have been killed before it listed them."""
        self._name, self._made = f"{token_hex(8)}-", 0
        if record and self._follow_moves(Path(record["warehouse"]), record.get("inode")):
            self._save()
        for root in self._roots if self._begun else ():
            self._readers = {folder: [] for folder in root.glob(f"{self._begun}*")} | self._readers
        own = (root for root in self._roots if root.parent == storage)
        self.root = storage and next(own, storage / self._root_name(token_hex(6)))
        """Where this run writes, if it has `storage`."""

    def new(self) -> Path:
        """A path that is recorded before the folder is made, so that the next run clears up after a killed one."""
        assert self.root
        if not self._made:
            self.root.mkdir(parents=True, exist_ok=True)
            flush(self.root.parent)
            self._roots[self.root], self._begun = self.root.stat().st_ino, self._name
            self._save()
        self._made += 1
        folder = self.root / f"{self._name}{self._made}"
        self._readers[folder] = []
        return folder

    def are_any(self) -> bool:
        return bool(self._readers)

    def hold(self, release: str, texts: Iterable[str]) -> None:
        """Keep the folders that the texts name, such as its views. No random name matches by accident."""
        named = {word for text in texts for word in re.findall(r"[\w-]+", text)}
        new = [ids for folder, ids in self._readers.items() if folder.name in named and release not in ids]
        for releases in new:
            releases.append(release)
        if new:
            self._save()

    def remove_unused(self, current: str | None) -> None:
        """Remove what no release reads that is current, kept or open. If that fails, a later run retries."""
        if not self._readers:
            return
        alive = {current, *self._warehouse.kept_releases(), *self._warehouse.open_releases()}
        before = dict(self._readers)
        for folder, releases in before.items():
            self._readers[folder] = [release for release in releases if release in alive]
            if not self._readers[folder]:
                shutil.rmtree(folder, ignore_errors=True)
                if not folder.exists():
                    del self._readers[folder]
        for root in self._roots.keys() - {folder.parent for folder in self._readers}:
            with suppress(OSError):
                root.rmdir()
                del self._roots[root]
        if self._readers != before:
            with suppress(OSError):
                self._save()

    def share_access(self) -> None:
        """The files follow the warehouse's permissions, which may have changed since they were written."""
        for folder in self._readers:
            # Only its owner may change a file.
            with suppress(OSError):
                for file in folder.glob("*.parquet"):
                    copy_access(self._warehouse.path, file)

    def _follow_moves(self, was: Path, inode: int | None) -> bool:
        """Takes up the roots where they are now, and copies those of another warehouse. True if any moved."""
        # A rename keeps the inode. That the old path is gone proves nothing: this may be another machine.
        original = was == self._path or (inode == self._inode and not was.exists())
        if not original:
            self._readers = {
                folder: ids for folder, ids in self._readers.items() if folder.parent in self._roots
            }
        before, self._roots = self._roots, {}
        for root, root_inode in before.items():
            now = Place(str(root), os.path.relpath(root, was.parent)).found(self._warehouse)
            if now is None and self._storage and (self._storage / root.name).is_dir():
                now = self._storage / root.name
            if not original and (now in (None, root) or now.stat().st_ino == root_inode):
                now = self._copied(root, now or root)
            self._take_up(root, now or root, root_inode)
        return was != self._path or self._roots != before

    def _copied(self, root: Path, found: Path) -> Path:
        """The original goes on removing files from its root, whoever else reads them."""
        # A run that is killed here is followed by one that copies to the same place.
        name = self._root_name(fingerprint([str(self._path), self._inode, root.name]))
        target = (self._storage or self._warehouse.default_storage.resolve()) / name
        target.mkdir(parents=True, exist_ok=True)
        for folder, releases in self._readers.items():
            for file in (found / folder.name).glob("*.parquet") if releases and folder.parent == root else ():
                copy = target / folder.name / file.name
                copy.parent.mkdir(exist_ok=True)
                with file.open("rb") as source:
                    clone(source, copy)
                copy_access(file, copy)
                flush(copy)
        return target

    def _take_up(self, root: Path, now: Path, inode: int) -> None:
        self._roots[now] = now.stat().st_ino if now.is_dir() else inode
        self._readers = {now / f.name if f.parent == root else f: ids for f, ids in self._readers.items()}
        # Kept releases still name the places where the root was.
        earlier = [old for old, place in self._moved.items() if place.absolute == str(root)]
        self._moved |= dict.fromkeys([*earlier, str(root)], Place.of(now, self._warehouse))

    def _root_name(self, token: str) -> str:
        """A source's glob passes over a folder whose name starts with `_`, and so never reads these files."""
        stem = re.sub(r"[^\w-]+", "_", self._path.stem, flags=re.ASCII)[:40]
        return f"_{stem}-{token}"

    def _save(self) -> None:
        record = {
            "warehouse": str(self._path),
            "inode": self._inode,
            "roots": {str(root): inode for root, inode in self._roots.items()},
            "moved": self._moved,
            "begun": self._begun,
            "folders": {str(folder): releases for folder, releases in self._readers.items()},
        }
        aside = self._warehouse.scratch / self._warehouse.storage_record.name
        aside.write_text(json.dumps(record))
        flush(aside)
        aside.replace(self._warehouse.storage_record)
