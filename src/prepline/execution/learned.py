"""Learned steps as versioned JSON: what the warehouse stores and what a `Recipe` saves."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from prepline.errors import DataError, at
from prepline.model import given_to, variables_of
from prepline.plain import plain
from prepline.steps.base import Learned, Step
from prepline.steps.registry import step_class
from prepline.variables import as_written, digests_of, refilled, require_unchanged

LEARNED_FORMAT = 2
"""In format 1 all settings are plain values. In format 2 those of a step with `variables` are templates."""


@dataclass(frozen=True)
class LearnedStep:
    step: Step
    values: Learned
    from_target: Sequence[str] = ()
    """The columns that it made from the target, which new data may lack."""


def dump_steps(learned: Sequence[LearnedStep]) -> dict[str, Any]:
    """Callers may add keys of their own."""
    steps = [
        {"step": item.step.step_name(), **_dump_settings(item.step), "learned": item.values}
        | ({"from_target": list(item.from_target)} if item.from_target else {})
        for item in learned
    ]
    return {"format": LEARNED_FORMAT, "steps": steps}


def load_steps(document: Mapping[str, Any]) -> list[LearnedStep]:
    if not isinstance(document, Mapping) or not isinstance(document.get("format"), int):
        raise DataError("these are not prepline's learned values: they have no format number.")
    if document["format"] > LEARNED_FORMAT:
        raise DataError(
            f"these learned values have format {document['format']}, and this prepline reads up to "
            f"{LEARNED_FORMAT}. Upgrade prepline."
        )
    return [
        LearnedStep(_load_step(item), item["learned"], item.get("from_target", ()))
        for item in document["steps"]
    ]


def with_steps(document: Mapping[str, Any], steps: Iterable[Step]) -> list[LearnedStep]:
    """The stored learned values with the declared steps, where these are known to be the stored ones."""
    return [
        LearnedStep(step, item["learned"], item.get("from_target", ()))
        for step, item in zip(steps, document["steps"], strict=True)
    ]


def _dump_settings(step: Step) -> dict[str, Any]:
    if not (texts := variables_of(step)):
        return {"settings": step.settings()}
    return {"settings": plain(as_written(given_to(step))), "variables": digests_of(texts)}


def _load_step(item: Mapping[str, Any]) -> Step:
    settings = item["settings"]
    if "variables" in item:
        with at(f"step {item['step']}"):
            require_unchanged(item["variables"])
        settings = refilled(settings)
    return step_class(item["step"]).model_validate(settings)
