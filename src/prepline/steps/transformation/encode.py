"""Categories to numbers."""

from typing import Annotated, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from prepline.columns import FLOAT_TYPES, Column, Kind, kind_of
from prepline.errors import DataError
from prepline.names import distinct_names
from prepline.privacy import is_known_sensitive
from prepline.sql import case, cast, expr, sql
from prepline.stats.asks import Learning, aggregate, query
from prepline.stats.binning import as_written, smallest_whole_type
from prepline.steps import effects
from prepline.steps.base import Change, ColumnStep, Learned
from prepline.steps.scope import Scope, WrongKind
from prepline.steps.transformation.categories import (
    CATEGORY_KINDS,
    Category,
    Order,
    category_at,
    coded,
    highest,
    is_unlisted,
    nearest_code,
    nearest_rank,
    own_type,
    restored,
    warn_of_unlisted,
    written_columns,
)

MOST_ONE_HOT = 2000
MOST_ORDINAL = 1_000_000
_USUAL_ONE_HOT = 100
_LONGEST_VALUE_IN_A_NAME = 60


class Encode(ColumnStep):
    """Turn categories into numbers. It can be inverted, also from a model's predictions.

    One-hot replaces the column by `<column>_<value>`, with `<column>_missing` if training had nulls; a name
    that is taken gets a number. An unseen value is low in every one-hot column, and missing under the other
    methods. The values of a `sensitive` column are numbered instead: `<column>_1`, `<column>_2`, …

    ```yaml
    step: {encode: {columns: [vehicle], range: [0.1, 0.9]}}
    rows: {vehicle: [tram, bus, null]}
    gives: {vehicle_bus: [0.1, 0.9, 0.1], vehicle_tram: [0.9, 0.1, 0.1], vehicle_missing: [0.1, 0.1, 0.9]}
    ```
    """

    method: Literal["onehot", "ordinal", "map"] = "onehot"
    """`ordinal` numbers the categories from 0. `map` takes your `codes`, and is implied by giving them."""
    order: Order | None = None
    """The categories, in order. Without it they are those of training, sorted."""
    range: tuple[FiniteFloat, FiniteFloat] | None = None
    """Low and high: what `onehot` writes for 0 and 1, and `ordinal` for its first and last category."""
    codes: dict[Category, list[FiniteFloat]] | dict[Category, FiniteFloat] | None = None
    """For each value a list of numbers, written to `<column>_1`, `<column>_2`, …; or one bare number."""
    max_categories: Annotated[int, Field(ge=1, le=MOST_ORDINAL)] | None = None
    """The most categories to learn. Unless set: 100 for `onehot`, and 1,000,000 for `ordinal`."""
    rare: Literal["refuse", "group"] = "refuse"
    """What `onehot` does past `max_categories`. `group` keeps the most frequent, and `<column>_other` marks
    every other value."""

    accepts = CATEGORY_KINDS

    @model_validator(mode="before")
    @classmethod
    def _codes_imply_map(cls, fields: object) -> object:
        return {"method": "map", **fields} if isinstance(fields, dict) and fields.get("codes") else fields

    @model_validator(mode="after")
    def _fields_fit(self) -> Self:
        if (self.method == "map") != bool(self.codes):
            raise ValueError("`codes` and `method: map` go together")
        if self.codes and (self.order or self.range):
            raise ValueError("`codes` gives the numbers, so leave out `order` and `range`")
        if self.codes and (len({len(code) for code in self._code_lists()}) > 1 or not self._code_lists()[0]):
            raise ValueError("every value in `codes` needs the same count of numbers, and at least one")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("`range` is [low, high], with low below high")
        if (self.codes or self.order) and (
            self.max_categories not in (None, _USUAL_ONE_HOT) or self.rare != "refuse"
        ):
            raise ValueError("`max_categories` and `rare` are for categories that are learned, not listed")
        if self.method != "onehot" and self.rare != "refuse":
            raise ValueError("`rare` belongs to `method: onehot`")
        if self.method == "onehot" and max(self._most, len(self.order or ())) > MOST_ONE_HOT:
            raise ValueError(f"`onehot` writes at most {MOST_ONE_HOT:,} categories. Use `method: ordinal`")
        return self

    @property
    def learns(self) -> bool:
        return self.method == "onehot" or not (self.order or self.codes)

    def column_lineage(self) -> list[effects.Effect]:
        several = self.method == "onehot" or any(
            isinstance(code, list) for code in (self.codes or {}).values()
        )
        return [effects.Rewrites(self.columns, [f"{self.suffix}_*" if several else self.suffix])]

    def learn(self, scope: Scope) -> Learning[Learned]:
        learned = yield from super().learn(scope)
        if self.method == "onehot":
            # The names come from the data, so a clash is resolved here and is not an error.
            wanted = [name for values in learned.values() for name in values["columns"]]
            free = iter(distinct_names(wanted, taken=scope.types))
            for values in learned.values():
                values["columns"] = [next(free) for _ in values["columns"]]
        return learned

    def learn_column(self, column: Column, scope: Scope) -> Learning[Learned]:
        if categories := self.order or list(self.codes or ()):
            yield from warn_of_unlisted(column, categories, "order" if self.order else "codes", scope)
            [nulls] = yield from aggregate(sql("count(*) > count({x})", x=column.value))
            others = False
        else:
            categories, nulls, others = yield from self._categories(column, scope)
        learned = {"type": own_type(column), "categories": categories}
        if self.method != "onehot":
            return learned
        # Without any category, the column must not vanish.
        nulls = nulls or not categories
        # Column names stand in every report.
        numbered = is_known_sensitive(column.name)
        parts = [
            *(place if numbered else _name_part(value, column) for place, value in enumerate(categories, 1)),
            *["other"] * others,
            *["missing"] * nulls,
        ]
        names = [f"{column.name}{self.suffix}_{part}" for part in parts]
        return learned | {"other": others, "missing": nulls, "columns": names}

    def rewrite(self, column: Column, learned: Learned, scope: Scope) -> Change:
        kind, categories = kind_of(learned["type"]), learned["categories"]
        if categories and self.learns and kind not in (Kind.TEXT, column.kind):
            raise WrongKind(column, [kind])
        if self.method == "onehot":
            return self._one_hot(column, learned)
        names = self._code_columns(column.name, column.name)
        parts = list(zip(*self._code_lists(), strict=True)) if self.codes else [self._ranks(len(categories))]
        columns = {
            name: coded(
                column, zip(categories, codes, strict=True), "DOUBLE" if self.range else _type(*codes)
            )
            for name, codes in zip(names, parts, strict=True)
        }
        drop = [] if column.name in columns else [column.name]
        unseen = expr("{code} IS NULL AND NOT {missing}", code=columns[names[0]], missing=column.is_missing)
        return Change(columns, drop=drop, counts={(column.name, "unseen"): unseen})

    def restore(self, column: str, learned: Learned, scope: Scope) -> Change | None:
        categories = learned["categories"]
        written = written_columns(
            learned.get("columns") or self._code_columns(column, column + self.suffix), scope
        )
        if not written:
            return None
        if self.method == "onehot":
            place = highest(written, *self.range or (0, 1))
        elif self.method == "ordinal":
            place = nearest_rank(written[0], self._ranks(len(categories) or 1))
        else:
            place = nearest_code(written, self._code_lists())
        return restored(column, category_at(place, categories, learned["type"]), written, scope)

    @property
    def _most(self) -> int:
        return self.max_categories or (_USUAL_ONE_HOT if self.method == "onehot" else MOST_ORDINAL)

    def _categories(self, column: Column, scope: Scope) -> Learning[tuple[list[str], bool, bool]]:
        """The categories in order, whether there are nulls, and whether rare values were left out."""
        # Adding zero turns -0.0, which is in one group with 0.0, into that.
        x = expr("{x} + 0", x=column.value) if column.type in FLOAT_TYPES else column.value
        found = yield from query(
            """SELECT CAST(v AS VARCHAR), place FROM (
                SELECT v, row_number() OVER (ORDER BY size DESC, v) AS place FROM (
                    SELECT v, count(*) AS size FROM (SELECT {x} AS v FROM {rows}) GROUP BY v
                    ORDER BY v IS NULL DESC, size DESC, v LIMIT {limit}
                )
            ) ORDER BY v""",
            x=cast(x, "VARCHAR") if column.type.startswith("ENUM") else x,
            limit=self._most + 2,
        )
        places = {value: place for value, place in found if value is not None}
        others = len(places) > self._most
        if others and self.rare == "refuse":
            remedy = (
                "set `rare: group`, or use `method: ordinal`" if self.method == "onehot" else "or drop it"
            )
            raise DataError(
                f"{column.name!r} has more than {self._most:,} categories. Raise `max_categories`, {remedy}."
            )
        if len(places) < 2:
            scope.warn(f"{column.name!r} has {'only one' if places else 'no'} category to learn.")
        kept = set(sorted(places, key=places.__getitem__)[: self._most])
        return [value for value in places if value in kept], len(found) > len(places), others

    def _one_hot(self, column: Column, learned: Learned) -> Change:
        unlisted = is_unlisted(column, learned["categories"])
        low, high = self.range or (0, 1)
        kind = _type(low, high)
        flags = [coded(column, [(value, high)], kind, cast(low, kind)) for value in learned["categories"]]
        extras = [unlisted] * learned["other"] + [column.is_missing] * learned["missing"]
        flags += [case([(holds, cast(high, kind))], cast(low, kind)) for holds in extras]
        if not (learned["missing"] or learned["other"]):
            unlisted = expr("{unlisted} OR {missing}", unlisted=unlisted, missing=column.is_missing)
        counts = {(column.name, "grouped" if learned["other"] else "unseen"): unlisted}
        return Change(dict(zip(learned["columns"], flags, strict=True)), drop=[column.name], counts=counts)

    def _ranks(self, count: int) -> list[float]:
        if not self.range:
            return list(range(count))
        low, high = map(as_written, self.range)
        return [float(low + (high - low) * rank / max(count - 1, 1)) for rank in range(count)]

    def _code_lists(self) -> list[list[float]]:
        return [code if isinstance(code, list) else [code] for code in (self.codes or {}).values()]

    def _code_columns(self, column: str, in_place: str) -> list[str]:
        first = next(iter((self.codes or {}).values()), None)
        if not isinstance(first, list):
            return [in_place]
        return [f"{column}{self.suffix}_{number}" for number in range(1, len(first) + 1)]


def _type(*codes: float) -> str:
    largest = max(map(abs, codes), default=0)
    whole = all(code % 1 == 0 for code in codes) and largest < 2**53
    return smallest_whole_type(largest) if whole else "DOUBLE"


def _name_part(category: str, column: Column) -> str:
    # A frame holds whole numbers with nulls as fractions; the names should not depend on that.
    text = category.removesuffix(".0") if column.kind is Kind.NUMBER else category
    return "".join(char if char.isprintable() else "_" for char in text[:_LONGEST_VALUE_IN_A_NAME])
