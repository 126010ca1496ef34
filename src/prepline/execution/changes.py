"""Turns a row step's `Change` into a projection, and counts what it did. Consecutive steps share one scan."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.errors import DataError
from prepline.names import ORDER, OWN, REASON, distinct_names
from prepline.redaction import redactor
from prepline.sql import Sql, any_of, case, cast, expr, name, sql
from prepline.stats.asks import answer
from prepline.steps.base import Change, Outcome, clash

# Up to this many distinct values, comparing with each beats a join.
_FEW_VALUES = 48
_ROWS_WORTH_A_LOOKUP = 50_000
# With more long expressions in a query, the engine's time and memory for each grow.
_SLOW_AT_ONCE = 100
CHANGED = "changed"
LEFT_MISSING = "left_missing"
Counts = dict[str, dict[str, int]]
"""Numbers of cells, by column and label."""
# Each later step's projection repeats all flag columns, so they are counted once there are this many.
_MOST_WAITING = 5000


@dataclass(frozen=True)
class Projection:
    before: Relation
    layout: Mapping[str, Sql]
    after: Relation


@dataclass
class Tally:
    """Counts cells for several steps in one scan. It repeats their projections, with a flag column per count."""

    _follows: Relation | None = None
    _rows: Relation | None = None
    _waiting: dict[str, tuple[Counts, str, str]] = field(default_factory=dict)
    """For each flag column: the counts, the column and the label that its total goes to."""

    def add(
        self,
        counts: Counts,
        step: Projection,
        conditions: Mapping[tuple[str, str], Sql],
        rewritten: Sequence[str] = (),
        filled: Sequence[str] = (),
    ) -> None:
        """Count the `conditions` before the step, the cells that differ in `rewritten`, and nulls in `filled`."""
        if step.before is not self._follows:
            self.count()
        taken = {column.lower() for column in (*step.before.types, *step.layout, *self._waiting)}
        free = (column for number in count() if (column := f"_tally_{number}") not in taken)
        old = {column: Column(next(free), step.before.types[column]) for column in rewritten}
        kept = {was.name: Column(column, was.type).value for column, was in old.items()}
        self._project(self._rows or step.before, {**step.layout, **kept}, counts, conditions, free)
        after = {(c, CHANGED): _differs(was, Column(c, step.after.types[c])) for c, was in old.items()}
        after |= {(column, LEFT_MISSING): sql("{x} IS NULL", x=name(column)) for column in filled}
        assert self._rows
        self._project(self._rows, {column: name(column) for column in step.layout}, counts, after, free)
        self._follows = step.after
        if len(self._waiting) > _MOST_WAITING:
            self.count()

    def waits_for(self, counts: Counts) -> bool:
        return any(waiting is counts for waiting, _, _ in self._waiting.values())

    def count(self) -> None:
        """Runs the scan, and fills in the counts."""
        waiting, rows = self._waiting, self._rows
        self._follows, self._rows, self._waiting = None, None, {}
        if rows is not None:
            # Flags are grouped by column, so that each scan of a wide table computes only a few columns.
            order = sorted(waiting, key=lambda flag: waiting[flag][1])
            totals = rows.aggregate([sql("count_if({flag})", flag=name(flag)) for flag in order])
            for flag, total in zip(order, totals, strict=True):
                counts, column, label = waiting[flag]
                counts[column][label] = total or 0

    def _project(
        self,
        rows: Relation,
        columns: Mapping[str, Sql],
        counts: Counts,
        conditions: Mapping[tuple[str, str], Sql],
        free: Iterator[str],
    ) -> None:
        layout = {**columns, **{flag: name(flag) for flag in self._waiting}}
        for (column, label), condition in conditions.items():
            layout[flag := next(free)] = condition
            self._waiting[flag] = (counts, column, label)
            counts.setdefault(column, {})[label] = 0
        # Nothing asks these rows for their types.
        self._rows = rows.project(layout, dict.fromkeys(layout, ""))


def _differs(old: Column, new: Column) -> Sql:
    if new.type == old.type or (new.kind is old.kind and old.kind is not Kind.OTHER):
        return sql("{new} IS DISTINCT FROM {old}", new=new.sql, old=old.sql)
    return sql("CAST({new} AS VARCHAR) IS DISTINCT FROM CAST({old} AS VARCHAR)", new=new.sql, old=old.sql)


def apply_change(
    rows: Relation, change: Change, filled: Sequence[str], counts: Counts, tally: Tally | None
) -> Outcome:
    """Without a `tally`, nothing is counted. `filled` columns should have no nulls afterwards."""
    counting = tally is not None
    if change.inspect:
        answer(change.inspect, rows)
    if counting and change.per_value and rows.count() >= _ROWS_WORTH_A_LOOKUP:
        change = _once_per_value(rows, change)
        change = replace(change, slow=[*change.slow, *change.per_value])
    if counting and change.slow and not (change.quarantine or change.remove):
        rows, change = _materialize_slow(rows, change)
    kept, quarantined = rows, None
    if change.quarantine:
        failing = expr("coalesce({any}, FALSE)", any=any_of(condition for condition, _ in change.quarantine))
        each = [case([(condition, redactor().message(reason))]) for condition, reason in change.quarantine]
        reasons = sql("concat_ws('; ', {each})", each=each)
        quarantined = rows.where(failing).with_columns({REASON: reasons})
        kept = _without(kept, failing)
    filtered = 0
    if change.remove:
        before, kept = kept, _without(kept, change.remove)
        filtered = before.count() - kept.count() if counting else 0
    layout = _layout(kept, change)
    result = kept.project(layout) if change.columns or change.drop or change.renames else kept
    if tally is not None:
        result = replace(result, costly=True) if change.per_value or change.costly else result
        _count(rows, Projection(kept, layout, result), change, filled, counts, tally)
    return Outcome(result, filtered=filtered, quarantined=quarantined, details=change.details)


def rewritten(rows: Relation, change: Change) -> Relation:
    """The rows with the change's columns, each in its place."""
    return rows.project(_layout(rows, change))


