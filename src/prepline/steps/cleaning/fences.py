"""The limits beyond which a number is an outlier."""

from dataclasses import dataclass
from statistics import NormalDist

from prepline.columns import FLOAT_TYPES, Column
from prepline.sql import Sql, case, cast, expr, sql
from prepline.stats.asks import Learning
from prepline.stats.moments import mean_and_deviation
from prepline.stats.quantiles import quantiles

# Makes the median absolute deviation of a normal distribution its standard deviation.
_MAD_TO_DEVIATION = 1 / NormalDist().inv_cdf(0.75)


@dataclass(frozen=True)
class Fences:
    """Either is missing for a row that cannot be judged."""

    column: Column
    low: Sql
    high: Sql

    @classmethod
    def fixed(cls, column: Column, low: object = None, high: object = None) -> "Fences":
        return cls(column, cast(low, "DOUBLE"), cast(high, "DOUBLE"))

    @classmethod
    def around(cls, column: Column, center: Sql, reach: object) -> "Fences":
        return cls(column, *(expr(f"{{c}} {sign} {{reach}}", c=center, reach=reach) for sign in "-+"))

    @property
    def outside(self) -> Sql:
        return sql("coalesce({outside}, FALSE)", outside=self.column.is_outside(self.low, self.high))


def clipped(column: Column, low: object, high: object, type_name: str) -> Sql:
    """The value in that type, held between the limits. NaN becomes a gap."""
    x = column.sql
    nan = [(sql("isnan({x})", x=x), None)] if column.type in FLOAT_TYPES else []
    limits = [
        (sql(f"{{x}} {sign} {{limit}}", x=x, limit=limit), cast(limit, type_name))
        for sign, limit in (("<", low), (">", high))
    ]
    return case([*nan, *limits], x if type_name == column.type else cast(x, type_name))


def fixed_limits(x: Sql, method: str, threshold: float) -> Learning[dict[str, float] | None]:
    """By `iqr`, `zscore` or `mad`. None where there is no value or no spread."""
    if method == "iqr":
        low, high = (yield from quantiles(x, [0.25, 0.75])) or (0.0, 0.0)
        spread = high - low
    elif method == "zscore":
        low, spread = (yield from mean_and_deviation(x)) or (0.0, 0.0)
        high = low
    else:
        [low] = (yield from quantiles(x, [0.5])) or [0.0]
        # Halved, as the difference of two huge values may overflow.
        [half] = (yield from quantiles(sql("abs({x} / 2 - {m})", x=x, m=low / 2), [0.5])) or [0.0]
        high, spread = low, half * 2 * _MAD_TO_DEVIATION
    return {"low": low - threshold * spread, "high": high + threshold * spread} if spread else None
