"""Types all rows in one pass.

The first rows give a guess. The pass that stores the rows also checks every value against it. Only a column
with a value that does not fit is surveyed in full, and only if that changes its reading is the pass repeated.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from prepline.columns import FLOAT_TYPES, Column, Kind, kind_of
from prepline.engines import Relation
from prepline.errors import DataError
from prepline.sources.cells import FALSE_WORDS, TRUE_WORDS, Form
from prepline.sources.inference import (
    TEXT,
    ZONED,
    ColumnSpec,
    InferredType,
    Parser,
    datetimes,
    is_among,
    numbers,
)
from prepline.sources.inference.numbers import breaks_style, miscast, scale_of_type
from prepline.sources.inference.survey import Survey, infer_types, is_null_word, survey
from prepline.sources.parts import Holds, places
from prepline.sql import Sql, aliased, any_of, case, cast, count_where, name, names, sql

CAST_FAILURES = "_cast_failures"
"""NULL in a valid row. Else a list: the numbers of the columns that do not fit, then all values as text."""
INDEX = "_index"
"""A row's position in the input, from 0."""
_POINT_FORMS = (Form.TWO_PLACES, Form.UNPADDED, Form.POINT)
_ZONED_NS = "TIMESTAMPTZ_NS"
_SAMPLE_CELLS, _FEWEST_SAMPLE_ROWS = 30_000, 50

# These are also countries, grades and counts, so they are booleans only in a column that is declared so.
_ALSO_TRUE, _ALSO_FALSE = (
    ("yes", "y", "t", "1", "1.0", "on", "ja", "oui"),
    ("no", "n", "f", "0", "0.0", "off", "nein", "non"),
)


@dataclass
class Converted:
    stored: Relation
    """Every row, in the order of the input, with `INDEX`, and with `CAST_FAILURES` if any value had to be checked."""
    inferred_types: dict[str, InferredType]
    """For the columns that came as text."""
    failed: list[int]
    """The positions of the columns in which some value does not fit."""
    too_fine: list[str]
    """The columns that became text because of their nanoseconds."""


def convert(rows: Relation, columns: Sequence[ColumnSpec], *, partial: bool = False) -> Converted:
    """`partial` says that these are only the first rows, so that later ones may resolve what is ambiguous."""
    rows, too_fine = _without_zoned_nanoseconds(rows, columns)
    rows, columns = _prepared(rows, columns)
    open_columns = [spec for spec in columns if spec.holds is not Holds.TYPED]
    surveys = _survey_first_rows(rows, open_columns)
    varied = _varied_text(surveys)
    stored, used = rows, None
    failed: list[int] = []
    while True:
        found = infer_types(open_columns, surveys)
        unsure = {column for column, inferred in found.items() if inferred.error or not inferred.sure}
        unsure |= {columns[position].column for position in failed}
        if unseen := [
            each for each in open_columns if each.column in unsure and not surveys[each.column].whole
        ]:
            surveys |= survey(rows.select(spec.column for spec in unseen).store(), unseen, whole=True)
            continue
        if errors := [f"column {c!r} {v.error}" for c, v in found.items() if v.error and not partial]:
            raise DataError(" Also, ".join(errors[:3]))
        parsers = {column: inferred.parser for column, inferred in found.items()}
        if parsers == used:
            return Converted(stored, found, failed, too_fine)
        stored = rows  # Frees the last attempt before the next one is stored.
        stored, used = _cast_and_store(rows, columns, parsers, varied), parsers
        failed = _failed(stored) if CAST_FAILURES in stored.types else []
        if not failed:
            return Converted(stored, found, failed, too_fine)


