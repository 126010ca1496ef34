"""Joining another source or table, with no row multiplied or lost unnoticed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.engines import Relation
from prepline.engines.flags import can_flag
from prepline.errors import Blocked, DataError, NameClash, at, counted, listing
from prepline.model import SomeNames
from prepline.names import ENTITY, ORDER, OWN, REASON, VALID_FROM, distinct_names, find
from prepline.privacy import examples
from prepline.sql import FALSE, Sql, aliased, all_of, case, cast, literal, name, names, sql, try_cast
from prepline.stats.asks import answer
from prepline.stats.repeats import any_repeats
from prepline.steps import effects
from prepline.steps.base import Learned, Outcome, TableStep
from prepline.steps.integration.as_of import TIME, Timeline, compared_times, feeds_a_split, refuse_untracked
from prepline.steps.scope import Scope

_EXTENT = ("count", "min", "max")


@dataclass(frozen=True)
class Pairing:
    """The resolved join condition, and the columns to take from the other table."""

    columns: list[str]
    """The table's key columns, and then its time in a join with `as_of`."""
    keys: dict[str, Sql]
    """What each key column of `other` is compared with."""
    other: Relation
    """The keys and the columns to bring, under names that the table does not have."""
    brought: list[str]
    early: int | None = None
    """In a join with a history: how many rows lie before their key's first version."""

    @property
    def condition(self) -> Sql:
        return all_of(sql("{x} = {key}", x=x, key=name("r", key)) for key, x in self.keys.items())

    def with_partner(self, rows: Relation) -> Relation:
        return self._filtered(rows, "SEMI")

    def without_partner(self, rows: Relation) -> Relation:
        return self._filtered(rows, "ANTI")

    def _filtered(self, rows: Relation, kind: str) -> Relation:
        return rows.query(
            "SELECT l.* FROM {rows} AS l {kind} JOIN {other} AS r ON {condition}",
            kind=Sql(kind),
            other=self.other.select(self.keys).sql,
            condition=self.condition,
        )

    def is_quick(self, rows: Relation) -> bool:
        """True if repeating the join in each later scan is cheaper than storing its result."""
        whole = all(self.other.column(key).is_whole for key in self.keys)
        return whole and can_flag(rows) and self.other.count() <= rows.count()

    def needed_by(self, rows: Relation) -> Relation:
        """The rows of `other` that have one of these rows' keys."""
        return self.other.query(
            "SELECT r.* FROM {rows} AS r SEMI JOIN {ours} AS l ON {condition}",
            ours=rows.project(self.keys).sql,
            condition=all_of(sql("{l} = {r}", l=name("l", key), r=name("r", key)) for key in self.keys),
        )

    def matches_once(self, rows: Relation) -> bool:
        """A cheap proof that each row has one match. It fails also for repeated keys that no row has."""
        keys = [self.other.column(key) for key in self.keys]
        if answer(any_repeats(keys, all_of(sql("{x} IS NOT NULL", x=key.sql) for key in keys)), self.other):
            return False
        template = "SELECT 1 FROM {rows} AS l ANTI JOIN {other} AS r ON {condition} LIMIT 1"
        other = self.other.select(self.keys).sql
        return self._spans(rows) or not rows.fetch(template, other=other, condition=self.condition)

    def _spans(self, rows: Relation) -> bool:
        """True if the other keys, which must be unique, are consecutive numbers that span all of ours."""
        [(key, x), *more] = self.keys.items()
        if more or not self.other.column(key).is_whole or not rows.column(self.columns[0]).is_whole:
            return False
        count, first, last = self.other.aggregate([sql(f"{f}({{x}})", x=name(key)) for f in _EXTENT])
        if not count or count != last - first + 1:
            return False
        *ends, total = rows.aggregate([*(sql(f"{f}({{x}})", x=x) for f in _EXTENT), sql("count(*)")])
        present, low, high = ends
        return present == total > 0 and first <= low and high <= last

    def irregular(self, rows: Relation) -> Relation:
        """The keys with no match or with several, and their counts of `_rows` and `_partners`."""
        return rows.query(
            """SELECT {columns}, count(*) AS _rows, coalesce(max(r._partners), 0) AS _partners
            FROM {rows} LEFT JOIN (SELECT {keys}, count(*) AS _partners FROM {other} GROUP BY {keys}) AS r
            ON {condition} WHERE coalesce(r._partners, 0) <> 1 GROUP BY {columns}""",
            columns=names(self.columns),
            keys=names(self.keys),
            other=self.other.sql,
            condition=self.condition,
        ).store()


