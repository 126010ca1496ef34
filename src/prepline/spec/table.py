"""A table: where its rows come from, its steps and its gates."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, PlainValidator, TypeAdapter, field_validator, model_validator

from prepline.errors import UsageError
from prepline.model import Model, Names, SomeNames
from prepline.spec.gate import Check
from prepline.steps.base import Step, TableStep
from prepline.steps.registry import step_class
from prepline.user_sql import Expression, Query

STEP_STAGES = ("integrate", "clean", "transform", "reduce")
GATES = ("extract", *STEP_STAGES)
MOST_FOLDS = 100
QUERY = "its query"
"""Stands among a table's origins for its `sql`."""


def parse_step(item: Any) -> Step:
    """A step from `{name: fields}`, or from its bare name."""
    if isinstance(item, Step):
        return item
    item = {item: None} if isinstance(item, str) else item
    if not isinstance(item, dict) or len(item) != 1:
        raise ValueError("a step is one name with its fields, such as `- scale: {columns: [price]}`")
    [(name, fields)] = item.items()
    try:
        cls = step_class(str(name))
    except UsageError as error:
        raise ValueError(error.message) from None
    # Validated under its name, so that an error's path leads to its line.
    adapter = TypeAdapter(dict[str, cls])  # type: ignore[valid-type]
    return adapter.validate_python({name: {} if fields is None else fields})[name]


Steps = list[
    Annotated[
        Step,
        PlainValidator(parse_step, json_schema_input_type=Any),
        PlainSerializer(lambda step: {step.step_name(): step.settings()}),
    ]
]


def published_beside(steps: Iterable[Step], load: str) -> list[str]:
    """The endings of the further tables that a table publishes, such as `members`."""
    endings = [ending for step in steps if isinstance(step, TableStep) for ending in step.publishes()]
    return list(dict.fromkeys([*endings, *(["history"] if load == "history" else [])]))


def _no_items(value: Any) -> Any:
    """A heading with nothing under it, as when its items are commented out."""
    return [] if value is None else value


class Gates(Model):
    """The checks that follow each stage."""

    extract: list[Check] = Field(default_factory=list)
    integrate: list[Check] = Field(default_factory=list)
    clean: list[Check] = Field(default_factory=list)
    transform: list[Check] = Field(default_factory=list)
    reduce: list[Check] = Field(default_factory=list)

    _lists = field_validator(*GATES, mode="before")(_no_items)


class Split(Model):
    """How a table's rows are divided for training and testing."""

    test: float | None = Field(default=None, gt=0, lt=1)
    """The share of rows that are held out, marked `test` in `_split`."""
    folds: int | None = Field(default=None, ge=2, le=MOST_FOLDS)
    """The number of folds for cross-validation, marked 1 to k in `_fold`."""
    test_where: Expression | None = None
    """An SQL condition that is true for the test rows."""
    stratify: bool | SomeNames = True
    """Columns whose values keep their shares in the training and test sets. By default, a categorical target."""
    group: Literal[False] | SomeNames | None = None
    """Columns whose rows stay together in one set. By default `_entity`, where there is one."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(way is not None for way in (self.test, self.folds, self.test_where)) != 1:
            raise ValueError("give exactly one of `test`, `folds` and `test_where`")
        if self.test_where and isinstance(self.stratify, list):
            raise ValueError("`stratify` has no effect with `test_where`")
        return self


class UnitTest(Model):
    """Rows for what a table reads, and the rows that it must then have."""

    description: str | None = None
    given: dict[str, list[dict[str, Any]]]
    """The rows of each source and table that it reads. A column that a row leaves out is null."""
    gives: list[dict[str, Any]]
    """In any order. Only the columns that are named here are compared."""


class Table(Model):
    from_: Names = Field(default_factory=list, alias="from")
    """Sources or other tables. Several are stacked by column name."""
    sql: Query | None = None
    """In place of `from`: a query over sources and tables, or a `.sql` file that holds one."""
    key: Names = Field(default_factory=list)
    """The columns that tell rows apart. They must be unique and present once `integrate` is done."""
    target: str | None = None
    """The class or label, for steps and splits that need one."""
    load: Literal["replace", "append", "merge", "history"] = "replace"
    """Whether the table is built anew, or keeps the rows of earlier runs."""
    deletes: bool = False
    """For `merge` and `history`: the sources are a snapshot, and a key that is absent leaves."""
    track: SomeNames | None = None
    """For `history`: only a change in these columns starts a new version."""
    max_quarantined: float = Field(default=0.05, ge=0, le=1)
    """A larger share of the rows read blocks the run."""
    allow_empty: bool = False
    """Whether a table or a source that had rows may now have none."""
    sensitive: Names = Field(default_factory=list)
    """Columns whose values appear in no page, log, artifact or notice."""
    integrate: Steps = Field(default_factory=list)
    split: Split | None = None
    clean: Steps = Field(default_factory=list)
    transform: Steps = Field(default_factory=list)
    reduce: Steps = Field(default_factory=list)
    expect: Gates = Field(default_factory=Gates)
    publish: bool = True
    """If false, other tables may read it, but the warehouse's readers do not find it."""
    description: str | None = None
    """The table's comment in the warehouse."""
    columns: dict[str, str] = Field(default_factory=dict)
    """A comment for each of these columns."""
    tests: list[UnitTest] = Field(default_factory=list)
    """For `prepline test`."""

    _lists = field_validator(*STEP_STAGES, mode="before")(_no_items)

    @field_validator("expect", mode="before")
    @classmethod
    def _by_gate(cls, value: Any) -> Any:
        if isinstance(value, list):
            raise ValueError(f"put the checks under the name of a gate: {', '.join(GATES)}")
        return value or {}

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if bool(self.from_) == (self.sql is not None):
            raise ValueError("a table needs either `from`, with sources or tables, or `sql`, with a query")
        if self.track and self.load != "history":
            raise ValueError("`track` needs `load: history`")
        if self.merges and not self.key:
            raise ValueError(f"`load: {self.load}` needs a `key`")
        if self.deletes and not self.merges:
            raise ValueError("`deletes` needs `load: merge` or `load: history`")
        return self

    @field_validator("sql", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value

    @property
    def origins(self) -> list[str]:
        """What the table reads its rows from."""
        return self.from_ or [QUERY]

    @property
    def merges(self) -> bool:
        return self.load in ("merge", "history")

    def steps_of(self, stage: str) -> list[Step]:
        return getattr(self, stage) if stage in STEP_STAGES else []

    def checks(self) -> list[Check]:
        return [check for gate in GATES for check in self.checks_of(gate)]

    def suite_files(self) -> list[str]:
        return [check.suite for check in self.checks() if isinstance(check.suite, str)]

    def checks_of(self, stage: str) -> list[Check]:
        """Those that the stage's gate runs."""
        checks = getattr(self.expect, stage) if stage in GATES else []
        return [check for check in checks if not check.awaits_the_release]

    def steps(self) -> Iterator[Step]:
        for stage in STEP_STAGES:
            yield from self.steps_of(stage)

    def beside(self) -> list[str]:
        return published_beside(self.steps(), self.load)
