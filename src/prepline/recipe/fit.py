"""A fitted recipe, and its JSON: the warehouse's format for learned steps, plus the names of the columns."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from pydantic import TypeAdapter, ValidationError

from prepline.engines import Relation
from prepline.errors import DataError
from prepline.execution import Dataset, Execution, Executor, LearnedStep, Mode
from prepline.execution.learned import dump_steps, load_steps

NEW_DATA = Mode("apply", new_data=True, counting=False)


@dataclass(frozen=True)
class Fit:
    """All that fitting decides."""

    steps: list[LearnedStep]
    inputs: dict[str, str]
    """The engine's name for each column that came in, by its label as text."""
    types: dict[str, str]
    outputs: dict[str, str]
    named: bool
    """Whether the labels were text that the data came with."""
    key: list[str]
    target: str | None
    seed: int

    def execute(self, rows: Relation, warn: Callable[[str], None], mode: Mode = NEW_DATA) -> Execution:
        executor = Executor(mode, seed=self.seed, warn=warn)
        return executor.execute(Dataset.of(rows, self.key, self.target), self.steps)


def to_json(fit: Fit) -> str:
    recipe = {field: value for field, value in vars(fit).items() if field != "steps"}
    return json.dumps({**dump_steps(fit.steps), "recipe": recipe}, indent=1)


def from_json(text: str | bytes) -> Fit:
    try:
        document = json.loads(text)
        steps = load_steps(document)
        return replace(TypeAdapter(Fit).validate_python({**document["recipe"], "steps": []}), steps=steps)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except KeyError as error:
        cause = f"it lacks {error}"
    except (ValueError, TypeError, RecursionError) as error:
        cause = str(error)
    raise DataError(f"this is not a recipe as `save` writes it ({cause}). Fit and save it again.")
