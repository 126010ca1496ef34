"""Where a release stores the inferred schema of each source."""

from typing import Any

from prepline.runner.fingerprints import first_place_of, place_of
from prepline.spec.pipeline import PipelineSpec
from prepline.warehouse.release import Release


def settled_in(release: Release | None, spec: PipelineSpec, name: str) -> Any:
    """The types and spellings that hold for a source. Another pipeline may have another of its name."""
    titles = [*settled_titles(spec, name), f"settled for {first_place_of(spec.sources[name])}"]
    found = (release and release.document(f"source:{name}", title) for title in titles)
    return next(filter(None, found), None)


def settled_titles(spec: PipelineSpec, name: str) -> list[str]:
    return [f"settled by {spec.name}", f"settled for {place_of(spec.sources[name])}"]
