"""A step of the project's own. `plugins` in the pipeline file makes it known as `to_euros`."""

from prepline.sql import case, expr, sql
from prepline.steps import Change, Column, ColumnStep, Kind, Learned, Scope


class ToEuros(ColumnStep):
    """Convert amounts of money to euros, at fixed rates."""

    currency: str = "currency"
    """The column that names each row's currency."""
    rates: dict[str, float]
    """Euros for one unit of each currency."""

    accepts = (Kind.NUMBER,)

    @property
    def keeps_all_rows(self) -> bool:
        return False

    def also_reads(self) -> list[str]:
        return [self.currency]

    def rewrite(self, column: Column, learned: Learned, scope: Scope) -> Change:
        currency = scope.column(self.currency, Kind.TEXT).sql
        rate = case((sql("{x} = {code}", x=currency, code=code), rate) for code, rate in self.rates.items())
        unknown = expr("{rate} IS NULL AND NOT {gap}", rate=rate, gap=column.is_missing)
        euros = sql("round({x} * {rate}, 2)", x=column.number, rate=rate)
        return Change({column.name: euros}, quarantine=[(unknown, f"{self.currency} has no rate")])
