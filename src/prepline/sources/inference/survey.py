"""Infers the types of text columns: a survey groups their values by shape, and the shapes decide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from prepline.columns import Kind, kind_of
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.privacy import examples
from prepline.sources.cells import ERROR_CELLS, FALSE_WORDS, MARKERS, TRUE_WORDS, Form
from prepline.sources.inference import (
    NULL_SHAPES,
    TEXT,
    ColumnSpec,
    DecimalHint,
    InferredType,
    Parser,
    ShapeGroup,
    datetimes,
    is_among,
    numbers,
    trimmed,
)
from prepline.sources.inference.numbers import matches
from prepline.sources.options import SERIAL
from prepline.sources.parts import Holds
from prepline.sql import Sql, case, name, names, sql

_QUERY = r"""
WITH cells AS (SELECT col, raw, {trimmed} AS x FROM {rows} UNPIVOT (raw FOR col IN ({columns}))),
signs AS (SELECT *, {sign} AS sign FROM cells),
cores AS (SELECT *, CASE WHEN sign IS NULL THEN x ELSE {digits} END AS core FROM signs),
shapes AS (SELECT *, {shape} AS shape FROM cores),
numbers AS (SELECT *, {bare} AS bare, nullif(length(split_part(x, '.', 2)), 0) AS places FROM shapes)
SELECT
    col,
    CASE WHEN shape = 'whole' AND length(x) > 18 AND TRY_CAST(bare AS BIGINT) IS NULL
        THEN 'code' ELSE shape END,
    x <> raw OR x IN ('', '-0') OR (bare IS NOT NULL AND NOT {usual}),
    sign,
    CASE WHEN bare IS NULL OR NOT {long} THEN 'short' WHEN {fits} THEN 'long' ELSE 'inexact' END,
    count(*), min(substring(x, 1, 100)), min(length(x)), max(length(x)),
    coalesce(max(length(split_part(bare, '.', 1))), 0),
    coalesce(max(CASE WHEN regexp_matches(bare, '[eE]') THEN 99 ELSE {scale} END), 0),
    coalesce(min(places), 0), coalesce(max(places), 0), bool_or({zero_padded})
