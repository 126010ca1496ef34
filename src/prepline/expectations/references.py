"""`references`: a foreign key, reported in Great Expectations' form."""

from collections.abc import Sequence
from typing import Any

from prepline.engines import Relation
from prepline.errors import at, listing
from prepline.expectations.evaluator import (
    ORIGIN,
    CannotCheck,
    Evaluation,
    Evaluator,
    among,
    failure_summary,
    first_rows,
)
from prepline.names import ORDER
from prepline.report import OnFail
from prepline.spec.gate import Reference
from prepline.sql import TRUE, Sql, all_of, cast, count_where, name, names, sql
from prepline.stats.asks import Learning, aggregate, answer
from prepline.steps.integration.join import comparable


def orphans(rows: Relation, reference: Reference, other: Relation) -> Relation:
    """The rows that have all of the reference's columns, and no partner in `other`."""
    here = [rows.column(column) for column in reference.column]
    with at(f"in {reference.table!r}"):
        there = [other.column(column) for column in reference.columns_there]
    pairs = []
    for a, b in zip(here, there, strict=True):
        if (pair := comparable(a, b)) is None and rows.filled([a.name]) and other.filled([b.name]):
            raise CannotCheck(
                f"{a.name!r} is {a.type}, but {reference.table}.{b.name} is {b.type}. Give them one type."
            )
        # An all-null column has no type of its own.
        pairs.append(pair or (cast(a.sql, "VARCHAR"), cast(b.sql, "VARCHAR")))
    keys = {f"_key_{index}": theirs for index, (_, theirs) in enumerate(pairs)}
    return rows.where(_complete(rows, reference)).query(
        "SELECT l.* FROM {rows} AS l ANTI JOIN {other} AS r ON {matches}",
        other=other.project(keys).sql,
        matches=all_of(
            sql("{x} = {key}", x=x, key=name("r", key)) for (x, _), key in zip(pairs, keys, strict=True)
        ),
    )


def _complete(rows: Relation, reference: Reference) -> Sql:
    return all_of(sql("{x} IS NOT NULL", x=rows.column(column).value) for column in reference.column)


class ReferenceEvaluator(Evaluator):
    name = "references"

    def __init__(
        self, reference: Reference, on_fail: OnFail, rows: Relation, other: Relation, key: Sequence[str]
    ) -> None:
        self.reference, self.on_fail, self.other = reference, on_fail, other
        self.key = [column for column in key if column in rows.types]
        self.columns = [rows.column(column).name for column in reference.column]
        self.description = f"each {listing(self.columns)} is found in {listing(reference.to)}"

    @property
    def is_row_wise(self) -> bool:
        return True

    def configuration(self) -> dict[str, Any]:
        here, there = self.columns, self.reference.columns_there
        present = all_of(sql("{x} IS NOT NULL", x=name(column)) for column in here)
        matches = all_of(
            sql("{a} = {b}", a=name("b", a), b=name("r", b)) for a, b in zip(here, there, strict=True)
        )
        partner = f"SELECT 1 FROM {name(self.reference.table)} AS r WHERE {matches}"
        return self.as_query(f"AS b WHERE {present} AND NOT EXISTS ({partner})")

    def evaluate(self, rows: Relation) -> Learning[Evaluation]:
        shown = list(dict.fromkeys([*self.key, *self.columns]))
        found = orphans(rows, self.reference, self.other)
        found = found.select(
            dict.fromkeys([*shown, *(c for c in (*ORIGIN, ORDER) if c in rows.types)])
        ).store()
        if ORDER not in rows.types:
            # A published table has no order of its own.
            found = found.with_columns({ORDER: sql("row_number() OVER (ORDER BY {by})", by=names(shown))})
        count, failing = found.count(), among(found) if ORDER in rows.types else None
        (checked,) = yield from aggregate(count_where(_complete(rows, self.reference)))
        sample = answer(first_rows(found, TRUE, shown), found) if count else []
        result = self.result(not count, {"observed_value": count})
        return Evaluation(not count, failure_summary(count, checked), result, True, count, failing, sample)
