"""Casts that alter no value. The engine's own round 1.6 to 2, read 0x1F and drop a time of day."""

from prepline.columns import FLOAT_TYPES, Column, Kind, kind_of
from prepline.sql import TRUE, Sql, case, expr, sql

_PLAIN_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_INFINITY = r"(?i)^[+-]?inf(inity)?$"
_ISO_DATE = r"^[0-9]{4}-"


def converted(column: Column, type_name: str) -> Sql:
    """The value in the new type, or a gap where that would alter it."""
    x = (
        sql("trim({x})", x=column.sql)
        if column.type == "VARCHAR" and type_name != "VARCHAR"
        else column.value
    )
    if column.kind is Kind.TEXT and kind_of(type_name) is Kind.TIME and type_name != "TIMESTAMP_NS":
        # A direct cast would drop an offset.
        moment = sql("TRY_CAST({x} AS TIMESTAMPTZ)", x=x)
        new = _try(moment, type_name)
        same = expr(
            "regexp_matches({x}, {iso}) AND {new} = {moment}", x=x, iso=_ISO_DATE, new=new, moment=moment
        )
        return case([(same, new)])
    new = _try(x, type_name)
    return case([(_is_same(column, x, new, type_name), new)])


def altered_by(column: Column, type_name: str) -> Sql:
    return expr("NOT {gap} AND {new} IS NULL", gap=column.is_missing, new=converted(column, type_name))


def _is_same(column: Column, x: Sql, new: Sql, type_name: str) -> Sql:
    kind = kind_of(type_name)
    if kind is Kind.TEXT or (column.kind is Kind.TEXT and kind is not Kind.NUMBER):
        return TRUE
    if column.kind is not Kind.TEXT:
        if type_name == "FLOAT":
            # 0.1 is still 0.1 to a reader, although its bits differ.
            new = _try(new, "VARCHAR")
        return expr("{back} = {x}", back=_try(new, column.type), x=x)
    spelled = sql("regexp_matches({x}, {pattern})", x=x, pattern=f"{_PLAIN_NUMBER}|{_INFINITY}")
    if type_name in FLOAT_TYPES:
        fits = expr(
            "{shown} = {double} AND (NOT regexp_matches({x}, '^[+-]?[0-9]+$') OR {whole} = {whole_before})",
            shown=_try(_try(new, "VARCHAR"), "DOUBLE"),
            double=_try(x, "DOUBLE"),
            x=x,
            whole=_try(new, "HUGEINT"),
            whole_before=_try(x, "HUGEINT"),
        )
    else:
        wide = "DECIMAL(38,18)"
        fits = expr(
            "coalesce({exact} = {exact_before}, {near} = {near_before})",
            exact=_try(new, wide),
            exact_before=_try(x, wide),
            near=_try(new, "DOUBLE"),
            near_before=_try(x, "DOUBLE"),
        )
    return expr("{spelled} AND {fits}", spelled=spelled, fits=fits)


def _try(value: Sql, type_name: str) -> Sql:
    return sql("TRY_CAST({value} AS {type})", value=value, type=Sql(type_name))
