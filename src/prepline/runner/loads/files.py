"""Knowing files by their content."""

import hashlib
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from prepline.errors import listing
from prepline.runner.fingerprints import stamp
from prepline.runner.loads.memory import LoadMemory, Unit

_CHUNK = 1 << 20


@dataclass
class Survey:
    to_read: dict[Path, int] = field(default_factory=dict)
    """Files with their units."""
    rewritten: dict[int, Unit] = field(default_factory=dict)
    """Units whose file has other content now, as they were before."""
    intact: set[int] = field(default_factory=set)
    """Units that are read again although their content is the same."""


def survey(
    origin: str,
    paths: Sequence[Path],
    root: Path,
    memory: LoadMemory,
    *,
    again: bool,
    warn: Callable[[str], None],
) -> Survey:
    """Sort a source's files into known, changed and new ones, and bring the memory up to date."""
    units = {number: unit for number, unit in memory.units.items() if unit.origin == origin and unit.file}
    by_file = {unit.file: number for number, unit in units.items() if not unit.gone}
    result, present, unknown = Survey(), {}, {}
    for path in paths:
        number, now = by_file.get(_relative(path, root)), stamp(path)
        if number is not None and units[number].stamp == now:
            present[number] = path
        else:
            unknown[path] = (now, _digests(path, {unit.size for unit in units.values()}, now[0]))
    by_digest = {unit.digest: number for number, unit in units.items()}
    changed, copies = {}, []
    # A file that stays under its own name comes before a copy of it.
    for path, (now, digests) in sorted(
        unknown.items(), key=lambda item: _relative(item[0], root) not in by_file
    ):
        if (number := by_digest.get(digests[-1])) is None:
            changed[path] = (now, digests)
        elif number in present:
            copies.append(path)
        else:
            present[number] = path
            units[number].file, units[number].stamp = _relative(path, root), now
    result.intact = set(present) if again else set()
    result.to_read = {path: number for number, path in present.items() if again}
    taken: set[str] = set()
    for path, (now, digests) in sorted(changed.items()):
        if digests[-1] in taken:
            copies.append(path)
            continue
        taken.add(digests[-1])
        unit = Unit(origin=origin, file=_relative(path, root), size=now[0], stamp=now, digest=digests[-1])
        grown_from = [by_digest.get(digest) for digest in reversed(digests[:-1])]
        candidates = [n for n in (*grown_from, by_file.get(unit.file)) if n is not None and n not in present]
        if candidates:
            number = candidates[0]
            result.rewritten[number] = units[number]
            memory.units[number] = unit.model_copy(update={"repeats": units[number].repeats})
        else:
            number = memory.new_unit(unit)
        present[number], result.to_read[path] = path, number
    for number in units:
        memory.units[number].gone = number not in present
    if copies:
        warn(
            f"{listing(_relative(path, root) for path in copies)}: the same content as another file, so not loaded again."
        )
    result.to_read = dict(sorted(result.to_read.items()))
    return result


def _relative(path: Path, root: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()


def _digests(path: Path, sizes: Collection[int], size: int) -> list[str]:
    """Of the file's first bytes up to each smaller size, which finds a file that grew, and last of all of it."""
    digest, digests = hashlib.sha256(), []
    with path.open("rb") as file:
        for end in (*sorted(known for known in sizes if 0 < known < size), size):
            while chunk := file.read(min(_CHUNK, end - file.tell())):
                digest.update(chunk)
            digests.append(digest.hexdigest())
    return digests
