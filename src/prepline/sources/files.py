"""Local files: which ones a path means, and whether they have changed."""

import glob
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from prepline.errors import DataError, PassingFault, PreplineError, suggest
from prepline.plain import fingerprint
from prepline.sources.parts import partition_folders

# A file must be unchanged for this long, or its writer may only be between two writes.
QUIET_SECONDS = 0.5
_CHUNK = 1 << 20
_THREADS = 4
_LONGEST_TICK = 2
T = TypeVar("T")
R = TypeVar("R")


class Stamp(NamedTuple):
    size: int
    modified: int
    changed: int
    """Unlike the time of modification, this one cannot be set back."""


def matching_files(pattern: str, root: Path) -> list[Path]:
    """The files in order of name. A glob may match none."""
    with _naming_the_path():
        path = root / Path(pattern).expanduser()
        if path.is_file():
            return [path]
        if (path / "_delta_log").is_dir():
            raise DataError(
                f"{pattern} is a Delta table. Add `format: delta`, or in a command `--set format=delta`."
            )
        if path.is_dir():
            raise DataError(f"{pattern} is a folder. Name its files with a glob, such as {pattern}/*.csv")
        if not glob.has_magic(pattern):
            beside = [other.name for other in path.parent.glob("*") if other.is_file()]
            nearest = suggest(path.name, beside) if beside else ""
            raise DataError(f"there is no file {path}. {nearest}".strip())
        return _matches(Path(pattern).expanduser(), root)


def writers_own_part(path: Path, pattern: str, root: Path) -> str | None:
    asked = Path(pattern).expanduser()
    return writers_own_name((path if asked.is_absolute() else path.relative_to(root)).parts, asked.parts)


def writers_own_name(parts: Sequence[str], pattern: Sequence[str]) -> str | None:
    """A folder or file such as `_temporary`, which a writer keeps for itself, unless the pattern asks for it."""
    asked = [part for part in pattern if part.startswith("_")]
    for part in parts:
        # `_day=1` is a partition.
        if (
            part.startswith("_")
            and "=" not in part
            and not any(fnmatchcase(part, each) or part == each for each in asked)
        ):
            return part
    return None


def stamp(path: Path) -> Stamp:
    found = path.stat()
    return Stamp(found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def stamps_of(paths: Iterable[Path]) -> dict[Path, Stamp]:
    with _naming_the_path():
        return {path: stamp(path) for path in paths}


def content_digest(path: Path, size: int | None = None) -> str:
    """Of the whole file, or of its first bytes."""
    digest, size = hashlib.sha256(), path.stat().st_size if size is None else size
    with path.open("rb") as file:
        while chunk := file.read(min(_CHUNK, size - file.tell())):
            digest.update(chunk)
    return digest.hexdigest()


def files_version(paths: Sequence[Path], digests: "Digests | None" = None) -> str:
    """By content, so that a file which was only touched or copied counts as unchanged."""
    present = [path for path in paths if path.is_file()]
    found = zip(present, for_each_file(digests.of if digests else content_digest, present), strict=True)
    return fingerprint([(path.name, digest, *partition_folders(path)) for path, digest in found])


def for_each_file(work: Callable[[T], R], files: Sequence[T]) -> list[R]:
    """In threads, as hashing leaves the interpreter free."""
    if len(files) < 2:
        return list(map(work, files))
    # A few long tasks, as each small file is hashed sooner than a task is handed over.
    size = -(-len(files) // _THREADS)
    shares = [files[start : start + size] for start in range(0, len(files), size)]
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(chain.from_iterable(pool.map(lambda share: list(map(work, share)), shares)))


class Digests:
    """Spares hashing a file again while its size and times are as in an earlier run."""

    def __init__(self, earlier: Mapping[str, str]) -> None:
        self._earlier = earlier
        self.reusable: dict[str, str] = {}
        """For the next run. The keys leave out paths, which may hold the values of variables."""

    def of(self, path: Path) -> str:
        now, found = time.time(), path.stat()
        key = f"{found.st_dev} {found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
        digest = self._earlier.get(key) or content_digest(path)
        # A write within the same tick of the file system's clock would leave the times as they are.
        # A file system that has no inodes gives 0, which tells no files apart.
        if found.st_ino and now - max(found.st_mtime, found.st_ctime) > _LONGEST_TICK:
            self.reusable[key] = digest
        return digest


@contextmanager
def unchanged(stamps: Mapping[Path, Stamp]) -> Iterator[None]:
    """Raises a transient error if a file has changed by the end. That replaces any error which the change caused."""
    try:
        with _naming_the_path():
            yield
    except PreplineError:
        _compare(stamps)
        raise
    _compare(stamps)


def changed_while_read(path: Path) -> PassingFault:
    return PassingFault(
        f"{path} changed while it was read. Run when its writer has finished, or have the writer use "
        "another name and then rename the file."
    )


def _compare(stamps: Mapping[Path, Stamp]) -> None:
    ages = (time.time() - known.modified / 1e9 for known in stamps.values())
    time.sleep(max([0, *(QUIET_SECONDS - age for age in ages if abs(age) < QUIET_SECONDS)]))
    for path, known in stamps.items():
        if not path.exists() or stamp(path) != known:
            raise changed_while_read(path) from None


def _matches(pattern: Path, root: Path) -> list[Path]:
    def found(part: Path) -> list[Path]:
        # Unlike Path.glob, this takes absolute patterns and leaves out hidden files.
        matches = glob.glob(str(part), root_dir=root, recursive=True)  # noqa: PTH207
        return [root / match for match in sorted(matches)]

    # The glob passes over a folder that it cannot read, and its rows would seem to be deleted.
    for below, part in zip((pattern, *pattern.parents), pattern.parents, strict=False):
        for folder in found(part) if part.name else [root / part]:
            _check_folder(folder, listed=glob.has_magic(below.name))
    paths = found(pattern)
    for folder in paths if pattern.name == "**" else ():
        _check_folder(folder, listed=True)
    # Excel keeps `~$name.xlsx` beside a workbook while it is open.
    return [path for path in paths if not path.name.startswith("~$") and _followed(path).is_file()]


def _check_folder(folder: Path, listed: bool) -> None:
    # Each file system has a `lost+found` at its top, which only root may read.
    if folder.name != "lost+found" and _followed(folder).is_dir():
        # Looking up any name in it takes the right to search it.
        os.stat(f"{folder}/.")  # noqa: PTH116
        if listed:
            os.scandir(folder).close()


def _followed(path: Path) -> Path:
    if path.is_symlink() and not path.exists():
        raise DataError(f"{path} is a link to {path.readlink()}, which is not there. Restore or remove it.")
    return path


@contextmanager
def _naming_the_path() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise changed_while_read(Path(error.filename)) from None
    except OSError as error:
        if error.filename is None:
            raise
        raise DataError(
            f"{Path(error.filename)} cannot be read: {error.strerror}. Check its permissions."
        ) from None