FROM numbers GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 6 DESC, 7
"""


@dataclass
class Survey:
    seen: list[ShapeGroup]
    """The commonest first."""
    rows: Relation
    """The rows that were looked at."""
    whole: bool

    @property
    def values(self) -> list[ShapeGroup]:
        return [each for each in self.seen if each.shape not in NULL_SHAPES]

    def text(self, spec: ColumnSpec) -> Relation:
        """The column without any kind of missing value."""
        x = name(spec.column)
        tidy = self.rows.project({spec.column: spec.tidied(x)})
        return tidy.where(sql("NOT {null}", null=is_null_word(x, errors=True)))


def survey(rows: Relation, columns: Sequence[ColumnSpec], *, whole: bool) -> dict[str, Survey]:
    """`rows` is scanned more than once."""
    # The query's own names must not meet the user's.
    keys = [f"c{number}" for number in range(len(columns))]
    cells = [spec.tidied(name(spec.column)) if spec.missing else name(spec.column) for spec in columns]
    x, bare = Sql("x"), Sql("bare")
    found = rows.project(dict(zip(keys, cells, strict=True))).fetch(
        _QUERY,
        columns=names(keys),
        trimmed=trimmed(Sql("raw")),
        sign=case([(numbers.is_amount(x), Sql("regexp_replace(x, '[-+−()0-9.,''’\\pZ]', '', 'g')"))]),
        digits=numbers.digits_of(x),
        shape=_shape(x, Sql("core")),
        bare=_bare(Sql("core")),
        usual=matches(x, numbers.USUAL),
        long=numbers.is_long(bare),
        fits=numbers.fits_double(bare),
        zero_padded=numbers.is_zero_padded(x),
        scale=numbers.scale_of(bare),
    )
    surveys = {key: Survey([], rows, whole) for key in keys}
    for key, *facts in found:
        surveys[key].seen.append(ShapeGroup(*facts))
    return {spec.column: surveys[key] for spec, key in zip(columns, keys, strict=True)}


def is_null_word(x: Sql, *, errors: bool) -> Sql:
    words = [word.lower() for word in (*MARKERS, *(ERROR_CELLS if errors else ()))]
    return is_among(sql("lower({x})", x=x), words)


def _shape(x: Sql, core: Sql) -> Sql:
    number = [(matches(core, pattern), shape) for shape, pattern in numbers.SHAPES.items()]
    times = [(matches(x, pattern), shape) for shape, pattern in datetimes.SHAPES.items()]
    branches: list[tuple[Sql, object]] = [
        number[0],
        (sql("{x} = ''", x=x), "blank"),
        (sql("length({x}) > 400", x=x), "word"),
        (is_null_word(x, errors=False), "marker"),
        (is_null_word(x, errors=True), "error"),
        (sql("lower({x}) IN ({words})", x=x, words=TRUE_WORDS + FALSE_WORDS), "boolean"),
        (matches(x, numbers.INFINITE), "infinite"),
        (sql(r"NOT regexp_matches({x}, '\d')", x=x), "word"),
        *times,
        *number[1:],
        (matches(x, datetimes.OTHER), datetimes.outline(x)),
    ]
    return case(branches, "word")


def _bare(core: Sql) -> Sql:
    comma = [shape for shape in numbers.SHAPES if shape.startswith("comma")]
    point = [shape for shape in numbers.SHAPES if shape not in (*comma, "whole", "code")]
    return case(
        [
            (sql("shape = 'whole'"), sql("replace({x}, '−', '-')", x=core)),
            (sql("shape IN ({shapes})", shapes=point), numbers.bare(core, ".")),
            (sql("shape IN ({shapes})", shapes=comma), numbers.bare(core, ",")),
        ]
    )


def infer_types(columns: Sequence[ColumnSpec], surveys: Mapping[str, Survey]) -> dict[str, InferredType]:
    hint = _decimal_hint(columns, surveys)
    return {spec.column: _infer_type(spec, surveys[spec.column], hint) for spec in columns}


def _decimal_hint(columns: Sequence[ColumnSpec], surveys: Mapping[str, Survey]) -> DecimalHint | None:
    separators: set[str] = set()
    sure = False
    for spec in columns:
        seen = surveys[spec.column].values
        if spec.holds is Holds.WRITTEN and spec.wanted != TEXT and _are_numbers(seen):
            shown = {spec.stored["decimal"]} if "decimal" in spec.stored else numbers.separators_shown(seen)
            separators |= shown
            sure |= any(numbers.proves(separator, seen, spec.delimiter) for separator in shown)
    return DecimalHint(separators.pop(), sure) if len(separators) == 1 else None


def _infer_type(spec: ColumnSpec, survey: Survey, hint: DecimalHint | None) -> InferredType:
    inferred = _with_given_type(spec, survey, hint) if spec.wanted else _from_values(spec, survey, hint)
    if inferred.parser.type == TEXT:
        return inferred
    features = set(inferred.parser.features)
    # A declared type also takes what would otherwise be text, such as `007`.
    lenient = spec.declared and any(each.shape in ("code", "word") for each in survey.seen)
    if spec.missing or lenient or any(each.unusual for each in survey.seen):
        features.add("careful")
    if errors := [each.example for each in survey.seen if each.shape == "error"]:
        features.add("errors")
        inferred = inferred.with_warning(
            f"has spreadsheet errors such as {errors[0]}, which are read as missing."
        )
    return replace(inferred, parser=replace(inferred.parser, features=frozenset(features)))


def _with_given_type(spec: ColumnSpec, survey: Survey, hint: DecimalHint | None) -> InferredType:
    wanted, seen = spec.wanted or TEXT, survey.values
    if kind_of(wanted) is Kind.NUMBER:
        shapes = numbers.NUMBER_SHAPES | ({"code"} if spec.declared else set())
        fitting = [each for each in seen if each.shape in shapes and (spec.declared or each.sign is None)]
        inferred = numbers.infer_number(spec, fitting, hint)
        if not spec.declared and numbers.may_be_dotted_codes(spec, fitting, inferred.parser):
            inferred = _check_for_codes(spec, survey, inferred)
        return inferred
    if kind_of(wanted) is Kind.TIME:
        dates = datetimes.infer_datetime(spec, seen, survey.text(spec))
        assert dates
        return dates
    return InferredType(Parser(wanted))


def _from_values(spec: ColumnSpec, survey: Survey, hint: DecimalHint | None) -> InferredType:
    seen = survey.values
    shapes = {each.shape for each in seen}
    if not seen:
        return InferredType(Parser(TEXT), sure=False)
    dated = (
        spec.date_format or _share(seen, {shape for shape in shapes if datetimes.is_datetime(shape)}) >= 0.5
    )
    if dated and (inferred := datetimes.infer_datetime(spec, seen, survey.text(spec))):
        return inferred
    if spec.holds is Holds.MAYBE_DATES:
        return InferredType(Parser(TEXT))
    if shapes == {"boolean"}:
        return InferredType(Parser("BOOLEAN"))
    if shapes <= datetimes.TIME_SHAPES:
        return datetimes.infer_time(spec, seen)
    if not _are_numbers(seen):
        return InferredType(Parser(TEXT), warnings=_stray_value_warnings(spec, seen))
    if signed := [each.example for each in seen if each.sign is not None]:
        warning = (
            f"stays text, as it holds amounts or shares, such as {examples(spec.column, signed, 1)}. "
            f"To read them (5% as 0.05), declare `types: {{{spec.column}: DOUBLE}}`."
        )
        return InferredType(Parser(TEXT), warnings=[warning])
    if numbers.looks_like_codes(seen):
        return InferredType(Parser(TEXT), sure=False)
    inferred = numbers.infer_number(spec, seen, hint)
    if numbers.may_be_dotted_codes(spec, seen, inferred.parser):
        inferred = _codes_or_fractions(spec, survey, inferred)
    if datetimes.look_like_serials(spec.column, seen):
        inferred = inferred.with_warning(
            "may hold a spreadsheet's day numbers, which are read as numbers. To read them as dates, set "
            f"`date_format: {{{spec.column}: {SERIAL}}}`."
        )
    return inferred


def _codes_or_fractions(spec: ColumnSpec, survey: Survey, fractions: InferredType) -> InferredType:
    """As codes, 1.1 and 1.10 differ. A column in one style cannot have both, so it may be read as numbers."""
    places = numbers.common_places(survey.values)
    if spec.is_key:
        reason = "it is a key, in which 1.1 and 1.10 would differ"
    elif places is not None:
        proven = survey.whole or spec.form in (Form.TWO_PLACES, Form.UNPADDED)
        return fractions if proven else replace(fractions, parser=replace(fractions.parser, places=places))
    elif spec.quoted:
        reason = "its values are strings such as 1.9 and 1.10, which may be codes"
    elif pair := _two_spellings(spec, survey):
        reason = f"it has values that would become the same number: {pair}"
    else:
        return replace(fractions, sure=False)
    warning = f"stays text, as {reason}. If they are numbers, declare `types: {{{spec.column}: DOUBLE}}`."
    return InferredType(Parser(TEXT), warnings=[warning])


def _check_for_codes(spec: ColumnSpec, survey: Survey, inferred: InferredType) -> InferredType:
    if numbers.common_places(survey.values) is None and (pair := _two_spellings(spec, survey)):
        return inferred.with_warning(
            f"holds numbers, as an earlier release inferred, so these become one: {pair}. If they are codes, "
            f"declare `types: {{{spec.column}: VARCHAR}}`."
        )
    return inferred


def _two_spellings(spec: ColumnSpec, survey: Survey) -> str | None:
    template = (
        r"SELECT min({x}), max({x}) FROM {rows} WHERE regexp_matches({x}, '\.0*[1-9]') "
        "GROUP BY rtrim({x}, '0') HAVING min({x}) <> max({x}) ORDER BY 1 LIMIT 1"
    )
    found = survey.text(spec).fetch(template, x=name(spec.column))
    return examples(spec.column, found[0]) if found else None


def _are_numbers(seen: Sequence[ShapeGroup]) -> bool:
    return all(each.shape in numbers.NUMBER_SHAPES for each in seen)


def _share(seen: Sequence[ShapeGroup], shapes: frozenset[str] | set[str]) -> float:
    return sum(each.count for each in seen if each.shape in shapes) / sum(each.count for each in seen)


def _stray_value_warnings(spec: ColumnSpec, seen: Sequence[ShapeGroup]) -> list[str]:
    if any(each.shape == "code" for each in seen):
        return []
    for kind, shapes in (("numbers", numbers.NUMBER_SHAPES), ("booleans", frozenset({"boolean"}))):
        if _share(seen, shapes) >= 0.5:
            odd = examples(spec.column, (each.example for each in seen if each.shape not in shapes))
            return [
                f"holds mostly {kind}, but stays text because of values such as {odd}. Declare it under "
                "`types` to quarantine those rows, or list such values under `missing`."
            ]
    return []


def with_one_separator(
    parts: list[Relation], delimiters: Sequence[str | None]
) -> tuple[list[Relation], set[str]]:
    """Turns decimal commas into points where other files have points. Also gives the columns concerned.

    Files that were saved in different countries differ in this. Those with the same delimiter are taken to agree.
    """
    groups: dict[str, list[Relation]] = {}
    for part, delimiter in zip(parts, delimiters, strict=True):
        if delimiter:
            groups.setdefault(delimiter, []).append(part)
    if len(groups) < 2:
        return parts, set()
    seen = {delimiter: _shapes(stack(group).store()) for delimiter, group in groups.items()}
    columns = {column for each in seen.values() for column in each}
    numeric = {c for c in columns if all(_are_bare_numbers(each.get(c, [])) for each in seen.values())}
    separators = {
        delimiter: numbers.separators_shown([value for c in numeric for value in each.get(c, [])])
        for delimiter, each in seen.items()
    }
    if {","} not in separators.values() or {"."} not in separators.values():
        return parts, set()
    return [
        part.with_columns({c: numbers.bare(trimmed(name(c)), ",") for c in part.columns if c in numeric})
        if delimiter and separators[delimiter] == {","}
        else part
        for part, delimiter in zip(parts, delimiters, strict=True)
    ], numeric


def _shapes(rows: Relation) -> dict[str, list[ShapeGroup]]:
    surveys = survey(rows, [ColumnSpec(column) for column in rows.data_columns], whole=True)
    return {column: found.values for column, found in surveys.items()}


def _are_bare_numbers(seen: Sequence[ShapeGroup]) -> bool:
    bare = all(each.shape in numbers.NUMBER_SHAPES and each.sign is None for each in seen)
    return bare and not numbers.looks_like_codes(seen)
