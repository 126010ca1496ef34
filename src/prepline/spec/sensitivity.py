"""Which columns are sensitive, read off the column lineage. A name that is sensitive is so in all tables."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from prepline.names import OWN, comparable_name
from prepline.privacy import EVERY_COLUMN, matches
from prepline.spec.lineage import Lineage


def sensitive_names(lineage: Lineage, listed: Iterable[str], found: Iterable[str] = ()) -> set[str]:
    """The listed columns, those that they are made from or tied to, and all that is made from any of these.

    The `found` columns are known to hold sensitive values, but say nothing about their origins.
    """
    made_into: dict[str, set[str]] = defaultdict(set)
    made_from: dict[str, set[str]] = defaultdict(set)
    tied: dict[str, set[str]] = defaultdict(set)
    for column in lineage.columns:
        for read in column.reads if column.name not in OWN else ():
            # A column that only selects or matches rows gives none of its values to the result.
            if read.kind != "selection":
                made_into[read.column.name].add(column.name)
            if read.kind == "copy" or (read.kind == "value" and not read.rows):
                made_from[column.name].add(read.column.name)
    for first, second in (*lineage.equal, *lineage.graph.source_renames()):
        tied[first].add(second)
        tied[second].add(first)
    seeds, known = set(map(comparable_name, listed)), set(map(comparable_name, found))
    # A column that is made from a sensitive one does not make its other inputs sensitive.
    origins = _closure(seeds, made_from, tied)
    return (_closure(origins | known - {EVERY_COLUMN}, made_into, tied) | known) - (OWN - seeds)


def _closure(names: set[str], *links: Mapping[str, set[str]]) -> set[str]:
    reached = set(names)
    while (
        new := {n for link in links for name in link if matches(name, reached) for n in link[name]} - reached
    ):
        reached |= new
    return reached
