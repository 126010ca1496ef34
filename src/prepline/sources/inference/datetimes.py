"""Dates, timestamps and times of day: which formats a column may have, and reading them exactly."""

import re
from collections.abc import Sequence
from dataclasses import replace

from prepline.engines import Relation
from prepline.privacy import examples
from prepline.sources.cells import MONTH
from prepline.sources.inference import TEXT, ZONED, ColumnSpec, InferredType, Parser, ShapeGroup
from prepline.sources.inference.numbers import matches
from prepline.sources.options import SERIAL
from prepline.sources.parts import Holds
from prepline.sql import Sql, case, cast, count_where, expr, name, sql

_DAY = r"\d{4}-\d\d-\d\d"
_CLOCK = r"\d\d:\d\d(?::\d\d(?:\.\d{1,6}0{0,3})?)?"
_FINE_CLOCK = r"\d\d:\d\d:\d\d\.\d{7,9}"
_OFFSET = r"(?:Z|[-+]\d\d(?::?\d\d)?)"
_ZONE = rf" ?(?:{_OFFSET}|UTC|GMT)"
_YEAR = r"(?:\d{4}|\d\d)"
_DATES = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]{_YEAR}|\d\d?\.\d\d?\.\d{{4}}|\d\d\.\d\d\.\d\d|"
    rf"(?:[a-z]{{3,9}},? )?(?:\d\d?\.?[- /]?{MONTH}[- /]?{_YEAR}|{MONTH}\.? \d\d?,? \d{{4}})"
)
_ANY_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,6})?)?(?: ?[ap]m)?"
_HOURS_MINUTES = r"(?:[01]?\d|2[0-3]):[0-5]\d"
_SECONDS = r":[0-5]\d(?:\.\d{1,6})?"
TIME = f"{_HOURS_MINUTES}(?:{_SECONDS})?"
TIME_12 = r"(?i:(?:0?[1-9]|1[0-2]):[0-5]\d(?::[0-5]\d)? ?[ap]m)"

SHAPES = {
    "iso date": _DAY,
    "iso seconds": rf"{_DAY}[T ]\d\d:\d\d:\d\d",
    "iso local": f"{_DAY}[T ]{_CLOCK}",
    "iso zoned": f"{_DAY}[T ]{_CLOCK}{_ZONE}",
    "iso fine": f"{_DAY}[T ]{_FINE_CLOCK}",
    "time or length": _HOURS_MINUTES,
    "time": TIME,
    "time 12": TIME_12,
}
TIME_SHAPES = frozenset({"time or length", "time", "time 12"})
OTHER = rf"(?i:(?:{_DATES})(?:(?:T|,? ){_ANY_CLOCK}(?:{_ZONE})?)?)"
_ORDERS = {"day first": ("%d", "%m"), "month first": ("%m", "%d")}


def outline(x: Sql) -> Sql:
    """Equal for values that one format reads."""
    digits = sql("translate({x}, '0123456789', '9999999999')", x=x)
    words = sql("regexp_replace({x}, '[A-Za-z]{{4,}}', '____', 'g')", x=digits)
    return sql("'datetime ' || regexp_replace({x}, '[A-Za-z]{{3}}', '___', 'g')", x=words)


def is_datetime(shape: str) -> bool:
    return shape.startswith(("iso ", "datetime "))


def look_like_serials(column: str, seen: Sequence[ShapeGroup]) -> bool:
    named_so = re.search(r"(^|_)(date|datum|day|dob|datetime|timestamp)($|_)|_(at|on)$", column)
    return bool(named_so) and all(each.whole_digits == 5 and "25" < each.example < "55" for each in seen)


def format_of(example: str, order: str) -> str:
    """The strptime format of a value that matches `OTHER`."""
    found = re.fullmatch(rf"(.*?)(?:(T|,? )({_ANY_CLOCK})({_ZONE})?)?", example, re.IGNORECASE)
    assert found
    date, between, clock, zone = found.groups()
    return (
        _date_format(date, order) + (between + _clock_format(clock) if clock else "") + ("%z" if zone else "")
    )


