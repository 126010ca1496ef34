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
        return _neighbour(x, usable, by, [column.value for column in order], before=True)[0]

    return _without_leaks(among, [*by, *order], scope)


def interpolated_value(x: Sql, by: Sequence[Column], order: Column, scope: Scope) -> Sql:
    """On the line between the neighbours; before the first value and after the last, that value."""
    t = position(order)

    def among(usable: Sql) -> Sql:
        usable = expr("{usable} AND {t} IS NOT NULL", usable=usable, t=t)
        (x0, t0), (x1, t1) = (_neighbour(x, usable, by, [t], before=before) for before in (True, False))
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


def _neighbour(
    x: Sql, usable: Sql, by: Sequence[Column], order: Sequence[Sql], *, before: bool
) -> tuple[Sql, Sql]:
    """The nearest value on one side, and its first key. Rows that tie in the order see each other.

    Unlike `last_value`, taking an extreme lets values break ties while all columns share one sort.
    """
    extreme, way = ("max", "ASC") if before else ("min", "DESC")
    found = sql(
        f"{extreme}(CASE WHEN {{usable}} AND {{x}} IS NOT NULL THEN struct_pack({{keys}}, x := {{x}}) END) "
        "OVER ({within} ORDER BY {order})",
        usable=usable,
        x=x,
        keys=[sql(f"k{index} := {{key}}", key=key) for index, key in enumerate(order)],
        within=joined(" ", [sql("PARTITION BY {by}", by=[column.value for column in by])] if by else []),
        order=[sql(f"{{key}} {way}", key=key) for key in order],
    )
    return sql("struct_extract({found}, 'x')", found=found), sql("struct_extract({found}, 'k0')", found=found)
