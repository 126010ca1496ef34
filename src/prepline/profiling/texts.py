"""Columns of text and other categories: frequent values, markers, stray words and spellings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.profiling.findings import ColumnProfile, Frequency, Span, Spelling
from prepline.profiling.keys import is_named_as_id
from prepline.profiling.tallies import MARKER_WORDS, TOP_VALUES, by_place, tally
from prepline.sql import Sql, cast, sql
from prepline.steps.cleaning.fix_spelling import find_spellings

LONGEST_SHOWN = 120
MOST_SPELLINGS = 50
_MOST_VALUES_TO_SPELL = 5_000
_SHARE_OF_NUMBERS = 0.9
# A leading zero makes a code, not a number.
_NUMBER = r"[-+]?(0|[1-9][0-9]{0,14})(\.[0-9]+)?"


@dataclass
class Speller:
    """Compares spellings in Python, so all columns share one allowance of values."""

    allowance: int = 60_000
    skipped: int = 0

    def admits(self, column: ColumnProfile) -> bool:
        if column.kind is not Kind.TEXT or column.distinct < 2 or column.distinct == column.present:
            return False
        cost = min(column.distinct, _MOST_VALUES_TO_SPELL)
        if cost > self.allowance:
            self.skipped += 1
            return False
        self.allowance -= cost
        return True


def describe_texts(rows: Relation, columns: Sequence[ColumnProfile], speller: Speller) -> list[ColumnProfile]:
    counts = tally(rows, columns, _shortened)
    found = counts.fetch(
        """SELECT place, sum(n), count(*), min(size), max(size),
            sum(CASE WHEN text < ':' AND regexp_full_match(text, {number}) THEN n ELSE 0 END)
        FROM {rows} GROUP BY place ORDER BY place""",
        number=_NUMBER,
    )
    described, numeric = list(columns), []
    for place, present, distinct, shortest, longest, numbers in found:
        lengths = Span(shortest, longest) if columns[place].kind is Kind.TEXT else None
        described[place] = replace(columns[place], present=present, distinct=distinct, lengths=lengths)
        numeric += [place] if _SHARE_OF_NUMBERS * present <= numbers < present else []
    top = _frequent(counts, sql("TRUE"), TOP_VALUES)
    is_marker = sql("size < 10 AND lower(trim(text)) IN ({words})", words=MARKER_WORDS)
    markers = _frequent(counts, is_marker, TOP_VALUES)
    stray_words = _stray_words(counts, columns, numeric) if numeric else {}
    spelled = {}
    if admitted := [place for place, one in enumerate(described) if speller.admits(one)]:
        whole = sql("place IN ({places}) AND size <= {most}", places=admitted, most=LONGEST_SHOWN)
        spelled = _frequent(counts, whole, _MOST_VALUES_TO_SPELL)
    return [
        replace(
            one,
            top=top.get(place, []),
            markers=markers.get(place, []) if one.kind is Kind.TEXT else [],
            stray_words=stray_words.get(place, []),
            spellings=_spellings({each.value: each.count for each in spelled.get(place, [])}),
        )
        for place, one in enumerate(described)
    ]


def _shortened(v: Column) -> Sql:
    template = """length({x}) AS size,
        CASE WHEN strlen({x}) > {most} AND length({x}) > {most} THEN left({x}, {most}) || '…' ELSE {x} END AS text"""
    return sql(template, x=cast(v.sql, "VARCHAR"), most=LONGEST_SHOWN)


def _frequent(counts: Relation, condition: Sql, most: int) -> dict[int, list[Frequency]]:
    found = counts.fetch(
        """SELECT place, unnest(min(struct_pack(rank := -n, text), {most}), recursive := true)
        FROM {rows} WHERE {condition} GROUP BY place""",
        condition=condition,
        most=most,
    )
    return {
        place: [Frequency(text, -rank) for rank, text in sorted(values)]
        for place, values in by_place(found).items()
    }


def _stray_words(
    counts: Relation, columns: Sequence[ColumnProfile], places: list[int]
) -> dict[int, list[Frequency]]:
    words = sql(
        "place IN ({places}) AND NOT regexp_full_match(text, {number})", places=places, number=_NUMBER
    )
    # Postcodes are mostly numbers too, but some start with a zero.
    return {
        place: values
        for place, values in _frequent(counts, words, TOP_VALUES).items()
        if not (is_named_as_id(columns[place].name) or any(each.value.isdigit() for each in values))
    }


def _spellings(counts: Mapping[str, int]) -> list[Spelling]:
    """`counts` has the most frequent first, so the first spelling of each value is taken as the right one."""
    usual: dict[str, str] = {}
    found = []
    for value, count in counts.items():
        meant = usual.setdefault(" ".join(value.lower().split()).removesuffix("."), value)
        # In short codes, case may be all that tells two apart: mW and MW.
        if meant != value and (len(meant) > 2 or meant.split() == value.split()):
            found.append(Spelling(value, count, meant, is_variant=True))
    variants = {each.value for each in found}
    typos = find_spellings(counts).corrections.items()
    found += [Spelling(value, counts[value], meant, False) for value, meant in typos if value not in variants]
    return sorted(found, key=lambda each: (-each.count, each.value))[:MOST_SPELLINGS]
