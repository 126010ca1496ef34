"""The tables of rows that a load keeps from run to run."""

from collections.abc import Sequence
from dataclasses import dataclass

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.execution.matching import among, without
from prepline.names import ORDER, UNIT
from prepline.runner.loads.arrivals import Arrival
from prepline.sql import FALSE, all_of, any_of, cast, name, names, sql
from prepline.state.context import Context, state_address


@dataclass
class Kept:
    context: Context
    table: str
    title: str

    def __post_init__(self) -> None:
        self.address = state_address(self.table, self.title)
        self.rows = self.context.draft.earlier(self.address)
        self.reshaped = self.rows is None
        """The stored table no longer serves as it is."""

    def reshape(self, rows: Relation | None) -> None:
        """These are the rows from now on. The next `edit` writes them."""
        self.rows, self.reshaped = rows, True

    def shaped(self, like: Relation) -> Relation:
        """The rows in the columns and types of `like`, which hold all of theirs."""
        rows = like.where(FALSE) if self.rows is None else conformed(self.rows, like)
        if rows is not self.rows:
            self.reshape(rows)
        return rows

    def edit(self, added: Relation, removed: Relation | None = None) -> None:
        draft = self.context.draft
        if self.reshaped or self.rows is None:
            staying = [] if self.rows is None else [without(self.rows, removed) if removed else self.rows]
            self.replace(stack([*staying, added]))
            return
        gone = removed if removed is not None and removed.count() else None
        draft.patch(self.address, added if added.count() else None, gone, [ORDER])
        self.rows = draft.table(self.address)

    def replace(self, rows: Relation) -> None:
        self.rows = self.context.draft.write(f"table:{self.table}", self.address, rows)
        self.reshaped = False


class Rejected(Kept):
    """The rows that could not be read or merged."""

    def renew(self, arrivals: Sequence[Arrival], unmergeable: Sequence[Relation], key: Sequence[str]) -> None:
        """What a new reading rejects takes the place of what the last reading of those rows did."""
        new = [rows for rows in (*(a.rejected for a in arrivals), *unmergeable) if rows and rows.count()]
        earlier = self.rows
        if earlier is not None:
            covered = any_of(arrival.covers(earlier) for arrival in arrivals)
            staying = earlier.where(sql("NOT {covered}", covered=covered))
            for arrival in arrivals:
                if key and arrival.window and set(key) <= staying.types.keys():
                    # Mending a row in a database moves its cursor, so the bad version is not met again.
                    keyed = staying.where(all_of(sql("{x} IS NOT NULL", x=x) for x in names(key)))
                    staying = among(staying, arrival.sharing_a_key(keyed, key), [UNIT, *key], absent=True)
            new.insert(0, staying)
        if new:
            after = stack(new).drop([ORDER]).store()
            if earlier is None or self.reshaped or not _same_rows(conformed(earlier, after), after):
                self.replace(after)


def _same_rows(before: Relation, after: Relation) -> bool:
    """A database numbers its rows anew with each reading."""
    compared = [column for column in after.types if column != "_row"]
    return after.count() == before.count() and not among(after, before, compared, absent=True).count()


def conformed(rows: Relation, like: Relation) -> Relation:
    if list(rows.types.items()) == list(like.types.items()):
        return rows
    values = {column: name(column) if column in rows.types else None for column in like.types}
    return rows.project(
        {c: name(c) if rows.types.get(c) == kind else cast(values[c], kind) for c, kind in like.types.items()}
    )
