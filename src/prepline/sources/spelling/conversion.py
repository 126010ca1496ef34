"""Types all rows in one pass.

The first rows give a guess. The pass that stores the rows also checks every value against it. Only a column
with a value that does not fit is surveyed in full, and only if that changes its reading is the pass repeated.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from prepline.columns import FLOAT_TYPES, Column, Kind, kind_of
from prepline.engines import Relation
from prepline.errors import DataError
from prepline.sources.parts import Holds, places
from prepline.sources.spelling.numbers import miscast, scale_of_type
from prepline.sources.spelling.rules import TEXT, ZONED, Asked, Spelling, Verdict
from prepline.sources.spelling.survey import Survey, is_gap_word, survey
from prepline.sources.spelling.verdicts import carefully, plainly, quickly, verdicts
from prepline.sql import Sql, aliased, any_of, case, cast, name, names, sql

MISFIT = "_misfit"
"""NULL in a sound row. Else a list: the numbers of the columns that do not fit, then all values as text."""
INDEX = "_index"
"""A row's position in the input, from 0."""
_SAMPLE_CELLS, _FEWEST_SAMPLE_ROWS = 30_000, 50


@dataclass
class Converted:
    stored: Relation
    """Every row, in the order of the input, with `INDEX`, and with `MISFIT` if any value had to be checked."""
    verdicts: dict[str, Verdict]
    """For the columns that came as text."""
    failed: list[int]
    """The positions of the columns in which some value does not fit."""


def convert(rows: Relation, columns: Sequence[Asked], *, partial: bool = False) -> Converted:
    """`partial` says that these are only the first rows, so that later ones may settle what is ambiguous."""
    rows, columns = _prepared(rows, columns)
    open_columns = [asked for asked in columns if asked.holds is not Holds.TYPED]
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
            surveys |= survey(rows.select(asked.column for asked in unseen).store(), unseen, whole=True)
            continue
        if refusals := [f"column {c!r} {v.refusal}" for c, v in found.items() if v.refusal and not partial]:
            raise DataError(" Also, ".join(refusals[:3]))
        spellings = {column: verdict.spelling for column, verdict in found.items()}
        if spellings == used:
            return Converted(stored, found, failed)
        stored = rows  # lets go of the last attempt before the next takes its memory
        stored, used = _pass(rows, columns, spellings, varied), spellings
        failed = _failed(stored) if MISFIT in stored.types else []
        if not failed:
            return Converted(stored, found, failed)


def _first_look(rows: Relation, columns: Sequence[Asked]) -> dict[str, Survey]:
    if not columns:
        return {}
    size = max(_FEWEST_SAMPLE_ROWS, _SAMPLE_CELLS // len(columns))
    wanted = names(asked.column for asked in columns)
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


def _prepared(rows: Relation, columns: Sequence[Asked]) -> tuple[Relation, list[Asked]]:
    """A typed column that must become something else is printed, and then read as any text is."""
    values, prepared = {}, []
    for asked in columns:
        column = Column(asked.column, rows.types[asked.column])
        values[column.name], holds = column.sql, asked.holds
        if column.type == TEXT and holds <= Holds.MAYBE_DATES:
            converting = asked.own_format or asked.wanted not in (None, TEXT)
            holds = Holds.WRITTEN if converting else Holds.MAYBE_DATES if asked.date_format else holds
        elif holds is Holds.TYPED and (kept := _kept(rows, column, asked)) is not None:
            values[column.name] = kept
        elif holds is Holds.TYPED:
            values[column.name], holds = _printed(column, asked), Holds.PRINTED
        prepared.append(replace(asked, holds=holds))
    return rows.project(values | places(rows)), prepared


def _kept(rows: Relation, column: Column, asked: Asked) -> Sql | None:
    """The typed column, if it needs no reading."""
    wanted = asked.wanted or column.type
    if column.kind is Kind.TIME and column.type not in ("DATE", ZONED) and asked.timezone:
        return None
    if asked.own_format and column.kind is not Kind.TIME:
        return None
    if wanted == column.type or (not asked.declared and column.kind is kind_of(wanted) is Kind.OTHER):
        return column.sql
    if asked.declared:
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
    return rows.engine.query("SELECT coalesce({gaps}) AS x", gaps=[cast(None, each) for each in types]).types[
        "x"
    ]


def _printed(column: Column, asked: Asked) -> Sql:
    text = cast(column.value, TEXT)
    with_comma = column.kind is Kind.NUMBER and asked.decimal == ","
    return sql("replace({x}, '.', ',')", x=text) if with_comma else text


def _pass(
    rows: Relation, columns: Sequence[Asked], spellings: Mapping[str, Spelling], varied: set[str] | None
) -> Relation:
    texts, values, misfits, results = {}, {}, {}, {}
    for number, asked in enumerate(columns):
        x, value, spelling = name(f"x{number}"), name(f"v{number}"), spellings.get(asked.column)
        if spelling is None or spelling.type == TEXT:
            texts[f"x{number}"], results[asked.column] = _unread(rows, asked), x
            continue
        if plain := plainly(x, spelling, asked.form):
            texts[f"x{number}"] = asked.tidied(name(asked.column))
            results[asked.column] = _without_numbers(plain, spelling.type, asked)
            continue
        quick = quickly(x, spelling, asked)
        texts[f"x{number}"] = name(asked.column) if quick else asked.tidied(name(asked.column))
        values[f"v{number}"] = quick or carefully(x, spelling, asked)
        unchecked = quick is not None and kind_of(spelling.type) is Kind.NUMBER
        wrong = miscast(x, value, spelling.type) if unchecked else sql("{v} IS NULL", v=value)
        gap = is_gap_word(x, errors="errors" in spelling.features)
        misfits[f"m{number}"] = case([(wrong, sql("NOT {gap}", gap=gap))])
        results[asked.column] = _without_numbers(value, spelling.type, asked)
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


def _unread(rows: Relation, asked: Asked) -> Sql:
    column = Column(asked.column, rows.types[asked.column])
    if asked.holds >= Holds.WRITTEN:
        return asked.tidied(column.sql)
    if not asked.missing or column.kind is Kind.OTHER:
        return column.sql
    if column.kind is Kind.TEXT:
        return asked.unmarked(column.sql)
    words = [
        sql("TRY_CAST({word} AS {type})", word=m, type=Sql(column.type))
        for m in asked.missing
        if isinstance(m, str)
    ]
    marked = (
        [sql("{x} IN ({words})", x=column.sql, words=words)] if words and column.kind is Kind.TIME else []
    )
    spelled = sql("{x} IS NULL", x=asked.unmarked(cast(column.sql, TEXT)))
    return case([(any_of([*marked, spelled]), None)], column.sql)


def _without_numbers(value: Sql, type_name: str, asked: Asked) -> Sql:
    if not asked.missing_numbers or kind_of(type_name) is not Kind.NUMBER:
        return value
    return case([(sql("{x} NOT IN ({numbers})", x=value, numbers=asked.missing_numbers), value)])


def _failed(stored: Relation) -> list[int]:
    template = "SELECT DISTINCT unnest(string_split({misfit}[1], ' ')) FROM {rows} WHERE {misfit} IS NOT NULL"
    return sorted(int(number) for (number,) in stored.fetch(template, misfit=name(MISFIT)))
