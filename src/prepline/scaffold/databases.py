"""The tables of a whole database as a project declares them, from its catalog."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from prepline.errors import listing
from prepline.scaffold.naming import names_in_database
from prepline.scaffold.yaml_text import comment, entry, heading
from prepline.sources.connectors.catalog import CatalogTable, ForeignKey, TableId
from prepline.sources.discovery import checked_source
from prepline.sources.naming import Naming
from prepline.sources.options import Options, Source

_CHANGED = re.compile(r"updat|modif|changed|edited")
_CREATED = re.compile(r"creat|insert")


@dataclass
class DeclaredTable:
    name: str
    options: Options
    source: Source
    about: CatalogTable
    references: list[dict[str, Any]] = field(default_factory=list)
    linked: set[str] = field(default_factory=set)
    """Its columns at either end of a reference."""

    @cached_property
    def columns(self) -> dict[str, str]:
        """The name that each of the database's columns gets."""
        headers = [column.name for column in self.about.columns]
        naming = Naming(self.source.rename)
        names = naming.names(headers)
        chosen = {naming.find(label, names) for label in self.source.columns or names}
        return {header: name for header, name in zip(headers, names, strict=True) if name in chosen}

    def named(self, headers: Sequence[str]) -> list[str]:
        """Empty unless all of them are read."""
        return [self.columns[header] for header in headers] if self.columns.keys() >= set(headers) else []

    @property
    def label(self) -> str:
        return str(self.options["table"])

    @property
    def key(self) -> list[str]:
        return self.named(self.about.primary_key) if self.about.key_holds else []

    def description_lines(self) -> Iterator[str]:
        if self.about.comment:
            yield entry({"description": self.about.comment})
        described = [one for one in self.about.columns if one.comment and one.name in self.columns]
        if described:
            yield from heading("columns", (entry({self.columns[one.name]: one.comment}) for one in described))

    def load_lines(self) -> Iterator[str]:
        """Only a person knows whether every write sets a column, so a cursor is never more than a suggestion."""
        times = self.named(
            [one.name for one in self.about.columns if one.is_time and one.name in self.columns]
        )
        changed, created = (next(filter(pattern.search, times), None) for pattern in (_CHANGED, _CREATED))
        if changed and self.key:
            yield from comment(
                f"If every change sets {changed}, give the source `cursor: {changed}` and this table `load: merge` "
                "or `load: history`, to read only what has changed. Rows that the database deletes then stay."
            )
        elif created:
            yield from comment(
                f"If rows are only ever added, give the source `cursor: {created}` and this table `load: append`, "
                "to read only the new ones."
            )

    def reference_lines(self) -> Iterator[str]:
        for reference in self.references:
            if "on_fail" in reference:
                yield from comment(
                    "Some rows had no match. Once they have, remove `on_fail`, so that it blocks."
                )
            yield f"- {entry({'references': reference})}"


def declared_tables(
    catalog: Sequence[tuple[Options, CatalogTable]], taken: Sequence[str], warn: Callable[[str], None]
) -> Iterator[DeclaredTable]:
    for options, about in catalog:
        if about.unreadable:
            warn(f"{options['table']} is left out: {about.unreadable}.")
    readable = [(options, about) for options, about in catalog if not about.unreadable]
    names = names_in_database([about for _, about in readable], taken, warn)
    for name, (options, about) in zip(names, readable, strict=True):
        yield DeclaredTable(name, options, checked_source(options), about)


def link(tables: Collection[DeclaredTable], warn: Callable[[str], None]) -> None:
    """Gives the tables of one database their references, and warns of each constraint that cannot block."""
    by_id = {table.about.id: table for table in tables}
    for table in tables:
        if denied := table.about.denied_columns:
            warn(f"{table.label} is read without {listing(denied)}, which the user may not read.")
        if table.about.primary_key and not table.key:
            why = "is not read" if table.about.key_holds else "is null or repeated in some rows"
            warn(f"{table.label} gets no `key`: its primary key, {listing(table.about.primary_key)}, {why}.")
        for key in table.about.foreign_keys:
            _add_reference(table, key, by_id, warn)


def _add_reference(
    table: DeclaredTable, key: ForeignKey, by_id: Mapping[TableId, DeclaredTable], warn: Callable[[str], None]
) -> None:
    other = by_id.get(key.table)
    subject = f"{table.label}: the foreign key from {listing(key.columns)} to {other.label if other else key.table[1]}"
    here, there = table.named(key.columns), other.named(key.columns_there) if other else []
    if not (other and here and there):
        warn(f"{subject} is left out, because the project lacks that table or one of the columns.")
        return
    to = [f"{other.name}.{column}" for column in there]
    reference: dict[str, Any] = (
        {"column": here, "to": to} if len(to) > 1 else {"column": here[0], "to": to[0]}
    )
    if not key.holds:
        reference["on_fail"] = "warn"
        warn(f"{subject} has rows without a match, so its check only warns.")
    if reference not in table.references:
        table.references.append(reference)
    table.linked.update(here)
    other.linked.update(there)
