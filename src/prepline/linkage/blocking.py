"""Blocking: choosing the rules, and listing the candidate pairs that they give."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice

import numpy as np
from numpy.typing import NDArray

from prepline.engines import Relation
from prepline.errors import DataError
from prepline.linkage.comparisons import Field
from prepline.linkage.records import Records
from prepline.linkage.text import TextIndex
from prepline.sql import Sql, aliased, all_of, joined, name, names, sql

LARGEST_BLOCK = 100
_MOST_RULES = 16
_MOST_FIELDS = 10
_MOST_TRIPLES = 150
_TRIALS = 4000
# A rule takes a pass over the records, which costs about as much as scoring this many pairs for each.
_PASS_COST = 0.3
# Duplicates are simulated with each field intact, mistyped, swapped or replaced, with these probabilities.
_INTACT, _MISTYPED, _SWAPPED = 0.66, 0.2, 0.05

ALL_PAIRS_UP_TO = 20_000
_NEIGHBOURS = 2
_NEAREST_TEXTS = 8


@dataclass(frozen=True)
class Key:
    label: str
    value: Sql


Rule = Sequence[Key]


@dataclass(frozen=True)
class _Option:
    keys: tuple[Key, ...]
    slots: frozenset[str]
    codes: NDArray[np.int64]
    """A number for each sampled record's block; negative for a null."""
    finds: NDArray[np.bool_]
    """Whether each simulated duplicate would still share its block."""

    def __and__(self, other: "_Option") -> "_Option":
        missing = (self.codes < 0) | (other.codes < 0)
        codes = np.where(missing, -1, self.codes * (int(other.codes.max()) + 1) + other.codes)
        return _Option(self.keys + other.keys, self.slots | other.slots, codes, self.finds & other.finds)


def pairs_to_spend(records: Records) -> int:
    return max(100_000, 5 * records.count)


def choose_rules(records: Records) -> list[Rule]:
    """A greedy set cover of simulated duplicates, within a budget of candidate pairs."""
    budget = pairs_to_spend(records)
    priced = _priced_options(records, budget)
    missed, spent = np.ones(_TRIALS, bool), 0.0
    rules: list[Rule] = []
    # On a small table, even a rule that adds few matches is worth its cost.
    least_gain = _TRIALS * (0.001 if records.count <= 20_000 else 0.01)
    while len(rules) < _MOST_RULES:
        offers = [
            (gain / (cost + _PASS_COST * records.count + budget / 20), -index)
            for index, (_, cost, finds) in enumerate(priced)
            if spent + cost <= budget and (gain := np.count_nonzero(finds & missed)) >= least_gain
        ]
        if not offers:
            break
        rule, cost, finds = priced.pop(-max(offers)[1])
        missed &= ~finds
        spent += cost
        rules.append(rule)
    # If all blocks are too large, the fallback is to compare neighbours in sort order.
    last_resort: list[Rule] = [
        [Key(field.column, field.sql)] for field in records.fields if field.form != "text"
    ]
    return rules or last_resort[:1]


def _priced_options(records: Records, budget: int) -> list[tuple[Rule, float, NDArray[np.bool_]]]:
    """Rules of up to three keys. A key is added only to a rule that is costly without it."""
    priced: list[tuple[Rule, float, NDArray[np.bool_]]] = []

    def costly_among(options: Iterable[_Option]) -> Iterator[_Option]:
        for option in options:
            cost, usable, crowded = _price(option, records)
            priced.append((option.keys, cost, option.finds & np.resize(usable, _TRIALS)))
            if cost > budget / 30 or crowded > 0.1:
                yield option

    singles = list(costly_among(_single_keys(records)))
    doubles = list(costly_among(a & b for a, b in combinations(singles, 2) if not a.slots & b.slots))
    triples = (a & b for a in doubles for b in singles if max(a.slots) < min(b.slots))
    list(costly_among(islice(triples, _MOST_TRIPLES)))
    return priced


def _price(option: _Option, records: Records) -> tuple[float, NDArray[np.bool_], float]:
    """The pairs that a rule would give, the sampled records in usable blocks, and the share in crowded ones."""
    share = len(option.codes) / records.count
    _, block, sizes = np.unique(option.codes, return_inverse=True, return_counts=True)
    size, present = sizes[block], option.codes >= 0
    usable = present & (size <= max(3, LARGEST_BLOCK * share))
    return float(np.sum(size[usable] - 1)) / 2 / share**2, usable, float(np.mean(present & ~usable))


