"""One row for each group."""

from pydantic import Field

from prepline import user_sql
from prepline.engines import Relation
from prepline.model import Names
from prepline.names import FILE, ORDER, ROW
from prepline.privacy import inherit
from prepline.sql import Sql, aliased, cast, joined, sql
from prepline.steps.base import Learned, Outcome, TableStep, clash
from prepline.steps.scope import Scope


class Aggregate(TableStep):
    """One row for each group. The ledger counts the other rows as merged, and `by` becomes the key.

    ```yaml
    step: {aggregate: {by: [shop], measures: {revenue: sum(amount)}}}
    rows: {shop: [Ayr, Ely, Ayr], amount: [10, 5, 20]}
    gives: {shop: [Ayr, Ely], revenue: [30, 5]}
    ```
    """

    by: Names | dict[str, user_sql.Expression] | list[str | dict[str, user_sql.Expression]] = Field(
        default_factory=list
    )
    """Columns, or `{name: SQL}` to thin a time series, such as `{hour: "date_trunc('hour', seen)"}`."""
    measures: dict[str, user_sql.Expression] = Field(min_length=1)
    """`{name: SQL aggregate}`."""

    @property
    def reshapes(self) -> bool:
        return True

    def run(self, rows: Relation, scope: Scope, learned: Learned) -> Outcome:
        groups = self.groups(scope)
        for measure, text in self.measures.items():
            if measure.lower() in map(str.lower, groups):
                raise clash(measure)
            inherit(measure, user_sql.columns_in(text))
        measures = {measure: scope.expression(text) for measure, text in self.measures.items()}
        tracking = {FILE: cast(None, "VARCHAR"), ROW: cast(None, "BIGINT"), ORDER: sql("min(_order)")}
        positions = list(range(1, len(groups) + 1))
        result = rows.query(
            "SELECT {items} FROM {rows} {grouped} HAVING count(*) > 0",
            items=aliased(groups | measures | tracking),
            grouped=joined(" ", [sql("GROUP BY {positions}", positions=positions)] if groups else []),
        ).store()
        keyed = scope.key and not any(result.where(result.column(c).is_missing).count() for c in groups)
        key = list(groups) if keyed else []
        return Outcome(result, merged=rows.count() - result.count(), key=key, unique=list(groups))

    def groups(self, scope: Scope) -> dict[str, Sql]:
        groups: dict[str, Sql] = {}
        for item in [self.by] if isinstance(self.by, dict) else self.by:
            if isinstance(item, str):
                groups |= {column.name: column.sql for column in scope.pick([item])}
                continue
            for group, text in item.items():
                groups[group] = scope.expression(text)
                inherit(group, user_sql.columns_in(text))
        return groups
