"""Carrying kept rows over an edit of their source: its name, its columns' names, its types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from prepline.columns import Column
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.names import SOURCE, UNIT, find, normalise
from prepline.runner.fingerprints import place_of
from prepline.runner.loads.arrivals import Arrival, looked_up, of_units
from prepline.runner.loads.kept import Kept
from prepline.runner.loads.memory import LoadMemory
from prepline.runner.matching import text_of, without
from prepline.spec.pipeline import PipelineSpec
from prepline.sql import case, count_where, name, names, sql
from prepline.steps.general.casting import altered_by, converted

TURN = "_turn"


@dataclass
class Edits:
    spec: PipelineSpec
    table: str
    memory: LoadMemory

    def follow_source_names(self, stores: Sequence[Kept]) -> bool:
        """A source that has only another name now is not loaded again. Tells whether there is one."""
        origins, known = self.spec.tables[self.table].from_, self.memory.origins
        left = {origin.place: old for old, origin in known.items() if old not in origins}
        unknown = [new for new in origins if new not in known and not self.spec.is_table(new, self.table)]
        renamed = {old: new for new in unknown if (old := left.pop(place_of(self.spec.sources[new]), None))}
        for old, new in renamed.items():
            known[new] = known.pop(old)
            for unit in self.memory.units.values():
                unit.origin = new if unit.origin == old else unit.origin
            source = case([(sql("_source = {old}", old=old), new)], name(SOURCE))
            for store in stores:
                store.reshape(store.rows and store.rows.with_columns({SOURCE: source}))
        return bool(renamed)

    def follow_column_names(self, arrival: Arrival, stores: Sequence[Kept]) -> None:
        if self.spec.is_table(arrival.origin, self.table):
            return
        asked, known = self.spec.sources[arrival.origin].rename, self.memory.origins[arrival.origin]
        now = {normalise(old): find(new, arrival.rows.types) or new for old, new in asked.items()}
        before, known.renames = known.renames, now
        moves = {before.get(column, column): now.get(column, column) for column in before | now}
        for store in stores if arrival.edited and before != now else ():
            if store.rows:
                own, others = _of_source(store.rows, arrival.origin)
                held = {old: new for old, new in moves.items() if old in own.types}
                staying = [column for column in own.types if column in held or column not in held.values()]
                store.reshape(stack([own.project({held.get(c, c): name(c) for c in staying}), *others]))

    def take_superseded(self, arrival: Arrival, store: Kept, key: Sequence[str]) -> Relation | None:
        """Take out the rows that were just read anew, so that they have no say in the types."""
        if not (store.rows and (arrival.anew or arrival.edited)):
            return None
        units, loaded = self.memory.units, arrival.loaded.keys()
        # A unit that was rewritten has left rows that it no longer holds, and these stay.
        in_part = {
            n for n in (*loaded, *arrival.reread) if units[n].rewritten and (n in loaded or not units[n].file)
        }
        gone = [store.rows.where(of_units(loaded - in_part))]
        if in_part and key:
            gone.append(arrival.sharing_a_key(store.rows.where(of_units(in_part)), key))
        superseded = stack(gone).store()
        store.reshape(without(store.rows, superseded))
        return superseded if loaded else None

    def follow_types(self, arrival: Arrival, store: Kept) -> None:
        """Where that alters no value. A column that is no longer read leaves if it holds nothing."""
        if not (store.rows and arrival.edited):
            return
        own, others = _of_source(store.rows, arrival.origin)
        retyped = differing(own, arrival.rows.types)
        altered = own.aggregate([count_where(altered_by(column, new)) for column, new in retyped])
        fitting = [pair for pair, count in zip(retyped, altered, strict=True) if not count]
        rows = stack([own.with_columns({c.name: converted(c, new) for c, new in fitting}), *others])
        unread = [column for column in rows.data_columns if column not in arrival.rows.types]
        filled = rows.aggregate([sql("count({x})", x=name(column)) for column in unread])
        store.reshape(rows.drop(c for c, count in zip(unread, filled, strict=True) if not count))

    def with_turns(self, rows: Relation, superseded: Sequence[Relation], by: Sequence[str]) -> Relation:
        """Adds `_turn`: the `_order` that each row had, found within its unit by these columns."""
        text = {"_key": text_of(rows, by)}
        earlier = [
            part.project({"_key": text_of(part, by), UNIT: name(UNIT), TURN: name("_order")})
            for part in superseded
        ]
        return rows.with_columns(text).query(
            """SELECT {columns}, e._turn FROM {rows} AS r LEFT JOIN (
                SELECT _unit, _key, max(_turn) AS _turn FROM {earlier} GROUP BY _unit, _key
            ) AS e ON r._unit = e._unit AND r._key = e._key""",
            columns=[name("r", column) for column in rows.types],
            earlier=stack(earlier).sql,
        )

    def in_turn(self, kept: Relation, anew: Relation) -> Relation:
        """All rows, numbered as they first came. One that could not be read then stands with its unit."""
        turns = looked_up({number: unit.turn for number, unit in self.memory.units.items()}, name(UNIT))
        rows = stack(
            [
                kept.with_columns({TURN: name("_order")}),
                anew.with_columns({TURN: sql("coalesce(_turn, {turns})", turns=turns)}),
            ]
        )
        template = "SELECT {columns}, row_number() OVER (ORDER BY _turn, _order) AS _order FROM {rows}"
        numbered = rows.query(template, columns=names(c for c in kept.types if c != "_order"))
        return numbered.select(kept.columns).store()


def differing(rows: Relation, types: Mapping[str, str]) -> list[tuple[Column, str]]:
    """The columns that have another type there, each with that type."""
    held = {column: rows.types[column] for column in rows.data_columns}
    return [(Column(c, old), types[c]) for c, old in held.items() if types.get(c, old) != old]


def _of_source(rows: Relation, source: str) -> tuple[Relation, list[Relation]]:
    """The source's rows, and those of the others if there are any. Another table's rows name many."""
    others = rows.where(sql("_source IS DISTINCT FROM {source}", source=source))
    own = rows.where(sql("_source = {source}", source=source))
    return own, [others] if others.count() else []
