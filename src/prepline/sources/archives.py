"""Zip archives and compressed text, within a limit on what they unpack to."""

import bz2
import gzip
import lzma
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from prepline.errors import DataError, listing, suggest
from prepline.remote.objects import matches_glob

# Real tables shrink to between a third and a fiftieth.
GREATEST_RATIO, ALWAYS_UNPACKED = 500, 2**30
MOST_MEMBERS = 100_000
_CHUNK = 2**20
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


class Codec(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    signatures: tuple[bytes, ...]
    open: Callable[[Path], Any]


def _open_zstd(path: Path) -> Any:
    import pyarrow as pa

    return pa.input_stream(str(path), compression="zstd")


_CODECS = (
    Codec("gzip", (".gz",), (b"\x1f\x8b",), gzip.open),
    # pzstd starts with a frame that readers skip.
    Codec("zstd", (".zst", ".zstd"), (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"), _open_zstd),
    Codec(
        "bzip2",
        (".bz2",),
        tuple(b"BZh%d%s" % (n, s) for n in range(1, 10) for s in (b"1AY", b"\x17rE")),
        bz2.open,
    ),
    Codec("xz", (".xz",), (b"\xfd7zXZ",), lzma.open),
)
COMPRESSED_SUFFIXES = tuple(suffix for codec in _CODECS for suffix in codec.suffixes)


def without_codec(file: str) -> str:
    return file.rpartition(".")[0] if file.lower().endswith(COMPRESSED_SUFFIXES) else file


def codec_of(start: bytes) -> Codec | None:
    """By a file's first seven bytes."""
    return next((codec for codec in _CODECS if start.startswith(codec.signatures)), None)


def decompressed(path: Path, codec: Codec, most: int | None) -> Iterator[bytes]:
    size, packed = 0, path.stat().st_size
    try:
        with codec.open(path) as file:
            while (most is None or size < most) and (chunk := file.read(_CHUNK)):
                _check_size(size := size + len(chunk), packed)
                yield chunk
    except _DAMAGE as error:
        raise DataError(f"the {codec.name} file is cut off or damaged ({error}). Fetch it again.") from None


class Archive:
    def __init__(self, file: zipfile.ZipFile, size: int) -> None:
        self._file, self._size = file, size

    def members(self, pattern: str | None) -> dict[str, zipfile.ZipInfo]:
        """By name, in order. As in `path`, a glob with a `/` goes by folders; one without matches in any."""
        infos = self._file.infolist()
        if len(infos) > MOST_MEMBERS:
            raise DataError(f"the archive has over {MOST_MEMBERS:,} members, which is the limit. Split it.")
        named = [(info.filename.replace("\\", "/"), info) for info in infos]
        files = [(name, info) for name, info in named if not name.endswith("/")]
        visible = [name for name, _ in files if _matches(name, ["**"])]
        if pattern is None and len(visible) != 1:
            raise DataError(
                f"the archive has {len(visible):,} files{': ' * bool(visible)}{listing(visible)}. Choose with "
                '`member`, as in "*.csv".'
            )
        wanted = pattern or visible[0]
        patterns = wanted.split("/") if "/" in wanted else ["**", wanted]
        chosen = [each for each in files if each[0] == wanted]
        chosen = chosen or [(name, info) for name, info in files if _matches(name, patterns)]
        if not chosen:
            raise DataError(f"no member matches {wanted}. {suggest(wanted, visible)}")
        if len(found := dict(sorted(chosen, key=lambda each: each[0]))) < len(chosen):
            raise DataError(
                "the archive has two members of one name, so it is unclear which is meant. Pack it again."
            )
        # Python unpacks no more of a member than its stated size.
        _check_size(sum(info.file_size for info in found.values()), self._size)
        return found

    def unpack(self, member: zipfile.ZipInfo, target: Path) -> None:
        try:
            with self._file.open(member) as packed, target.open("wb") as out:
                shutil.copyfileobj(packed, out, _CHUNK)
        except RuntimeError:
            raise DataError(
                f"{member.filename} is encrypted, or packed by a method such as Deflate64. Unpack it first."
            ) from None


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    try:
        with zipfile.ZipFile(path) as file:
            yield Archive(file, path.stat().st_size)
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise DataError(
            f"this is no zip archive, or is cut off or damaged ({error}). Fetch it again."
        ) from None


def _matches(member: str, patterns: list[str]) -> bool:
    """macOS adds a folder with each file's attributes."""
    names = [name for name in member.split("/") if name not in ("", ".", "..")]
    return "__MACOSX" not in names and matches_glob(names, patterns)


def _check_size(unpacked: int, packed: int) -> None:
    if unpacked > max(ALWAYS_UNPACKED, GREATEST_RATIO * packed):
        raise DataError(
            f"it unpacks to over {ALWAYS_UNPACKED // 2**30} GB and to over {GREATEST_RATIO} times its size, which "
            "is the limit. If that is as it should be, unpack it first."
        )