def _date_format(date: str, order: str) -> str:
    numbers, words = re.findall(r"\d+", date), re.findall("[A-Za-z]+", date)
    year = "%Y" if len(numbers[-1]) == 4 else "%y"
    if words:
        fields = ["%d", year]
    elif len(numbers[0]) == 4 or (order == "year first" and re.fullmatch(r"\d\d-\d\d-\d\d", date)):
        fields = ["%Y" if len(numbers[0]) == 4 else "%y", "%m", "%d"]
    else:
        fields = [*_ORDERS.get(order, _ORDERS["day first"]), year]
    names = [
        *("%a" if len(day) == 3 else "%A" for day in words[:-1]),
        "%b" if len("".join(words[-1:])) == 3 else "%B",
    ]
    return re.sub(r"\d+|[A-Za-z]+", lambda part: (fields if part[0].isdigit() else names).pop(0), date)


def _clock_format(clock: str) -> str:
    fields = ["%I" if clock[-1] in "mM" else "%H", "%M", "%S", "%f"]
    return re.sub(r"\d+|[A-Za-z]+", lambda part: fields.pop(0) if part[0].isdigit() else "%p", clock)


def _order_of(date_format: str | None) -> str | None:
    fields = "".join(re.findall("%-?([dmyY])", date_format or ""))
    return {"dm": "day first", "md": "month first", "ym": "year first"}.get(fields[:2])


def infer_datetime(spec: ColumnSpec, seen: Sequence[ShapeGroup], rows: Relation) -> InferredType | None:
    """None unless the column holds dates. `seen` leaves out missing values; `rows` has the text, with those as NULL."""
    total, x = sum(each.count for each in seen), name(spec.column)
    readings = {order: _parser(spec, seen, order) for order in _orders(spec, seen)}
    values = {order: _instant(x, parser, None) for order, parser in readings.items()}
    counts = dict(zip(values, rows.aggregate([sql("count({x})", x=x) for x in values.values()]), strict=True))
    best = max(counts, key=lambda order: counts[order])
    if counts[best] < total and not (spec.wanted or spec.own_format):
        return _mostly_dates(spec, rows, values[best]) if counts[best] * 2 >= total else None
    inferred = InferredType(readings[best])
    rivals = [order for order in readings if readings[order].formats != readings[best].formats]
    for rival in rivals:
        inferred = _check_order(
            inferred, spec, rows, values[best], values[rival], tied=counts[rival] == counts[best]
        )
    if order := best if rivals and inferred.sure else spec.stored.get("order"):
        inferred = replace(inferred, notation={"order": order})
    return _check_years_and_zones(inferred, spec)


def _orders(spec: ColumnSpec, seen: Sequence[ShapeGroup]) -> list[str]:
    if order := _order_of(spec.date_format) or spec.stored.get("order"):
        return [order]
    return ["day first", "month first", "year first"] if any(map(_is_other, seen)) else ["day first"]


def _is_other(seen: ShapeGroup) -> bool:
    return seen.shape.startswith("datetime ")


def _parser(spec: ColumnSpec, seen: Sequence[ShapeGroup], order: str) -> Parser:
    others = [] if spec.holds is Holds.MAYBE_DATES else [each.example for each in seen if _is_other(each)]
    # Nobody writes the month first with points.
    dotted = {example for example in others if re.match(r"\d+\.", example) and not spec.date_format}
    found = {format_of(example, "day first" if example in dotted else order) for example in others}
    # Two digits of a year would pass for all four, so such formats are tried first.
    formats = sorted(found, key=lambda text: ("%y" not in text, text))
    if spec.date_format and not all(each.shape.startswith("iso ") for each in seen):
        formats = [spec.date_format, *(text for text in formats if text != spec.date_format)]
    elif spec.date_format and spec.date_format.startswith("%Y-%d"):
        formats = [spec.date_format]
    features = {each.shape for each in seen if each.shape.startswith("iso ")}
    zoned = "iso zoned" in features or any("%z" in text for text in formats)
    timed = features - {"iso date"} or any(re.search("%-?[HIMScTX]", text) for text in formats)
    if SERIAL in formats and any(each.shape.endswith("fraction") for each in seen):
        timed = True
    found_type = "TIMESTAMP_NS" if "iso fine" in features else "TIMESTAMP" if timed else "DATE"
    if zoned or (timed and spec.timezone):
        found_type = ZONED
    return Parser(
        spec.declared or _widened(spec.wanted, found_type), ".", tuple(formats), frozenset(features)
    )


