"""Knowing files by their content."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from prepline.runner.checksums import content_digest, stamp
from prepline.runner.loads.memory import Content, LoadMemory, Seen, Unit

_CHUNK = 1 << 20
_FORMER_CONTENTS = 32
_HEAD_LINES = 16


class Survey:
    """Sorts a source's files into known, grown, rewritten and new ones, and brings the memory up to date."""

    def __init__(self, origin: str, paths: Sequence[Path], root: Path, memory: LoadMemory) -> None:
        self.origin, self.memory = origin, memory
        self.paths = {Path(os.path.relpath(path, root)).as_posix(): path for path in paths}
        self.before = {n: unit for n, unit in memory.units.items() if unit.origin == origin and unit.file}
        self.present: dict[int, str] = {}
        """The file that each unit now is."""
        self.rewritten: set[int] = set()
        self._named = {unit.file: number for number, unit in self.before.items() if not unit.gone}
        self._by_head: dict[str, set[int]] = defaultdict(set)
        for number, unit in self.before.items():
            self._by_head[unit.content.head].add(number)
        self._seen = memory.origins[origin].files
        now = {file: _look_at(path, self._seen.get(file)) for file, path in self.paths.items()}
        memory.origins[origin].files = now
        self._contents = {file: seen.content for file, seen in now.items()}
        self._sort()

    def changed(self) -> set[int]:
        """The units that are new or hold something else."""
        earlier = {number: unit.content for number, unit in self.before.items()}
        return {n for n in self.present if self.memory.units[n].content != earlier.get(n)}

    def new_copies(self) -> list[str]:
        """The files, not met before, all of whose content another file has or had."""
        return sorted(self.paths.keys() - self.present.values() - self._seen.keys())

    def _sort(self) -> None:
        waiting = sorted(self._without_known(), key=lambda file: (self._contents[file].size, file))
        # A file that grew may have another name now, and a new file its old one.
        for file in [file for file in waiting if not self._has_grown(file)]:
            if self._has_grown(file):
                continue
            if (number := self._named.get(file)) is None or number in self.present:
                number = self.memory.new_unit(Unit(origin=self.origin, turn=self.memory.next_order))
            else:
                self.rewritten.add(number)
            self._place(number, file)
        for number in self.before:
            self.memory.units[number].gone = number not in self.present

    def _without_known(self) -> list[str]:
        """Find the units that hold what they held, and give one file for each content that is new."""
        current = {unit.content.digest: number for number, unit in self.before.items()}
        former = {digest: unit.file for unit in self.before.values() for digest in unit.former}
        unknown: dict[str, str] = {}
        # A file that stays under its own name comes before a copy of it.
        for file in sorted(self.paths, key=lambda file: file not in self._named):
            digest = self._contents[file].digest
            if (number := current.get(digest)) is None:
                if former.get(digest, file) == file:
                    unknown.setdefault(digest, file)
            elif number not in self.present and not self._stays_a_copy(file, self.before[number]):
                self._place(number, file)
        return list(unknown.values())

    def _stays_a_copy(self, file: str, unit: Unit) -> bool:
        was_one = file not in self._named and file in self._seen
        return was_one and unit.file in self.paths and not unit.gone

    def _has_grown(self, file: str) -> bool:
        """If the file starts with all that a unit holds, it is that unit from now on."""
        content = self._contents[file]
        alike = {
            n: self.memory.units[n].content
            for n in set().union(*(self._by_head[head] for head in _heads(self.paths[file])))
        }
        shorter = {other.digest: n for n, other in alike.items() if other.size < content.size}
        starts = _digests_of_starts(self.paths[file], {alike[n].size for n in shorter.values()})
        number = next((shorter[digest] for digest in reversed(starts) if digest in shorter), None)
        if number is not None:
            if number in self.before and not alike[number].whole_lines:
                self.rewritten.add(number)
            self._place(number, file)
        return number is not None

    def _place(self, number: int, file: str) -> None:
        unit, content = self.memory.units[number], self._contents[file]
        former = unit.former
        if unit.file and unit.content != content:
            there = {content.digest for content in self._contents.values()}
            older, recent = former[:-_FORMER_CONTENTS], former[-_FORMER_CONTENTS:]
            former = [*(digest for digest in older if digest in there), *recent, unit.content.digest]
        rewritten = unit.rewritten or number in self.rewritten
        update = {"file": file, "content": content, "former": former, "rewritten": rewritten}
        if number in self.rewritten:
            update["last_row"] = 0
        self.memory.units[number], self.present[number] = unit.model_copy(update=update), file
        self._by_head[content.head].add(number)


def _look_at(path: Path, seen: Seen | None) -> Seen:
    now = stamp(path)
    if seen and seen.stamp == now:
        return seen
    with path.open("rb") as file:
        file.seek(max(0, now[0] - 1))
        whole_lines = file.read(1) == b"\n"
    head = ["", *_heads(path)][-1]
    return Seen(
        stamp=now,
        content=Content(size=now[0], digest=content_digest(path), head=head, whole_lines=whole_lines),
    )


def _heads(path: Path) -> list[str]:
    """Digests of the first two lines, the first three, and so on. A header alone tells nothing."""
    digest = hashlib.sha256()
    heads: list[str] = []
    with path.open("rb") as file:
        while len(heads) < _HEAD_LINES and (line := file.readline(_CHUNK)):
            digest.update(line.rstrip(b"\r\n"))
            heads.append(digest.hexdigest()[:16])
    return heads[1:]


def _digests_of_starts(path: Path, sizes: Collection[int]) -> list[str]:
    digest, digests = hashlib.sha256(), []
    with path.open("rb") as file:
        for end in sorted(sizes):
            while chunk := file.read(min(_CHUNK, end - file.tell())):
                digest.update(chunk)
            digests.append(digest.hexdigest())
    return digests
