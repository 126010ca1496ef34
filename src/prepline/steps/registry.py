"""Steps by name. A built-in step's module is imported when the step is first used."""

from importlib import import_module
from inspect import isabstract
from typing import Any

from prepline.errors import UsageError, suggest
from prepline.steps.base import Step

FAMILIES = ("general", "integration", "cleaning", "transformation", "reduction")


def built_in_modules() -> dict[str, str]:
    """Each family's package lists its steps in `STEPS`, with their modules."""
    families = (import_module(f"prepline.steps.{family}") for family in FAMILIES)
    return {
        step: f"{family.__name__}.{module}" for family in families for step, module in family.STEPS.items()
    }


def step_names() -> list[str]:
    return [*built_in_modules(), *_custom_steps()]


def step_class(name: str) -> type[Step]:
    if module := built_in_modules().get(name):
        return steps_in(vars(import_module(module)))[name]
    if custom := _custom_steps().get(name):
        return custom
    raise UsageError(f"there is no step {name!r}. {suggest(name, step_names())}")


def steps_in(namespace: dict[str, Any]) -> dict[str, type[Step]]:
    classes = (value for value in namespace.values() if isinstance(value, type) and issubclass(value, Step))
    return {cls.step_name(): cls for cls in classes if cls is not Step and not isabstract(cls)}


def _custom_steps() -> dict[str, type[Step]]:
    """Defining a subclass is all that a plugin does. Of two with one name, the later holds."""
    found, waiting = {}, [Step]
    while waiting:
        cls = waiting.pop(0)
        waiting += cls.__subclasses__()
        if not cls.__module__.startswith("prepline.") and not isabstract(cls):
            found[cls.step_name()] = cls
    return found
