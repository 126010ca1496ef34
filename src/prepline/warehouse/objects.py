"""The tables and views that prepline made, and the pipeline that each belongs to."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple


class Address(NamedTuple):
    schema: str
    name: str


@dataclass(frozen=True)
class PipelineId:
    name: str
    """For display. Two pipelines may have the same."""
    identity: str
    """`name:<name>` or `file:<path>`. Format 1 knew only the file's stem, so its identity is just that."""
    file: str | None = None
    """The pipeline file's path from the warehouse's folder."""

    @property
    def from_format_1(self) -> bool:
        return self.identity == self.name

    def __str__(self) -> str:
        by_name = f"the pipeline {self.name!r}"
        if self.file is None:
            return by_name
        return self.file if self.identity.startswith("file:") else f"{by_name} ({self.file})"


@dataclass(frozen=True)
class Owned:
    """A table or view that prepline made. All others in the file are the user's."""

    owner: str
    """Such as `table:sales` or `cube:sales_cube`."""
    pipeline: PipelineId
    kind: str = "TABLE"
    declared: bool = True
    """False for a table that is no longer declared, and was kept because its rows cannot be reloaded."""

    @property
    def of_source(self) -> bool:
        """Sources are the only owners whose names several pipelines may use."""
        return self.owner.startswith("source:")


@dataclass(frozen=True)
class Claim:
    """A pipeline as it is declared now. It decides which of a release's objects are that pipeline's."""

    warehouse: Path
    file: Path | None
    stem: str
    declared_name: str | None
    owners: frozenset[str]

    @cached_property
    def pipeline(self) -> PipelineId:
        name = self.declared_name or self.stem
        file = Path(os.path.relpath(self.file, self.warehouse.parent)).as_posix() if self.file else None
        return PipelineId(name, f"file:{file}" if file and not self.declared_name else f"name:{name}", file)

    def objects_among(self, objects: Mapping[Address, Owned]) -> dict[Address, Owned]:
        """What it published itself, and what it inherits by declaring it."""
        predecessors = self.predecessors(objects)

        def is_claimed(owned: Owned) -> bool:
            if owned.owner not in self.owners:
                return self._published(owned.pipeline)
            same = owned.pipeline.identity == self.pipeline.identity or self._published(owned.pipeline)
            return same or owned.pipeline in predecessors or not owned.declared

        return {address: owned for address, owned in objects.items() if is_claimed(owned)}

    def predecessors(self, objects: Mapping[Address, Owned]) -> list[PipelineId]:
        """The identities under which this pipeline's tables were published, other than its own."""
        sharing = (o.pipeline for o in objects.values() if o.owner in self.owners and not o.of_source)
        renamed = (o.pipeline for o in objects.values() if self._published(o.pipeline))
        found = [*renamed, *filter(self._succeeds, dict.fromkeys(sharing))]
        return [other for other in dict.fromkeys(found) if other.identity != self.pipeline.identity]

    def _published(self, other: PipelineId) -> bool:
        """Whether `other` is surely this pipeline, so that a run may drop what it no longer declares."""
        own = self.pipeline
        if own.file and other.identity == f"file:{own.file}":
            return True
        same_name = bool(self.declared_name) and other.identity == own.identity
        return same_name and (other.file == own.file or self._is_gone(other))

    def _succeeds(self, other: PipelineId) -> bool:
        if other.from_format_1:
            return other.name in (self.stem, self.declared_name)
        if other.file is None:
            # A pipeline with neither a file nor `name` is called after its warehouse.
            return self.file is None and other.name == self.stem
        unnamed = other.identity.startswith("file:")
        return other.file == self.pipeline.file or (unnamed and self._is_gone(other))

    def _is_gone(self, other: PipelineId) -> bool:
        return other.file is not None and not (self.warehouse.parent / other.file).exists()


def folded(address: Address) -> Address:
    """DuckDB ignores the case of ASCII letters, and of no others."""
    return Address(*(part.encode().lower().decode() for part in address))


def schema_title(identity: str) -> str:
    """The title of the document with a source's inferred schema. Warehouses store it, so it is fixed."""
    return f"settled by {identity}"
