"""Changes in the tables and sources that a table joins, and which of its rows they affect.

A row goes through the steps as it did before, up to the first lookup in which its key has changed. So the
affected rows are those whose key meets a changed one in any lookup, with the steps before it run as they are now.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import DataError, QueryError, UsageError
from prepline.execution.batch import Difference
from prepline.execution.executor import Action
from prepline.execution.stages import STAGES
from prepline.incremental.lookups import Lookup, lookups_of, read_without_keys
from prepline.incremental.replay import Replay
from prepline.names import ORDER
from prepline.sql import FALSE
from prepline.state.context import state_address
from prepline.state.inputs import Inputs
from prepline.state.tables import TableState
from prepline.warehouse.release import Address


@dataclass(frozen=True)
class JoinedChanges:
    keys: Mapping[Lookup, Relation]
    """The changed keys of each lookup that has any."""
    earlier_rows: Mapping[str, Relation]
    """Each changed input as the table last read it."""
    keys_as_read: Sequence[str]

    def affected(
        self, rows: Relation, replay: Replay, skips: Callable[[Action], bool] = lambda action: False
    ) -> Relation | None:
        """The `_order` of the rows, as read, that may come out differently. None if that cannot be known."""
        found, data, done = [rows.select([ORDER]).where(FALSE)], replay.dataset(rows), 0
        for lookup, keys in self.keys.items():
            if set(lookup.here) <= set(self.keys_as_read):
                matching = lookup.matching(rows, keys)
            elif replay.table.split and STAGES.index(lookup.stage) > STAGES.index("split"):
                # The key may be made from the row's side, which a replay lacks.
                return None
            else:
                actions = replay.actions_before(lookup.stage, lookup.position)
                try:
                    data = replay.executor.execute(data, [a for a in actions[done:] if not skips(a)]).data
                    matching, done = lookup.matching(data.rows, keys), len(actions)
                    matching = matching and matching.store()
                except (DataError, QueryError, UsageError):
                    # A rebuild meets the same error, and reports it with its stage and its step.
                    return None
            if matching is None:
                return None
            found.append(matching)
        return stack(found).store()

    def undone(self, replay: Replay) -> Replay:
        """The replay with the joined rows as the table last read them."""
        return replace(replay, catalog=replace(replay.catalog, replaced=self.earlier_rows))


class JoinedInputs:
    """The tables and sources that one table looks rows up in."""

    def __init__(self, name: str, inputs: Inputs, earlier: TableState) -> None:
        self.name, self.inputs, self.earlier = name, inputs, earlier
        self.spec, self.draft = inputs.spec, inputs.context.draft
        self.lookups = list(lookups_of(self.spec.tables[name]))

    def changes(self, state: TableState) -> JoinedChanges | None:
        """Since the table was last built. None if they are not known."""
        changed = {
            other for other, version in state.joined.items() if version != self.earlier.joined.get(other)
        }
        if changed and read_without_keys(self.spec.tables[self.name]) & set(map(str.lower, changed)):
            return None
        keys, earlier_rows = {}, {}
        for lookup in (lookup for lookup in self.lookups if lookup.other in changed):
            try:
                versions = self._versions(lookup.other)
            except DataError:
                # A column is gone, which the step reports.
                return None
            if versions is None:
                return None
            earlier_rows[lookup.other], difference = versions
            if (found := lookup.changed_keys(difference)).count():
                keys[lookup] = found
        return JoinedChanges(keys, earlier_rows, self.earlier.keys_as_read)

    def keep_sources(self, state: TableState, *, patched: bool) -> list[Address]:
        """Stores the used columns of each joined source, for a later run to compare with."""
        others = dict.fromkeys(lookup.other for lookup in self.lookups)
        sources = [other for other in others if not self.spec.is_table(other, self.name)]
        for source in sources:
            if not (patched and state.joined[source] == self.earlier.joined.get(source)):
                self.draft.write(f"table:{self.name}", self._copy_address(source), self._used_rows(source))
        return [self._copy_address(source) for source in sources]

    def _versions(self, other: str) -> tuple[Relation, Difference] | None:
        """Its rows as the table last read them, and how today's differ. Some rows may be in both parts."""
        known = None
        if maker := self.spec.maker(other, self.name):
            built, address = self.inputs.context.tables[maker], self.spec.address(other)
            # After a partial run, the table may have read an older version than the last release has.
            if built.earlier_version != self.earlier.joined.get(other):
                return None
            before, now = self.draft.earlier(address), self.draft.table(address)
            known = {maker: built.difference, f"{maker}_history": built.history_difference}.get(other)
        else:
            before, now = self.draft.earlier(self._copy_address(other)), self._used_rows(other)
        if before is None or list(before.types.items()) != list(now.types.items()):
            return None
        return before, known or Difference(now, before)

    def _used_rows(self, source: str) -> Relation:
        rows = self.inputs.whole(source).rows
        used = {c for lookup in self.lookups if lookup.other == source for c in lookup.columns_used(rows)}
        return rows.select(column for column in rows.types if column in used)

    def _copy_address(self, source: str) -> Address:
        return state_address(self.name, f"joined {source}")
