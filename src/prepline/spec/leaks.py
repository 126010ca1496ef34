"""The guards against leaks from test rows, all read off the column lineage."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from prepline.names import FOLD, SPLIT, comparable_name
from prepline.privacy import EVERY_COLUMN
from prepline.spec.column_lineage import Applied, Column, OtherRows, Read, Rows, SplitRule
from prepline.spec.conditions import Condition
from prepline.spec.filling import Place
from prepline.spec.lineage import Lineage
from prepline.spec.sql_lineage import Window


class TimeOrder(NamedTuple):
    """A window over earlier labels is safe only if its rows can be told apart in time, which a run checks."""

    violated: str
    """An SQL condition that is true for the rows that cannot."""
    message: str


class _Statistic(NamedTuple):
    """A window or a subquery that may read training and test rows together."""

    applied: Applied
    text: str
    pools: bool
    """It is certain to, so it is refused. The others get a warning."""


@dataclass
class Leaks:
    errors: dict[Place, str] = field(default_factory=dict)
    warnings: dict[str, list[str]] = field(default_factory=dict)
    """By table."""
    time_orders: dict[Place, set[TimeOrder]] = field(default_factory=dict)
    """By the place of the step that has the window."""
    from_target: dict[str, list[str]] = field(default_factory=dict)
    """For each table with a split, the columns that earlier tables made from its target."""


def find_leaks(lineage: Lineage) -> Leaks:
    leaks = Leaks()
    for name, rows in lineage.tables.items():
        errors = list(_split_errors(lineage, name))
        if rows.split:
            paths = _LabelPaths(rows, rows.split)
            errors += [*_learning_errors(rows, rows.split), *paths.errors()]
            for statistic in _statistics(rows, rows.split):
                if statistic.pools:
                    errors.append((statistic.applied.place, _pooling_error(statistic.text, rows.split.table)))
                elif name in (rows.split.table, statistic.applied.place[1]):
                    leaks.warnings.setdefault(name, []).append(_crossing_warning(statistic))
            leaks.from_target[name] = list(paths.made_from_label(lineage.as_read[name]))
            for place, order in paths.time_orders:
                leaks.time_orders.setdefault(place, set()).add(order)
        for place, message in errors:
            leaks.errors.setdefault(place, message)
    return leaks


def _split_errors(lineage: Lineage, name: str) -> Iterator[tuple[Place, str]]:
    node = lineage.graph.tables[name]
    inherited = {origin for _, origin in node.origins if lineage.rows_of(origin, node).split}
    as_read = lineage.as_read[name]
    if node.query and node.splits and as_read.columns.keys() & {SPLIT, FOLD} and (split := as_read.split):
        remedy = "Remove `split`, or leave `_split` and `_fold` out of the query."
        yield (*node.place, "split"), f"{name!r} inherits the split of {split.table!r}. {remedy}"
    if inherited:
        parent = min(inherited)
        if node.splits:
            yield (*node.place, "split"), f"{name!r} inherits the split of {parent!r}. Remove one of the two."
        for place, origin in node.origins:
            if origin not in inherited:
                yield (
                    place,
                    f"{parent!r} is split and {origin!r} is not. Stack them first, and split the result.",
                )
    for applied in lineage.tables[name].history:
        if node.splits and applied.drops_split and applied.place[:2] == node.place:
            remedy = "Move it to `integrate` or to a table of its own, or add `_split` or `_fold` to `by`."
            yield applied.place, f"{applied.title} would mix training and test rows. {remedy}"


def _since_split_was_dropped(rows: Rows) -> tuple[Applied, ...]:
    mixes = [index for index, applied in enumerate(rows.history) if applied.drops_split]
    return rows.history[max(mixes, default=0) :]


def _learning_errors(rows: Rows, split: SplitRule) -> Iterator[tuple[Place, str]]:
    for applied in _since_split_was_dropped(rows):
        if applied.before_split and applied.learns_from_rows:
            yield (
                applied.place,
                f"{applied.title} learns from the data before {split.table!r} is split, so test rows "
                f"would leak into training. Move it to `clean` or a later stage of {split.table!r}.",
            )


def _statistics(rows: Rows, split: SplitRule) -> Iterator[_Statistic]:
    for applied in _since_split_was_dropped(rows):
        found = [
            (window.text, window.pools and not (applied.before_split and window.is_group_fact))
            for window in applied.windows
            # Under a split by time, rows that look back see only their past.
            if not (window.is_position or _stays_in_one_set(window, split))
            and not (window.looks_back and split.by_condition)
        ]
        found += [
            (query.text, not query.filters)
            for query, sources in applied.subqueries
            if query.aggregates and sources & rows.sources
        ]
        yield from (_Statistic(applied, text, pools) for text, pools in found)


def _stays_in_one_set(window: Window, split: SplitRule) -> bool:
    parts = set(map(comparable_name, window.partition_columns))
    by_group = bool(split.group) and parts >= set(map(comparable_name, split.group))
    return by_group or bool(window.mentions & {SPLIT, FOLD})


def _crossing_warning(statistic: _Statistic) -> str:
    return (
        f"{statistic.applied.title}: `{statistic.text}` reads other rows, so training rows may "
        "carry values of test rows. Name its PARTITION BY columns in the split's `group`, or split by time and "
        "look only back."
    )


def _pooling_error(text: str, table: str) -> str:
    return (
        f"`{text}` is a statistic over training and test rows of {table!r} alike, so it would leak. After the "
        "split, use a step that learns, such as `scale` or `impute`, or write FILTER (WHERE _split = 'train') "
        "before OVER."
    )


class _Visit(NamedTuple):
    """A column on a path back from a feature, with what is known about the rows in which it is read."""

    column: Column
    rows: Literal["own", "same time", "earlier", "any"] = "own"
    where: frozenset[Condition] = frozenset()


class _LabelPaths:
    """Follows each feature of a split table back, to see whether it reaches the label of a test row."""

    def __init__(self, rows: Rows, split: SplitRule) -> None:
        self.rows, self.split = rows, split
        self.time_orders: set[tuple[Place, TimeOrder]] = set()
        self._test = [*split.test, *rows.where]
        self._bounds = split.bounds
        self._labels: set[Column] = set()
        self._joined_labels: set[Column] = set()
        """Those that the label may come from by a join, if the table's own source lacks it."""
        self._own_joins: set[OtherRows] = set()
        if rows.label:
            self._add_label(rows.label, doubtful=False)

    def errors(self) -> Iterator[tuple[Place, str]]:
        for name, column in self.rows.columns.items():
            if self._labels and name[:1] != "_" and (error := self._error(column)):
                yield error

    def made_from_label(self, rows: Rows) -> Iterator[str]:
        for name, column in rows.columns.items():
            if (
                column not in self._labels
                and not column.assumed
                and self._reaches_label(column, own_row=True)
            ):
                yield name

    def _add_label(self, column: Column, *, doubtful: bool) -> None:
        """The label's earlier versions are labels too, and so is the one column that it is computed from."""
        if column in self._labels:
            return
        self._labels.add(column)
        self._joined_labels |= {column} if doubtful else set()
        copies = [read for read in column.reads if read.kind == "copy"]
        values = [read for read in column.reads if read.kind == "value"]
        if any(read.rows for read in values):
            values = []
        elif len({read.column for read in values}) > 1:
            values = [read for read in values if read.column.name == column.name]
        for read in (*copies, *values):
            one_of_two = read.rows is not None and len(copies) > 1
            if read.rows and not one_of_two:
                self._own_joins.add(read.rows)
                self._test += read.where
            self._add_label(read.column, doubtful=doubtful or one_of_two)

    def _error(self, feature: Column) -> tuple[Place, str] | None:
        labels = self._labels - self._joined_labels if feature.assumed else self._labels
        if feature in self._labels:
            return None
        waiting: list[tuple[_Visit, OtherRows | None]] = [(_Visit(feature), None)]
        seen: set[_Visit] = set()
        reads_own_label = reads_others = False
        while waiting:
            visit, through = waiting.pop()
            if visit in seen or visit.column in self.rows.filters:
                continue
            seen.add(visit)
            if visit.column not in labels:
                reads_others |= not visit.column.reads and visit.column.assumed
                for read in visit.column.reads:
                    if read.is_certain and not self._only_finds_own_rows(visit, read):
                        # The error names the step nearest to the label that reads other rows.
                        waiting.append((self._follow(visit, read), read.rows or through))
            elif visit.rows == "own" and not self._is_training(visit.where):
                reads_own_label = True
            elif through and visit.rows != "earlier" and not self._is_training(visit.where):
                return through.place, self._across_rows_error(feature, through)
        if reads_own_label and reads_others and feature.name == EVERY_COLUMN:
            return feature.place, (
                f"a column without a name of its own, as from COLUMNS(…), may be computed from the target "
                f"{self.rows.target!r}, which would leak. List the columns, and name each that is computed."
            )
        if reads_own_label and reads_others:
            return feature.place, (
                f"{feature.name!r} is computed from the target {self.rows.target!r} and from other columns, so a "
                f"test row's own label would leak into the features of {self.split.table!r}. Drop the column, or "
                "start its name with `_` if it is not a feature."
            )
        return None

    def _only_finds_own_rows(self, visit: _Visit, read: Read) -> bool:
        """As the join that brings the label does, and a column by which the row itself is grouped."""
        if read.kind != "selection" or read.rows is None:
            return False
        is_own_key = visit.rows == "own" and not read.column.origins.isdisjoint(read.rows.same)
        return is_own_key or read.rows in self._own_joins

    def _follow(self, visit: _Visit, read: Read) -> _Visit:
        across = read.rows
        if across is None or across in self._own_joins:
            return _Visit(read.column, visit.rows, visit.where | set(read.where))
        where = frozenset([*read.where, *(known for known in visit.where if known.origins & across.same)])
        rows = "earlier" if self._is_training(visit.where) else visit.rows
        bound = next((bound for bound in self._bounds if bound.origins & across.earlier_in), None)
        if rows != "any" and bound and across.window:
            if self._reaches_label(read.column):
                self.time_orders.add((across.place, _time_order(across.window, bound, self.split)))
            return _Visit(read.column, "earlier", where)
        if rows != "any" and any(bound.origins & across.same for bound in self._bounds):
            return _Visit(read.column, "earlier" if rows == "earlier" else "same time", where)
        return _Visit(read.column, "any", where)

    def _reaches_label(self, column: Column, *, own_row: bool = False) -> bool:
        waiting, seen = [column], {column}
        while waiting:
            reads = (r for r in waiting.pop().reads if r.is_certain and not (own_row and r.rows))
            found = {read.column for read in reads} - seen - set(self.rows.filters)
            seen |= found
            waiting += found
        return bool(seen & self._labels)

    def _is_training(self, where: frozenset[Condition]) -> bool:
        return any(known.excludes(test) for known in where for test in self._test)

    def _across_rows_error(self, feature: Column, through: OtherRows) -> str:
        remedies = []
        if through.window and SPLIT in self.rows.columns:
            remedies.append("after the split, write FILTER (WHERE _split = 'train') before OVER")
        if not self._bounds:
            remedies.append("split by time with `test_where`, and read only earlier rows")
        elif through.window:
            remedies.append("sort by the split's time, and end the frame at 1 PRECEDING")
        else:
            remedies.append("read only the rows from before the bound in `test_where`, as with a `filter`")
            remedies[-1] += ", and give the split `group: false`" if self.split.tests_whole_groups else ""
        return (
            f"`{through.text}` reads the target {self.rows.target!r} in test rows of {self.split.table!r}, so "
            f"their labels would leak into {feature.name!r}. To avoid that, {'; or '.join(remedies)}."
        )


def _time_order(window: Window, bound: Condition, split: SplitRule) -> TimeOrder:
    time = window.order.sql("duckdb")
    keys = ", ".join([*(part.sql("duckdb") for part in window.partition), time])
    may_be_tested = "TRUE" if split.tests_whole_groups else bound.sql(window.order)
    tied = f" OR ({may_be_tested} AND count(*) OVER (PARTITION BY {keys}) > 1)"
    return TimeOrder(
        f"{time} IS NULL{'' if window.skips_ties else tied}",
        f"`{window.text}` may read only labels from earlier times, but some rows have no {time}"
        + (". " if window.skips_ties else f", or some test rows share one ({keys}). ")
        + f"Filter out the rows without a time. Where times repeat, write ORDER BY {time} GROUPS BETWEEN "
        "UNBOUNDED PRECEDING AND 1 PRECEDING.",
    )