def _survey_first_rows(rows: Relation, columns: Sequence[ColumnSpec]) -> dict[str, Survey]:
    if not columns:
        return {}
    size = max(_FEWEST_SAMPLE_ROWS, _SAMPLE_CELLS // len(columns))
    wanted = names(spec.column for spec in columns)
    first = "WHERE _order < {size}" if places(rows) else "LIMIT {size}"
    sample = rows.query("SELECT {wanted} FROM {rows} " + first, wanted=wanted, size=size).store()
    sample.engine.collect(sample.sql)
    return survey(sample, columns, whole=sample.count() < size)


def _varied_text(surveys: Mapping[str, Survey]) -> set[str] | None:
    """The columns whose values seldom repeat. None if the rows are too few to be worth compressing."""
    look = next(iter(surveys.values()), None)
    if look is None or look.whole:
        return None if look else set()
    shares = look.rows.aggregate([sql("approx_count_distinct({x}) / count(*)", x=name(c)) for c in surveys])
    return {column for column, share in zip(surveys, shares, strict=True) if share > 0.5}


def _without_zoned_nanoseconds(rows: Relation, columns: Sequence[ColumnSpec]) -> tuple[Relation, list[str]]:
    """DuckDB 1.5 cannot open a file that has this type. It becomes microseconds, or text if those lose digits."""
    values, too_fine = {}, []
    for spec in columns:
        x, fine = name(spec.column), rows.types[spec.column]
        if _ZONED_NS in fine and _ZONED_NS not in (spec.wanted or ""):
            values[spec.column] = coarse = cast(x, fine.replace(_ZONED_NS, ZONED))
            if rows.aggregate([count_where(sql("{back} <> {x}", back=cast(coarse, fine), x=x))])[0]:
                values[spec.column] = cast(x, fine.replace(_ZONED_NS, TEXT))
                too_fine += [] if spec.wanted else [spec.column]
    return rows.with_columns(values) if values else rows, too_fine


def _prepared(rows: Relation, columns: Sequence[ColumnSpec]) -> tuple[Relation, list[ColumnSpec]]:
    """A typed column that must become something else is printed, and then read as any text is."""
    values, prepared = {}, []
    for spec in columns:
        column = Column(spec.column, rows.types[spec.column])
        values[column.name], holds = column.sql, spec.holds
        if column.type == TEXT and holds <= Holds.MAYBE_DATES:
            converting = spec.own_format or spec.wanted not in (None, TEXT)
            holds = Holds.WRITTEN if converting else Holds.MAYBE_DATES if spec.date_format else holds
        elif holds is Holds.TYPED and (kept := _kept(rows, column, spec)) is not None:
            values[column.name] = kept
        elif holds is Holds.TYPED:
            values[column.name], holds = _printed(column, spec), Holds.PRINTED
        prepared.append(replace(spec, holds=holds))
    return rows.project(values | places(rows)), prepared


def _kept(rows: Relation, column: Column, spec: ColumnSpec) -> Sql | None:
    """The typed column, unless it has to be printed and parsed to get the wanted type."""
    wanted = spec.wanted or column.type
    if column.kind is Kind.TIME and column.type not in ("DATE", ZONED) and spec.timezone:
        return None
    if spec.own_format and column.kind is not Kind.TIME:
        return None
    if wanted == column.type or (not spec.declared and column.kind is kind_of(wanted) is Kind.OTHER):
        return column.sql
    if spec.declared:
        return (
            cast(column.sql, wanted)
            if (column.kind, kind_of(wanted)) == (Kind.BOOLEAN, Kind.NUMBER)
            else None
        )
    if (
        column.kind is kind_of(wanted) is Kind.NUMBER
        and wanted not in FLOAT_TYPES
        and column.type not in FLOAT_TYPES
    ):
        return cast(column.sql, _wider(rows, column.type, wanted))
    return None


def _wider(rows: Relation, *types: str) -> str:
    if any(each.startswith("DECIMAL") for each in types):
        # The engine's own choice would give up places after the point.
        return f"DECIMAL(38,{max(map(scale_of_type, types))})"
    return rows.engine.query(
        "SELECT coalesce({nulls}) AS x", nulls=[cast(None, each) for each in types]
    ).types["x"]


def _printed(column: Column, spec: ColumnSpec) -> Sql:
    text = cast(column.value, TEXT)
    with_comma = column.kind is Kind.NUMBER and spec.decimal == ","
    return sql("replace({x}, '.', ',')", x=text) if with_comma else text


def _cast_and_store(
    rows: Relation, columns: Sequence[ColumnSpec], parsers: Mapping[str, Parser], varied: set[str] | None
) -> Relation:
    texts, values, results = {}, {}, {}
    failures: dict[str, Sql] = {}
    for number, spec in enumerate(columns):
        x, value, parser = name(f"x{number}"), name(f"v{number}"), parsers.get(spec.column)
        if parser is None or parser.type == TEXT:
            texts[f"x{number}"], results[spec.column] = _uncast(rows, spec), x
            continue
        off_style = [] if parser.places is None else [breaks_style(x, parser.places)]
        if plain := _proven_cast(x, parser, spec.form):
            failures |= {f"m{number}": test for test in off_style}
            texts[f"x{number}"] = spec.tidied(name(spec.column))
            results[spec.column] = _without_numbers(plain, parser.type, spec)
            continue
        quick = _fast_cast(x, parser, spec)
        texts[f"x{number}"] = name(spec.column) if quick else spec.tidied(name(spec.column))
        values[f"v{number}"] = quick or _checked_cast(x, parser, spec)
        unchecked = quick is not None and kind_of(parser.type) is Kind.NUMBER
        wrong = miscast(x, value, parser.type) if unchecked else sql("{v} IS NULL", v=value)
        null = is_null_word(x, errors="errors" in parser.features)
        failures[f"m{number}"] = case([(wrong, sql("NOT {null}", null=null))], *off_style)
        results[spec.column] = _without_numbers(value, parser.type, spec)
    if failures:
        failing = [case([(name(flag), flag[1:])]) for flag in failures]
        as_text = [cast(name(text), TEXT) for text in texts]
        evidence = sql("[concat_ws(' ', {failing}), {texts}]", failing=failing, texts=as_text)
        results[CAST_FAILURES] = case([(any_of(names(failures)), evidence)])
    query = sql("SELECT {texts} FROM {rows}", texts=aliased(texts | places(rows)), rows=rows.sql)
    for layer in filter(None, (values, failures)):
        query = sql("SELECT *, {layer} FROM ({query})", layer=aliased(layer), query=query)
    results |= places(rows)
    # Stored under other names, as a column called `rowid` would hide the engine's own.
    keys = [f"r{number}" for number in range(len(results))]
    stored = dict(zip(keys, results.values(), strict=True))
    query = sql("SELECT {stored} FROM ({query})", stored=aliased(stored), query=query)
    loose = [key for key, column in zip(keys, results, strict=True) if column in (varied or ())]
    table = rows.engine.store(query) if varied is None else rows.engine.store_packed(query, loose)
    index = {} if places(rows) else {INDEX: Sql("rowid")}
    held = rows.engine.table(table)
    types = dict(zip(results, held.types.values(), strict=True)) | dict.fromkeys(index, "BIGINT")
    return held.project(dict(zip(results, names(keys), strict=True)) | index, types)


def _uncast(rows: Relation, spec: ColumnSpec) -> Sql:
    column = Column(spec.column, rows.types[spec.column])
    if spec.holds >= Holds.WRITTEN:
        return spec.tidied(column.sql)
    if not spec.missing or column.kind is Kind.OTHER:
        return column.sql
    if column.kind is Kind.TEXT:
        return spec.without_markers(column.sql)
    words = [
        sql("TRY_CAST({word} AS {type})", word=m, type=Sql(column.type))
        for m in spec.missing
        if isinstance(m, str)
    ]
    marked = (
        [sql("{x} IN ({words})", x=column.sql, words=words)] if words and column.kind is Kind.TIME else []
    )
    printed = sql("{x} IS NULL", x=spec.without_markers(cast(column.sql, TEXT)))
    return case([(any_of([*marked, printed]), None)], column.sql)


def _without_numbers(value: Sql, type_name: str, spec: ColumnSpec) -> Sql:
    if not spec.missing_numbers or kind_of(type_name) is not Kind.NUMBER:
        return value
    return case([(sql("{x} NOT IN ({numbers})", x=value, numbers=spec.missing_numbers), value)])


def _failed(stored: Relation) -> list[int]:
    template = "SELECT DISTINCT unnest(string_split({failed}[1], ' ')) FROM {rows} WHERE {failed} IS NOT NULL"
    return sorted(int(number) for (number,) in stored.fetch(template, failed=name(CAST_FAILURES)))


def _proven_cast(x: Sql, parser: Parser, form: Form) -> Sql | None:
    """A bare cast, if all text is proven to have a form that the parser accepts."""
    exact = {
        "BIGINT": [Form.WHOLE],
        "DOUBLE": [Form.WHOLE, *(_POINT_FORMS if parser.decimal == "." else [Form.COMMA])],
        "DATE": [Form.DAY] if "iso date" in parser.features else [],
        "TIMESTAMP": [Form.SECONDS] if "iso seconds" in parser.features else [],
        "BOOLEAN": [Form.TRUTH],
    }
    if parser.formats or form not in exact.get(parser.type, ()):
        return None
    digits = sql("replace({x}, ',', '.')", x=x) if form is Form.COMMA else x
    return sql("TRY_CAST({x} AS {type})", x=digits, type=Sql(parser.type))


def _fast_cast(x: Sql, parser: Parser, spec: ColumnSpec) -> Sql | None:
    """A cheap cast of untrimmed text, if the parser expects only the plainest notation."""
    if parser == Parser("BOOLEAN"):
        usual = [(sql("{x} = {word}", x=x, word=str(truth).lower()), truth) for truth in (False, True)]
        return case(usual, _checked_cast(x, parser, spec))
    return numbers.fast_number(x, parser) or datetimes.fast_datetime(x, parser)


def _checked_cast(x: Sql, parser: Parser, spec: ColumnSpec) -> Sql:
    """Casts trimmed text in any notation. Gives NULL for a value that does not fit."""
    declared = spec.declared is not None
    match kind_of(parser.type):
        case Kind.NUMBER:
            return numbers.number(x, parser, declared=declared)
        case Kind.TIME:
            return datetimes.datetime_value(x, parser, spec.timezone, declared=declared)
        case Kind.BOOLEAN:
            true, false = (_ALSO_TRUE, _ALSO_FALSE) if spec.wanted else ((), ())
            word = sql("lower({x})", x=x)
            return case(
                [(is_among(word, TRUE_WORDS + true), True), (is_among(word, FALSE_WORDS + false), False)]
            )
    if parser.type == "TIME":
        return datetimes.time_of_day(x, parser)
    value = sql("TRY_CAST({x} AS {type})", x=x, type=Sql(parser.type))
    if parser.type == "INTERVAL":
        # The cast would cut off what is finer than a microsecond.
        return case([(sql(r"NOT regexp_matches({x}, '\.\d{{6}}0*[1-9]')", x=x), value)])
    return value
