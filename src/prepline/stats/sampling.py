"""Seeded row samples of bounded size, for statistics and models.

`bernoulli_sample` and `systematic_sample` draw by an id column and stay in the engine.
`sample` draws by the rows' values and comes
into Python, so that a fitted model does not depend on the order of the rows.

Equal rows cannot be told apart by value, so `sample` draws each distinct row once, with its count as a weight.
This is priority sampling (Duffield, Lund and Thorup): weighted sums over the sample are unbiased estimates of
sums over the table, and a table with few distinct rows is taken exactly. Grouping wide rows and hashing text
are slow, so a large table is first thinned in the same way by a hash of its numbers alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING

from prepline.engines import Relation
from prepline.names import ORDER
from prepline.sql import TRUE, Sql, aliased, cast, expr, name, names, sql, total
from prepline.stats import Array
from prepline.stats.asks import Learning, aggregate, query_arrow
from prepline.stats.random import RANDOM_BITS, seeded_hash, with_random

if TYPE_CHECKING:
    import pyarrow as pa

SIZE = 50_000
_MOST_CELLS = 5_000_000
_PRIME = 2**31 - 1
# In multiples of the sample's size: from how many rows on a table is thinned, and to how many blends.
_WORTH_THINNING, _THINNED = 6, 2

_ALL = "(SELECT {items}, 1e0 AS share FROM {rows} WHERE {where})"
_WHOLE = f"""SELECT {{columns}}, CAST(count(*) AS DOUBLE) AS weight FROM {_ALL}
GROUP BY {{columns}} ORDER BY {{columns}}"""


def bernoulli_sample(rows: Relation, size: int, count: int, seed: object, by: str = ORDER) -> Relation:
    """About `size` of the `count` rows. Each value of the column `by` is kept with probability `size / count`."""
    if count <= size:
        return rows
    chosen = sql("_random_key < {limit}", limit=2**RANDOM_BITS * size // count)
    return with_random(rows, [by], seed).where(chosen).select(rows.columns)


def systematic_sample(rows: Relation, size: int, count: int) -> Relation:
    """About `size` of the `count` rows, spread evenly over `_order`.

    Steps of the golden ratio follow no period in the rows. The condition is simple enough for an engine to test
    it before it reads or computes any other column.
    """
    if count <= size:
        return rows
    template = "(((CAST({order} AS BIGINT) & 2147483647) * 2654435769) & 4294967295) < {limit}"
    return rows.where(sql(template, order=name(ORDER), limit=2**32 * size // count))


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
    parts = {"columns": columns, "items": aliased(figures | texts), "where": where}
    if count <= size:
        # When all rows are taken, no random number is needed, and it is the slowest part to plan.
        table = yield from query_arrow(_WHOLE, **parts)
    else:
        table = yield from _drawn(
            parts, dict(zip(names(figures), magnitudes, strict=True)), names(texts), count, size, seed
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


def _drawn(
    parts: Mapping[str, object],
    magnitudes: dict[Sql, float | None],
    texts: Sequence[Sql],
    count: int,
    size: int,
    seed: int,
) -> Learning["pa.Table"]:
    """The distinct rows of the highest priority, one more than `size`."""
    random = Random(seed)
    blend = blended(magnitudes, random)
    of_texts = [expr("{random} >> 3", random=seeded_hash(texts, random.random()))] if texts else []
    mixing, first_mixing = ([random.randrange(1, _PRIME) for _ in range(3)] for _ in range(2))
    source = _thinned(first_mixing) if magnitudes and count > _WORTH_THINNING * size else _ALL
    distinct = f"""SELECT {{columns}}, count(*) * min(share) AS weight, {{digest}} AS h
        FROM {source} GROUP BY {{columns}}"""
    return query_arrow(
        f"""SELECT {{columns}}, weight, priority FROM (
            {_with_priority(distinct, "{columns}", mixing)} ORDER BY priority DESC, {{columns}} LIMIT {{most}}
        ) ORDER BY {{columns}}""",
        digest=total([blend, *of_texts]),
        most=size + 1,
        blend=blend,
        blends=_THINNED * size + 1,
        **parts,
    )


def _thinned(mixing: Sequence[int]) -> str:
    blends = f"SELECT {{blend}} AS h, CAST(count(*) AS DOUBLE) AS weight FROM {_ALL} GROUP BY 1"
    return f"""(SELECT {{columns}}, drawn.share FROM (SELECT {{columns}}, {{blend}} AS h FROM {_ALL}) AS r JOIN (
        SELECT h, greatest(weight, bar) / weight AS share FROM (
            SELECT h, weight, priority,
                CASE WHEN count(*) OVER () = {{blends}} THEN min(priority) OVER () ELSE 0e0 END AS bar
            FROM ({_with_priority(blends, "h", mixing)} ORDER BY priority DESC, h LIMIT {{blends}})
        ) WHERE priority > bar
    ) AS drawn ON r.h = drawn.h)"""


def _with_priority(query: str, kept: str, mixing: Sequence[int]) -> str:
    """The priority is the `weight` divided by a uniform number in (0, 1] that is derived from the hash `h`."""
    factor, first, second = mixing
    return f"""SELECT {kept}, weight, weight * {_PRIME} / ((twice * twice + {second}) % {_PRIME} + 1) AS priority
    FROM (
        SELECT {kept}, weight, (once * once + {first}) % {_PRIME} AS twice FROM (
            SELECT {kept}, weight, (h % {_PRIME} * {factor} + (h >> 31)) % {_PRIME} AS once FROM ({query})
        )
    )"""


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
