"""The strength of association between two columns, from 0 to 1 (Pearson's r keeps its sign).

Numbers are measurements; text and booleans are categories. A pair is measured on the rows that have both.
`association` is exact, and takes a scan. `stats.screening` finds the pairs worth asking for.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

from prepline.columns import Column, Kind
from prepline.sql import Sql, all_of, count_where, expr, sql
from prepline.stats.asks import Learning, aggregate, query, together
from prepline.stats.moments import unit_for
from prepline.stats.quantiles import extent

Method = Literal["pearson", "cramers_v", "correlation_ratio"]
MEASURED_KINDS = (Kind.NUMBER, Kind.TEXT, Kind.BOOLEAN)

# In a table of a few rows, even a true category has about as many values as rows.
_FEW_VALUES = 10


@dataclass(frozen=True)
class ChiSquare:
    """Without a continuity correction."""

    statistic: float
    degrees_of_freedom: int

    @property
    def p_value(self) -> float:
        from scipy.special import chdtrc

        return float(chdtrc(self.degrees_of_freedom, self.statistic))


@dataclass(frozen=True)
class Association:
    columns: tuple[str, str]
    method: Method
    value: float
    rows: int
    explains: tuple[float, float]
    """The share of the second column that the first accounts for, beyond chance; and the reverse."""
    chi_square: ChiSquare | None = None

    def plain(self) -> dict[str, Any]:
        record = {"columns": list(self.columns), self.method: self.value, "rows": self.rows}
        if test := self.chi_square:
            record |= {
                "chi_square": test.statistic,
                "degrees_of_freedom": test.degrees_of_freedom,
                "p_value": test.p_value,
            }
        return record


@dataclass(frozen=True)
class Variety:
    """How many rows have a value, and how many values there are (for a number: none, one, or 2 for more)."""

    rows: int
    values: int
    is_category: bool

    @property
    def is_constant(self) -> bool:
        return self.values < 2

    @property
    def is_identifier(self) -> bool:
        """True for ids and free text. With a category for each row, they seem to explain any column."""
        return self.is_category and self.values > max(self.rows / 2, min(_FEW_VALUES, self.rows - 1))


def variety(column: Column) -> Learning[Variety]:
    if column.kind is Kind.NUMBER:
        rows, low, high = yield from extent(column.finite)
        return Variety(rows, (rows > 0) + (low != high), is_category=False)
    [(rows, values)] = yield from query("SELECT count({x}), count(DISTINCT {x}) FROM {rows}", x=column.sql)
    return Variety(rows, values, is_category=True)


def association(a: Column, b: Column) -> Learning[Association | None]:
    """By the measure that suits the two kinds. None where either is constant in the rows that they share."""
    numbers = (a.kind is Kind.NUMBER) + (b.kind is Kind.NUMBER)
    return (cramers_v, correlation_ratio, pearson)[numbers](a, b)


def pearson(a: Column, b: Column) -> Learning[Association | None]:
    x, y = yield from together([_in_range(a), _in_range(b)])
    if x is None or y is None:
        return None
    both = all_of(sql("{v} IS NOT NULL", v=column.finite) for column in (a, b))
    r, rows = yield from aggregate(sql("corr({x}, {y})", x=x, y=y), count_where(both))
    if r is None or not math.isfinite(r):
        return None
    r = max(-1.0, min(1.0, r))
    return Association((a.name, b.name), "pearson", r, rows, (_adjusted(r * r, rows, 2),) * 2)


def cramers_v(a: Column, b: Column) -> Learning[Association | None]:
    """With the chi-square test. What one column explains of the other is Goodman and Kruskal's tau."""
    [(rows, in_a, in_b, ratios, from_a, from_b, alike_a, alike_b)] = yield from query(
        """SELECT sum(n), count(DISTINCT a), count(DISTINCT b), fsum(n / of_a * n / of_b),
            fsum(n / of_a * n), fsum(n / of_b * n), fsum(n * of_a), fsum(n * of_b)
        FROM (
            SELECT a, b, n, sum(n) OVER (PARTITION BY a) AS of_a, sum(n) OVER (PARTITION BY b) AS of_b FROM (
                SELECT {a} AS a, {b} AS b, CAST(count(*) AS DOUBLE) AS n FROM {rows}
                WHERE {a} IS NOT NULL AND {b} IS NOT NULL GROUP BY 1, 2
            )
        )""",
        a=a.value,
        b=b.value,
    )
    if min(in_a, in_b) < 2:
        return None
    phi_squared = max(0.0, ratios - 1)

    def tau(guessed: float, alike: float, groups: int) -> float:
        return _adjusted((guessed * rows - alike) / (rows * rows - alike), rows, groups)

    return Association(
        (a.name, b.name),
        "cramers_v",
        math.sqrt(min(1.0, phi_squared / (min(in_a, in_b) - 1))),
        int(rows),
        (tau(from_a, alike_b, in_a), tau(from_b, alike_a, in_b)),
        ChiSquare(rows * phi_squared, (in_a - 1) * (in_b - 1)),
    )


def correlation_ratio(a: Column, b: Column) -> Learning[Association | None]:
    """Eta, between a category and a number, in either order."""
    category, number = (b, a) if a.kind is Kind.NUMBER else (a, b)
    if (x := (yield from _in_range(number))) is None:
        return None
    [(rows, groups, told_apart, within, between, varies)] = yield from query(
        """SELECT sum(n), count(*), count(DISTINCT low), fsum(n * spread), fsum(n * pow(mean - overall, 2)),
            min(low) < max(high)
        FROM (
            SELECT *, sum(n * mean) OVER () / sum(n) OVER () AS overall FROM (
                SELECT count(*) AS n, favg(x) AS mean, var_pop(x) AS spread, min(x) AS low, max(x) AS high
                FROM (SELECT {category} AS c, {x} AS x FROM {rows})
                WHERE c IS NOT NULL AND x IS NOT NULL GROUP BY c
            )
        )""",
        category=category.value,
        x=x,
    )
    if groups < 2 or not varies or not between + within:
        return None
    squared = between / (between + within)
    share = _adjusted(squared, rows, groups)
    # The number cannot predict the category where several categories share one number.
    explains = (share, share * told_apart / groups)
    return Association(
        (a.name, b.name),
        "correlation_ratio",
        math.sqrt(squared),
        rows,
        explains if category is a else explains[::-1],
    )


def _in_range(column: Column) -> Learning[Sql | None]:
    """The number, scaled so that its square neither overflows nor vanishes. None for a constant."""
    _, low, high = yield from extent(column.finite)
    if low == high:
        return None
    return expr("{x} / {unit}", x=column.finite, unit=unit_for(low, high))


def _adjusted(share: float, rows: float, groups: int) -> float:
    """As R squared is adjusted: many small groups account for much by chance alone."""
    return max(0.0, 1 - (1 - share) * (rows - 1) / (rows - groups)) if rows > groups else 0.0
