"""The objects that an fsspec address means, their versions, and their download."""

import glob
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from prepline.errors import DataError, PassingFault
from prepline.remote.credentials import displayed, is_http
from prepline.remote.location import Location

DEEPEST_FOLDER = 50
# Each file system has its own names for these.
_TAGS = ("ETag", "etag", "generation", "md5Hash", "Content-MD5", "Digest", "blob_id")
_TIMES = ("LastModified", "Last-Modified", "last_modified", "updated", "mtime", "modify", "created")
# A second change within the same tick of the server's clock would leave the time as it is.
_LONGEST_TICK = 2
Info = Mapping[str, Any]


class RemoteObject(NamedTuple):
    path: str
    """As the file system spells it."""
    label: str
    """Its address, without credentials."""
    size: int | None
    modified: float | None
    version: str | None
    """Changes with the content. None if the server gives nothing that does."""


def list_objects(location: Location) -> list[RemoteObject]:
    """In order of name. A glob may match none."""
    with location.reporting_errors():
        if not _is_glob(location):
            info = location.fs.info(location.path)
            if info["type"] == "directory":
                folder = location.displayed.rstrip("/")
                raise DataError(f"{folder} is a folder. Name its files with a glob, such as {folder}/*.csv")
            return [_described(location.path, location.displayed, info)]
        parts = location.path.split("/")
        if "" in parts[1:] and not is_http(location.address):
            raise DataError(
                f"{location.displayed} has an empty name. Write one `/`, which also matches keys with two."
            )
        fixed = next(index for index, part in enumerate(parts) if glob.has_magic(part))
        base = "/".join(parts[:fixed]) or "/"
        shown_base = location.displayed.rsplit("/", len(parts) - fixed)[0]
        found = dict(_matches(location, _first_listing(location, base), parts[fixed:], ()))
        return [
            _described(info["name"], "/".join([shown_base, *names]), _with_details(location, info))
            for names, info in sorted(found.items())
        ]


def download(location: Location, wanted: RemoteObject, target: Path) -> None:
    with location.reporting_errors(wanted.label):
        try:
            location.fs.get_file(wanted.path, str(target))
            # HTTP sends a file in one answer. Others fetch ranges, which could come from two versions.
            now = wanted if is_http(location.address) else _described("", "", location.fs.info(wanted.path))
        except FileNotFoundError:
            raise PassingFault(f"{wanted.label} was listed, and is no longer there.") from None
    size = target.stat().st_size
    if wanted.size and size != wanted.size and (wanted.version or wanted.modified):
        raise PassingFault(f"{wanted.label} came with {size:,} of its {wanted.size:,} bytes.")
    if wanted.version and now.version != wanted.version:
        raise PassingFault(f"{wanted.label} changed while it was downloaded.")


def _is_glob(location: Location) -> bool:
    if is_http(location.address):
        return "*" in displayed(location.address) and "?" not in location.address
    return glob.has_magic(location.path)


def _first_listing(location: Location, base: str) -> list[Info]:
    """An object store has no empty folders, so a prefix that is not there is empty. A bucket must be there."""
    try:
        return _listing(location, base)
    except FileNotFoundError:
        if is_http(location.address):
            raise
    with suppress(PermissionError):
        location.fs.info(base.partition("/")[0] or "/")
    return []


def _listing(location: Location, folder: str) -> list[Info]:
    """fsspec's own `glob` passes over a folder that it fails to list, and its rows would seem to be deleted."""
    folder = folder.rstrip("/")
    entries = location.fs.ls(f"{folder}/" if is_http(location.address) or not folder else folder, detail=True)
    # An index page also links to other places, and a store may list the folder's own marker.
    below = re.compile(re.escape(folder.lstrip("/")) + ("/?" if not folder else "/") + r"(\./)?[^/]+/?")
    return [e for e in entries if below.fullmatch(e["name"].lstrip("/")) or _has_no_name(location, e, folder)]


def _has_no_name(location: Location, entry: Info, folder: str) -> bool:
    """The keys of a store may hold `//`, which it lists as a folder that cannot be opened."""
    return entry["type"] == "directory" and entry["name"] == f"{folder}/" and not is_http(location.address)


def _matches(
    location: Location, entries: Sequence[Info], patterns: Sequence[str], above: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Info]]:
    if len(above) > DEEPEST_FOLDER:
        raise DataError(f"{location.displayed} has folders over {DEEPEST_FOLDER} deep, which is the limit.")
    pattern, rest = patterns[0], patterns[1:]
    if pattern == "**":
        yield from _matches(location, entries, rest or ["*"], above)
    for entry in entries:
        if entry["name"].endswith("/") and _has_no_name(location, entry, entry["name"][:-1]):
            for key, info in location.fs.find(entry["name"], detail=True).items():
                names = key.removeprefix(entry["name"]).split("/")
                if not names[0] and names[-1] and matches_glob(list(filter(None, names)), patterns):
                    yield (*above, *names), info
            continue
        name = entry["name"].rstrip("/").rpartition("/")[2]
        if is_http(location.address) and ("?" in name or "#" in name):
            continue
        name = unquote(name) if is_http(location.address) else name
        if not fnmatchcase(name, pattern) or _is_hidden(name, pattern):
            continue
        is_folder, below = entry["type"] == "directory", patterns if pattern == "**" else rest
        if is_folder and below:
            yield from _matches(location, _listing(location, entry["name"]), below, (*above, name))
        elif not (is_folder or below):
            yield (*above, name), entry


def matches_glob(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """Both are split at their slashes."""
    if not (names and patterns):
        return not names and list(patterns) in ([], ["**"])
    if patterns[0] == "**" and matches_glob(names, patterns[1:]):
        return True
    if _is_hidden(names[0], patterns[0]) or not fnmatchcase(names[0], patterns[0]):
        return False
    return matches_glob(names[1:], patterns if patterns[0] == "**" else patterns[1:])


def _is_hidden(name: str, pattern: str) -> bool:
    """As in a local glob. Excel keeps `~$name.xlsx` beside a workbook while it is open."""
    return (name.startswith(".") and not pattern.startswith(".")) or name.startswith("~$")


def _with_details(location: Location, entry: Info) -> Info:
    """An index page gives only names."""
    return location.fs.info(entry["name"]) if entry.get("size") is None else entry


def _described(path: str, label: str, info: Info) -> RemoteObject:
    modified = next(filter(None, (_seconds(info.get(key)) for key in _TIMES)), None)
    tag = next(filter(None, map(info.get, _TAGS)), None)
    if tag is None and modified and time.time() - modified > _LONGEST_TICK:
        tag = modified
    version = None if tag is None else f"{tag} {info.get('size')}"
    return RemoteObject(path, label, info.get("size"), modified, version)


def _seconds(moment: object) -> float | None:
    if isinstance(moment, str):
        text = moment
        for parse in (datetime.fromisoformat, parsedate_to_datetime, _ftp_time):
            with suppress(ValueError):
                return parse(text).timestamp()
    if isinstance(moment, datetime):
        return moment.timestamp()
    return moment if isinstance(moment, int | float) else None


def _ftp_time(text: str) -> datetime:
    return datetime.strptime(f"{text[:14]}Z", "%Y%m%d%H%M%S%z")
