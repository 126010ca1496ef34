"""From pairs to entities, and entity ids that last from run to run.

A chain of good links must not merge unrelated records. Most groups are cliques, in which every two records match, and
the engine resolves those. Only the links of the other groups come into Python, as numbers.

The register has a row for each member ever seen: `member`, `entity` and `present`. Members that left stay in
it, so that one who returns gets the old id. A row without a member holds the highest id ever given.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyarrow as pa

from prepline.engines import Relation
from prepline.linkage.records import Records
from prepline.sql import sql

Pair = tuple[int, int]
# In a larger component, groups vote through a few delegates, whose pairs are scored in rounds.
_FULLY_COMPARED, _DELEGATES, _ROUNDS = 40, 4, 8
# Votes are capped, so that one certain pair cannot outvote many.
_STRONGEST_FOR, _STRONGEST_AGAINST = 12.0, -16.0


@dataclass(frozen=True)
class Verdicts:
    same: Sequence[Pair] = ()
    different: Sequence[Pair] = ()


def cluster(
    records: Records, scored: Relation, cut: float, verdicts: Verdicts, score: Callable[[Relation], Relation]
) -> Relation:
    """`id` and `root`, the least id of its entity, for the records that are not alone."""
    links = scored.where(sql("weight >= {cut}", cut=cut))
    judged = [record for pair in (*verdicts.same, *verdicts.different) for record in pair]
    cliques = _cliques(links, _numbers(records, id=judged))
    non_clique = links.query(
        "SELECT * FROM {rows} WHERE l NOT IN (SELECT id FROM {cliques})", cliques=cliques.sql
    )
    ranked = records.with_values(non_clique, ["source"]).fetch(
        "SELECT l, r, weight, source_l, source_r FROM {rows} ORDER BY weight DESC, l, r"
    )
    votes = {(left, right): min(weight - cut, _STRONGEST_FOR) for left, right, weight, *_ in ranked}
    groups = Groups(verdicts)
    if records.link_only:
        groups.sources = {
            id_: {source} for row in ranked for id_, source in zip(row[:2], row[3:], strict=True)
        }
    for pair in verdicts.same:
        groups.join(*pair)
    waiting = list(votes)
    # Two sources under `link_only` give entities of two, which need no votes.
    unscored = _within_components(waiting) if not records.link_only or len(records.sizes) > 2 else set()
    for rounds_left in reversed(range(_ROUNDS)):
        votes |= _votes(records, unscored, cut, score)
        waiting, unscored = _join_linked(groups, waiting, votes, may_wait=rounds_left > 0)
    roots = groups.roots()
    resolved = _numbers(records, id=list(roots), root=list(roots.values()))
    return cliques.query("SELECT * FROM {rows} UNION ALL SELECT * FROM {rest}", rest=resolved.sql).store()


class Groups:
    """Disjoint sets of records, each known by one of its members."""

    def __init__(self, verdicts: Verdicts) -> None:
        self.sources: dict[int, set[int]] = {}
        """Where sources are kept apart: those in each group."""
        self._head: dict[int, int] = {}
        self._members: dict[int, list[int]] = {}
        self._kept_apart: dict[int, set[int]] = {}
        self._refused: set[tuple[int, ...]] = set()
        for left, right in verdicts.different:
            self._kept_apart.setdefault(left, set()).add(right)
            self._kept_apart.setdefault(right, set()).add(left)

    def head(self, record: int) -> int:
        return self._head.get(record, record)

    def join(self, left: int, right: int) -> None:
        small, large = sorted((self.head(left), self.head(right)), key=lambda head: len(self._of(head)))
        if small != large:
            moved = self._members.pop(small, [small])
            self._members.setdefault(large, [large]).extend(moved)
            self._head.update(dict.fromkeys(moved, large))
            for notes in (self.sources, self._kept_apart):
                if small in notes:
                    notes.setdefault(large, set()).update(notes.pop(small))

    def may_join(self, left: int, right: int, votes: dict[Pair, float]) -> bool:
        """Whether nothing forbids it, and the pairs between the two groups are in favour on the whole."""
        a, b = self.head(left), self.head(right)
        if a == b or self.sources.get(a, set()) & self.sources.get(b, set()):
            return False
        if any(self.head(other) == b for other in self._kept_apart.get(a, ())):
            return False
        ours, theirs = self._of(a), self._of(b)
        if (attempt := (a, b, len(ours), len(theirs))) in self._refused:
            return False
        across = ((x, y) if x < y else (y, x) for x in _voters(ours, left) for y in _voters(theirs, right))
        if sum(votes.get(pair, 0) for pair in across) >= 0:
            return True
        self._refused.add(attempt)
        return False

    def delegates(self, left: int, right: int) -> list[Pair]:
        """The pairs that must have voted before two sizeable groups join: their first members."""
        ours, theirs = self._of(self.head(left)), self._of(self.head(right))
        if ours is theirs or min(len(ours), len(theirs)) < 3:
            return []
        return [(min(x, y), max(x, y)) for x in ours[:_DELEGATES] for y in theirs[:_DELEGATES]]

    def roots(self) -> dict[int, int]:
        return {record: root for group in self._members.values() for root in [min(group)] for record in group}

    def groups(self) -> Iterable[list[int]]:
        return self._members.values()

    def _of(self, head: int) -> list[int]:
        return self._members.get(head) or [head]


def _voters(group: list[int], linked: int) -> list[int]:
    return group if len(group) <= _FULLY_COMPARED else [linked, *group[:_DELEGATES]]


def _join_linked(
    groups: Groups, links: Sequence[Pair], votes: dict[Pair, float], may_wait: bool
) -> tuple[list[Pair], set[Pair]]:
    """Merges along the links, best first. Returns the postponed links, and the pairs to score for them."""
    waiting, unscored = [], set()
    for link in links:
        if may_wait and (needed := [pair for pair in groups.delegates(*link) if pair not in votes]):
            waiting.append(link)
            unscored.update(needed)
        elif groups.may_join(*link, votes):
            groups.join(*link)
    return waiting, unscored


def _within_components(links: Sequence[Pair]) -> set[Pair]:
    """The unlinked pairs in each component. In a large one, those two links apart by each record's best links."""
    components, neighbours = Groups(Verdicts()), defaultdict(list)
    for left, right in links:
        components.join(left, right)
        neighbours[left].append(right)
        neighbours[right].append(left)
    wanted: set[Pair] = set()
    for component in components.groups():
        small = len(component) <= _FULLY_COMPARED
        circles = [component] if small else [neighbours[record][:_DELEGATES] for record in component]
        wanted.update(pair for circle in circles for pair in combinations(sorted(circle), 2))
    return wanted.difference(links)


