"""Classifies a source's files as known, grown, renamed, rewritten or new."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from prepline.incremental.state import Content, LoadState, Partition
from prepline.sources.files import Stamp, changed_while_read, content_digest, for_each_file, stamp

_CHUNK = 1 << 20


class FileInventory:
    """Matches each file with one of the `known` partitions or with a new one, and updates the state."""

    def __init__(
        self,
        origin: str,
        paths: Mapping[str, Path],
        stamps: Mapping[Path, Stamp],
        state: LoadState,
        known: Iterable[int],
    ) -> None:
        self.origin, self.paths, self.state = origin, paths, state
        self.before = {number: state.partitions[number] for number in known}
        self.present: dict[int, str] = {}
        """The present file of each partition."""
        self.rewritten: set[int] = set()
        gone_first = sorted(self.before.items(), key=lambda item: not item[1].gone)
        self._named = {partition.file: number for number, partition in gone_first}
        """For each name, the last partition that had it."""
        self._match(
            for_each_file(lambda file: self._describe(file, stamps[self.paths[file]]), list(self.paths))
        )

    def changed(self) -> set[int]:
        """The partitions that are new, or whose content has changed."""
        earlier = {number: partition.content.digest for number, partition in self.before.items()}
        return {n for n in self.present if self.state.partitions[n].content.digest != earlier.get(n)}

    def last_row_was_incomplete(self, number: int) -> bool:
        """Whether a grown file's last loaded row was on its last line, and that line has since got longer."""
        before, lines = self.before[number], 1
        with self.paths[self.present[number]].open("rb") as stream:
            while chunk := stream.read(min(_CHUNK, before.content.size - stream.tell())):
                lines += chunk.count(b"\n")
            return lines == before.last_row and stream.read(1) not in b"\r\n"

    def allow_growth(self, number: int) -> None:
        """For a file that was read while it grew. What follows its last whole row is read by the next run."""
        partition, path = self.state.partitions[number], self.paths[self.present[number]]
        if stamp(path) != partition.stamp:
            if content_digest(path, partition.content.size) != partition.content.digest:
                raise changed_while_read(path)
            self.state.update_partition(
                number, content=partition.content.model_copy(update={"whole_lines": False})
            )

    def _match(self, files: list[Partition]) -> None:
        files = [file for file in files if not self._assign(self._same_file(file), file)]
        # Equal content alone proves no rename: a later file may well repeat an earlier one.
        just_gone = defaultdict(list)
        for number, partition in self.before.items():
            if not partition.gone and number not in self.present:
                just_gone[_rename_signature(partition)].append(number)
        files = [file for file in files if not self._assign(_taken(just_gone[_rename_signature(file)]), file)]
        for file in files:
            named = self._named.get(file.file)
            if named is None or named in self.present or self.before[named].gone:
                new = file.model_copy(update={"last_order": self.state.next_order})
                self.present[self.state.new_partition(new)] = str(file.file)
            else:
                self.rewritten.add(named)
                self._assign(named, file)
        for number in self.before:
            if self.state.partitions[number].gone == (number in self.present):
                self.state.update_partition(number, gone=number not in self.present)

    def _same_file(self, file: Partition) -> int | None:
        """The partition of that name, if the file is as it was or has only grown."""
        if (number := self._named.get(file.file)) is None:
            return None
        partition, path = self.before[number], self.paths[str(file.file)]
        if partition.gone:
            # A name may be used again for the next day's file, once the last is archived.
            same_time = (
                not (partition.stamp and file.stamp) or partition.stamp.modified == file.stamp.modified
            )
            return number if same_time and partition.content.digest == file.content.digest else None
        grown = file.content.size > partition.content.size
        start = content_digest(path, partition.content.size) if grown else file.content.digest
        return number if start == partition.content.digest else None

    def _assign(self, number: int | None, file: Partition) -> bool:
        if number is not None:
            update = {field: getattr(file, field) for field in ("origin", "file", "content", "stamp")}
            update |= {"rewritten": True, "last_row": 0} if number in self.rewritten else {}
            self.state.update_partition(number, **update)
            self.present[number] = str(file.file)
        return number is not None

    def _describe(self, file: str, now: Stamp) -> Partition:
        known, path = self.before.get(self._named.get(file, -1)), self.paths[file]
        if known and known.stamp == now:
            return Partition(origin=self.origin, file=file, content=known.content, stamp=now)
        with path.open("rb") as stream:
            stream.seek(max(0, now.size - 1))
            whole_lines = stream.read(1) in b"\r\n"
        content = Content(size=now.size, digest=content_digest(path, now.size), whole_lines=whole_lines)
        return Partition(origin=self.origin, file=file, content=content, stamp=now)


def _taken(numbers: list[int]) -> int | None:
    return numbers.pop(0) if numbers else None


def _rename_signature(partition: Partition) -> object:
    return partition.content.digest, partition.folders, partition.stamp and partition.stamp.modified
