"""For commands that read no source and send nothing: a pipeline without its secrets, and its known columns."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from prepline import expectations
from prepline.spec import loading
from prepline.spec.document import Document
from prepline.spec.filling import PlacedError
from prepline.spec.loading import Spec
from prepline.spec.pipeline import PipelineSpec
from prepline.state.inputs import stored_schema
from prepline.state.secrets import SALT
from prepline.variables import salting
from prepline.warehouse.folder import WarehouseError
from prepline.warehouse.release import Release, open_release

Types = dict[str, str]
_ONLY_FOR_RUNS = ("deliver", "engine", "notify", "schedule", "storage")


class _OfflineDocument(Document):
    def values(self, keys: Collection[str] | None = None) -> tuple[dict[str, Any], list[PlacedError]]:
        data, errors = super().values(keys)
        remaining = []
        for place, message in errors:
            if place[0] in _ONLY_FOR_RUNS:
                data.pop(str(place[0]), None)
            elif place[0] == "sources" and len(place) > 1 and place[1] in data["sources"]:
                data["sources"][place[1]] = _unreachable(str(place[1]), data["sources"][place[1]])
            else:
                remaining.append((place, message))
        return data, remaining


def _unreachable(name: str, source: Any) -> dict[str, Any]:
    """A source with the same columns, and with a file that nothing opens in place of its location."""
    options = source if isinstance(source, dict) else {}
    kept = {option: options[option] for option in ("types", "rename", "cursor") if option in options}
    return {"path": f"{name}.csv", **kept}


def load_offline(file: Path, model: type[Spec], overrides: Mapping[str, Any]) -> Spec:
    """Variables that only sources, notices or the engine use need not be set. The result cannot be run."""
    document = _OfflineDocument.read(file, overrides)
    return loading.load(document, model, expectations.errors_in, lambda spec: True)


def released_types(
    spec: PipelineSpec, names: Collection[str] = ()
) -> tuple[dict[str, Types], dict[str, Types]]:
    """The columns of the sources, and those of the tables among `names`. Empty if no release can be read."""
    with suppress(WarehouseError), open_release(spec.warehouse_path) as release:
        tables = {name: release.find(spec.address(name)) for name in names if spec.is_table(name)}
        return source_types(release, spec), {name: dict(rows.types) for name, rows in tables.items() if rows}
    return {}, {}


def source_types(release: Release, spec: PipelineSpec) -> dict[str, Types]:
    """A column that has never had a value has the type ''."""
    with salting(release.document(*SALT)):
        schemas = {name: stored_schema(release, spec, name) for name in spec.sources}
    return {
        name: {column: found.get("type", "") for column, found in schema["columns"].items()}
        for name, schema in schemas.items()
        if schema
    }
