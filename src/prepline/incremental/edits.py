"""Corrects staged rows after their source was edited, or after a half-written line was completed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from prepline.columns import Column
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.execution.matching import among, outdated, text_of, without
from prepline.incremental.increment import Increment, at_rows, in_partitions, looked_up
from prepline.incremental.staging import Staging, StagingTable
from prepline.incremental.state import LoadState
from prepline.names import ORDER, PARTITION, SOURCE, find, normalise
from prepline.sql import FALSE, Sql, case, count_where, name, names, sql
from prepline.state.fingerprints import place_of
from prepline.steps.general.mapping import altered_by, converted

FIRST_ORDER = "_first_order"


@dataclass
class Edits:
    staging: Staging
    log: StagingTable

    def follow_source_names(self) -> dict[str, str]:
        """A source that was only renamed is not loaded again. Returns the new name for each old one."""
        staging, spec, known = self.staging, self.staging.spec, self.staging.state.origins
        left = {origin.place: old for old, origin in known.items() if old not in staging.table.origins}
        unknown = [new for new in staging.table.origins if new not in known and staging.source(new)]
        renamed = {old: new for new in unknown if (old := left.pop(place_of(spec.sources[new]), None))}
        for old, new in renamed.items():
            staging.state.rename_origin(old, new)
            source = case([(sql("_source = {old}", old=old), new)], name(SOURCE))
            for table in (*staging.row_tables, staging.rejected, self.log):
                table.set_rows(table.rows and table.rows.with_columns({SOURCE: source}))
        return renamed

    def take_out_superseded(self, increment: Increment) -> tuple[Relation | None, Relation | None]:
        """Removes the staged and the shadowed rows that were read again, and returns both."""
        kept, shadowed, _ = [self._take_superseded(increment, table) for table in self.staging.row_tables]
        for table in (*self.staging.row_tables, self.log) if increment.edited else ():
            table.set_rows(table.rows and _retyped(table.rows, increment, self.staging))
        return (kept, shadowed) if increment.loaded else (None, None)

    def follow_column_names(self, increment: Increment) -> None:
        source, known = self.staging.source(increment.origin), self.staging.state.origins[increment.origin]
        asked = source.rename if source else {}
        now = {normalise(old): find(new, increment.rows.types) or new for old, new in asked.items()}
        before = known.renames
        self.staging.state.update_origin(increment.origin, renames=now)
        moves = {before.get(column, column): now.get(column, column) for column in before | now}
        for table in (*self.staging.row_tables, self.log) if increment.edited and before != now else ():
            table.set_rows(
                table.rows
                and _renamed(table.rows, self.staging.came_from(increment.origin, table.rows), moves)
            )

    def _take_superseded(self, increment: Increment, table: StagingTable) -> Relation | None:
        """Removes the rows that were just read again, so that their old types do not affect the new ones."""
        if not (table.rows and (increment.full_read or increment.edited)):
            return None
        partitions, key = self.staging.state.partitions, self.staging.key(increment.rows)
        # Staged rows that a rewritten partition no longer holds must stay.
        in_part = {number for number in increment.loaded if partitions[number].rewritten}
        in_part |= {number for number in increment.reread if not partitions[number].file}
        gone = [table.rows.where(in_partitions(increment.loaded.keys() - in_part))]
        if in_part and key:
            gone.append(increment.sharing_a_key(table.rows.where(in_partitions(in_part)), key))
        superseded = stack(gone).store()
        table.set_rows(without(table.rows, superseded))
        return superseded


def with_first_order(rows: Relation, superseded: Sequence[Relation], by: Sequence[str]) -> Relation:
    """Adds `_first_order`: the `_order` that each row had, found within its partition by these columns."""
    earlier = [
        part.project({"_key": text_of(part, by), PARTITION: name(PARTITION), FIRST_ORDER: name(ORDER)})
        for part in superseded
    ]
    return rows.with_columns({"_key": text_of(rows, by)}).query(
        """SELECT {columns}, e._first_order FROM {rows} AS r LEFT JOIN (
            SELECT _unit, _key, max(_first_order) AS _first_order FROM {earlier} GROUP BY _unit, _key
        ) AS e ON r._unit = e._unit AND r._key = e._key""",
        columns=[name("r", column) for column in rows.types],
        earlier=stack(earlier).sql,
    )


def in_first_order(kept: Relation, reread: Relation, state: LoadState) -> Relation:
    """Numbers all rows in the order of their first load. A row that was rejected then goes with its partition."""
    orders = looked_up(
        {number: partition.last_order for number, partition in state.partitions.items()}, name(PARTITION)
    )
    reread = reread.with_columns({FIRST_ORDER: sql("coalesce(_first_order, {orders})", orders=orders)})
    numbered = stack([kept.with_columns({FIRST_ORDER: name(ORDER)}), reread]).query(
        "SELECT {columns}, row_number() OVER (ORDER BY _first_order, _order) AS _order FROM {rows}",
        columns=names(column for column in kept.types if column != ORDER),
    )
    return numbered.select(kept.columns).store()


def retyped_columns(rows: Relation, types: Mapping[str, str]) -> list[tuple[Column, str]]:
    """The columns whose type differs in `types`, each with that type."""
    staging = {column: rows.types[column] for column in rows.data_columns}
    return [(Column(c, old), types[c]) for c, old in staging.items() if types.get(c, old) != old]


def _renamed(rows: Relation, is_own: Sql, moves: Mapping[str, str]) -> Relation:
    own, others = _divided(rows, is_own)
    moves = {old: new for old, new in moves.items() if old in own.types}
    values = {moves.get(column, column): name(column) for column in own.types if column not in moves.values()}
    values |= {new: name(old) for old, new in moves.items()}
    # Rows of before and after a column was renamed in the source have its values under either name.
    for old, new in moves.items():
        if new in own.types and new not in moves:
            has_new = sql("{x} IS NOT NULL", x=name(new))
            halves = [own.where(has_new).drop([old]), own.where(sql("NOT {x}", x=has_new)).drop([new])]
            joined = stack(
                [halves[0], halves[1].project({new if c == old else c: name(c) for c in halves[1].types})]
            )
            return _renamed(stack([joined, *others]), is_own, {a: b for a, b in moves.items() if a != old})
    return stack([own.project(values), *others])


def _retyped(rows: Relation, increment: Increment, staging: Staging) -> Relation:
    """Casts to the new types where that alters no value. Drops all-null columns that are no longer read."""
    own, others = _divided(rows, staging.came_from(increment.origin, rows))
    retyped = retyped_columns(own, increment.rows.types)
    altered = own.aggregate([count_where(altered_by(column, new)) for column, new in retyped])
    fitting = [pair for pair, count in zip(retyped, altered, strict=True) if not count]
    rows = stack(
        [own.with_columns({column.name: converted(column, new) for column, new in fitting}), *others]
    )
    unread = [column for column in rows.data_columns if column not in increment.rows.types]
    return rows.drop({*unread} - {*rows.filled(unread)})


def _divided(rows: Relation, is_own: Sql) -> tuple[Relation, list[Relation]]:
    """An origin's rows, and those of the others if there are any."""
    others = rows.where(sql("NOT {own}", own=is_own))
    return rows.where(is_own), [others] if others.count() else []