def _widened(earlier: str | None, found: str) -> str:
    widths = ["DATE", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP", "TIMESTAMP_NS"]
    if earlier in widths and found in widths:
        return max(earlier, found, key=widths.index)
    return earlier or found


def _mostly_dates(spec: ColumnSpec, rows: Relation, value: Sql) -> InferredType | None:
    if spec.holds is Holds.MAYBE_DATES:
        return None
    template = "min(CASE WHEN {value} IS NULL THEN {x} END)"
    odd = examples(spec.column, rows.aggregate([sql(template, value=value, x=name(spec.column))]))
    warning = (
        f"holds mostly dates, but stays text because of values such as {odd}. Declare it under `types` to "
        "quarantine those rows, or see `missing` and `date_format`."
    )
    return InferredType(Parser(TEXT), warnings=[warning])


def _check_order(
    inferred: InferredType, spec: ColumnSpec, rows: Relation, best: Sql, rival: Sql, *, tied: bool
) -> InferredType:
    x = name(spec.column)
    differing, contrary = rows.aggregate(
        [
            sql("min(CASE WHEN {best} <> {rival} THEN {x} END)", best=best, rival=rival, x=x),
            count_where(sql("{best} IS NULL AND {rival} IS NOT NULL", best=best, rival=rival)),
        ]
    )
    if not tied and not contrary:
        return inferred
    inferred = replace(inferred, sure=False)
    if differing:
        choices = " or ".join(f'"{format_of(differing, order)}"' for order in _ORDERS)
        return inferred.with_error(
            f"has dates such as {examples(spec.column, [differing])} that can be read in more than one "
            f"order. Set `date_format`, for instance to {choices}."
        )
    return inferred


def _check_years_and_zones(inferred: InferredType, spec: ColumnSpec) -> InferredType:
    parser = inferred.parser
    if any("%y" in text and text != spec.date_format for text in parser.formats):
        inferred = inferred.with_warning(
            "has years of two digits, read as 1969 to 2068. Set `date_format` to accept that."
        )
    local = parser.features - {"iso zoned"} or any("%z" not in text for text in parser.formats)
    if parser.type == ZONED and local and not spec.timezone and not spec.stored and not inferred.error:
        return inferred.with_error(
            "has times without an offset where others have one, or its type asks for one. Set `timezone`."
        )
    return inferred


def fast_datetime(x: Sql, parser: Parser) -> Sql | None:
    outlines = {("DATE", "iso date"): "____-__-__", ("TIMESTAMP", "iso seconds"): "____-__-_____:__:__"}
    like = outlines.get((parser.type, " ".join(parser.features)))
    if parser.formats or like is None:
        return None
    template = "CASE WHEN {x} LIKE {like} THEN TRY_CAST({x} AS {type}) END"
    return sql(template, x=x, like=like, type=Sql(parser.type))


def datetime_value(x: Sql, parser: Parser, timezone: str | None, *, declared: bool) -> Sql:
    """The value, or NULL where the type cannot hold all that the text says."""
    local, zoned = _local(x, parser), _zoned(x, parser)
    if parser.type == ZONED:
        if not timezone:
            return zoned
        placed = sql("timezone({zone}, CAST({local} AS TIMESTAMP))", zone=timezone, local=local)
        # The hour that a clock change skips does not come back the same.
        exists = sql("timezone({zone}, {placed}) = {local}", zone=timezone, placed=placed, local=local)
        return sql("coalesce({zoned}, {placed})", zoned=zoned, placed=case([(exists, placed)]))
    exact = _instant(x, parser, timezone) if declared else local
    value = sql("TRY_CAST({x} AS {type})", x=exact, type=Sql(parser.type))
    lossless = parser.type == "TIMESTAMP_NS" or (
        parser.type == "TIMESTAMP" and "iso fine" not in parser.features
    )
    timeless = parser.features <= {"iso date", "careful"} and not any(
        ":" in text or text == SERIAL for text in parser.formats
    )
    if lossless or (timeless and not declared):
        return value
    return case([(sql("{value} = {exact}", value=value, exact=exact), value)])


def _instant(x: Sql, parser: Parser, timezone: str | None) -> Sql:
    zoned = sql("timezone({zone}, {x})", zone=timezone or "UTC", x=_zoned(x, parser))
    has_zones = "iso zoned" in parser.features or any("%z" in text for text in parser.formats)
    local = _local(x, parser)
    return sql("coalesce({local}, {zoned})", local=local, zoned=zoned) if has_zones else local


def _local(x: Sql, parser: Parser) -> Sql:
    shapes = sorted(parser.features & SHAPES.keys() - {"iso zoned"})
    type_name = "TIMESTAMP_NS" if "iso fine" in shapes else "TIMESTAMP"
    iso = sql("TRY_CAST({x} AS {type})", x=x, type=Sql(type_name))
    iso = case([(matches(x, "|".join(SHAPES[shape] for shape in shapes)), iso)] if shapes else [])
    return _first(x, [text for text in parser.formats if "%z" not in text], cast(iso, type_name))


def _zoned(x: Sql, parser: Parser) -> Sql:
    offset = sql(r"regexp_replace(regexp_replace({x}, ' ?(Z|UTC|GMT)$', '+00'), ' ([-+][\d:]+)$', '\1')", x=x)
    # DuckDB 1.5 reads an offset only after seconds.
    full = sql(r"regexp_replace({x}, '([T ]\d\d:\d\d)([-+])', '\1:00\2')", x=offset)
    iso = sql("coalesce(TRY_CAST({x} AS TIMESTAMPTZ), TRY_CAST({full} AS TIMESTAMPTZ))", x=x, full=full)
    iso = case([(matches(x, SHAPES["iso zoned"]), iso)] if "iso zoned" in parser.features else [])
    return _first(offset, [text for text in parser.formats if "%z" in text], cast(iso, ZONED))


def _first(x: Sql, formats: list[str], otherwise: Sql) -> Sql:
    if not formats:
        return otherwise
    if formats[0] == SERIAL:
        # Day 25569 is 1 January 1970. Spreadsheets print too few digits for parts of a second.
        days = sql("TRY_CAST(replace({x}, ',', '.') AS DOUBLE) - 25569", x=x)
        instant = sql("epoch_ms(CAST(round(({days}) * 86400) AS BIGINT) * 1000)", days=days)
        return case([(matches(x, r"\d{3,6}(?:[.,]\d+)?"), instant)], _first(x, formats[1:], otherwise))
    parsed = sql("try_strptime({x}, [{formats}])", x=x, formats=formats)
    # strptime also takes words such as `epoch`, and `24` for the year 24.
    valid = expr(
        r"CASE WHEN {parsed} >= DATE '1000-01-01' AND regexp_matches({x}, '\d') THEN {parsed} END",
        parsed=parsed,
        x=x,
    )
    return sql("coalesce({valid}, {otherwise})", valid=valid, otherwise=otherwise)


def infer_time(spec: ColumnSpec, seen: Sequence[ShapeGroup]) -> InferredType:
    """`3:45` may be minutes and seconds, also beside `1:02:10`. Only `am` or `pm` shows that it is not."""
    example = {each.shape: each.example for each in seen}
    if "time 12" in example:
        return InferredType(Parser("TIME"))
    if "time or length" not in example:
        return InferredType(Parser("TIME", features=frozenset({"seconds"})))
    warning = (
        f"stays text, as {examples(spec.column, [example['time or length']])} may be a time of day, or minutes "
        f"and seconds. For a time of day, declare `types: {{{spec.column}: TIME}}`."
    )
    return InferredType(Parser(TEXT), sure=False, warnings=[warning])


def time_of_day(x: Sql, parser: Parser) -> Sql:
    pattern = _HOURS_MINUTES + _SECONDS if "seconds" in parser.features else TIME
    halves = sql("try_strptime(replace({x}, ' ', ''), ['%I:%M%p', '%I:%M:%S%p'])", x=x)
    return case(
        [
            (matches(x, pattern), sql("TRY_CAST({x} AS TIME)", x=x)),
            (matches(x, TIME_12), cast(halves, "TIME")),
        ]
    )


def in_repeated_hour(value: Sql, timezone: str) -> Sql:
    template = "timezone({zone}, {x}) IN (timezone({zone}, {x} - {hour}), timezone({zone}, {x} + {hour}))"
    return sql(template, zone=timezone, x=value, hour=Sql("INTERVAL 1 HOUR"))
