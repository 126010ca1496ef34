"""Following rows through a replayed table, backward to where they were read and forward to where they end."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from prepline.columns import Column, Kind
from prepline.commands.explanation import CellChange, Event, Origin, Way
from prepline.commands.trace import Moment, only, orders
from prepline.engines import Relation
from prepline.errors import counted, listing
from prepline.names import FILE, OWN, REASON, ROW, SOURCE, TRACKING, UNIT
from prepline.plain import plain
from prepline.privacy import HIDDEN, inherit, is_sensitive, sensitive_columns
from prepline.sql import cast

MOST_ROWS = 20
Cells = dict[str, Any]
# A row's `_order` at each moment that it lived through, by the moment's number.
Path = dict[int, int]


def cells(rows: Relation, most: int = 1) -> list[Cells]:
    columns = [Column(*item) for item in rows.types.items()]
    values = [c.value if c.kind in (Kind.NUMBER, Kind.BOOLEAN) else cast(c.sql, "VARCHAR") for c in columns]
    found = rows.fetch("SELECT {values} FROM {rows} ORDER BY ALL LIMIT {most}", values=values, most=most)
    return [dict(zip(rows.types, row, strict=True)) for row in found]


def origin_of(row: Cells) -> Origin:
    return Origin(row.get(SOURCE), row.get(FILE), row.get(ROW))


def veiled(column: str, value: Any) -> Any:
    # A malformed line's text may hold any column's value.
    hidden = is_sensitive(column) or (column == "_text" and bool(sensitive_columns()))
    is_short = isinstance(value, Decimal) and Decimal(repr(float(value))) == value
    return HIDDEN if hidden else plain(float(value) if is_short else value)


def shown(row: Cells, *, own: bool = True) -> Cells:
    unseen = {*(TRACKING if own else OWN), UNIT}
    return {column: veiled(column, value) for column, value in row.items() if column not in unseen}


class Ways:
    def __init__(self, moments: Sequence[Moment]) -> None:
        self.moments = moments
        self.left_out = False
        # A column that is sensitive under its later name was so under the earlier one.
        for moment in reversed(moments):
            for old, new in moment.renames.items():
                inherit(old, [new])

    def paths(self, seeds: Iterable[tuple[int, int]]) -> list[Path]:
        """A seed is a moment and a row of it. The rows that were merged with one follow the seeds' own."""
        found: list[Path] = []
        waiting = list(seeds)
        while waiting:
            place, order = waiting.pop(0)
            if any(path.get(place) == order for path in found):
                continue
            if len(found) == MOST_ROWS:
                self.left_out = True
                break
            found.append(path := self._through(place, order))
            waiting += self._relatives(path)
        return found

    def row(self, place: int, order: int) -> Cells:
        return cells(only(self.moments[place].rows, order))[0]

    def way(self, path: Path) -> Way:
        first, last = min(path), max(path)
        row = self.row(first, path[first])
        way = Way(origin_of(row), shown(row, own=False))
        for place in range(first + 1, last + 1):
            moment, before, row = self.moments[place], row, self.row(place, path[place])
            event = Event(moment.stage, moment.title, _changes(moment, before, row))
            event.note = self._company(moment, path[place - 1], path[place])
            way.events += [event] if moment.step or event.changes else []
        if last + 1 == len(self.moments):
            way.published = shown(row)
        else:
            self._end(way, last + 1, path[last])
        return way

    def _through(self, place: int, order: int) -> Path:
        path = {place: order}
        while (first := min(path)) and (parent := self.moments[first].parent(path[first])) is not None:
            path[first - 1] = parent
        for later in range(place + 1, len(self.moments)):
            if not (successors := orders(self.moments[later].successors(path[later - 1]), 1)):
                break
            path[later] = successors[0]
        return path

    def _relatives(self, path: Path) -> Iterator[tuple[int, int]]:
        last = max(path)
        if last + 1 < len(self.moments):
            absorber = self.moments[last + 1].absorber_of(path[last])
            yield from [] if absorber is None else [(last + 1, absorber)]
        for place, order in path.items():
            if absorbed := self.moments[place].absorbed_by(order):
                yield from ((place - 1, other) for other in orders(absorbed, MOST_ROWS))

    def _company(self, moment: Moment, before: int, after: int) -> str | None:
        if (absorbed := moment.absorbed_by(after)) and (count := absorbed.count()):
            return f"{counted(count, 'other row')} merged into this one"
        if moment.offspring and (count := moment.successors(before).count()) > 1:
            return f"the row became {count:,} rows, and this is one of them"
        return f"with {listing(inputs)}" if moment.step and (inputs := moment.step.inputs()) else None

    def _end(self, way: Way, place: int, order: int) -> None:
        moment = self.moments[place]
        if moment.quarantined and (left := cells(only(moment.quarantined, order).select([REASON]))):
            way.fate, way.reason = "quarantined", left[0][REASON]
        elif moment.merged:
            absorber = moment.absorber_of(order)
            into = "another row" if absorber is None else origin_of(self.row(place - 1, absorber))
            way.fate, way.reason = "merged", f"into {into}"
        else:
            rule = moment.step.settings().get("where") if moment.step else None
            way.fate, way.reason = "filtered", f"by {moment.title}"
            way.reason += f": {rule}" if rule and not sensitive_columns() else ""
        way.events.append(Event(moment.stage, moment.title, note=f"{way.fate} here"))


def _changes(moment: Moment, before: Cells, after: Cells) -> list[CellChange]:
    renamed = [CellChange(old, "renamed", old, new) for old, new in moment.renames.items()]
    before = {moment.renames.get(column, column): value for column, value in before.items()}
    old, new = shown(before), shown(after)
    return [
        *renamed,
        *(CellChange(c, "changed", old[c], new[c]) for c in new if c in old and before[c] != after[c]),
        *(CellChange(c, "added", after=new[c]) for c in new if c not in old),
        *(CellChange(c, "dropped", before=old[c]) for c in old if c not in new),
    ]
