"""Climbing a concept hierarchy of categories."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from prepline.columns import Column
from prepline.model import Listed
from prepline.sql import case, cast
from prepline.steps.base import Change, ColumnStep, Learned
from prepline.steps.scope import Scope
from prepline.steps.transformation.categories import CATEGORY_KINDS, Category, coded, each_once, is_unlisted


class Generalize(ColumnStep):
    """Replace values by the broader concept that they belong to. The result is text.

    ```yaml
    step: {generalize: {columns: [place], groups: {Illinois: [Urbana, Chicago]}, other: elsewhere}}
    rows: {place: [Chicago, Vancouver, Urbana, null]}
    gives: {place: [Illinois, elsewhere, Illinois, null]}
    ```
    """

    groups: Annotated[dict[Category, Listed[Category]], Field(min_length=1)]
    """For each concept, the values that it stands for. A value belongs to one group at most."""
    other: Category | None = None
    """What a value in no group becomes. Without it, such a value stays."""

    accepts = CATEGORY_KINDS

    @model_validator(mode="after")
    def _groups_do_not_overlap(self) -> Self:
        each_once([value for values in self.groups.values() for value in values])
        return self

    def rewrite(self, column: Column, learned: Learned, scope: Scope) -> Change:
        concepts = {value: concept for concept, values in self.groups.items() for value in values}
        rest = (
            cast(column.value, "VARCHAR") if self.other is None else case([(column.is_present, self.other)])
        )
        return Change(
            {column.name: coded(column, concepts.items(), "VARCHAR", rest)},
            counts={(column.name, "ungrouped"): is_unlisted(column, concepts)},
        )
