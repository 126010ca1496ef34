"""Columns that go together, and those that add nothing to the others."""

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.profiling.findings import Correlation, Profile, Redundancy
from prepline.stats.asks import answer, together
from prepline.stats.association import MEASURED_KINDS, Association, Variety, association

REDUNDANT_FROM = 0.95
_LISTED_FROM = 0.3
_LISTED_PER_MEASURE = 15
_MOST_MEASURED = 200
_MOST_CATEGORIES = 100


def find_redundancy(rows: Relation, sample: Relation, profile: Profile) -> None:
    """Of two columns that say the same, the later one is redundant."""
    measured = _associations(rows, sample, profile)
    profile.correlations = [Correlation(one.columns, one.method, one.value, one.rows) for one in measured]
    present = {one.name: one.present for one in profile.columns}
    held = {(each.determinant, each.dependent) for each in profile.dependencies}
    twins = [(a, b, "one_to_one") for a, b in sorted(held) if (b, a) in held]
    twins += [
        (*one.columns, "correlated")
        for one in measured
        if min(abs(one.value), one.explains[0] ** 0.5) >= REDUNDANT_FROM
        and one.rows >= REDUNDANT_FROM * present[one.columns[1]]
    ]
    staying: set[str] = set()
    for column in profile.columns:
        if not column.present:
            profile.redundant.append(Redundancy(column.name, "empty"))
        elif column.distinct == 1 and not column.missing and profile.rows > 1:
            profile.redundant.append(Redundancy(column.name, "constant"))
        elif twin := next((twin for twin in twins if twin[1] == column.name and twin[0] in staying), None):
            profile.redundant.append(Redundancy(column.name, twin[2], of=twin[0]))
        else:
            staying.add(column.name)


def _associations(rows: Relation, sample: Relation, profile: Profile) -> list[Association]:
    from prepline.stats.screening import estimates, strongest_pairs

    varying = [
        one.column
        for one in profile.columns
        if one.kind in MEASURED_KINDS
        and one.distinct - one.infinite > 1
        and not Variety(one.present, one.distinct, one.kind is not Kind.NUMBER).names_rows
    ]
    if left_out := {*[column for column in varying if column.kind is not Kind.NUMBER][_MOST_CATEGORIES:]}:
        profile.notes.append(f"Only the first {_MOST_CATEGORIES} columns of categories were correlated.")
    columns = [column for column in varying if column not in left_out]
    strength = answer(estimates(columns, seed=0), sample)
    listed = [
        p for p in strongest_pairs(columns, strength, _LISTED_PER_MEASURE) if strength[p] > _LISTED_FROM / 2
    ]
    close = [
        p for p in strongest_pairs(columns, strength, _MOST_MEASURED) if strength[p] > REDUNDANT_FROM - 0.05
    ]
    if len(close) >= _MOST_MEASURED:
        profile.notes.append("So many columns are alike that only the closest pairs were measured.")
    found = answer(together(association(columns[a], columns[b]) for a, b in sorted({*listed, *close})), rows)
    strong = (one for one in found if one and abs(one.value) >= _LISTED_FROM)
    return sorted(strong, key=lambda one: (-round(abs(one.value), 9), one.columns))
