"""Values from the neighbouring rows in a series."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from prepline.columns import Column
from prepline.names import SPLIT
from prepline.sql import TRUE, Sql, all_of, case, expr, joined, name, sql
from prepline.steps.cleaning.typical import position
from prepline.steps.scope import Scope

_TRAINS = expr("{split} = 'train'", split=name(SPLIT))


@dataclass(frozen=True)
class Series:
    """Its values are for the rows where `x` is missing. Rows that tie in the order see each other."""

    by: Sequence[Column]
    order: Sequence[Column]
    scope: Scope
    alone: bool
    """No other column is filled, so the rows may be sorted to suit this one."""

    def previous(self, x: Sql) -> Sql:
        keys = [column.value for column in self.order]
        return self._without_leaks(lambda usable: self._neighbour(x, usable, keys, before=True)[0])

    def interpolated(self, x: Sql) -> Sql:
        """On the line between the neighbours; before the first value and after the last, that value."""
        t = position(self.order[0])

        def among(usable: Sql) -> Sql:
            usable = expr("{usable} AND {t} IS NOT NULL", usable=usable, t=t)
            (x0, t0), (x1, t1) = (self._neighbour(x, usable, [t], before=before) for before in (True, False))
            # With a value at the row's own place, that one holds.
            share = case(
                [(sql("{t0} < {t}", t0=t0, t=t), sql("({t} - {t0}) / ({t1} - {t0})", t=t, t0=t0, t1=t1))]
            )
            # Halved, as the difference of two huge values may overflow.
            line = "coalesce({x0} + ({x1} / 2 - {x0} / 2) * {share} * 2, {x0}, {x1})"
            return sql(line, x0=x0, x1=x1, share=share)

        return self._without_leaks(among)

    def _without_leaks(self, among: Callable[[Sql], Sql]) -> Sql:
        """A training row sees only training rows. A row with a null in `by` or `order_by` takes no part."""
        placed = all_of(column.is_present for column in (*self.by, *self.order))
        views = [(_TRAINS, all_of([placed, _TRAINS]))] if SPLIT in self.scope.types else []
        return case((all_of([placed, who]), among(usable)) for who, usable in [*views, (TRUE, placed)])

    def _neighbour(self, x: Sql, usable: Sql, keys: Sequence[Sql], *, before: bool) -> tuple[Sql, Sql]:
        """The nearest value before or after the row, and its first key. Values break ties."""
        by = [column.value for column in self.by]
        within = joined(" ", [sql("PARTITION BY {by}", by=by)] if by else [])
        has_value = expr("{usable} AND {x} IS NOT NULL", usable=usable, x=x)
        if self.alone:
            step = "lag" if before else "lead"
            template = f"{step}({{part}} IGNORE NULLS) OVER ({{within}} ORDER BY {{keys}}, {{x}} NULLS LAST)"
            value, key = (
                sql(template, part=case([(has_value, part)]), within=within, keys=list(keys), x=x)
                for part in (x, keys[0])
            )
            return value, key
        # Taking an extreme is several times as slow, but all columns share its sort.
        extreme, way = ("max", "ASC") if before else ("min", "DESC")
        fields = [sql(f"k{index} := {{key}}", key=key) for index, key in enumerate(keys)]
        found = sql(
            f"{extreme}({{packed}}) OVER ({{within}} ORDER BY {{order}})",
            packed=case([(has_value, sql("struct_pack({fields}, x := {x})", fields=fields, x=x))]),
            within=within,
            order=[sql(f"{{key}} {way}", key=key) for key in keys],
        )
        return sql("struct_extract({s}, 'x')", s=found), sql("struct_extract({s}, 'k0')", s=found)
