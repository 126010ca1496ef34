"""Corrects staged rows after their source was edited, or after a half-written line was completed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from prepline.columns import Column
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.execution.matching import among, outdated, text_of, without
from prepline.incremental.arrivals import Arrival, at_rows, in_partitions, looked_up
from prepline.incremental.staging import Staging, StagingTable
from prepline.incremental.state import LoadState
from prepline.names import ORDER, PARTITION, SOURCE, find, normalise
from prepline.sql import FALSE, Sql, case, count_where, name, names, sql
from prepline.state.fingerprints import place_of
from prepline.steps.general.casting import altered_by, converted

TURN = "_turn"


@dataclass
class Edits:
    staging: Staging
    log: StagingTable

    def follow_source_names(self) -> dict[str, str]:
        """A source that has only another name now is not loaded again. Gives the new names by the old."""
        staging, spec, known = self.staging, self.staging.spec, self.staging.state.origins
        left = {origin.place: old for old, origin in known.items() if old not in staging.table.from_}
        unknown = [
            new for new in staging.table.from_ if new not in known and not spec.is_table(new, staging.name)
        ]
        renamed = {old: new for new in unknown if (old := left.pop(place_of(spec.sources[new]), None))}
        for old, new in renamed.items():
            staging.state.rename_origin(old, new)
            source = case([(sql("_source = {old}", old=old), new)], name(SOURCE))
            for store in (*staging.typed, staging.rejected, self.log):
                store.reshape(store.rows and store.rows.with_columns({SOURCE: source}))
        return renamed

    def take_out_superseded(self, arrival: Arrival) -> tuple[Relation | None, Relation | None]:
        """Gives the kept and the shadowed rows that were read anew, and so have been taken out."""
        kept, shadowed, _ = [self._take_superseded(arrival, store) for store in self.staging.typed]
        for store in (*self.staging.typed, self.log) if arrival.edited else ():
            store.reshape(store.rows and _retyped(store.rows, arrival))
        return (kept, shadowed) if arrival.loaded else (None, None)

    def follow_column_names(self, arrival: Arrival) -> None:
        spec, known = self.staging.spec, self.staging.state.origins[arrival.origin]
        asked = (
            {} if spec.is_table(arrival.origin, self.staging.name) else spec.sources[arrival.origin].rename
        )
        now = {normalise(old): find(new, arrival.rows.types) or new for old, new in asked.items()}
        before = known.renames
        self.staging.state.update_origin(arrival.origin, renames=now)
        moves = {before.get(column, column): now.get(column, column) for column in before | now}
        for store in (*self.staging.typed, self.log) if arrival.edited and before != now else ():
            store.reshape(store.rows and _renamed(store.rows, arrival.origin, moves))

    def _take_superseded(self, arrival: Arrival, store: StagingTable) -> Relation | None:
        """Take out the rows that were just read anew, so that they have no say in the types."""
        if not (store.rows and (arrival.anew or arrival.edited)):
            return None
        partitions, key = self.staging.state.partitions, self.staging.key(arrival.rows)
        # A partition that was rewritten has left rows that it no longer holds, and these stay.
        in_part = {number for number in arrival.loaded if partitions[number].rewritten}
        in_part |= {number for number in arrival.reread if not partitions[number].file}
        gone = [store.rows.where(in_partitions(arrival.loaded.keys() - in_part))]
        if in_part and key:
            gone.append(arrival.sharing_a_key(store.rows.where(in_partitions(in_part)), key))
        superseded = stack(gone).store()
        store.reshape(without(store.rows, superseded))
        return superseded


def with_turns(rows: Relation, superseded: Sequence[Relation], by: Sequence[str]) -> Relation:
    """Adds `_turn`: the `_order` that each row had, found within its partition by these columns."""
    earlier = [
        part.project({"_key": text_of(part, by), PARTITION: name(PARTITION), TURN: name(ORDER)})
        for part in superseded
    ]
    return rows.with_columns({"_key": text_of(rows, by)}).query(
        """SELECT {columns}, e._turn FROM {rows} AS r LEFT JOIN (
            SELECT _unit, _key, max(_turn) AS _turn FROM {earlier} GROUP BY _unit, _key
        ) AS e ON r._unit = e._unit AND r._key = e._key""",
        columns=[name("r", column) for column in rows.types],
        earlier=stack(earlier).sql,
    )


def in_turn(kept: Relation, anew: Relation, state: LoadState) -> Relation:
    """All rows, numbered as they first came. One that could not be read then stands with its partition."""
    turns = looked_up(
        {number: partition.turn for number, partition in state.partitions.items()}, name(PARTITION)
    )
    anew = anew.with_columns({TURN: sql("coalesce(_turn, {turns})", turns=turns)})
    numbered = stack([kept.with_columns({TURN: name(ORDER)}), anew]).query(
        "SELECT {columns}, row_number() OVER (ORDER BY _turn, _order) AS _order FROM {rows}",
        columns=names(column for column in kept.types if column != ORDER),
    )
    return numbered.select(kept.columns).store()


def differing(rows: Relation, types: Mapping[str, str]) -> list[tuple[Column, str]]:
    """The columns that have another type there, each with that type."""
    staging = {column: rows.types[column] for column in rows.data_columns}
    return [(Column(c, old), types[c]) for c, old in staging.items() if types.get(c, old) != old]


def _renamed(rows: Relation, source: str, moves: Mapping[str, str]) -> Relation:
    own, others = _of_source(rows, source)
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
            return _renamed(stack([joined, *others]), source, {a: b for a, b in moves.items() if a != old})
    return stack([own.project(values), *others])


def _retyped(rows: Relation, arrival: Arrival) -> Relation:
    """Where that alters no value. A column that is no longer read leaves if it holds nothing."""
    own, others = _of_source(rows, arrival.origin)
    retyped = differing(own, arrival.rows.types)
    altered = own.aggregate([count_where(altered_by(column, new)) for column, new in retyped])
    fitting = [pair for pair, count in zip(retyped, altered, strict=True) if not count]
    rows = stack(
        [own.with_columns({column.name: converted(column, new) for column, new in fitting}), *others]
    )
    unread = [column for column in rows.data_columns if column not in arrival.rows.types]
    return rows.drop({*unread} - {*rows.filled(unread)})


def _of_source(rows: Relation, source: str) -> tuple[Relation, list[Relation]]:
    """The source's rows, and those of the others if there are any."""
    others = rows.where(sql("_source IS DISTINCT FROM {source}", source=source))
    return rows.where(sql("_source = {source}", source=source)), [others] if others.count() else []


