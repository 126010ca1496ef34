"""The settings that the dashboard reads from a pipeline file, without needing its secrets or plugins."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from prepline.model import Model, Names
from prepline.spec.document import Document
from prepline.spec.filling import Place, PlacedError
from prepline.spec.pipeline import claim_in
from prepline.spec.schedule import Schedule
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.objects import Claim


@dataclass(frozen=True)
class Project:
    file: Path
    claim: Claim
    schedule: Schedule | None
    sensitive: frozenset[str]
    """The columns that the file lists now. Earlier runs may not have known all of them."""
    globs: tuple[str, ...] = ()
    """Match the other files that it is read from."""

    @property
    def name(self) -> str:
        return self.claim.pipeline.name

    @property
    def warehouse(self) -> Warehouse:
        return Warehouse(self.claim.warehouse)

    @classmethod
    def read(cls, file: Path, overrides: Mapping[str, Any] | None = None) -> "Project":
        document = Document.read(file, overrides)
        data, unset = document.values(["schedule", "sensitive", "tables"])
        tables = data["tables"] if isinstance(data.get("tables"), Mapping) else {}
        parts: dict[Place, Any] = {(): data} | {("tables", name): table for name, table in tables.items()}
        # Without knowing what is sensitive, nothing may be shown.
        errors: list[PlacedError] = [found for found in unset if {"sensitive", "include"} & {*found[0][:3:2]}]
        if any(place[0] == "schedule" for place, _ in unset):
            del data["schedule"]
        found = {}
        for place, part in parts.items():
            wanted = {
                key: part[key] for key in _Settings.model_fields if isinstance(part, Mapping) and key in part
            }
            try:
                found[place] = _Settings.model_validate(wanted)
            except ValidationError as error:
                errors += [((*place, *found["loc"]), found["msg"]) for found in error.errors()]
        if errors:
            raise document.error(errors)
        sensitive = frozenset(column for settings in found.values() for column in settings.sensitive)
        return cls(file, claim_in(document), found[()].schedule, sensitive, tuple(document.globs()))


class _Settings(Model):
    schedule: Schedule | None = None
    sensitive: Names = []