def retract_partial_rows(staging: Staging, increment: Increment, cursor: Sql | None) -> Relation | None:
    """Removes and returns the rows of half-written lines, and restores the rows that they had replaced."""
    if not increment.cut:
        return None
    line, values = (
        at_rows({n: partition.last_row for n, partition in increment.cut.items()}),
        staging.rows.data_columns,
    )
    # Rows from a file's earlier contents may have had the same line.
    orders = looked_up(
        {n: partition.last_order for n, partition in increment.cut.items() if partition.rewritten},
        name(PARTITION),
    )
    latest = sql("coalesce(_order = {orders}, TRUE)", orders=orders)
    tables = [table for table in staging.row_tables if table.rows]
    cut = stack([table.conformed_to(staging.rows) for table in tables]).where(line).where(latest).store()
    if not increment.full_read:
        now = increment.rows.where(line).store()
        were_whole = among(now.where(in_partitions(increment.loaded)), cut, [PARTITION, *values]).store()
        increment.replace_rows(without(increment.rows, were_whole))
        cut = among(cut, now, [PARTITION, *values], absent=True).store()
    if not cut.count():
        return None
    for table in tables:
        table.set_rows(table.rows and without(table.rows, cut))
    if staging.table.merges:
        _merge_again(staging, cut, cursor)
    elif skipped := staging.shadowed.rows:
        equal = among(among(skipped, cut, values), staging.rows, values, absent=True).store()
        restored = without(equal, outdated(equal, values, None)).store()
        staging.shadowed.set_rows(without(skipped, restored))
        staging.current.set_rows(stack([staging.rows, restored]))
    return cut


def _merge_again(staging: Staging, cut: Relation, cursor: Sql | None) -> None:
    """Merges again the remaining rows that have the keys of the removed ones."""
    key, none = staging.key(cut), cut.where(FALSE)
    rows = stack([among(table.conformed_to(none), cut, key) for table in staging.row_tables]).store()
    repeated = outdated(rows, [PARTITION, *key], cursor)
    shadowed = outdated(without(rows, repeated), key, cursor)
    latest = without(rows, stack([repeated, shadowed]))
    for table, part in zip(staging.row_tables, (latest, shadowed, repeated), strict=True):
        table.set_rows(stack([among(table.conformed_to(none), rows, [ORDER], absent=True), part]))