def _votes(
    records: Records, pairs: set[Pair], cut: float, score: Callable[[Relation], Relation]
) -> dict[Pair, float]:
    """A pair votes against a merge only with evidence against it. Lack of evidence counts as 0."""
    if not pairs:
        return {}
    scored = score(_numbers(records, l=[pair[0] for pair in pairs], r=[pair[1] for pair in pairs]))
    return {
        (left, right): min(max(weight - cut, against, _STRONGEST_AGAINST), _STRONGEST_FOR)
        for left, right, weight, against in scored.fetch("SELECT l, r, weight, against FROM {rows}")
    }


def _cliques(links: Relation, judged: Relation) -> Relation:
    """`id` and `root` for the groups in which all are linked with each other, and with no one else."""
    ends = links.query("SELECT l AS id, r AS other FROM {rows} UNION ALL SELECT r, l FROM {rows}")
    nodes = ends.query(
        "SELECT id, least(id, min(other)) AS root, count(*) AS degree FROM {rows} GROUP BY id"
    ).store()
    return nodes.query(
        """SELECT id, root FROM {rows} WHERE root IN (
            SELECT root FROM {rows} GROUP BY root HAVING min(degree) = count(*) - 1
        ) AND root NOT IN (
            SELECT a.root FROM {ends} AS e JOIN {rows} AS a ON a.id = e.id JOIN {rows} AS b ON b.id = e.other
            GROUP BY a.root HAVING max(abs(a.root - b.root)) > 0
            UNION ALL SELECT root FROM {rows} JOIN {judged} USING (id)
        )""",
        ends=ends.sql,
        judged=judged.sql,
    ).store()


def _numbers(records: Records, **columns: Sequence[int]) -> Relation:
    table = pa.table({column: np.asarray(values, np.int64) for column, values in columns.items()})
    return records.rows.engine.from_arrow(table).store()


def assign_ids(groups: Relation, register: Relation | None) -> Relation:
    """`groups`, which has `member` and `root`, with `entity`.

    An old id goes to the group that holds most of its members, and a group that wins several takes the oldest.
    """
    if register is None:
        won = groups.query("SELECT root, CAST(0 AS BIGINT) AS entity FROM {rows} WHERE FALSE")
    else:
        won = groups.query(
            """SELECT root, min(entity) AS entity FROM (
                SELECT root, entity, row_number() OVER (
                    PARTITION BY entity ORDER BY count(CASE WHEN present THEN 1 END) DESC, count(*) DESC, root
                ) AS claim
                FROM {rows} JOIN {register} USING (member) GROUP BY root, entity
            ) WHERE claim = 1 GROUP BY root""",
            register=register.sql,
        ).store()
    return groups.query(
        """SELECT g.*, e.entity FROM {rows} AS g JOIN (
            SELECT root, entity FROM {won}
            UNION ALL
            SELECT root, {highest} + row_number() OVER (ORDER BY root) FROM {rows}
            WHERE id = root AND root NOT IN (SELECT root FROM {won})
        ) AS e USING (root)""",
        won=won.sql,
        highest=_highest(register),
    ).store()


def updated_register(entities: Relation, register: Relation | None) -> Relation:
    current = entities.query(
        "SELECT member, entity, TRUE AS present FROM {rows} UNION ALL SELECT NULL, {highest}, FALSE",
        highest=max(_highest(entities), _highest(register)),
    )
    if register is None:
        return current
    return current.query(
        """SELECT * FROM {rows} UNION ALL SELECT member, entity, FALSE FROM {register} AS r
        WHERE member IS NOT NULL AND NOT EXISTS (SELECT 1 FROM {entities} AS e WHERE e.member = r.member)""",
        register=register.sql,
        entities=entities.sql,
    )


def _highest(rows: Relation | None) -> int:
    return rows.fetch("SELECT coalesce(max(entity), 0) FROM {rows}")[0][0] if rows else 0
