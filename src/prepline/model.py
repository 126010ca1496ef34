"""The base of everything that a pipeline file declares."""

import re
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from prepline.errors import listing, suggest
from prepline.variables import Filled, filled_in


class Model(BaseModel):
    """Frozen and strict about names. A docstring under a field is its description in the schema and docs."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        # Most commands use few of the models, and building them all would be felt at every start.
        defer_build=True,
        # An address may hold a password.
        hide_input_in_errors=True,
    )

    _given: Any = PrivateAttr(default=None)

    @model_validator(mode="wrap")
    @classmethod
    def _with_suggestions(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            model = handler(data)
        except ValidationError as error:
            options = [field.alias or name for name, field in cls.model_fields.items()]
            problems = [_reworded(problem, options) for problem in error.errors()]
            raise ValidationError.from_exception_data(error.title, problems, hide_input=True) from None
        if any(True for _ in filled_in(data)):
            model._given = data
        return model


def given_to(model: Model) -> Any:
    """The settings as the pipeline file gave them, if they have variables. Validation forgets those."""
    # A model that an earlier version pickled has no private attributes.
    return model._given if model.__pydantic_private__ else None


def variables_of(model: Model, *options: str) -> list[Filled]:
    """Its texts that have variables; with `options`, only those under these."""
    given = given_to(model)
    if options:
        given = [given.get(option) for option in options] if isinstance(given, dict) else None
    return list(filled_in(given))


def _reworded(problem: ErrorDetails, options: list[str]) -> InitErrorDetails:
    kind, message = problem["type"], problem["msg"].removeprefix("Value error, ")
    if kind == "extra_forbidden":
        wrong = str(problem["loc"][-1])
        kind, message = "unknown_option", f"there is no option {wrong!r}. {suggest(wrong, options)}"
    elif kind == "literal_error":
        choices = re.findall(r"'([^']*)'", problem["ctx"]["expected"])
        wrong = str(problem["input"])
        kind, message = "unknown_choice", f"{wrong!r} is not a choice here. {suggest(wrong, choices)}"
    elif kind == "missing" and problem["loc"] and isinstance(problem["loc"][-1], str):
        message = f"`{problem['loc'][-1]}` is required"
    elif kind == "model_type" and not problem["loc"] and options:
        kind, message = (
            "no_mapping",
            f"expected options by name, as in {{{options[0]}: …}}. It has: {listing(options)}.",
        )
    elif kind in ("model_type", "dict_type"):
        kind, message = "no_mapping", "expected a mapping, such as {name: value}"
    elif kind == "list_type":
        message = "expected a list. Start each item with `- `, or put the items in [ ]."
    elif kind == "float_parsing":
        message = "expected a number, with a point for fractions. 5% is 0.05."
    elif kind == "string_type":
        message = "this needs a value" if problem["input"] is None else "expected text. Put it in quotes."
    else:
        message = message.replace("Input should be", "it must be")
    return InitErrorDetails(
        type=PydanticCustomError(kind, message), loc=problem["loc"], input=problem["input"]
    )


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


T = TypeVar("T")
# A list, which the file may give as its only item.
Listed = Annotated[list[T], BeforeValidator(_listed)]
Names = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=list[str] | str)]
SomeNames = Annotated[Names, Field(min_length=1)]
