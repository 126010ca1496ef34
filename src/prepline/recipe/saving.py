"""A fitted recipe as JSON: the warehouse's format for learned steps, and the names of the columns."""

import json
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from prepline.errors import DataError
from prepline.execution.learned import dump_steps, load_steps
from prepline.recipe.running import Fit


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
