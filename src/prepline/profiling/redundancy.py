"""Correlated columns, and redundant ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.profiling.findings import Correlation, Profile, Redundancy
from prepline.profiling.keys import is_numbering
from prepline.sql import count_where, sql
from prepline.stats.asks import answer, together
from prepline.stats.association import MEASURED_KINDS, Association, Variety, association

REDUNDANT_FROM = 0.95
_LISTED_FROM = 0.3
_WORTH_MEASURING = 0.25
_FEW_COLUMNS = 12
_LISTED_PER_MEASURE = 15
_MOST_MEASURED = 200
_MOST_CATEGORIES = 100

Note = Callable[[str], None]


def with_redundancy(rows: Relation, sample: Relation, profile: Profile) -> Profile:
    """Of two columns that say the same, the later one is redundant."""
    notes = list(profile.notes)
    measured = _associations(rows, sample, _varying(profile, notes.append), notes.append)
    correlations = [Correlation(one.columns, one.method, one.value, one.rows) for one in measured]
    present = {one.name: one.present for one in profile.columns}
    numbers = {one.name for one in profile.columns if one.kind is Kind.NUMBER}
    held = {(each.determinant, each.dependent) for each in profile.dependencies}
    twins = [(a, b, "copy") for a, b in _copies(rows, profile)]
    twins += [(a, b, "one_to_one") for a, b in sorted(held) if (b, a) in held]
    twins += [
        (*one.columns, "correlated")
        for one in measured
        if min(abs(one.value), one.explains[0] ** 0.5) >= REDUNDANT_FROM
        and one.rows >= REDUNDANT_FROM * present[one.columns[1]]
        # A number that separates the categories does not make the category column redundant.
        and (one.method != "correlation_ratio" or one.columns[1] in numbers)
    ]
    staying: set[str] = set()
    redundant = []
    for column in profile.columns:
        if not column.present:
            redundant.append(Redundancy(column.name, "empty"))
        elif column.distinct == 1 and not column.missing and profile.rows > 1:
            redundant.append(Redundancy(column.name, "constant"))
        elif twin := next((twin for twin in twins if twin[1] == column.name and twin[0] in staying), None):
            redundant.append(Redundancy(column.name, twin[2], of=twin[0]))
        else:
            staying.add(column.name)
    return replace(profile, correlations=correlations, redundant=redundant, notes=notes)


def _copies(rows: Relation, profile: Profile) -> list[tuple[str, str]]:
    """Pairs of identical columns. Only those with equal statistics and checksums are compared row by row."""
    alike: dict[str, list[Column]] = {}
    for one in profile.columns:
        figures = repr((one.type, one.present, one.distinct, one.min, one.max, one.top))
        alike.setdefault(figures, []).extend([one.column] if one.distinct > 1 else [])
    suspects = [column for columns in alike.values() if len(columns) > 1 for column in columns]
    digests = rows.aggregate(
        [sql("sum(hash({x}) % 1000003 * (hash(_order) % 1000003))", x=c.value) for c in suspects]
    )
    firsts: dict[tuple[str, int], Column] = {}
    pairs = [(firsts.setdefault((c.type, digest), c), c) for c, digest in zip(suspects, digests, strict=True)]
    pairs = [(first, column) for first, column in pairs if first is not column]
    differing = rows.aggregate(
        [count_where(sql("{a} IS DISTINCT FROM {b}", a=a.value, b=b.value)) for a, b in pairs]
    )
    return [(a.name, b.name) for (a, b), count in zip(pairs, differing, strict=True) if not count]


def _associations(
    rows: Relation, sample: Relation, columns: Sequence[Column], note: Note
) -> list[Association]:
    if len(columns) > _FEW_COLUMNS:
        pairs = _screened(columns, sample, note)
    else:
        # Measuring a few pairs one by one is quicker than importing what screens many at once.
        pairs = list(combinations(columns, 2))
        if sample is not rows:
            rough = zip(pairs, _measured(pairs, sample), strict=True)
            pairs = [pair for pair, one in rough if one and abs(one.value) > _WORTH_MEASURING]
    strong = (one for one in _measured(pairs, rows) if one and abs(one.value) >= _LISTED_FROM)
    return sorted(strong, key=lambda one: (-round(abs(one.value), 9), one.columns))


def _varying(profile: Profile, note: Note) -> list[Column]:
    varying = [
        one.column
        for one in profile.columns
        if one.kind in MEASURED_KINDS
        and one.distinct - one.infinite > 1
        and not is_numbering(one)
        and not Variety(one.present, one.distinct, one.kind is not Kind.NUMBER).is_identifier
    ]
    if left_out := {*[column for column in varying if column.kind is not Kind.NUMBER][_MOST_CATEGORIES:]}:
        note(f"Only the first {_MOST_CATEGORIES} columns of categories were correlated.")
    return [column for column in varying if column not in left_out]


def _screened(columns: Sequence[Column], sample: Relation, note: Note) -> list[tuple[Column, Column]]:
    from prepline.stats.screening import estimates, strongest_pairs

    strength = answer(estimates(columns, seed=0), sample)
    listed = [
        p for p in strongest_pairs(columns, strength, _LISTED_PER_MEASURE) if strength[p] > _WORTH_MEASURING
    ]
    close = [
        p for p in strongest_pairs(columns, strength, _MOST_MEASURED) if strength[p] > REDUNDANT_FROM - 0.05
    ]
    if len(close) >= _MOST_MEASURED:
        note("So many columns are alike that only the closest pairs were measured.")
    return [(columns[a], columns[b]) for a, b in sorted({*listed, *close})]


def _measured(pairs: Sequence[tuple[Column, Column]], rows: Relation) -> list[Association | None]:
    return answer(together(association(a, b) for a, b in pairs), rows)
