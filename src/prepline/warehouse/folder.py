"""The warehouse file and the folder beside it: the lock, scratch space and earlier releases."""

import errno
import os
import re
import shutil
import stat
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from prepline.errors import PreplineError
from prepline.plain import fingerprint
from prepline.warehouse.objects import PipelineId

LOCK_WAIT_SECONDS = 3600
_ACL = "system.posix_acl_access"


class WarehouseError(PreplineError):
    """The warehouse cannot be read or replaced. It is left as it was."""


@dataclass(frozen=True)
class Warehouse:
    path: Path

    @property
    def folder(self) -> Path:
        return self.path.with_name(self.path.name + ".prepline")

    @property
    def scratch(self) -> Path:
        """On the warehouse's own disk, so that a draft can be renamed into place."""
        return self.folder / "scratch"

    @property
    def log(self) -> Path:
        """DuckDB's write-ahead log, which a writer that died leaves behind."""
        return self.path.with_name(self.path.name + ".wal")

    @property
    def notes(self) -> Path:
        """The documents of runs that found nothing to publish since the last release."""
        return self.folder / "notes.json"

    @property
    def default_storage(self) -> Path:
        return self.folder / "parquet"

    @property
    def storage_record(self) -> Path:
        """Lists the folders of Parquet files that the warehouse wrote, and the releases that read each."""
        return self.folder / "versions.json"

    def own_file(self, pipeline: PipelineId, ending: str) -> Path:
        if pipeline.from_format_1:
            return self.folder / f"{pipeline.name}.{ending}"
        readable = re.sub(r"[^\w-]+", "_", pipeline.name, flags=re.ASCII)[:40]
        return self.folder / f"{readable}-{fingerprint(pipeline.identity)}.{ending}"

    def write(self, path: Path, text: str, aside_name: str = "writing") -> None:
        """Replace a file in the folder atomically. It may quote values, so it gets the warehouse's permissions."""
        aside, published = path.with_name(aside_name), self.path.exists()
        aside.unlink(missing_ok=True)
        aside.touch(0o600 if published else 0o666)
        aside.write_text(text, encoding="utf-8")
        if published:
            copy_access(self.path, aside)
        aside.replace(path)

    def share_access(self) -> None:
        """Earlier releases, records and downloads follow the file's permissions, which may have changed since."""
        for pattern in ("releases/*", "runs/*.json", "notes.json", "*.cache/**/*"):
            for path in filter(Path.is_file, self.folder.glob(pattern)):
                # Only its owner may change a file.
                with suppress(OSError):
                    copy_access(self.path, path)

    def set_log_aside(self) -> None:
        """A leftover write-ahead log would stop the next release from opening."""
        with suppress(FileNotFoundError):
            self.log.replace(self.folder / self.log.name)

    @contextmanager
    def locked(self, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
        """The system releases the lock when its holder dies, so a killed run holds nobody up."""
        from filelock import FileLock, Timeout

        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / "lock", thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            on_wait()
            try:
                lock.acquire(timeout=LOCK_WAIT_SECONDS)
            except Timeout:
                raise WarehouseError(
                    f"another run has held {self.path} for over an hour. Stop it first."
                ) from None
        try:
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir()
            yield
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)
            lock.release()

    def kept_releases(self) -> dict[str, Path]:
        """By the run that published each, oldest first."""
        return {path.stem: path for path in sorted(self.folder.glob("releases/*.duckdb"))}

    def open_releases(self) -> list[str]:
        """Those that are no longer kept, but that another program still had open when a run last looked."""
        return [path.stem for path in self.folder.glob("releases/*.open")]

    def is_as_published(self) -> bool:
        """Whether nobody has written to the file since prepline put it there."""
        with suppress(OSError):
            return (self.folder / "stamp").read_text() == self.stamp() and not self.log.exists()
        return False

    def replace_with(self, draft: Path, leaving: str | None, keep: Collection[str]) -> bool:
        """Publish the draft with one atomic rename. `leaving` names the release that it replaces.

        False if the file could not keep its group.
        """
        flush(draft)
        same_group = not self.path.exists() or copy_access(self.path, draft)
        if leaving:
            self._keep_as(leaving)
        # Taken first, because anyone may write to the file once it is in place.
        stamp = stamp_of(draft)
        draft.replace(self.path)
        # The release is published, so an error from here on must not fail the run.
        with suppress(OSError):
            flush(self.path.parent)
            self.write(self.folder / "stamp", stamp)
            self.notes.unlink(missing_ok=True)
            for release, path in self.kept_releases().items():
                if release not in keep:
                    path.replace(path.with_suffix(".open"))
            for path in self.folder.glob("releases/*.open"):
                if not _has_a_reader(path):
                    path.unlink()
        return same_group

    def _keep_as(self, release: str) -> None:
        kept, aside = self.folder / "releases" / f"{release}.duckdb", self.scratch / "kept.duckdb"
        kept.parent.mkdir(exist_ok=True)
        try:
            aside.hardlink_to(self.path)
        except OSError:
            # Some file systems have no links.
            aside.touch(0o600)
            shutil.copyfile(self.path, aside)
            copy_access(self.path, aside)
        aside.replace(kept)

    def stamp(self) -> str:
        return stamp_of(self.path)


def stamp_of(path: Path) -> str:
    """Changes whenever the file is replaced or written to."""
    found = path.stat()
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns}"


def _has_a_reader(path: Path) -> bool:
    """DuckDB holds a shared lock on a file that it reads. A process cannot see its own locks."""
    if sys.platform == "win32":
        return False
    import fcntl

    # A user who may not write to the file cannot ask.
    with suppress(PermissionError), path.open("r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno in (errno.EACCES, errno.EAGAIN)
        try:
            # A process loses its lock when it closes any of its connections. Linux gives no lease on an open file.
            if sys.platform == "linux":
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError as error:
            return error.errno == errno.EAGAIN
    return False


def clone(source: BinaryIO, target: Path) -> None:
    """Copy a file, for the running user alone. The two share their blocks where the file system can."""
    target.touch(0o600)
    with target.open("wb") as copy:
        done = 0
        # Only Linux has the call, and it refuses some pairs of file systems.
        with suppress(AttributeError, OSError):
            while more := os.copy_file_range(source.fileno(), copy.fileno(), 1 << 30, done, done):
                done += more
        source.seek(done)
        copy.seek(done)
        shutil.copyfileobj(source, copy, 1 << 20)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def copy_access(source: Path, target: Path) -> bool:
    """Copy the group and the mode, and where allowed the owner and the ACL. False if the group was refused."""
    wanted, found = source.stat(), target.stat()
    if wanted.st_gid != found.st_gid:
        with suppress(OSError):
            os.chown(target, -1, wanted.st_gid)
    mode, same_group = stat.S_IMODE(wanted.st_mode), target.stat().st_gid == wanted.st_gid
    if sys.platform == "linux" and same_group:
        _copy_attributes(source, target)
    # A different group gets no more access than everyone has.
    target.chmod(mode if same_group else mode & ~0o070 | (mode & 0o007) << 3)
    if wanted.st_uid != found.st_uid:
        with suppress(OSError):
            os.chown(target, wanted.st_uid, -1)
    return same_group


def _copy_attributes(source: Path, target: Path) -> None:
    with suppress(OSError):
        attributes = os.listxattr(source)
        for attribute in attributes:
            with suppress(OSError):
                os.setxattr(target, attribute, os.getxattr(source, attribute))
        # A new file takes its folder's default ACL, which the warehouse may not have.
        if _ACL not in attributes:
            os.removexattr(target, _ACL)
