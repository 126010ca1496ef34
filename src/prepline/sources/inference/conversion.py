"""Types all rows in one pass.

The first rows give a guess. The pass that stores the rows also checks every value against it. Only a column
with a value that does not fit is surveyed in full, and only if that changes its reading is the pass repeated.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from prepline.columns import FLOAT_TYPES, Column, Kind, kind_of
from prepline.engines import Relation
from prepline.errors import DataError
from prepline.sources.inference.numbers import breaks_style, miscast, scale_of_type
from prepline.sources.inference.rules import TEXT, ZONED, ColumnSpec, Parser, Verdict
from prepline.sources.inference.survey import Survey, is_null_word, survey
from prepline.sources.inference.verdicts import carefully, plainly, quickly, verdicts
from prepline.sources.parts import Holds, places
from prepline.sql import Sql, aliased, any_of, case, cast, count_where, name, names, sql

MISFIT = "_misfit"
"""NULL in a sound row. Else a list: the numbers of the columns that do not fit, then all values as text."""
INDEX = "_index"
"""A row's position in the input, from 0."""
_ZONED_NS = "TIMESTAMPTZ_NS"
_SAMPLE_CELLS, _FEWEST_SAMPLE_ROWS = 30_000, 50


@dataclass
class Converted:
    stored: Relation
    """Every row, in the order of the input, with `INDEX`, and with `MISFIT` if any value had to be checked."""
    verdicts: dict[str, Verdict]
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
    surveys = _first_look(rows, open_columns)
    varied = _varied_text(surveys)
    stored, used = rows, None
    failed: list[int] = []
    while True:
        found = verdicts(open_columns, surveys)
        doubted = {column for column, verdict in found.items() if verdict.refusal or not verdict.sure}
        doubted |= {columns[position].column for position in failed}
        if unseen := [
            each for each in open_columns if each.column in doubted and not surveys[each.column].whole
        ]:
            surveys |= survey(rows.select(spec.column for spec in unseen).store(), unseen, whole=True)
            continue
        if refusals := [f"column {c!r} {v.refusal}" for c, v in found.items() if v.refusal and not partial]:
            raise DataError(" Also, ".join(refusals[:3]))
        parsers = {column: verdict.parser for column, verdict in found.items()}
        if parsers == used:
            return Converted(stored, found, failed, too_fine)
        stored = rows  # lets go of the last attempt before the next takes its memory
        stored, used = _pass(rows, columns, parsers, varied), parsers
        failed = _failed(stored) if MISFIT in stored.types else []
        if not failed:
            return Converted(stored, found, failed, too_fine)


def _first_look(rows: Relation, columns: Sequence[ColumnSpec]) -> dict[str, Survey]:
    if not columns:
        return {}
    size = max(_FEWEST_SAMPLE_ROWS, _SAMPLE_CELLS // len(columns))
    wanted = names(spec.column for spec in columns)
    first = "WHERE _order < {size}" if places(rows) else "LIMIT {size}"
    sample = rows.query("SELECT {wanted} FROM {rows} " + first, wanted=wanted, size=size).store()
    return survey(sample, columns, whole=sample.count() < size)


def _varied_text(first_look: Mapping[str, Survey]) -> set[str] | None:
    """The columns whose values seldom repeat. None where the rows are too few to be worth packing."""
    look = next(iter(first_look.values()), None)
    if look is None or look.whole:
        return None if look else set()
    shares = look.rows.aggregate(
        [sql("approx_count_distinct({x}) / count(*)", x=name(c)) for c in first_look]
    )
    return {column for column, share in zip(first_look, shares, strict=True) if share > 0.5}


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
    """The typed column, if it needs no reading."""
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


def _pass(
    rows: Relation, columns: Sequence[ColumnSpec], parsers: Mapping[str, Parser], varied: set[str] | None
) -> Relation:
    texts, values, results = {}, {}, {}
    misfits: dict[str, Sql] = {}
    for number, spec in enumerate(columns):
        x, value, parser = name(f"x{number}"), name(f"v{number}"), parsers.get(spec.column)
        if parser is None or parser.type == TEXT:
            texts[f"x{number}"], results[spec.column] = _unread(rows, spec), x
            continue
        off_style = [] if parser.places is None else [breaks_style(x, parser.places)]
        if plain := plainly(x, parser, spec.form):
            misfits |= {f"m{number}": test for test in off_style}
            texts[f"x{number}"] = spec.tidied(name(spec.column))
            results[spec.column] = _without_numbers(plain, parser.type, spec)
            continue
        quick = quickly(x, parser, spec)
        texts[f"x{number}"] = name(spec.column) if quick else spec.tidied(name(spec.column))
        values[f"v{number}"] = quick or carefully(x, parser, spec)
        unchecked = quick is not None and kind_of(parser.type) is Kind.NUMBER
        wrong = miscast(x, value, parser.type) if unchecked else sql("{v} IS NULL", v=value)
        null = is_null_word(x, errors="errors" in parser.features)
        misfits[f"m{number}"] = case([(wrong, sql("NOT {null}", null=null))], *off_style)
        results[spec.column] = _without_numbers(value, parser.type, spec)
    if misfits:
        failing = [case([(name(flag), flag[1:])]) for flag in misfits]
        as_text = [cast(name(text), TEXT) for text in texts]
        evidence = sql("[concat_ws(' ', {failing}), {texts}]", failing=failing, texts=as_text)
        results[MISFIT] = case([(any_of(names(misfits)), evidence)])
    query = sql("SELECT {texts} FROM {rows}", texts=aliased(texts | places(rows)), rows=rows.sql)
    for layer in filter(None, (values, misfits)):
        query = sql("SELECT *, {layer} FROM ({query})", layer=aliased(layer), query=query)
    results |= places(rows)
    # Stored under other names, as a column called `rowid` would hide the engine's own.
    keys = [f"r{number}" for number in range(len(results))]
    stored = dict(zip(keys, results.values(), strict=True))
    query = sql("SELECT {stored} FROM ({query})", stored=aliased(stored), query=query)
    loose = [key for key, column in zip(keys, results, strict=True) if column in (varied or ())]
    table = rows.engine.store(query) if varied is None else rows.engine.store_packed(query, loose)
    index = {} if places(rows) else {INDEX: Sql("rowid")}
    return rows.engine.table(table).project(dict(zip(results, names(keys), strict=True)) | index)


def _unread(rows: Relation, spec: ColumnSpec) -> Sql:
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
    template = "SELECT DISTINCT unnest(string_split({misfit}[1], ' ')) FROM {rows} WHERE {misfit} IS NOT NULL"
    return sorted(int(number) for (number,) in stored.fetch(template, misfit=name(MISFIT)))
