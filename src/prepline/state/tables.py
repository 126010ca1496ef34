"""What a release stores about a table for the next run."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Self

from pydantic import ConfigDict

from prepline.report import Record, StepReport
from prepline.spec.pipeline import PipelineSpec
from prepline.state.fingerprints import format_1_place_of, place_of
from prepline.variables import salted

VOLUMES_KEPT = 20


class TableState(Record):
    model_config = ConfigDict(frozen=True)

    version: str = ""
    """The run that last changed the table."""
    definition: str = ""
    """From `fingerprints.definition`."""
    circumstances: str = ""
    """From `fingerprints.of_table`."""
    origins: str = ""
    """Under `load: replace`, a fingerprint of the versions of the inputs in `from`."""
    parents: dict[str, str] = {}
    """The version of each table that it read."""
    joined: dict[str, str] = {}
    """The version of each table and source that its steps and checks read."""
    ledger: dict[str, int] = {}
    duplicates: int = 0
    """The part of `merged` that steps account for."""
    input_rows: dict[str, int] = {}
    volumes: list[int] = []
    key: list[str] = []
    target: str | None = None
    from_target: list[str] = []
    sensitive: list[str] = []
    subquery_columns: dict[str, list[str]] = {}
    """The columns of the inputs that its subqueries read, for the lineage of runs that do not build it."""
    joins: list[StepReport] = []
    """The reports of the steps that read other tables."""
    split: str = ""
    classes: bool = False
    """Whether the target holds classes."""
    trained: list[str] = []
    """Digests of the strata that have had training rows."""
    learned_from: int = 0
    """How many rows there were when the steps last learned."""
    row_by_row: bool = False
    """Whether each published row depends only on the staged rows with its key, so that a load can patch it."""
    keys_as_read: list[str] = []
    """The columns that it joins by and that no step changes."""
    load: dict[str, Any] = {}
    """Files, cursors and counts of an incremental load."""

    def having(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def migrated_state(stored: Mapping[str, Any], spec: PipelineSpec) -> TableState:
    """Salts the fingerprints that were stored without a salt, so that nothing is read or learned again."""
    state = TableState.model_validate(stored)
    load = deepcopy(state.load)
    origins = load.get("origins", {}).values()
    places = {format_1_place_of(source): place_of(source) for source in spec.sources.values() if origins}
    for origin in origins:
        origin["options"] = origin["options"] and salted(origin["options"])
        origin["place"] = places.get(origin["place"]) or salted(origin["place"])
    return state.having(
        definition=salted(state.definition),
        circumstances=salted(state.circumstances),
        split=salted(state.split),
        load=load,
    )
