"""Learned steps as versioned JSON: what the warehouse stores and what a `Recipe` saves."""

from collections.abc import Mapping, Sequence
from typing import Any

from prepline.errors import DataError
from prepline.planner.plan import LearnedStep
from prepline.steps.registry import step_class

LEARNED_FORMAT = 1


def dump_steps(learned: Sequence[LearnedStep]) -> dict[str, Any]:
    """Callers may add keys of their own."""
    steps = [
        {"step": item.step.step_name(), "settings": item.step.settings(), "learned": item.values}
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
        LearnedStep(
            step_class(item["step"]).model_validate(item["settings"]),
            item["learned"],
            item.get("from_target", ()),
        )
        for item in document["steps"]
    ]
