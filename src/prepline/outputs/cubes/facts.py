"""The rows that a cube stands for: its table, joined to the dimension tables of a star schema."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from prepline.engines import Relation
from prepline.errors import at
from prepline.report import StepReport
from prepline.spec.cube import Cube
from prepline.sql import Sql, all_of, name, names, sql
from prepline.steps.scope import Scope


@dataclass
class Facts:
    rows: Relation
    in_release: Sql
    """The same rows, read from the release alone."""
    tables: dict[str, Relation] = field(default_factory=dict)
    """Copies of the joined tables, for the queries that no cuboid can answer."""
    joins: list[StepReport] = field(default_factory=list)


def gather(cube_name: str, cube: Cube, rows: Relation, scope: Scope, steps: Sequence[StepReport]) -> Facts:
    facts = Facts(rows.published(), name("main", cube.from_))
    facts.joins = [step for step in steps if {"with", "keys", "columns"} <= step.details.keys()]
    for number, join in enumerate(cube.joins, 1):
        with at(f"join with {join.with_}"):
            here = replace(scope, types=facts.rows.types)
            pairing = join.pairing(facts.rows, here)
            pairing = replace(pairing, other=pairing.other.store())
            outcome = join.run_with(pairing, facts.rows, here)
        copy = f"_joined_{number}"
        facts.rows, facts.tables[copy] = outcome.rows, pairing.other
        facts.joins.append(StepReport(step="join", added=outcome.added, details=outcome.details))
        facts.in_release = sql(
            "(SELECT {columns} FROM {rows} AS l {how} JOIN {other} AS r ON {condition})",
            columns=[sql("l.*"), *(name("r", column) for column in pairing.brought)],
            rows=facts.in_release,
            how=Sql(join.how.upper()),
            other=name(cube_name, copy),
            condition=pairing.condition,
        )
    return facts


def inflated_sums(facts: Facts, summed: Mapping[str, Sequence[Sequence[str]]]) -> Iterator[str]:
    """A warning for each measure that sums values which a join has put into several rows."""
    for measure, sums in summed.items():
        for columns in filter(None, sums):
            if join := _repeating_join(facts, set(columns)):
                yield (
                    f"measure {measure!r} sums {', '.join(columns)}, which the join with "
                    f"{join.details['with']!r} repeated, so its totals count values more than once. "
                    "Sum it in a cube over the table that it comes from."
                )


def _repeating_join(facts: Facts, columns: set[str]) -> StepReport | None:
    # A product with a column of the finer side, such as price * quantity, is one value for each row.
    for place, join in enumerate(facts.joins):
        from_here_on = {column for later in facts.joins[place:] for column in later.details["columns"]}
        if join.added and not columns & from_here_on:
            return join
        if columns <= set(join.details["columns"]) and _keys_repeat(facts.rows, join, columns):
            return join
    return None


def _keys_repeat(rows: Relation, join: StepReport, columns: set[str]) -> bool:
    keys = join.details["keys"]
    # Where a key has several partners, its repeating proves nothing.
    if join.added or not set(keys) <= rows.types.keys():
        return False
    filled = rows.where(all_of(sql("{x} IS NOT NULL", x=x) for x in names([*keys, *sorted(columns)])))
    return bool(
        filled.fetch("SELECT 1 FROM {rows} GROUP BY {keys} HAVING count(*) > 1 LIMIT 1", keys=names(keys))
    )