class Join(TableStep):
    """Bring in the columns of another source or table.

    Missing keys never match. Keys of different types match by value: the text `007` finds the number 7.

    ```yaml
    step: {join: {with: customers, using: [customer_id]}}
    inputs: {customers: {customer_id: [1, 2], city: [Urbana, Chicago]}}
    rows: {customer_id: [2, 1, 3]}
    gives: {customer_id: [2, 1, 3], city: [Chicago, Urbana, null]}
    ```
    """

    with_: str = Field(alias="with")
    """The source or table. In Python, write `with_`."""
    using: SomeNames | None = None
    """Key columns that have the same name on both sides."""
    on: dict[str, str] | None = Field(default=None, min_length=1)
    """Key columns as `{name here: name there}`."""
    as_of: str | Annotated[dict[str, str], Field(min_length=1, max_length=1)] | None = None
    """For a history: the column with each row's time, to take the version that was valid then. For any other
    table, `{time here: time there}` takes the latest row at or before that time."""
    columns: SomeNames | None = None
    """What to bring. Default: all but the keys and the columns that start with `_`."""
    prefix: str = ""
    """Put before the name of each column that is brought."""
    how: Literal["left", "inner"] = "left"
    """`inner` drops the rows that have no match."""
    many: bool = False
    """Let a row match several, which multiplies it. Otherwise that blocks the run."""
    unmatched: Literal["warn", "ignore", "quarantine", "block"] = "warn"
    """What happens when a row has no match."""

    @model_validator(mode="after")
    def _has_keys(self) -> Self:
        if (self.using is None) == (self.on is None):
            raise ValueError("name the keys with either `using: [column]` or `on: {here: there}`")
        if self.as_of and self.many:
            raise ValueError("`as_of` takes one row for each time, so it cannot go with `many: true`")
        return self

    @property
    def row_wise(self) -> bool:
        return not self.many

    @property
    def keeps_values(self) -> bool:
        return not self.many

    @property
    def reshapes(self) -> bool:
        return self.many

    def column_lineage(self) -> list[effects.Effect]:
        keys = self.on or {column: column for column in self.using or ()}
        times = (
            [(self.as_of, VALID_FROM)] if isinstance(self.as_of, str) else list((self.as_of or {}).items())
        )
        filters = self.how == "inner" or self.unmatched == "quarantine"
        return [effects.Joins(self.with_, keys, self.columns or ["*"], self.prefix, times, filters)]

    def without_blocking(self) -> Self:
        return self.model_copy(update={"unmatched": "warn"}) if self.unmatched == "block" else self

    def inputs(self) -> list[str]:
        return [self.with_]

    def run(self, rows: Relation, scope: Scope, learned: Learned) -> Outcome:
        # These rows are read twice, and a time such as now() must be the same both times.
        rows = rows.store() if self.as_of or scope.some_rows else rows
        return self.run_with(self.pairing(rows, scope), rows, scope)

    def run_with(self, pairing: Pairing, rows: Relation, scope: Scope) -> Outcome:
        irregular, unmatched, added = rows.where(FALSE), 0, 0
        if not pairing.matches_once(rows):
            irregular = pairing.irregular(rows)
            unmatched, added = irregular.aggregate(
                [
                    sql("coalesce(sum(CASE WHEN _partners = 0 THEN _rows END), 0)"),
                    sql("coalesce(sum(CASE WHEN _partners > 1 THEN _rows * (_partners - 1) END), 0)"),
                ]
            )
        if added and not self.many:
            keys = _some_keys(irregular.where(sql("_partners > 1")), pairing.columns)
            raise Blocked(
                f"{self.with_!r} has several rows for the same key ({keys}), so the join would add "
                f"{counted(added, 'row')}. Make that key unique there with `dedupe`, or say `many: true`."
            )
        action = "warn" if scope.new_data and self.unmatched != "ignore" else self.unmatched
        may_drop = not scope.new_data and (self.how == "inner" or action == "quarantine")
        drops = may_drop and bool(unmatched or scope.any_rows)
        # Where every row has a match, an inner join gives the same rows in half the time.
        inner = drops or not (unmatched or scope.any_rows)
        renumber = bool(added) or (self.many and scope.any_rows)
        if not (drops or renumber) and pairing.is_quick(rows):
            other = pairing.other
            joined = rows.looking_up(
                other, pairing.condition, pairing.brought, all_found=inner, cost=other.count()
            )
        elif not (drops or renumber or scope.any_rows):
            # Until these rows are stored, a query that reads none of the new columns is spared the join.
            joined = rows.looking_up(pairing.other, pairing.condition, pairing.brought, all_found=inner)
            joined = replace(joined, costly=True)
        else:
            joined = self._joined(rows, pairing, inner=inner, renumber=renumber)
            joined = joined if drops or renumber else replace(joined, size=rows.size)
        details = {
            "with": self.with_,
            "keys": pairing.columns[:-1] if self.as_of else pairing.columns,
            "columns": pairing.brought,
            "unmatched": unmatched,
        }
        details |= {} if pairing.early is None else {"before_first_version": pairing.early}
        if unmatched and action == "quarantine":
            reason = f"no match in {self.with_} for {listing(pairing.columns)}"
            quarantined = pairing.without_partner(rows).with_columns({REASON: literal(reason)})
            return Outcome(joined, added=added, quarantined=quarantined, details=details)
        if unmatched and action != "ignore":
            keys = _some_keys(irregular.where(sql("_partners = 0")), pairing.columns)
            message = f"{counted(unmatched, 'row')} found no match in {self.with_!r} ({keys})"
            if pairing.early and feeds_a_split(scope):
                message += f", {pairing.early:,} from before the key's first version, which a split forbids"
            if action == "block":
                raise Blocked(f"{message}. Add the keys there, or say `unmatched: quarantine` or `warn`.")
            scope.warn(
                f"{message}; {'they are dropped' if drops else 'the joined columns are missing there'}."
            )
        return Outcome(joined, added=added, filtered=unmatched if drops else 0, details=details)

    def pairing(self, rows: Relation, scope: Scope) -> Pairing:
        other = scope.outside.rows_of(self.with_)
        pairs = self.on or {column: column for column in self.using or ()}
        here = [scope.column(column) for column in pairs]
        with at(f"in {self.with_!r}"):
            there = [other.column(column) for column in pairs.values()]
            times = self.as_of.values() if isinstance(self.as_of, dict) and not self.prefix else ()
            # Like a key, a time that has the same name on both sides is not brought by default.
            spared = [*there, *(other.column(time) for time in times if find(time, rows.types))]
            brought = self._brought(Scope(other.types, [c.name for c in spared], warn=scope.warn), rows)
        compared = [self._compared(rows, a, other, b, scope) for a, b in zip(here, there, strict=True)]
        keys = distinct_names([f"_key_{i}" for i in range(len(pairs))], [*rows.types, *brought])
        ours, theirs = (dict(zip(keys, side, strict=True)) for side in zip(*compared, strict=True))
        columns = list(dict.fromkeys(column.name for column in here))
        if self.as_of:
            return self._at_times(rows, Pairing(columns, ours, other, list(brought)), theirs | brought, scope)
        pairing = Pairing(columns, ours, other.project(theirs | brought), list(brought))
        # An increment must not cost a pass over all of the other table in each query.
        other = pairing.needed_by(rows) if scope.some_rows else pairing.other
        return replace(pairing, other=other.store() if other.costly else other)

    def _at_times(self, rows: Relation, by_key: Pairing, taken: dict[str, Sql], scope: Scope) -> Pairing:
        """Makes the time one more key. `taken` are the other table's keys and the columns to bring."""
        assert self.as_of
        other, is_history = by_key.other, isinstance(self.as_of, str)
        column, time, bounds = compared_times(self.as_of, self.with_, other, scope)
        if is_history and feeds_a_split(scope):
            brought = [taken[new] for new in by_key.brought]
            refuse_untracked(self.with_, [c for c in other.types if name(c) in brought], other, scope)
        by_key = replace(by_key, other=other.project(taken | bounds))
        timeline = Timeline.of(
            rows, by_key.keys, time, by_key.needed_by(rows) if scope.some_rows else by_key.other
        )
        early = is_history and not feeds_a_split(scope)
        pairing = Pairing(
            list(dict.fromkeys([*by_key.columns, column])),
            by_key.keys | {TIME: time},
            timeline.matches(early=early),
            by_key.brought,
            timeline.early_rows() if is_history else None,
        )
        if (ambiguous := timeline.ambiguous(early=early)).count():
            keys = _some_keys(replace(pairing, other=ambiguous).with_partner(rows), pairing.columns)
            remedy = "Join on its whole key" if is_history else "Keep one of them, with `dedupe`"
            raise Blocked(f"{self.with_!r} has different rows for the same key and time ({keys}). {remedy}.")
        return pairing

    def _brought(self, there: Scope, rows: Relation) -> dict[str, Sql]:
        columns = there.pick(self.columns) if self.columns else there.features()
        wanted = [self.prefix + c.name.removeprefix("_") if self.prefix else c.name for c in columns]
        free = distinct_names(wanted, [*rows.types, *(OWN - {ENTITY})])
        if clashes := [repr(new) for new, chosen in zip(wanted, free, strict=True) if new != chosen]:
            raise NameClash(
                f"the join would bring {listing(clashes)}, but the table already has such a name. "
                "Give the join a `prefix`, or list the `columns` to bring."
            )
        return {new: column.sql for new, column in zip(wanted, columns, strict=True)}

    def _compared(
        self, rows: Relation, here: Column, other: Relation, there: Column, scope: Scope
    ) -> tuple[Sql, Sql]:
        pair = comparable(here, there)
        if pair and here.kind is there.kind:
            return pair
        if any(
            not side.aggregate([sql("count({x})", x=c.value)])[0]
            for side, c in ((other, there), (rows, here))
        ):
            # An all-null column has no type of its own, and matches nothing.
            return cast(here.value, "VARCHAR"), cast(there.value, "VARCHAR")
        types = f"the key {here.name!r} is {here.type}, but {there.name!r} in {self.with_!r} is {there.type}"
        if pair is None:
            raise DataError(f"{types}. Give them one type with the source's `types`, or with `cast`.")
        scope.warn(f"{types}. They are compared by value, not by spelling.")
        return pair

    def _joined(self, rows: Relation, pairing: Pairing, *, inner: bool, renumber: bool) -> Relation:
        brought = {column: name("r", column) for column in pairing.brought}
        columns = {column: name("l", column) for column in rows.types} | brought
        if renumber and ORDER in columns:
            columns[ORDER] = sql("row_number() OVER (ORDER BY {by})", by=[columns[ORDER], *brought.values()])
        return rows.query(
            "SELECT {columns} FROM {rows} AS l {how} JOIN {other} AS r ON {condition}",
            columns=aliased(columns),
            how=Sql("INNER" if inner else "LEFT"),
            other=pairing.other.sql,
            condition=pairing.condition,
        )


