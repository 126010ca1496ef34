"""Duplicate rows, candidate keys and functional dependencies."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.profiling.findings import ColumnProfile, Dependency, Profile
from prepline.sql import Sql, names, sql

_MOST_PARTS = 3
_MOST_COLUMNS = 12
_MOST_TRIED = 60
_MOST_COMPOSITE = 3
_LONGEST_PART = 100
_LEAST_SERIAL = 30
_IDENTIFIER = re.compile(
    r"(.*_)?(id|uuid|guid|key|pk|no|nr|code|index|idx|sku|isbn|zip|zipcode|postcode|phone)(_\d+)?"
    r"|id_.*|.*number|.*postalcode|.*id"
)
_WORD_IN_ID = re.compile(
    r"(.*_)?(\w*(paid|valid|acid|oid|fluid|liquid|solid|lipid|humid|hybrid)|aid|bid|grid|mid)"
)

_MOST_VERIFIED = 400
_LEAST_VERIFIED = 40
_ROWS_TO_VERIFY = 100_000_000
# A near dependency is broken by at most this share of the rows that could break it by chance.
_BROKEN = 0.08
_LEAST_FOR_NEAR = 20
_FIRST_LOOK = 48
_CELLS_IN_SECOND_LOOK = 100_000

Pair = tuple[ColumnProfile, ColumnProfile]

_ROWS_IN_A_SLICE = 20_000


def is_named_as_id(column: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(column)) and not _WORD_IN_ID.fullmatch(column)


def is_numbering(column: ColumnProfile) -> bool:
    """Whether it holds integer ids and not quantities."""
    if not (column.column.is_whole and column.present):
        return False
    is_serial = column.distinct == column.present == column.max - column.min + 1 >= _LEAST_SERIAL
    return is_serial or (is_named_as_id(column.name) and column.distinct >= _LEAST_SERIAL)


def is_label(column: ColumnProfile) -> bool:
    """Whether it could be a key or a level. Fractions and long text are often unique by chance."""
    if column.kind is Kind.NUMBER:
        return column.column.is_whole
    return column.lengths is None or column.lengths.greatest <= _LONGEST_PART


def count_duplicates(rows: Relation, columns: Sequence[ColumnProfile], count: int) -> int:
    if any(one.distinct + (one.missing > 0) == count for one in columns) or not count:
        return 0
    # Only rows that share a nearly unique value, or else a hash of all their values, need comparing.
    finest, values = max(columns, key=lambda one: one.distinct), [one.column.value for one in columns]
    narrows = finest.distinct > 0.9 * count and not finest.missing
    [(duplicates,)] = rows.fetch(
        """SELECT coalesce(sum(n - 1), 0) FROM (
            SELECT count(*) AS n FROM {rows}
            WHERE {digest} IN (SELECT {digest} FROM {rows} GROUP BY 1 HAVING count(*) > 1) GROUP BY {values}
        )""",
        digest=finest.column.value if narrows else sql("hash({values})", values=values),
        values=values,
    )
    return duplicates


def find_keys(
    rows: Relation, sample: Relation, columns: Sequence[ColumnProfile], count: int, duplicates: int
) -> list[list[str]]:
    """Minimal sets of columns that have no nulls and are unique, apart from duplicate rows."""
    different = count - duplicates
    whole = [one for one in columns if not one.missing and is_label(one) and one.distinct > 1]
    keys = [[one.name] for one in whole if one.distinct == different]
    if any(is_named_as_id(column) or column == columns[0].name for [column] in keys):
        return keys
    parts = sorted(
        (one for one in whole if one.distinct < different), key=lambda c: not is_named_as_id(c.name)
    )
    composite: list[list[str]] = []
    for candidate in islice(_combinations(parts[:_MOST_COLUMNS], different), _MOST_TRIED):
        key = [one.name for one in columns if one in candidate]
        if len(composite) == _MOST_COMPOSITE or (composite and len(key) > len(composite[0])):
            break
        finest = max(candidate, key=lambda one: one.distinct).column.sql
        *tries, _ = _trials(rows, count, finest)
        if sample is not rows and not all(_tells_apart(some, key, duplicates) for some in [sample, *tries]):
            continue
        if _groups(rows, key) == different:
            composite.append(key)
    return keys + composite


def _combinations(parts: Sequence[ColumnProfile], rows: int) -> Iterator[tuple[ColumnProfile, ...]]:
    for size in range(2, _MOST_PARTS + 1):
        yield from (some for some in combinations(parts, size) if math.prod(c.distinct for c in some) >= rows)


def _groups(rows: Relation, key: Sequence[str]) -> int:
    return rows.fetch("SELECT count(*) FROM (SELECT DISTINCT {key} FROM {rows})", key=names(key))[0][0]


def _tells_apart(rows: Relation, key: Sequence[str], duplicates: int) -> bool:
    return not rows.fetch(
        "SELECT 1 FROM {rows} GROUP BY {key} HAVING min(hash({x})) <> max(hash({x})) LIMIT 1",
        key=names(key),
        x=[rows.column(column).value for column in (rows.data_columns if duplicates else ["_order"])],
    )


def with_dependencies(rows: Relation, sample: Relation, profile: Profile) -> Profile:
    """A dependency holds on every row, with a null as a value. A near one is counted where both have values."""
    most = max(_LEAST_VERIFIED, min(_MOST_VERIFIED, _ROWS_TO_VERIFY // profile.rows))
    candidates = list(islice(_candidates(sample, profile), most + 1))
    notes = [f"Only the {most} likeliest dependencies were checked."] if len(candidates) > most else []
    exact, near = [], []
    for a, b in candidates[:most]:
        for tried in _trials(rows, profile.rows, a.column.sql):
            holds, violations, by_chance = _verify(tried, a, b)
            if not holds and violations > _BROKEN * by_chance * (1 if tried is rows else 2):
                break
        else:
            if holds:
                exact.append(Dependency(a.name, b.name))
            elif by_chance >= _LEAST_FOR_NEAR and violations:
                near.append(Dependency(a.name, b.name, violations))
    places = {one.name: place for place, one in enumerate(profile.columns)}
    for found in (exact, near):
        found.sort(key=lambda each: (places[each.determinant], places[each.dependent]))
    return replace(profile, dependencies=exact, near_dependencies=near, notes=profile.notes + notes)


def find_hierarchies(profile: Profile) -> list[list[str]]:
    """The longest chains of dependencies in which each level has fewer members than the one before."""
    twins = {each.column for each in profile.redundant if each.reason in ("copy", "one_to_one")}
    sizes = {one.name: _members(one) for one in profile.columns if is_label(one) and one.name not in twins}
    coarser: dict[str, list[str]] = {level: [] for level in sorted(sizes, key=sizes.__getitem__)}
    for each in profile.dependencies:
        if sizes.get(each.determinant, 0) > sizes.get(each.dependent, math.inf):
            coarser[each.determinant].append(each.dependent)
    chains: dict[str, list[str]] = {}
    for level, parents in coarser.items():
        nearest = sorted(parents, key=lambda parent: -sizes[parent])
        chains[level] = [level, *max((chains[parent] for parent in nearest), key=len, default=[])]
    found: list[list[str]] = []
    for chain in sorted(chains.values(), key=len, reverse=True):
        if len(chain) > 1 and not any(set(chain) <= set(longer) for longer in found):
            found.append(chain)
    return found


def _members(column: ColumnProfile) -> int:
    return column.distinct + (column.missing > 0)


def _variety(column: ColumnProfile) -> float:
    """The share of the rows that do not have the most frequent value."""
    usual = max(column.missing, column.top[0].count if column.top else 1)
    return 1 - usual / (column.present + column.missing)


def _candidates(sample: Relation, profile: Profile) -> Iterator[Pair]:
    """Pairs in which rows that agree in the first nearly always agree in the second; the likeliest first."""
    import numpy as np

    different = profile.rows - profile.duplicates
    columns = [one for one in profile.columns if one.distinct > 1 and _members(one) < different]
    if len(columns) < 2:
        return
    digests = [sql("hash({x})", x=one.column.value) for one in columns]
    codes = np.array(sample.fetch("SELECT {digests} FROM {rows} ORDER BY _order", digests=digests), np.uint64)
    members, variety = (np.array([of(one) for one in columns]) for of in (_members, _variety))
    # Among many pairs some hold by luck, unless enough rows could have broken them.
    evidence = min(2 * math.log(len(columns)), profile.rows / 20)
    found = []
    for place, one in enumerate(columns):
        order = np.argsort(codes[:, place], kind="stable")
        alike = np.flatnonzero(np.diff(codes[order, place]) == 0)
        first, second = order[alike], order[alike + 1]
        others = np.flatnonzero(
            (members <= 2 * members[place]) & ((different - members[place]) * variety > evidence)
        )
        # A look at a few pairs of rows rules out nearly all columns.
        for is_first, slack in ((True, 4), (False, 0)):
            stride = (
                len(alike) // _FIRST_LOOK if is_first else len(alike) * len(others) // _CELLS_IN_SECOND_LOOK
            )
            here, there = (codes[np.ix_(at[:: max(1, stride)], others)] for at in (first, second))
            broken = (here != there).sum(axis=0) / variety[others]
            keep = broken <= 2.5 * _BROKEN * len(here) + slack / variety[others]
            others, broken = others[keep], broken[keep]
        shares = broken / (len(here) + 1) + 1 / variety[others] / (len(alike) + 1)
        fits = (others != place) & (is_label(one) | (members[others] == members[place]))
        found.append(np.stack([others, np.full(len(others), place), shares, broken > 0])[:, fits])
    pairs = np.hstack(found)
    yield from ((columns[int(pairs[1, at])], columns[int(pairs[0, at])]) for at in np.lexsort(pairs))


def _verify(rows: Relation, a: ColumnProfile, b: ColumnProfile) -> tuple[bool, int, float]:
    """Whether it holds; the rows that break it; and how many would if the columns had nothing in common."""
    [(most, violations, repeats)] = rows.fetch(
        """SELECT max(kinds), sum(filled - usual), sum(filled - 1) FROM (
            SELECT count(*) AS kinds, sum(n) AS filled, max(n) AS usual FROM (
                SELECT a, CASE WHEN a IS NOT NULL AND b IS NOT NULL THEN count(*) END AS n
                FROM (SELECT {a} AS a, {b} AS b FROM {rows}) GROUP BY a, b
            ) GROUP BY a
        )""",
        a=a.column.value,
        b=b.column.value,
    )
    usual = b.top[0].count if b.top else 1
    return (most or 1) == 1, violations or 0, (repeats or 0) * (1 - usual / b.present)


def _trials(rows: Relation, count: int, x: Sql) -> list[Relation]:
    """The rows to test a claim on. A slice of a large table comes first, as it refutes most claims cheaply."""
    if (slices := count // _ROWS_IN_A_SLICE) < 5:
        return [rows]
    return [rows.where(sql("hash({x}) % {slices} = 0", x=x, slices=slices)), rows]
