"""Values from the neighbouring rows in a series."""

from collections.abc import Callable, Sequence

from prepline.columns import Column
from prepline.names import SPLIT
from prepline.sql import TRUE, Sql, all_of, case, expr, joined, name, sql
from prepline.steps.cleaning.typical import position
from prepline.steps.scope import Scope

_TRAINS = expr("{split} = 'train'", split=name(SPLIT))


def previous_value(x: Sql, by: Sequence[Column], order: Sequence[Column], scope: Scope) -> Sql:
    def among(usable: Sql) -> Sql:
        return _last(x, usable, by, [column.value for column in order], x, "ASC")

    return _without_leaks(among, [*by, *order], scope)


def interpolated_value(x: Sql, by: Sequence[Column], order: Column, scope: Scope) -> Sql:
    """On the line between the neighbours; before the first value and after the last, that value."""
    t = position(order)

    def among(usable: Sql) -> Sql:
        usable = expr("{usable} AND {x} IS NOT NULL AND {t} IS NOT NULL", usable=usable, x=x, t=t)
        x0, t0, x1, t1 = (
            _last(value, usable, by, [t], x, way) for way in ("ASC", "DESC") for value in (x, t)
        )
        share = expr("({t} - {t0}) / nullif({t1} - {t0}, 0)", t=t, t0=t0, t1=t1)
        # Halved, as the difference of two huge values may overflow.
        return sql(
            "coalesce({x0} + ({x1} / 2 - {x0} / 2) * {share} * 2, {x0}, {x1})", x0=x0, x1=x1, share=share
        )

    return _without_leaks(among, [*by, order], scope)


def _without_leaks(among: Callable[[Sql], Sql], placing: Sequence[Column], scope: Scope) -> Sql:
    """A training row sees only training rows. A row without a group or a place stands apart."""
    placed = all_of(sql("NOT {missing}", missing=column.is_missing) for column in placing)
    views = [(_TRAINS, all_of([placed, _TRAINS]))] if SPLIT in scope.types else []
    return case((all_of([placed, who]), among(usable)) for who, usable in [*views, (TRUE, placed)])


def _last(value: Sql, usable: Sql, by: Sequence[Column], order: Sequence[Sql], x: Sql, way: str) -> Sql:
    """Rows that tie in the order are sorted by `x`, gaps last, so arrival never decides."""
    return sql(
        """last_value({value} IGNORE NULLS) OVER (
            {within} ORDER BY {order}, {x} NULLS LAST ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)""",
        value=case([(usable, value)]),
        within=joined(" ", [sql("PARTITION BY {by}", by=[column.value for column in by])] if by else []),
        order=[sql(f"{{key}} {way}", key=key) for key in order],
        x=x,
    )
