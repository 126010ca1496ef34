"""The items of a gate. What only Great Expectations can judge is left to `expectations.errors_in`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import ConfigDict, Field, model_validator

from prepline.errors import listing, suggest
from prepline.model import Model, SomeNames
from prepline.report import OnFail
from prepline.user_sql import Expression
from prepline.variables import in_sql

ON_FAIL: tuple[OnFail, ...] = get_args(OnFail)
_SQL_ARGUMENTS = ("unexpected_rows_query", "row_condition", "$PARAMETER")


class Rule(Model):
    """A rule in SQL that every row must meet."""

    where: Expression
    """The condition. A row fails where it is false; where it is null, the row is not judged."""
    mostly: float = Field(default=1, ge=0, le=1)
    """The share of the judged rows that must meet it."""
    description: str | None = None
    """What reports call the rule, and the reason that quarantined rows carry."""
    on_fail: OnFail | None = None
    """What a failure does; `block` by default."""

    @model_validator(mode="before")
    @classmethod
    def _bare_condition(cls, value: object) -> object:
        return {"where": value} if isinstance(value, str) else value


class Reference(Model):
    """A foreign key: each row's values must be found in another table. A row with a null passes."""

    column: SomeNames
    """One column, or a list."""
    to: SomeNames
    """`table.column`, or a list of them in the same order."""
    on_fail: OnFail | None = None
    """What a failure does; `block` by default."""

    @model_validator(mode="after")
    def _names_one_table(self) -> Self:
        tables = {target.rpartition(".")[0] for target in self.to}
        if len(tables) != 1 or "" in tables or len(self.to) != len(self.column):
            raise ValueError("`to` names one column of one table for each `column`, as in `orders.order_id`")
        return self

    @property
    def table(self) -> str:
        return self.to[0].rpartition(".")[0]

    @property
    def columns_there(self) -> list[str]:
        return [target.rpartition(".")[2] for target in self.to]


class Check(Model):
    """One expectation under its own name, a `suite` of them, a `check` in SQL, or `references`."""

    model_config = ConfigDict(
        extra="allow",
        json_schema_extra={
            "additionalProperties": {
                "type": "object",
                "description": "The arguments of the expectation, as Great Expectations names them.",
                "properties": {"on_fail": {"enum": list(ON_FAIL)}},
            }
        },
    )

    suite: str | dict[str, Any] | None = None
    """The path of a suite file as Great Expectations saves it, or such a file's content."""
    check: Rule | None = None
    """A rule in SQL that every row must meet."""
    references: Reference | None = None
    """A foreign key."""
    on_fail: OnFail | None = None
    """What a failure does; `block` by default."""

    @property
    def expectation(self) -> str | None:
        """The expectation's name, if the item is one."""
        return next(iter(self.model_extra or {}), None)

    @property
    def arguments(self) -> dict[str, Any]:
        """What stands under the expectation's name, `on_fail` included."""
        return dict(next(iter((self.model_extra or {}).values()), None) or {})

    @property
    def needs_great_expectations(self) -> bool:
        return not (self.check or self.references)

    @property
    def action(self) -> OnFail:
        """What a failure does, unless a suite says otherwise."""
        return self._inner_on_fail or self.on_fail or "block"

    @property
    def _inner_on_fail(self) -> Any:
        inner = self.check or self.references
        return inner.on_fail if inner else self.arguments.get("on_fail")

    @property
    def awaits_the_release(self) -> bool:
        """A reference that removes no row is checked once all tables are built, so two may refer to each other."""
        return self.references is not None and self.action != "quarantine"

    @model_validator(mode="before")
    @classmethod
    def _as_the_file_gives_it(cls, value: Any) -> Any:
        if hasattr(value, "expectation_type"):
            given = value.configuration
            about = {"meta": given.meta, "description": given.description, "notes": given.notes}
            return {given.type: {**given.kwargs, **about, "severity": given.severity.value}}
        if hasattr(value, "expectation_configurations"):
            value = {"suite": value}
        suite: Any = value.get("suite") if isinstance(value, Mapping) else None
        if hasattr(suite, "expectation_configurations"):
            return {**value, "suite": suite.to_json_dict()}
        return {**value, "suite": str(suite)} if isinstance(suite, Path) else _with_sql_values(value)

    @model_validator(mode="after")
    def _one_thing(self) -> Self:
        named = self.model_extra or {}
        for key, arguments in named.items():
            if not isinstance(arguments, Mapping | None):
                if key.startswith("expect"):
                    raise ValueError(f"{key} takes its arguments by name, such as {{column: price}}.")
                raise ValueError(
                    f"{key!r} is not a key of a check; an expectation's arguments are indented under its "
                    f"name. {suggest(key, type(self).model_fields)}"
                )
        kinds = [*named, *(key for key in ("suite", "check", "references") if getattr(self, key) is not None)]
        if not kinds:
            raise ValueError("a check needs the name of an expectation, `suite`, `check` or `references`.")
        if len(kinds) > 1:
            raise ValueError(f"one item holds {listing(kinds)}. Start each with a dash of its own.")
        inner = self._inner_on_fail
        if inner and self.on_fail and inner != self.on_fail:
            raise ValueError(f"`on_fail` is both {inner} and {self.on_fail}. Keep one.")
        return self


def _with_sql_values(settings: Any) -> Any:
    if isinstance(settings, list):
        return list(map(_with_sql_values, settings))
    if not isinstance(settings, dict):
        return settings
    return {key: (in_sql if key in _SQL_ARGUMENTS else _with_sql_values)(v) for key, v in settings.items()}
