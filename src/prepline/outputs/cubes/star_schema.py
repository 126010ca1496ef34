"""A cube's star schema: the fact rows joined to their dimension tables, and each dimension's hierarchies."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.errors import DataError, UsageError, at, listing
from prepline.names import distinct_names
from prepline.outputs.cubes.definition import Level, date_label
from prepline.report import StepReport
from prepline.spec.cube import AutoDimension, Cube, DateDimension
from prepline.sql import Sql, all_of, cast, name, names, sql
from prepline.steps.scope import Scope

Warn = Callable[[str], None]

# What each date level determines. A week may lie in two months, and in two years.
_CALENDAR = ["hour", "day", "month", "quarter", "year"]
_DETERMINES = {
    **{unit: {*_CALENDAR[place:]} for place, unit in enumerate(_CALENDAR)},
    "hour": {*_CALENDAR, "week", "weekday"},
    "day": {*_CALENDAR[1:], "week", "weekday"},
    "week": {"week"},
    "weekday": {"weekday"},
}
# Levels still form a hierarchy if a few members have several parents, as the city name Springfield has.
_PARENTS_PER_MEMBER = 1.25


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
    # If the join matched several rows for a key, a repeated key does not show that a value was repeated.
    if join.added or not set(keys) <= rows.types.keys():
        return False
    filled = rows.where(all_of(sql("{x} IS NOT NULL", x=x) for x in names([*keys, *sorted(columns)])))
    return bool(
        filled.fetch("SELECT 1 FROM {rows} GROUP BY {keys} HAVING count(*) > 1 LIMIT 1", keys=names(keys))
    )


def levels_of(cube: Cube, rows: Relation, warn: Warn) -> dict[str, Level]:
    found: list[tuple[str, Level]] = []
    for dimension, named in cube.level_names().items():
        declared = cube.dimensions[dimension]
        with at(f"dimension {dimension}"):
            if isinstance(declared, DateDimension):
                timestamp = _local_time(rows, declared, warn)
                types = rows.project(
                    {level: date_label(unit, timestamp) for unit, level in named.items()}
                ).types
                units = [unit for unit in ("hour", "day", "weekday", "week", *_CALENDAR[2:]) if unit in named]
                found += [(named[u], Level(dimension, types[named[u]], timestamp.text, u)) for u in units]
            else:
                columns = [rows.column(level) for level in named]
                found += [(c.name, Level(dimension, c.type, c.sql.text)) for c in columns]
    wanted = [*(level for level, _ in found), *cube.measures]
    if twice := [one for one, free in zip(wanted, distinct_names(wanted), strict=True) if one != free]:
        raise UsageError(f"{twice[0]!r} is used twice. Each level and measure needs a name of its own.")
    return dict(found)


def grain(units: Collection[str | None]) -> str:
    """The coarsest unit of time from which all these levels can be told."""
    return next(unit for unit in reversed(_CALENDAR) if set(units) <= _DETERMINES[unit])


def _local_time(rows: Relation, dimension: DateDimension, warn: Warn) -> Sql:
    column = rows.column(dimension.date)
    if column.kind is not Kind.TIME:
        return _no_dates(rows, column)
    if column.type == "DATE":
        if "hour" in dimension.levels or dimension.timezone != "UTC":
            warn(f"{column.name!r} holds dates without a time of day, so it has no hours and no time zone.")
        return column.sql
    zoned = column.sql
    if column.type != "TIMESTAMP WITH TIME ZONE":
        if dimension.timezone == "UTC":
            return column.sql
        zoned = sql("({x} AT TIME ZONE 'UTC')", x=cast(column.sql, "TIMESTAMP"))
    if dimension.timezone == "UTC":
        # Several times as fast as the calendar of a time zone.
        return sql("make_timestamp(epoch_us({x}))", x=zoned)
    return sql("({x} AT TIME ZONE {zone})", x=zoned, zone=dimension.timezone)


def _no_dates(rows: Relation, column: Column) -> Sql:
    if rows.aggregate([sql("count({x})", x=column.sql)])[0]:
        raise DataError(
            f"{column.name!r} is {column.type}, not a date or timestamp. Give its source a `date_format`, "
            "or `cast` it."
        )
    return cast(cast(column.sql, "VARCHAR"), "DATE")


class Hierarchies:
    """The chains of levels in each dimension, finest first, and how many members they have."""

    def __init__(
        self, cube: Cube, levels: Mapping[str, Level], members: Callable[[list[str]], Relation], warn: Warn
    ) -> None:
        """`members` gives the distinct combinations of some levels."""
        self.levels = levels
        self.dimensions = {d: [key for key in levels if levels[key].dimension == d] for d in cube.dimensions}
        self._members = cache(lambda dimension: members(self.dimensions[dimension]).store())
        self.count = cache(self._count)
        self.chains: dict[str, list[list[str]]] = {}
        for dimension, own in self.dimensions.items():
            if isinstance(cube.dimensions[dimension], AutoDimension):
                self.chains[dimension] = self._found(dimension, warn)
            elif levels[own[0]].unit:
                calendar = [key for key in own if levels[key].unit in _CALENDAR]
                self.chains[dimension] = [*filter(None, [calendar]), *([k] for k in own if k not in calendar)]
            else:
                self.chains[dimension] = [own]

    def with_parents(self) -> dict[str, frozenset[str]]:
        """For each level, the levels that a cuboid holds along with it."""
        chains = [chain for chains in self.chains.values() for chain in chains]
        above = {level: frozenset(chain[place:]) for chain in chains for place, level in enumerate(chain)}
        for key, level in self.levels.items():
            if level.unit:
                own = self.dimensions[level.dimension]
                above[key] = frozenset(k for k in own if self.levels[k].unit in _DETERMINES[level.unit])
        return {level: above[level] for level in self.levels}

    def _count(self, dimension: str, levels: frozenset[str]) -> int:
        members = self._members(dimension)
        return members.query("SELECT DISTINCT {x} FROM {rows}", x=names(sorted(levels))).count()

    def _found(self, dimension: str, warn: Warn) -> list[list[str]]:
        chains: list[list[str]] = []
        for level in sorted(self.dimensions[dimension], key=lambda k: -self.count(dimension, frozenset({k}))):
            below = (
                c for c in chains if self._parents_per_member(dimension, c[-1], level) <= _PARENTS_PER_MEMBER
            )
            if chain := next(below, None):
                chain.append(level)
            else:
                chains.append([level])
        if len(chains) > 1:
            warn(
                f"dimension {dimension}: its columns do not form one hierarchy, so these stand side by side: "
                f"{listing(' < '.join(chain) for chain in chains)}."
            )
        for finer, coarser in (pair for chain in chains for pair in pairwise(chain)):
            if self._parents_per_member(dimension, finer, coarser) > 1:
                warn(f"dimension {dimension}: a {finer} may lie in more than one {coarser}.")
        return chains

    def _parents_per_member(self, dimension: str, finer: str, coarser: str) -> float:
        pair: Sequence[Sql] = [name(finer), name(coarser)]
        filled = self._members(dimension).where(all_of(sql("{x} IS NOT NULL", x=x) for x in pair))
        [(pairs, members)] = filled.fetch(
            "SELECT count(*), count(DISTINCT {finer}) FROM (SELECT DISTINCT {pair} FROM {rows})",
            finer=pair[0],
            pair=pair,
        )
        return pairs / members if members else 1