def _layout(rows: Relation, change: Change) -> dict[str, Sql]:
    if own := [column for column in (*change.columns, *change.renames.values()) if column in OWN]:
        raise DataError(f"{own[0]!r} is a column that prepline writes. Choose another name.")
    neighbours: dict[str, list[str]] = {}
    for column, origin in change.beside.items():
        neighbours.setdefault(origin, []).append(column)
    dropped = set(change.drop)
    layout: list[tuple[str, Sql]] = []
    for column in rows.types:
        if column not in dropped:
            value = name(column) if column in change.beside else change.columns.get(column, name(column))
            layout.append((change.renames.get(column, column), value))
        layout += [(new, change.columns[new]) for new in neighbours.get(column, ())]
    placed = {new for origin, news in neighbours.items() if origin in rows.types for new in news}
    staying = rows.types.keys() - dropped
    layout += [item for item in change.columns.items() if item[0] not in placed and item[0] not in staying]
    seen: set[str] = set()
    for column, _ in layout:
        if column.lower() in seen:
            raise clash(column)
        seen.add(column.lower())
    return dict(layout)


def _without(rows: Relation, condition: Sql) -> Relation:
    return rows.where(sql("NOT coalesce({condition}, FALSE)", condition=condition))


def _count(
    rows: Relation, step: Projection, change: Change, filled: Sequence[str], counts: Counts, tally: Tally
) -> None:
    changed = [
        column
        for column, value in change.columns.items()
        if column in rows.types
        and column in step.layout
        and (column, CHANGED) not in change.counts
        and value != name(column)
    ]
    if step.before is rows:
        tally.add(counts, step, change.counts, changed, filled)
        return
    # Rows that leave are counted too, but may hold a value on which the new expressions fail.
    tally.add(counts, Projection(rows, {column: name(column) for column in rows.types}, rows), change.counts)
    tally.add(counts, step, {}, changed, filled)


def _materialize_slow(rows: Relation, change: Change) -> tuple[Relation, Change]:
    """Store the slow expressions' values, so that counting and writing do not both compute them."""
    spare = distinct_names((f"_new_{column}" for column in change.slow), [*rows.types, *change.columns])
    places = dict(zip(change.slow, spare, strict=True))
    waiting = [(place, change.columns[column]) for column, place in places.items()]
    first, *others = (dict(waiting[i : i + _SLOW_AT_ONCE]) for i in range(0, len(waiting), _SLOW_AT_ONCE))
    stored = whole = _stored(rows, rows.columns, first)
    # The other batches are stored alone and joined, as a copy of all columns for each would take quadratic time.
    for batch in others:
        values = _stored(whole, [ORDER], batch)
        same_row = sql("{left} = {right}", left=name("l", ORDER), right=name("r", ORDER))
        stored = stored.looking_up(values, same_row, list(batch), all_found=True)
    stored = stored.store()
    columns = change.columns | {column: name(place) for column, place in places.items()}
    return stored, replace(change, columns=columns, drop=[*change.drop, *spare], per_value=[], costly=False)


def _stored(rows: Relation, kept: Sequence[str], computed: Mapping[str, Sql]) -> Relation:
    """The types are read from the table, as asking for them beforehand would plan each expression twice."""
    layout = {**{column: name(column) for column in kept}, **computed}
    untyped = rows.project(layout, dict.fromkeys(layout, ""))
    table = rows.engine.table(rows.engine.store(sql("SELECT * FROM {rows}", rows=untyped.sql)))
    return replace(table, types={**table.types, **{column: rows.types[column] for column in kept}})


def _once_per_value(rows: Relation, change: Change) -> Change:
    """Replace slow expressions over columns of few values by a lookup of their results."""
    columns, counts, still_slow = dict(change.columns), dict(change.counts), []
    for column in change.per_value:
        x = name(column)
        results = rows.fetch(
            "SELECT {x}, {value} FROM (SELECT DISTINCT {x} FROM {rows} LIMIT {most})",
            x=x,
            value=change.columns[column],
            most=_FEW_VALUES + 1,
        )
        if len(results) > _FEW_VALUES or not all(isinstance(v, str | None) for row in results for v in row):
            still_slow.append(column)
            continue
        differs = {old: old != new for old, new in results}
        columns[column] = _mapped(x, dict(results), "VARCHAR") if any(differs.values()) else x
        if any(differs.values()) and not (change.quarantine or change.remove):
            counts.setdefault((column, CHANGED), _mapped(x, differs, "BOOLEAN"))
    return replace(change, columns=columns, counts=counts, per_value=still_slow)


def _mapped(x: Sql, results: Mapping[str | None, object], type_name: str) -> Sql:
    """`results` has every value of `x`. Unlike a CASE, a function runs once for each value of a dictionary."""
    found = sql(
        "map_extract_value(map([{old}], [{new}]), {x})",
        old=[old for old in results if old is not None],
        new=[cast(new, type_name) for old, new in results.items() if old is not None],
        x=cast(x, "VARCHAR"),
    )
    return (
        case([(sql("{x} IS NULL", x=x), results[None])], found)
        if results.get(None) not in (None, False)
        else found
    )