def _single_keys(records: Records) -> list[_Option]:
    by_selectivity = sorted(zip(records.random_agreement, records.fields, strict=True), key=lambda x: x[0])
    fields = [field for _, field in by_selectivity if field.form != "text"][:_MOST_FIELDS]
    random = np.random.default_rng(0)
    fate = {field.slot: random.random(_TRIALS) for field in fields}
    swapped = random.random(_TRIALS) < _SWAPPED
    keys = [found for field in fields for found in _keys_of(field, fields, fate, swapped)]
    if not keys:
        return []
    values = aliased({f"k{index}": key.value for index, (key, _, _) in enumerate(keys)})
    table = records.sample.arrow("SELECT {values} FROM {rows} ORDER BY place", values=values)
    codes = [column.combine_chunks().dictionary_encode().indices.fill_null(-1) for column in table.columns]
    return [
        _Option((key,), frozenset(slots), np.asarray(numbers, np.int64), finds)
        for (key, slots, finds), numbers in zip(keys, codes, strict=True)
    ]


def _keys_of(
    field: Field, fields: Sequence[Field], fate: dict[str, NDArray[np.float64]], swapped: NDArray[np.bool_]
) -> list[tuple[Key, list[str], NDArray[np.bool_]]]:
    own, x = fate[field.slot], field.sql
    partner = next((other for other in fields if other.slot == field.swaps_with), None)
    in_place = ~swapped if partner else np.ones(_TRIALS, bool)
    intact = own < _INTACT
    keys = [(Key(field.column, x), [field.slot], intact & in_place)]
    if field.form != "amount":
        # A typing error spares either the start of a value or its end.
        where = (own - _INTACT) / _MISTYPED
        length = {"word": 3, "words": 4, "email": 8}.get(field.form, 4)
        ends = [("first", "left", where < 0.55), ("last", "right", intact | ((where > 0.5) & (where < 1)))]
        for label, function, spared in ends:
            value = sql("{function}({x}, {length})", function=Sql(function), x=x, length=length)
            keys.append((Key(f"{label} {length} of {field.column}", value), [field.slot], spared & in_place))
    if field.form == "words" and field.role == "name":
        value = sql("array_to_string(list_sort(string_split({x}, ' ')), ' ')", x=x)
        keys.append(
            (Key(f"words of {field.column}", value), [field.slot], (intact | (own > 0.95)) & in_place)
        )
    if partner and field.slot < partner.slot:
        value = sql(
            "CASE WHEN {a} < {b} THEN {a} || ' ' || {b} ELSE {b} || ' ' || {a} END", a=x, b=name(partner.slot)
        )
        key = Key(f"{field.column} and {partner.column} in any order", value)
        keys.append((key, [field.slot, partner.slot], intact & (fate[partner.slot] < _INTACT)))
    return keys


def pair_budget(records: Records) -> int:
    """The most pairs that `block_by` may ask for."""
    return max(5_000_000, 30 * records.count)


def all_pairs(records: Records) -> Relation:
    template = "SELECT a.id AS l, b.id AS r FROM {rows} AS a JOIN {rows} AS b ON a.id < b.id AND {may_pair}"
    return records.rows.query(template, may_pair=records.may_pair()).store()


def found_pairs(records: Records, rules: Sequence[Rule], texts: Sequence[TextIndex]) -> Relation:
    """Pairs by the chosen rules and by shared words. Their number is bounded whatever the data."""
    parts = [part for rule in rules for part in _bounded_pairs(records, rule)]
    return union([*parts, *(_nearest_texts(records, text) for text in texts)])


def declared_pairs(records: Records, rules: Sequence[Rule], keys: Relation) -> Relation:
    """All pairs that the user's rules give. `keys` has `id` and the columns that the rules read."""
    rows = keys.query(
        "SELECT k.*, r.source FROM {rows} AS k JOIN {records} AS r USING (id)", records=records.rows.sql
    )
    blocks = [_blocks(rows, rule) for rule in rules]
    count, budget = sum(_pair_count(members, records.link_only) for members in blocks), pair_budget(records)
    if count > budget:
        raise DataError(
            f"`block_by` gives {count:,} pairs to compare, and the budget for {records.count:,} rows is "
            f"{budget:,}. Block on columns with more distinct values, or leave `block_by` out to have it chosen."
        )
    return union([_within_blocks(records, members) for members in blocks])


def union(parts: Sequence[Relation]) -> Relation:
    selects = joined(" UNION ALL ", [sql("SELECT l, r FROM {part}", part=part.sql) for part in parts])
    return parts[0].engine.query("SELECT DISTINCT l, r FROM ({selects})", selects=selects).store()


