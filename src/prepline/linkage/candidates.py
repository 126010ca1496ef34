"""The pairs that are compared: `l` and `r`, the ids of two records, with `l` below `r`."""

from collections.abc import Sequence

from prepline.engines import Relation
from prepline.errors import DataError
from prepline.linkage.blocking import LARGEST_BLOCK, Rule, pairs_to_spend
from prepline.linkage.records import Records
from prepline.linkage.text import TextIndex
from prepline.sql import aliased, all_of, joined, name, names, sql

ALL_PAIRS_UP_TO = 20_000
_NEIGHBOURS = 2
_NEAREST_TEXTS = 8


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
