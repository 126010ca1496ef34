"""Splits rows for training and testing.

A row's part is 0 for test and 1 for training, or its fold minus one. Rows with a `_known` part keep it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from prepline.engines import Relation
from prepline.engines.flags import can_flag, with_flags
from prepline.engines.stacking import stack
from prepline.errors import Blocked, DataError, counted
from prepline.execution.dataset import split_label
from prepline.names import ENTITY, FOLD, ORDER, SPLIT, TRAINS, find
from prepline.privacy import HIDDEN, examples, is_sensitive
from prepline.spec.table import Split
from prepline.sql import (
    NULL,
    Sql,
    aliased,
    all_of,
    case,
    cast,
    count_where,
    expr,
    joined,
    name,
    names,
    same,
    sql,
)
from prepline.stats.asks import answer
from prepline.stats.descriptive import is_categorical
from prepline.stats.random import (
    PART,
    RANDOM_BITS,
    apportion,
    assign_parts,
    key_text,
    seeded_hash,
    with_random,
)
from prepline.steps.scope import Scope

KNOWN = "_known"
STRATUM = "_stratum_"
MOST_STRATA = 10_000


@dataclass
class Splitter:
    split: Split
    scope: Scope
    earlier: Relation | None = None
    """The assignments of earlier loads: `identity`, and `_part`."""
    trained: Sequence[str] = ()
    """What `trained_strata` gave in the last load."""
    categorical: bool | None = None
    """Whether the target holds classes, where an earlier load has found out."""

    @property
    def identity(self) -> list[str]:
        return list(self.scope.key) or [ORDER]

    def mark(self, rows: Relation) -> Relation:
        """The rows with `_split` or `_fold`."""
        if self.split.test_where:
            assigned = self._by_rule(rows)
        elif can_flag(rows):
            assigned = self._at_random(rows.select(self._columns_read(rows)))
            assigned = with_flags(rows, assigned, PART, (self.split.folds or 2) - 1, usual=1)
        else:
            assigned = self._at_random(rows)
        columns = {column: name(column) for column in rows.types}
        if self.split.folds:
            return assigned.project({**columns, FOLD: cast(sql("_part + 1"), "INTEGER")})
        trains = assigned.project({**columns, TRAINS: expr("_part <> 0")})
        return trains.with_columns({SPLIT: split_label(name(TRAINS))})

    def assignments(self, marked: Relation) -> Relation:
        """What a later load takes as `earlier`."""
        part = sql("_fold - 1") if self.split.folds else name(TRAINS)
        return marked.project({**{c: name(c) for c in self.identity}, PART: cast(part, "TINYINT")})

    def unmatched(self, assignments: Relation, others: Relation) -> Relation:
        """The assignments whose rows are not among the others."""
        template = "SELECT a.* FROM {rows} AS a ANTI JOIN {others} AS b ON {same}"
        return assignments.query(template, others=others.sql, same=self._same_row(assignments, others))

    def trained_strata(self, marked: Relation) -> list[str]:
        """The strata that have had training rows, as digests: their values may be sensitive."""
        strata = self._strata(marked)
        training = marked.where(name(TRAINS)) if TRAINS in marked.types else marked
        found = training.project({"_one": sql("1"), **strata}).fetch(
            "SELECT {digest} FROM (SELECT DISTINCT * FROM {rows})", digest=_digest(list(strata))
        )
        return sorted({*self.trained, *(digest for (digest,) in found)})

    def _by_rule(self, rows: Relation) -> Relation:
        held_out = expr("{rule} IS TRUE", rule=self.scope.expression(self.split.test_where or ""))
        marked = rows.with_columns({PART: case([(held_out, 0)], 1)})
        if (group := self._group(rows)) is None:
            return marked
        grouped = marked.query(
            """SELECT {columns}, _part AS _by_rule, min(_part) OVER (PARTITION BY {group}) AS _part
            FROM {rows}""",
            columns=names(rows.types),
            group=group,
        ).store()
        if moved := grouped.where(sql("_by_rule <> _part")).count():
            self.scope.warn(
                f"{counted(moved, 'row')} went to test with others of their group. `group: false` would "
                "follow the rule alone."
            )
        return grouped

    def _at_random(self, rows: Relation) -> Relation:
        strata = self._strata(rows)
        rows = self._with_known_parts(rows).with_columns(strata)
        if (group := self._group(rows)) is not None:
            return _assign_groups(rows, group, list(strata), self.split, self.scope.seed)
        if self.earlier is not None and self.trained:
            return self._assign_new_strata(self._with_drawn_parts(rows, list(strata)), list(strata))
        return _assign_rows(rows, self.identity, list(strata), self.split, self.scope.seed)

    def _columns_read(self, rows: Relation) -> list[str]:
        stratify, group = self.split.stratify, self.split.group
        listed = [*(stratify if isinstance(stratify, list) else ()), *(group or ())]
        read = {ORDER, ENTITY, self.scope.target, *self.identity, *(find(c, rows.types) for c in listed)}
        return [column for column in rows.types if column in read]

    def _assign_new_strata(self, rows: Relation, strata: Sequence[str]) -> Relation:
        """The rows of new strata are assigned on their own, so that the result does not depend on the other rows."""
        placed = rows.where(sql("_known IS NOT NULL")).with_columns({PART: cast(name(KNOWN), "INTEGER")})
        if not (new := rows.where(sql("_known IS NULL"))).count():
            return placed
        assigned = _assign_rows(new, self.identity, strata, self.split, self.scope.seed)
        return stack([placed, assigned.select(placed.types)])

    def _with_drawn_parts(self, rows: Relation, strata: Sequence[str]) -> Relation:
        """In a stratum that has had training rows, each new row draws its part independently of the others."""
        rows = with_random(rows, self.identity, f"later {self.scope.seed}")
        share = expr("_random_key / {top}", top=float(2**RANDOM_BITS))
        if self.split.folds:
            drawn = sql("least(floor({share} * {k}), {k} - 1)", share=share, k=self.split.folds)
        else:
            drawn = case([(sql("{share} < {test}", share=share, test=self.split.test), 0)], 1)
        familiar = sql("{digest} IN ({trained})", digest=_digest(strata), trained=list(self.trained))
        known = case([(sql("_known IS NOT NULL"), name(KNOWN)), (familiar, cast(drawn, "TINYINT"))])
        return rows.with_columns({KNOWN: known}).store()

    def _strata(self, rows: Relation) -> dict[str, Sql]:
        listed = self.split.stratify
        columns = listed if isinstance(listed, list) else self.classes(rows) if listed else []
        return {f"{STRATUM}{index}": rows.column(column).value for index, column in enumerate(columns)}

    def classes(self, rows: Relation) -> list[str]:
        """The target, if it holds classes."""
        if self.scope.target not in rows.types:
            return []
        if self.categorical is None:
            self.categorical = answer(is_categorical(self.scope.target_column()), rows)
        return [self.scope.target_column().name] if self.categorical else []

    def is_grouped(self, rows: Relation) -> bool:
        return self._group(rows) is not None

    def _group(self, rows: Relation) -> Sql | None:
        """A row whose group columns are all null is a group of its own."""
        group = self.split.group
        if group is False or (group is None and ENTITY not in rows.types):
            return None
        columns = [self.scope.column(column) for column in group or [ENTITY]]
        alone = sql("'row ' || {identity}", identity=key_text(names(self.identity)))
        nameless = all_of(column.is_missing for column in columns)
        return case([(nameless, alone)], key_text([column.value for column in columns]))

    def _with_known_parts(self, rows: Relation) -> Relation:
        if self.earlier is None:
            return rows
        return rows.query(
            "SELECT a.*, b._part AS {known} FROM {rows} AS a LEFT JOIN {earlier} AS b ON {same}",
            known=name(KNOWN),
            earlier=self.earlier.sql,
            same=self._same_row(rows, self.earlier),
        )

    def _same_row(self, a: Relation, b: Relation) -> Sql:
        def key_part(alias: str, column: str) -> Sql:
            alike = a.column(column).kind is b.column(column).kind
            return name(alias, column) if alike else cast(name(alias, column), "VARCHAR")

        return all_of(sql("{a} = {b}", a=key_part("a", c), b=key_part("b", c)) for c in self.identity)


def _digest(strata: Sequence[str]) -> Sql:
    return sql("substr(md5({text}), 1, 16)", text=key_text(names(strata) or [sql("1")]))


def balance(marked: Relation, classes: Sequence[str], warn: Callable[[str], None]) -> dict[str, Any]:
    """The rows of each class in each part, for the report. A class without training rows blocks the run."""
    part_column = FOLD if FOLD in marked.types else SPLIT
    label = marked.column(classes[0]).value if classes else cast(None, "VARCHAR")
    # Booleans are grouped faster than text.
    by_flag = part_column == SPLIT and TRAINS in marked.types
    counts = marked.fetch(
        """SELECT label, {mark}, size FROM (
            SELECT {label} AS label, {part} AS part, count(*) AS size FROM {rows} GROUP BY 1, 2
        ) ORDER BY 1, 2""",
        mark=split_label(name("part")) if by_flag else name("part"),
        label=label,
        part=name(TRAINS if by_flag else part_column),
    )
    sizes: dict[str, int] = {}
    by_class: dict[Any, dict[str, int]] = {}
    for value, mark, count in counts:
        sizes[str(mark)] = sizes.get(str(mark), 0) + count
        by_class.setdefault(value, {})[str(mark)] = count
    if part_column == SPLIT and counts:
        _check_holdout(sizes, by_class, classes, warn)
    shown = list(by_class.items())[:100] if classes else []
    listed = [{"class": HIDDEN if is_sensitive(*classes) else value, "rows": rows} for value, rows in shown]
    return {"rows": dict(sorted(sizes.items())), "classes": listed}


def _check_holdout(
    sizes: dict[str, int],
    by_class: dict[Any, dict[str, int]],
    classes: Sequence[str],
    warn: Callable[[str], None],
) -> None:
    if "train" not in sizes:
        raise Blocked("every row is a test row, so nothing can be learned. Change the split.")
    if lacking := [value for value, rows in by_class.items() if value is not None and "train" not in rows]:
        raise Blocked(
            f"no training row has {examples(classes, lacking)} in {classes[0]!r}, so a model could never "
            "predict it. Change the split, or merge or filter out the rare class."
        )
    if "test" not in sizes:
        warn("no row is a test row.")
    elif sizes["test"] >= sizes["train"]:
        share = sizes["test"] / sum(sizes.values())
        warn(f"{share:.0%} of the rows are test rows. Are the training and test sets swapped?")


def _assign_rows(
    rows: Relation, identity: Sequence[str], strata: Sequence[str], split: Split, seed: int
) -> Relation:
    """Adds `_part`, so that each stratum is within one row of its shares."""
    known = name(KNOWN) if KNOWN in rows.types else NULL
    parts = range(split.folds or 2)
    taken = {f"_in_{p}": count_where(sql("{known} = {part}", known=known, part=p)) for p in parts}
    counts = rows.query(
        "SELECT {items}, row_number() OVER ({ordered}) AS _number FROM {rows} {grouped}",
        items=[*names(strata), *aliased({"_size": sql("count(*)"), **taken})],
        ordered=_clause("ORDER BY", strata),
        grouped=_clause("GROUP BY", strata),
    ).store()
    _refuse_too_many(counts.count())
    found = counts.fetch("SELECT _size, {taken} FROM {rows} ORDER BY _number", taken=names(taken))
    if all(size == sum(had) for size, *had in found):
        return rows.with_columns({PART: cast(known, "INTEGER")})
    wanted = _wanted([size for size, *_ in found], split)
    ends = [_ends(goal, had, size - sum(had)) for goal, (size, *had) in zip(wanted, found, strict=True)]
    columns = [f"_upto_{part}" for part in parts[:-1]]
    sizes = counts.query(
        """SELECT {items} FROM {rows} AS c
        JOIN (VALUES {ends}) AS e (_number, {columns}) ON c._number = e._number""",
        items=names([*strata, *columns]),
        ends=[sql("({row})", row=[number, *row]) for number, row in enumerate(ends, 1)],
        columns=names(columns),
    )
    new = sql("{known} IS NULL", known=known) if KNOWN in rows.types else None
    assigned = assign_parts(with_random(rows, identity, f"split {seed}"), strata, sizes, among=new)
    return assigned.with_columns({PART: sql("coalesce({known}, _part)", known=known)})


def _assign_groups(rows: Relation, group: Sql, strata: Sequence[str], split: Split, seed: int) -> Relation:
    """Adds `_part`, the same for all rows of a group. A group counts towards the rarest stratum in it."""
    rows = rows.with_columns(
        {"_group": group, **({} if KNOWN in rows.types else {KNOWN: cast(None, "TINYINT")})}
    )
    rarity = rows.query(
        "SELECT {items} FROM {rows} {grouped}",
        items=[
            *names(strata),
            sql("row_number() OVER (ORDER BY {by}) AS _rarity", by=[sql("count(*)"), *names(strata)]),
        ],
        grouped=_clause("GROUP BY", strata),
    ).store()
    _refuse_too_many(rarity.count())
    # max(_known): when two entities merge, the result is in the training set if either was.
    groups = rows.query(
        """SELECT *,
            sum(_size) OVER stratum AS _all,
            sum(_unplaced) OVER stratum AS _new,
            sum(sign(_unplaced)) OVER stratum AS _new_groups,
            sum(CASE WHEN _known = 0 THEN _size ELSE 0 END) OVER stratum AS _tested,
            sum(_unplaced) OVER queue AS _end,
            row_number() OVER queue AS _turn
        FROM (
            SELECT _group, {random} AS _random_key, min(_rarity) AS _rarity, max(_known) AS _known,
                count(*) AS _size, CASE WHEN max(_known) IS NULL THEN count(*) ELSE 0 END AS _unplaced
            FROM {rows} AS r JOIN {rarity} AS s ON {same} GROUP BY _group
        )
        WINDOW stratum AS (PARTITION BY _rarity),
            queue AS (PARTITION BY _rarity ORDER BY _known NULLS LAST, _random_key, _group)""",
        random=seeded_hash([name("_group")], f"split {seed}"),
        rarity=rarity.sql,
        same=same("r", "s", strata),
    )
    return rows.query(
        """SELECT r.*, g._part FROM {rows} AS r
        JOIN (SELECT _group, CAST(coalesce(_known, {part}) AS INTEGER) AS _part FROM {groups}) AS g
        ON r._group = g._group""",
        part=_group_part(split),
        groups=groups.sql,
    )


def _group_part(split: Split) -> Sql:
    """Groups are lined up in random order, and each goes to the part in which its middle row falls."""
    middle = expr("_end - _size / 2")
    if split.folds:
        # With few new groups, round-robin fills every fold. Each stratum starts at a different fold.
        return expr(
            """(_rarity + CASE WHEN _new_groups < 4 * {k} THEN _turn ELSE floor({middle} * {k} / _new) END)
            % {k}""",
            middle=middle,
            k=split.folds,
        )
    return sql(
        "CASE WHEN {middle} <= _all * {share} - _tested AND _tested + _end < _all THEN 0 ELSE 1 END",
        middle=middle,
        share=split.test,
    )


def _wanted(sizes: Sequence[int], split: Split) -> list[list[int]]:
    """For each stratum, the rows that each part should hold."""
    if not split.folds:
        tests = apportion(round(sum(sizes) * (split.test or 0)), sizes)
        held = [max(0, min(test, size - 1)) for test, size in zip(tests, sizes, strict=True)]
        return [[test, size - test] for test, size in zip(held, sizes, strict=True)]
    # The remainders go round-robin across strata, so that the folds' totals are even too.
    wanted, start = [], 0
    for size in sizes:
        each, extra = divmod(size, split.folds)
        wanted.append([each + ((fold - start) % split.folds < extra) for fold in range(split.folds)])
        start += extra
    return wanted


def _ends(wanted: Sequence[int], had: Sequence[int], new: int) -> list[int]:
    """The cumulative number of new rows that each part but the last takes."""
    shares = apportion(new, [max(0, goal - count) for goal, count in zip(wanted, had, strict=True)])
    return [sum(shares[: part + 1]) for part in range(len(shares) - 1)]


def _refuse_too_many(strata: int) -> None:
    if strata > MOST_STRATA:
        raise DataError(
            f"there are {strata:,} strata, and at most {MOST_STRATA:,} are supported. Stratify by a column of "
            "fewer values, or say `stratify: false`."
        )


def _clause(keyword: str, columns: Sequence[str]) -> Sql:
    return joined(" ", [Sql(keyword), names(columns)] if columns else [])
