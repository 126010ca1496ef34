"""Sorts the values of text columns by shape. One query serves any number of columns."""

from collections.abc import Sequence
from dataclasses import dataclass

from prepline.engines import Relation
from prepline.sources.cells import ERROR_CELLS, FALSE_WORDS, MARKERS, TRUE_WORDS
from prepline.sources.spelling import moments, numbers
from prepline.sources.spelling.numbers import matches
from prepline.sources.spelling.rules import GAP_SHAPES, Asked, Seen, is_among, trimmed
from prepline.sql import Sql, case, name, names, sql

_QUERY = r"""
WITH cells AS (SELECT col, raw, {trimmed} AS x FROM {rows} UNPIVOT (raw FOR col IN ({columns}))),
signs AS (SELECT *, {sign} AS sign FROM cells),
cores AS (SELECT *, CASE WHEN sign IS NULL THEN x ELSE {digits} END AS core FROM signs),
shapes AS (SELECT *, {shape} AS shape FROM cores),
numbers AS (SELECT *, {bare} AS bare FROM shapes)
SELECT
    col,
    CASE WHEN shape = 'whole' AND length(x) > 18 AND TRY_CAST(bare AS BIGINT) IS NULL
        THEN 'code' ELSE shape END,
    x <> raw OR x IN ('', '-0') OR (bare IS NOT NULL AND NOT {usual}),
    sign,
    CASE WHEN bare IS NULL OR NOT {long} THEN 'short' WHEN {fits} THEN 'long' ELSE 'inexact' END,
    count(*), min(substring(x, 1, 100)), min(length(x)), max(length(x)),
    coalesce(max(length(split_part(bare, '.', 1))), 0),
    coalesce(max(CASE WHEN regexp_matches(bare, '[eE]') THEN 99 ELSE {scale} END), 0)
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
        return [each for each in self.seen if each.shape not in GAP_SHAPES]

    def text(self, asked: Asked) -> Relation:
        """The column without any kind of gap."""
        x = name(asked.column)
        tidy = self.rows.project({asked.column: asked.tidied(x)})
        return tidy.where(sql("NOT {gap}", gap=is_gap_word(x, errors=True)))


def survey(rows: Relation, columns: Sequence[Asked], *, whole: bool) -> dict[str, Survey]:
    """`rows` is scanned more than once."""
    # The query's own names must not meet the user's.
    keys = [f"c{number}" for number in range(len(columns))]
    cells = [asked.tidied(name(asked.column)) if asked.missing else name(asked.column) for asked in columns]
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
        scale=numbers.scale_of(bare),
    )
    surveys = {key: Survey([], rows, whole) for key in keys}
    for key, *facts in found:
        surveys[key].seen.append(Seen(*facts))
    return {asked.column: surveys[key] for asked, key in zip(columns, keys, strict=True)}


def is_gap_word(x: Sql, *, errors: bool) -> Sql:
    words = [word.lower() for word in (*MARKERS, *(ERROR_CELLS if errors else ()))]
    return is_among(sql("lower({x})", x=x), words)


def _shape(x: Sql, core: Sql) -> Sql:
    number = [(matches(core, pattern), shape) for shape, pattern in numbers.SHAPES.items()]
    moment = [(matches(x, pattern), shape) for shape, pattern in moments.SHAPES.items()]
    branches: list[tuple[Sql, object]] = [
        number[0],
        (sql("{x} = ''", x=x), "blank"),
        (sql("length({x}) > 400", x=x), "word"),
        (is_gap_word(x, errors=False), "marker"),
        (is_gap_word(x, errors=True), "error"),
        (sql("lower({x}) IN ({words})", x=x, words=TRUE_WORDS + FALSE_WORDS), "boolean"),
        (matches(x, numbers.INFINITE), "infinite"),
        (sql(r"NOT regexp_matches({x}, '\d')", x=x), "word"),
        *moment,
        *number[1:],
        (matches(x, moments.OTHER), moments.outline(x)),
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
