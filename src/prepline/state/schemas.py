"""Where a release stores the inferred schema of each source."""

from collections.abc import Iterator
from typing import Any

from prepline.spec.pipeline import PipelineSpec
from prepline.state.fingerprints import first_place_of
from prepline.warehouse.draft import Draft
from prepline.warehouse.objects import schema_title
from prepline.warehouse.release import Release


def stored_schema(release: Release | None, spec: PipelineSpec, name: str) -> Any:
    """The types and spellings that hold for a source. Another pipeline may have another of its name."""
    if release is None:
        return None
    titles = (schema_title(spec.identity), *_inherited_titles(release, spec, name))
    return next(filter(None, (release.document(f"source:{name}", title) for title in titles)), None)


def inherit_schemas(draft: Draft, spec: PipelineSpec) -> None:
    """A run that takes tables over may read none of their sources, yet the next one needs the schemas."""
    if all(owned.pipeline.identity == spec.identity for owned in draft.objects.claimed.values()):
        return
    for name in spec.sources:
        draft.put(f"source:{name}", schema_title(spec.identity), stored_schema(draft.previous, spec, name))


def _inherited_titles(release: Release, spec: PipelineSpec, name: str) -> Iterator[str]:
    """Those of the pipelines that published the tables which read the source."""
    readers = {f"table:{t}" for t, node in spec.graph.tables.items() if name in node.inputs()}
    claimed = spec.claim.objects_among(release.objects).values()
    for other in dict.fromkeys(o.pipeline for o in claimed if o.owner in readers or not readers):
        titles = [schema_title(other.identity)]
        if other.from_format_1 and name in spec.sources:
            # Files of one stem shared that document, and sources at one place shared this one.
            stems = {owned.pipeline.name for owned in release.objects.values()}
            titles.insert(len(stems) > 1, f"settled for {first_place_of(spec.sources[name])}")
        yield from titles
