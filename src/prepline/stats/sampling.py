"""Seeded row samples of bounded size, for statistics and models.

`bernoulli_sample` draws by an id column and stays in the engine. `sample` draws by the rows' values and comes
into Python, so that a fitted model does not depend on the order of the rows.

Equal rows cannot be told apart by value, so `sample` draws each distinct row once, with its count as a weight.
This is priority sampling (Duffield, Lund and Thorup): weighted sums over the sample are unbiased estimates of
sums over the table, and a table with few distinct rows is taken exactly. Grouping wide rows and hashing text
are slow, so a large table is first thinned in the same way by a hash of its numbers alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from prepline.engines import Relation
from prepline.names import ORDER
from prepline.sql import TRUE, Sql, aliased, cast, expr, names, sql, total
from prepline.stats import Array
from prepline.stats.asks import Learning, aggregate, query_arrow
from prepline.stats.random import RANDOM_BITS, seeded_hash, with_random

SIZE = 50_000
_MOST_CELLS = 5_000_000
_PRIME = 2**31 - 1
# In multiples of the sample's size: from how many rows on a table is thinned, and to how many blends.
_WORTH_THINNING, _THINNED = 6, 2

_ALL = "(SELECT {items}, 1e0 AS share FROM {rows} WHERE {where})"
_THIN = f"""(SELECT {{columns}}, drawn.share FROM (SELECT {{columns}}, {{blend}} AS h FROM {_ALL}) AS r JOIN (
    SELECT h, greatest(weight, bar) / weight AS share FROM (
        SELECT h, weight, priority,
            CASE WHEN count(*) OVER () = {{blends}} THEN min(priority) OVER () ELSE 0e0 END AS bar
        FROM (
            SELECT h, weight, {{first_priority}} AS priority FROM (
                SELECT {{blend}} AS h, CAST(count(*) AS DOUBLE) AS weight FROM {_ALL} GROUP BY 1
            ) ORDER BY priority DESC, h LIMIT {{blends}}
        )
    ) WHERE priority > bar
) AS drawn ON r.h = drawn.h)"""


def bernoulli_sample(rows: Relation, size: int, count: int, seed: object, by: str = ORDER) -> Relation:
    """About `size` of the `count` rows. Each value of the column `by` is kept with probability `size / count`."""
    if count <= size:
        return rows
    chosen = sql("_random_key < {limit}", limit=2**RANDOM_BITS * size // count)
    return with_random(rows, [by], seed).where(chosen).select(rows.columns)


@dataclass(frozen=True)
class Sample:
    """Distinct rows, sorted by value."""

    numbers: Array
    """A row for each row and a column for each number, with NaN for a null."""
    categories: list[list[str | None]]
    """For each category its values, as text."""
    weights: Array
    """How many rows of the table each stands for."""
    exact: bool

    def __len__(self) -> int:
        return len(self.weights)


def sample(
    numbers: Sequence[Sql], categories: Sequence[Sql] = (), *, seed: int, size: int = SIZE, where: Sql = TRUE
) -> Learning[Sample]:
    """`numbers` are doubles that are finite or missing, such as `Column.finite`. Wide rows lower the size."""
    import numpy as np

    figures = {f"n{index}": x for index, x in enumerate(numbers)}
    texts = {f"c{index}": cast(x, "VARCHAR") for index, x in enumerate(categories)}
    columns = names([*figures, *texts])
    size = min(size, _MOST_CELLS // len(columns))
    count, *magnitudes = yield from aggregate(sql("count(*)"), *(sql("max(abs({x}))", x=x) for x in numbers))
    random = Random(seed)
    blend = blended(dict(zip(names(figures), magnitudes, strict=True)), random)
    of_texts = [expr("{random} >> 3", random=seeded_hash(names(texts), random.random()))] if texts else []
    source = _THIN if numbers and count > _WORTH_THINNING * size else _ALL
    table = yield from query_arrow(
        f"""SELECT * FROM (
            SELECT {{columns}}, weight, {{priority}} AS priority FROM (
                SELECT {{columns}}, count(*) * min(share) AS weight, {{digest}} AS h
                FROM {source} GROUP BY {{columns}}
            ) ORDER BY priority DESC, {{columns}} LIMIT {{most}}
        ) ORDER BY {{columns}}""",
        columns=columns,
        items=aliased(figures | texts),
        where=where,
        # When all rows are taken, no random number is needed, and it is the slowest part to plan.
        digest=total([blend, *of_texts]) if count > size else 0,
        priority=_priority(random) if count > size else 0,
        most=size + 1,
        blend=blend,
        first_priority=_priority(random),
        blends=_THINNED * size + 1,
    )
    exact, floor = table.num_rows <= size, 0.0
    if not exact:
        priorities = table["priority"].to_numpy()
        floor = priorities.min()
        table = table.take(np.delete(np.arange(table.num_rows), priorities.argmin()))
    # Adding zero turns -0.0 into 0.0: either may stand for their group.
    matrix = np.array([table[column].to_numpy() for column in figures], dtype=float) + 0.0
    return Sample(
        numbers=matrix.reshape(len(figures), table.num_rows).T,
        categories=[table[column].to_pylist() for column in texts],
        weights=np.maximum(table["weight"].to_numpy(), floor),
        exact=exact,
    )


def _priority(random: Random) -> Sql:
    """The `weight` divided by a uniform number in (0, 1] that is derived from the hash `h`."""
    mixed = expr("(h % {p} * {by} + (h >> 31)) % {p}", p=_PRIME, by=random.randrange(1, _PRIME))
    for _ in range(2):
        mixed = expr("({h} * {h} + {more}) % {p}", h=mixed, p=_PRIME, more=random.randrange(1, _PRIME))
    return expr("weight * {p} / ({mixed} + 1)", p=_PRIME, mixed=mixed)


def blended(magnitudes: dict[Sql, float | None], random: Random) -> Sql:
    """A hash of a row of numbers, as a random linear combination. It costs far less than md5."""
    terms = total(
        expr(
            "coalesce({x} / {unit} + 2, 0.5e0) * {share}",
            x=x,
            unit=magnitude or 1.0,
            share=random.uniform(1, 2) * 2**58 / len(magnitudes),
        )
        for x, magnitude in magnitudes.items()
    )
    return cast(terms, "BIGINT")
