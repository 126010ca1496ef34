"""Following rows through a replayed table, backward to where they were read and forward to where they end."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.errors import counted
from prepline.names import FILE, OWN, REASON, ROW, SOURCE, TRACKING, UNIT
from prepline.plain import plain
from prepline.privacy import HIDDEN, is_sensitive, sensitive_columns
from prepline.runner.reuse.explanation import CellChange, Event, Origin, Way
from prepline.runner.reuse.lineage import Moment, only, orders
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
    return HIDDEN if hidden else plain(value)


class Ways:
    def __init__(self, moments: Sequence[Moment]) -> None:
        self.moments = moments
        self.left_out = False
        # `encode` names its columns after the values, so for a sensitive column the names are secret too.
        self._nameless = {
            column
            for moment in moments
            if moment.before and moment.step and moment.title == "encode"
            for column in moment.rows.types.keys() - moment.before.types.keys()
            if is_sensitive(column)
        }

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
        way = Way(origin_of(row), self.shown(row, own=False))
        for place in range(first + 1, last + 1):
            moment, before, row = self.moments[place], row, self.row(place, path[place])
            event = Event(moment.stage, moment.title, self._changes(moment, before, row))
            event.note = self._company(moment, path[place - 1], path[place])
            way.events += [event] if moment.step or event.changes else []
        if last + 1 == len(self.moments):
            way.published = self.shown(row)
        else:
            self._end(way, last + 1, path[last])
        return way

    def shown(self, row: Cells, *, own: bool = True) -> Cells:
        unseen = {*(TRACKING if own else OWN), UNIT, *self._nameless}
        return {column: veiled(column, value) for column, value in row.items() if column not in unseen}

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

    def _changes(self, moment: Moment, before: Cells, after: Cells) -> list[CellChange]:
        gone = [column for column in before if column not in after and column not in TRACKING]
        new = [column for column in after if column not in before and column not in TRACKING]
        if moment.title == "rename":
            pairs = ((old, now) for old, now in zip(before, after, strict=True) if old != now)
            changes = [CellChange(old, "renamed", old, now) for old, now in pairs]
            self._nameless |= {change.after for change in changes if change.before in self._nameless}
        else:
            differing = [c for c in after if c in before and c not in TRACKING and before[c] != after[c]]
            changes = [CellChange(c, "changed", veiled(c, before[c]), veiled(c, after[c])) for c in differing]
            changes += [CellChange(c, "added", after=veiled(c, after[c])) for c in new]
            changes += [CellChange(c, "dropped", before=veiled(c, before[c])) for c in gone]
        return [change for change in changes if change.column not in self._nameless]

    def _company(self, moment: Moment, before: int, after: int) -> str | None:
        if (absorbed := moment.absorbed_by(after)) and (count := absorbed.count()):
            return f"{counted(count, 'other row')} merged into this one"
        if moment.offspring and (count := moment.successors(before).count()) > 1:
            return f"the row became {count:,} rows, and this is one of them"
        return None

    def _end(self, way: Way, place: int, order: int) -> None:
        moment = self.moments[place]
        reasons = [
            row[REASON] for rows in moment.quarantined for row in cells(only(rows, order).select([REASON]))
        ]
        if reasons:
            way.fate, way.reason = "quarantined", reasons[0]
        elif moment.merged:
            absorber = moment.absorber_of(order)
            into = "another row" if absorber is None else origin_of(self.row(place - 1, absorber))
            way.fate, way.reason = "merged", f"into {into}"
        else:
            rule = moment.step.settings().get("where") if moment.step else None
            way.fate, way.reason = "filtered", f"by {moment.title}"
            way.reason += f": {rule}" if rule and not sensitive_columns() else ""
        way.events.append(Event(moment.stage, moment.title, note=f"{way.fate} here"))