def _some_keys(keys: Relation, columns: list[str]) -> str:
    return f"{listing(columns)}: {examples(columns, keys.few(columns))}"


def comparable(left: Column, right: Column) -> tuple[Sql, Sql] | None:
    """Two expressions that are equal where the keys mean the same. None for types with nothing in common."""
    if left.type == right.type:
        return left.value, right.value
    for one, other, order in ((left, right, 1), (right, left, -1)):
        if convert := _conversion(one, other):
            first, second = (convert(one, other), other.value)[::order]
            return first, second
    # The engines widen these by themselves, and lose nothing by it.
    return (left.value, right.value) if left.kind is right.kind else None


def _conversion(column: Column, to: Column) -> Callable[[Column, Column], Sql] | None:
    if column.kind is Kind.TEXT and to.kind is not Kind.TEXT:
        return _from_text
    if column.type in FLOAT_TYPES and _is_exact(to):
        return _from_float
    if (column.type, to.type) == ("FLOAT", "DOUBLE"):
        return _by_digits
    return None


def _is_exact(column: Column) -> bool:
    return column.kind is Kind.NUMBER and column.type not in FLOAT_TYPES


def _from_text(column: Column, to: Column) -> Sql:
    text = sql("trim({x})", x=cast(column.sql, "VARCHAR"))
    # As a date, a time of day would be cut off.
    converted = try_cast(text, "TIMESTAMP" if to.type == "DATE" else to.type)
    if not _is_exact(to):
        return converted
    # A cast alone would round 1.6 to 2, and read 0x1F.
    spelling = f"^[+-]?[0-9]+([.][0-9]{{0,{to.decimals}}}0*)?$"
    return case([(sql("regexp_matches({text}, {spelling})", text=text, spelling=spelling), converted)])


def _from_float(column: Column, to: Column) -> Sql:
    converted = try_cast(column.value, to.type)
    return case([(sql("{back} = {x}", back=cast(converted, column.type), x=column.sql), converted)])


def _by_digits(column: Column, to: Column) -> Sql:
    """Widened directly, a float's 0.1 is not a double's."""
    return cast(cast(column.value, "VARCHAR"), to.type)