def retract_cut_rows(staging: Staging, arrival: Arrival, cursor: Sql | None) -> Relation | None:
    """Take out the rows whose line now reads differently, put back what they displaced, and give them."""
    if not arrival.cut:
        return None
    line, values = (
        at_rows({n: partition.last_row for n, partition in arrival.cut.items()}),
        staging.rows.data_columns,
    )
    # Rows from a file's earlier contents may have had the same line.
    turns = looked_up(
        {n: partition.turn for n, partition in arrival.cut.items() if partition.rewritten}, name(PARTITION)
    )
    latest = sql("coalesce(_order = {turns}, TRUE)", turns=turns)
    stores = [store for store in staging.typed if store.rows]
    cut = stack([store.shaped(staging.rows) for store in stores]).where(line).where(latest).store()
    if not arrival.anew:
        now = arrival.rows.where(line).store()
        were_whole = among(now.where(in_partitions(arrival.loaded)), cut, [PARTITION, *values]).store()
        arrival.replace_rows(without(arrival.rows, were_whole))
        cut = among(cut, now, [PARTITION, *values], absent=True).store()
    if not cut.count():
        return None
    for store in stores:
        store.reshape(store.rows and without(store.rows, cut))
    if staging.table.merges:
        _merge_again(staging, cut, cursor)
    elif skipped := staging.shadowed.rows:
        equal = among(among(skipped, cut, values), staging.rows, values, absent=True).store()
        restored = without(equal, outdated(equal, values, None)).store()
        staging.shadowed.reshape(without(skipped, restored))
        staging.kept.reshape(stack([staging.rows, restored]))
    return cut


def _merge_again(staging: Staging, cut: Relation, cursor: Sql | None) -> None:
    """The remaining rows with the keys of the cut ones."""
    key, none = staging.key(cut), cut.where(FALSE)
    rows = stack([among(store.shaped(none), cut, key) for store in staging.typed]).store()
    repeated = outdated(rows, [PARTITION, *key], cursor)
    shadowed = outdated(without(rows, repeated), key, cursor)
    latest = without(rows, stack([repeated, shadowed]))
    for store, part in zip(staging.typed, (latest, shadowed, repeated), strict=True):
        store.reshape(stack([among(store.shaped(none), rows, [ORDER], absent=True), part]))
