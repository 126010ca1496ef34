"""Casts that alter no value. The engine's casts round 1.6 to 2, read 0x1F and drop a time of day."""

from prepline.columns import FLOAT_TYPES, Column, Kind, kind_of
from prepline.sql import Sql, case, expr, sql, try_cast

_PLAIN_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
# A FLOAT holds seven digits.
_SHORT_AND_WHOLE = r"^-?[0-9]{1,7}$"
_INFINITY = r"(?i)^[+-]?inf(inity)?$"
_ISO_DATE = r"^[0-9]{4}-"


def converted(column: Column, type_name: str) -> Sql:
    """The value in the new type, or a null where that would alter it."""
    new, same = recast(column, type_name)
    return case([(same, new)])


def altered_by(column: Column, type_name: str) -> Sql:
    _, same = recast(column, type_name)
    return expr("{present} AND {same} IS NOT TRUE", present=column.is_present, same=same)


def recast(column: Column, type_name: str) -> tuple[Sql, Sql]:
    """The value in the new type, and a condition that is true only where that leaves it unaltered."""
    trimmed = column.type == "VARCHAR" and type_name != "VARCHAR"
    x = sql("trim({x})", x=column.sql) if trimmed else column.value
    if column.kind is Kind.TEXT and kind_of(type_name) is Kind.TIME and type_name != "TIMESTAMP_NS":
        # A direct cast would drop an offset.
        moment = try_cast(x, "TIMESTAMPTZ")
        new = try_cast(moment, type_name)
        same = "regexp_matches({x}, {iso}) AND {new} = {moment}"
        return new, expr(same, x=x, iso=_ISO_DATE, new=new, moment=moment)
    new = try_cast(x, type_name)
    return new, _is_same(column, x, new, type_name)


def _is_same(column: Column, x: Sql, new: Sql, type_name: str) -> Sql:
    kind = kind_of(type_name)
    if kind is Kind.TEXT or (column.kind is Kind.TEXT and kind is not Kind.NUMBER):
        return expr("{new} IS NOT NULL", new=new)
    if column.kind is not Kind.TEXT:
        if type_name == "FLOAT":
            # 0.1 is still 0.1 to a reader, although its bits differ.
            new = try_cast(new, "VARCHAR")
        return expr("{back} = {x}", back=try_cast(new, column.type), x=x)
    spelled = sql("regexp_matches({x}, {pattern})", x=x, pattern=f"{_PLAIN_NUMBER}|{_INFINITY}")
    if type_name in FLOAT_TYPES:
        fits = expr(
            "{shown} = {double} AND (NOT regexp_matches({x}, '^[+-]?[0-9]+$') OR {whole} = {whole_before})",
            shown=new if type_name == "DOUBLE" else try_cast(try_cast(new, "VARCHAR"), "DOUBLE"),
            double=try_cast(x, "DOUBLE"),
            x=x,
            whole=try_cast(new, "HUGEINT"),
            whole_before=try_cast(x, "HUGEINT"),
        )
    else:
        wide = "DECIMAL(38,18)"
        fits = expr(
            "coalesce({exact} = {exact_before}, {near} = {near_before})",
            exact=try_cast(new, wide),
            exact_before=try_cast(x, wide),
            near=try_cast(new, "DOUBLE"),
            near_before=try_cast(x, "DOUBLE"),
        )
    # Most numbers are short and whole, which is quick to see and fits any type that takes it at all.
    short = sql("regexp_matches({x}, {pattern})", x=column.sql, pattern=_SHORT_AND_WHOLE)
    return case(
        [(short, sql("{new} IS NOT NULL", new=new))], expr("{spelled} AND {fits}", spelled=spelled, fits=fits)
    )
