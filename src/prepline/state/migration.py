"""Brings up to date what a warehouse stored before it had a salt, so that nothing is read or learned again."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from prepline.model import variables_of
from prepline.redaction import redactor
from prepline.salting import salted
from prepline.spec.pipeline import PipelineSpec
from prepline.state.fingerprints import first_place_of, place_of
from prepline.state.tables import TableState
from prepline.variables import map_texts
from prepline.warehouse.draft import Draft


def migrated_state(stored: Mapping[str, Any], spec: PipelineSpec) -> TableState:
    state = TableState.model_validate(stored)
    load = deepcopy(state.load)
    places = {first_place_of(source): place_of(source) for source in spec.sources.values()}
    for origin in load.get("origins", {}).values():
        origin["options"] = origin["options"] and salted(origin["options"])
        origin["place"] = places.get(origin["place"]) or salted(origin["place"])
    return state.having(
        definition=salted(state.definition),
        circumstances=salted(state.circumstances),
        split=salted(state.split),
        load=load,
    )


def drop_unsalted_titles(draft: Draft, spec: PipelineSpec) -> None:
    """Format 1 also stored each inferred schema under the fingerprint of its source's place."""
    for name, source in spec.sources.items():
        owner, title = f"source:{name}", f"settled for {first_place_of(source)}"
        if variables_of(spec) and draft.earlier_document(owner, title):
            draft.put(owner, title, None)


def redact_snapshot(draft: Draft, owner: str) -> None:
    """A snapshot has the report of the run that built the table, whose checks quote their settings."""
    if snapshot := draft.earlier_document(owner, "snapshot"):
        for stage in snapshot["report"]["stages"]:
            stage["checks"] = map_texts(stage["checks"], redactor().sql)
        draft.put(owner, "snapshot", snapshot)
