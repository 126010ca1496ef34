"""A bounded, seeded sample to fit a model on. It depends on the rows' values alone, never on their order.

Equal rows cannot be told apart, so each distinct row is drawn whole and carries its count as a weight. This
is priority sampling (Duffield, Lund and Thorup): weighted sums over the sample estimate sums over the table
without bias, and a table with few distinct rows is taken exactly.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING, Any

from prepline.sql import TRUE, Sql, aliased, cast, expr, name, names, sql, total
from prepline.stats.asks import Learning, aggregate, query_arrow
from prepline.stats.chance import text_chance

if TYPE_CHECKING:
    from numpy.typing import NDArray

SIZE = 50_000
_MOST_CELLS = 5_000_000
_PRIME = 2**31 - 1


@dataclass(frozen=True)
class Sample:
    """Distinct rows, sorted by value."""

    numbers: "NDArray[Any]"
    """A row for each row and a column for each number, with NaN for a gap."""
    categories: list[list[str | None]]
    """For each category its values, as text."""
    weights: "NDArray[Any]"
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
    magnitudes = yield from aggregate(*(sql("max(abs({x}))", x=x) for x in numbers))
    random = Random(seed)
    table = yield from query_arrow(
        """SELECT * FROM (
            SELECT {columns}, weight, weight * {p} / ((h * h + {last}) % {p} + 1) AS priority FROM (
                SELECT {columns}, weight, (h * h + {second}) % {p} AS h FROM (
                    SELECT {columns}, weight, (h % {p} * {first} + (h >> 31)) % {p} AS h FROM (
                        SELECT {columns}, CAST(count(*) AS DOUBLE) AS weight, {digest} AS h
                        FROM (SELECT {items} FROM {rows} WHERE {where}) GROUP BY {columns}
                    )
                )
            ) ORDER BY priority DESC, {columns} LIMIT {most}
        ) ORDER BY {columns}""",
        columns=columns,
        items=aliased(figures | texts),
        where=where,
        digest=_digest(dict(zip(figures, magnitudes, strict=True)), list(texts), random),
        p=cast(_PRIME, "BIGINT"),
        most=size + 1,
        **{part: random.randrange(1, _PRIME) for part in ("first", "second", "last")},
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


def _digest(magnitudes: dict[str, float | None], texts: Sequence[str], random: Random) -> Sql:
    """A whole number that all but tells rows apart. A random blend of numbers costs far less than md5."""
    blend = total(
        expr(
            "coalesce({x} / {unit} + 2, 0.5e0) * {share}",
            x=name(column),
            unit=magnitude or 1.0,
            share=random.uniform(1, 2) * 2**58 / len(magnitudes),
        )
        for column, magnitude in magnitudes.items()
    )
    of_texts = [expr("{chance} >> 3", chance=text_chance(names(texts), random.random()))] if texts else []
    return total([cast(blend, "BIGINT"), *of_texts])
