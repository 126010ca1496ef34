"""From a pipeline file to its models, with all its errors at once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from prepline.imports import module_from_file
from prepline.plain import fingerprint
from prepline.redaction import Redactor
from prepline.spec.document import Document, SpecError, described
from prepline.spec.filling import Line, Place, PlacedError
from prepline.spec.gate import Check
from prepline.spec.graph import Graph
from prepline.spec.pipeline import PipelineSpec
from prepline.spec.references import delivery_errors, reference_errors, sources_in_own_warehouse
from prepline.steps.registry import built_in_modules, steps_in
from prepline.variables import filled_in

Spec = TypeVar("Spec", bound=PipelineSpec)
# Only Great Expectations knows its names and arguments, and it lies in a layer above.
CheckErrors = Callable[[Check, Path], Sequence[PlacedError]]


def load(
    document: Document, model: type[Spec], check_errors: CheckErrors, trusts_checks: Callable[[Spec], bool]
) -> Spec:
    data, errors = document.values()
    root = data["root"] if isinstance(data["root"], Path) else document.path.parent
    plugins = data.get("plugins")
    errors += import_plugins(plugins if isinstance(plugins, list) else [plugins] if plugins else [], root)
    unset = {place[:-1] if place and isinstance(place[-1], Line) else place for place, _ in errors}
    of_filling = list(errors)
    try:
        spec = model.of_file(document, data)
    except ValidationError as error:
        spec = None
        errors += [f for f in _field_errors(error) if not any(f[0] == place[: len(f[0])] for place in unset)]
    if spec and trusts_checks(spec):
        errors += [*reference_errors(spec.dag), *sources_in_own_warehouse(spec), *delivery_errors(spec)]
    else:
        errors += _wider_errors(spec or data, spec.dag if spec else Graph.of(data, root), root, check_errors)
    # A query that could not be read or filled in has no further errors.
    errors = [
        e
        for e in errors
        if e in of_filling or not (e[0] and isinstance(e[0][-1], Line) and e[0][:-1] in unset)
    ]
    if errors or spec is None:
        raise document.error((place, _redacted(text, data, place)) for place, text in errors)
    return spec


def verify(spec: PipelineSpec, check_errors: CheckErrors) -> None:
    """For a pipeline made in Python, what `load` checks beyond the models."""
    errors = import_plugins(spec.plugins, spec.folder)
    errors += _wider_errors(spec, Graph.of(spec, spec.folder), spec.folder, check_errors)
    if errors:
        raise SpecError("the pipeline", [described(*found) for found in errors])


def import_plugins(paths: Sequence[Any], root: Path) -> list[PlacedError]:
    errors: list[PlacedError] = []
    for index, path in enumerate(paths):
        if problem := _import_plugin(root / str(path)):
            errors.append((("plugins", index), f"{path} {problem}"))
    return errors


def _import_plugin(path: Path) -> str | None:
    if not path.is_file() or path.suffix != ".py":
        return f"is not a Python file in {path.parent}."
    try:
        module = module_from_file(path, f"prepline_plugin_{fingerprint(str(path))}")
    except Exception as error:  # noqa: BLE001 - a plugin is the user's code, and may raise anything
        return f"cannot be imported: {type(error).__name__}: {error}"
    own = {name for name, cls in steps_in(vars(module)).items() if cls.__module__ == module.__name__}
    if taken := own & built_in_modules().keys():
        return f"defines the step {min(taken)!r}, which is built in. Rename its class."
    return None


def _redacted(message: str, settings: Any, place: Place) -> str:
    """A validator's message may quote any value under its place."""
    for part in place:
        with suppress(LookupError, TypeError):
            settings = settings if isinstance(settings, str) else settings[part]
    return Redactor(filled_in(settings)).error(message)


def _field_errors(error: ValidationError) -> Iterator[PlacedError]:
    """One error for each place. A value that fits no member of a union would otherwise give several."""
    details = error.errors()
    misspelt = [
        (detail["loc"][:-1], detail["msg"]) for detail in details if detail["type"] == "unknown_option"
    ]
    places = set()
    for detail in details:
        place = tuple(part for part in detail["loc"] if not _names_a_type(part))
        offered = any(
            place[:-1] == near and f"mean {place[-1]!r}" in text for near, text in misspelt if place
        )
        if place not in places and not (detail["type"] == "missing" and offered):
            places.add(place)
            yield place, detail["msg"]


def _names_a_type(part: str | int) -> bool:
    return isinstance(part, str) and ("[" in part or part in ("str", "int", "float", "bool"))


def _wider_errors(pipeline: Any, graph: Graph, root: Path, check_errors: CheckErrors) -> list[PlacedError]:
    errors = list(reference_errors(graph))
    if isinstance(pipeline, PipelineSpec):
        errors += [*sources_in_own_warehouse(pipeline), *delivery_errors(pipeline)]
    for table in graph.tables.values():
        for place, check in table.checks:
            errors += [((*place, *inner), message) for inner, message in check_errors(check, root)]
    return errors
