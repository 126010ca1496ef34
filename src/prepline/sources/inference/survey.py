"""Groups the values of text columns by shape. One query serves any number of columns."""

from collections.abc import Sequence
from dataclasses import dataclass

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.sources.cells import ERROR_CELLS, FALSE_WORDS, MARKERS, TRUE_WORDS
from prepline.sources.inference import datetimes, numbers
from prepline.sources.inference.numbers import matches
from prepline.sources.inference.rules import NULL_SHAPES, ColumnSpec, Seen, is_among, trimmed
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
    seen: list[Seen]
    """The commonest first."""
    rows: Relation
    """The rows that were looked at."""
    whole: bool

    @property
    def values(self) -> list[Seen]:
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
        surveys[key].seen.append(Seen(*facts))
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


def _shapes(rows: Relation) -> dict[str, list[Seen]]:
    surveys = survey(rows, [ColumnSpec(column) for column in rows.data_columns], whole=True)
    return {column: found.values for column, found in surveys.items()}


def _are_bare_numbers(seen: Sequence[Seen]) -> bool:
    bare = all(each.shape in numbers.NUMBER_SHAPES and each.sign is None for each in seen)
    return bare and not numbers.looks_like_codes(seen)