def _blocks(rows: Relation, rule: Rule) -> Relation:
    """`id`, `source`, `block` and `size`, for the records that share a block with another."""
    keys = {f"k{index}": key.value for index, key in enumerate(rule)}
    keyed = rows.query("SELECT id, source, {keys} FROM {rows}", keys=aliased(keys))
    return keyed.query(
        """SELECT * FROM (
            SELECT id, source, min(id) OVER w AS block, count(*) OVER w AS size FROM {rows} WHERE {present}
            WINDOW w AS (PARTITION BY {keys})
        ) WHERE size > 1""",
        keys=names(keys),
        present=all_of(sql("{key} IS NOT NULL", key=name(key)) for key in keys),
    ).store()


def _pair_count(members: Relation, link_only: bool) -> int:
    ((count,),) = members.fetch(
        """SELECT coalesce(sum(n * (size - {own})), 0)
        FROM (SELECT count(*) AS n, size FROM {rows} GROUP BY block, size, source)""",
        own=name("n") if link_only else 1,
    )
    return int(count) // 2


def _within_blocks(records: Records, members: Relation) -> Relation:
    return members.query(
        """SELECT a.id AS l, b.id AS r FROM {rows} AS a
        JOIN {rows} AS b ON a.block = b.block WHERE a.id < b.id AND {may_pair}""",
        may_pair=records.may_pair(),
    )


def _bounded_pairs(records: Records, rule: Rule) -> list[Relation]:
    """All pairs in small blocks. In a crowded one, each record meets only its neighbours in sort order."""
    members = _blocks(records.rows, rule)
    sizes = members.fetch("SELECT size, count(*) FROM {rows} GROUP BY size ORDER BY size")
    largest = _largest_affordable(sizes, pairs_to_spend(records), LARGEST_BLOCK)
    pairs = [_within_blocks(records, members.where(sql("size <= {largest}", largest=largest)))]
    if sizes and sizes[-1][0] > largest:
        ranked = members.query(
            """SELECT id, m.source, block, row_number() OVER (ORDER BY block, {values}, id) AS place
            FROM {rows} AS m JOIN {records} USING (id) WHERE size > {largest}""",
            records=records.rows.sql,
            values=[field.sql for field in records.fields],
            largest=largest,
        ).store()
        template = """SELECT least(a.id, b.id) AS l, greatest(a.id, b.id) AS r FROM {rows} AS a
            JOIN {rows} AS b ON b.place = a.place + {step} AND a.block = b.block WHERE {may_pair}"""
        steps = range(1, _NEIGHBOURS + 1)
        pairs += [ranked.query(template, step=step, may_pair=records.may_pair()) for step in steps]
    return pairs


def _largest_affordable(sizes: Sequence[tuple[int, int]], budget: int, limit: int) -> int:
    """`sizes` says, in rising order, how many records are in blocks of each size."""
    for size, members in sizes:
        budget -= members * (size - 1) // 2
        if size > limit or budget < 0:
            return min(limit, max(2, size - 1))
    return limit


def _nearest_texts(records: Records, text: TextIndex) -> Relation:
    """For each text, the few others with which it shares the most, and the rarest, words."""
    members = text.tokens().query(
        """SELECT * FROM (
            SELECT id, source, token AS block, count(*) OVER (PARTITION BY token) AS size FROM {rows}
        ) WHERE size > 1"""
    )
    members = members.store()
    sizes = members.fetch("SELECT size, count(*) FROM {rows} GROUP BY size ORDER BY size")
    largest = _largest_affordable(sizes, max(1_500_000, 40 * records.count), 2 * LARGEST_BLOCK)
    shared = members.where(sql("size <= {largest}", largest=largest)).query(
        """SELECT a.id AS l, b.id AS r, sum(CAST(100 * ln(1 + {count} / a.size) AS INTEGER)) AS shared
        FROM {rows} AS a JOIN {rows} AS b ON a.block = b.block WHERE a.id < b.id AND {may_pair}
        GROUP BY a.id, b.id""",
        count=records.count,
        may_pair=records.may_pair(),
    )
    nearest = shared.store().query(
        """SELECT l, r FROM (
            SELECT l, r, row_number() OVER (PARTITION BY id ORDER BY shared DESC, l, r) AS nearness
            FROM (SELECT *, l AS id FROM {rows} UNION ALL SELECT *, r AS id FROM {rows})
        ) WHERE nearness <= {most}""",
        most=_NEAREST_TEXTS,
    )
    return nearest.store()
