"""The base of everything that a pipeline file declares."""

from typing import Annotated, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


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
    )


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


T = TypeVar("T")
# A list, which the file may give as its only item.
Listed = Annotated[list[T], BeforeValidator(_listed)]
Names = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=list[str] | str)]
SomeNames = Annotated[Names, Field(min_length=1)]
