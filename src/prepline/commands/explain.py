"""`prepline explain`: where a row came from, and each change that each step made."""

import csv
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from prepline.columns import Column
from prepline.commands.column_links import QueryColumns
from prepline.commands.published import Published
from prepline.commands.row_tracer import (
    MOST_ROWS,
    Cells,
    Checkpoint,
    Explanation,
    Origin,
    Path,
    RowTrace,
    RowTracer,
    cells,
    masked,
    only,
    orders,
    origin_of,
    replay,
    shown,
)
from prepline.engines import Relation
from prepline.errors import DataError, PassingFault, UsageError, counted, listing
from prepline.execution.matching import among
from prepline.names import FILE, ORDER, OWN, REASON, ROW, SOURCE, find
from prepline.plain import plain
from prepline.sql import FALSE, all_of, cast, name, sql
from prepline.state.context import state_address
from prepline.steps.integration.join import comparable
from prepline.warehouse.release import Address

_WANTED = "_wanted"
Wanted = dict[str, str]


def explain_row(published: Published, table: str, key: Any) -> Explanation:
    """`key` is a value, a list of them, or values by column. Text may be `1,2` or `column=value,…`."""
    # The run has given its warnings.
    quiet = replace(published, warn=lambda message: None)
    quiet.learned(table)
    explainer = _Explainer(quiet)
    wanted, by_key = _wanted(key, table, explainer.checkpoints(table))
    found = explainer.by_values(table, wanted, by_key)
    if not (found.rows or found.upstream):
        values = listing(f"{column} = {value}" for column, value in found.key.items())
        raise DataError(
            f"table {table} has no row with {values}, and none was read. {' '.join(found.notes)}".strip()
        )
    return found


class _Explainer:
    def __init__(self, published: Published) -> None:
        self.published, self.release = published, published.release
        self._replayed: dict[str, list[Checkpoint]] = {}
        self._queries = QueryColumns(published)
        self._followed: set[tuple[str, tuple[int, ...]]] = set()

    def checkpoints(self, table: str) -> list[Checkpoint]:
        if table not in self._replayed:
            self._replayed[table] = replay(self.published, table)
        return self._replayed[table]

    def by_values(self, table: str, wanted: Wanted, by_key: bool) -> Explanation:
        checkpoints = self.checkpoints(table)
        # A step may rename the key, or give the table another.
        spellings = (
            _key_by_checkpoint(wanted, checkpoints)
            if by_key
            else dict.fromkeys(range(len(checkpoints)), wanted)
        )
        seeds = [
            (place, order)
            for place, spelled in sorted(spellings.items(), reverse=True)
            for order in orders(_having(checkpoints[place].rows, spelled), MOST_ROWS + 1)
        ]
        found = self._explained(table, seeds)
        as_read = spellings.get(0, wanted)
        rows = [*found.rows, *self._never_transformed(table, as_read)]
        upstream, notes = list(found.upstream), list(found.notes)
        for parent, there in {} if rows else self._wanted_in_parents(table, as_read).items():
            try:
                earlier = self.by_values(parent, there, by_key=False)
            except DataError as error:
                notes.append(str(error))
            else:
                upstream += [earlier] if earlier.rows or earlier.upstream else []
        if upstream and not rows:
            notes.append(f"The row never reached {table}.")
        key = {column: masked(column, value) for column, value in wanted.items()}
        return Explanation(table, key, rows, upstream, notes)

    def _wanted_in_parents(self, table: str, wanted: Wanted) -> dict[str, Wanted]:
        spec, found = self.published.spec, dict.fromkeys(self.published.parents(table), wanted)
        for parent in spec.dag.tables[table].queried():
            if spec.maker(parent, table) == parent and (
                pairs := self._queries.pairs(table, parent, list(wanted))
            ):
                found[parent] = {theirs: wanted[ours] for theirs, ours in pairs.items()}
        return found

    def _explained(self, table: str, seeds: Sequence[tuple[int, int]]) -> Explanation:
        tracer = RowTracer(self.checkpoints(table))
        paths = tracer.paths(seeds)
        rows, notes = [tracer.trace(path) for path in paths], []
        upstream: list[Explanation] = []
        if tracer.left_out:
            notes.append(f"More rows take part. These are the first {MOST_ROWS}.")
        if not all(self._is_published(table, tracer, path) for path in paths):
            notes.append(
                "The release holds other values for this row. A joined source, a file or the time that a step "
                "reads has changed since, and this is what a run would do now."
            )
        spec, read = self.published.spec, [path[0] for path in paths if 0 in path]
        declared = spec.tables[table]
        for origin in (*declared.from_, *spec.dag.tables[table].queried()) if read else ():
            try:
                if spec.maker(origin, table) not in (None, origin):
                    notes.append(
                        f"The trace stops at {origin}, whose rows are not followed into the table beside it."
                    )
                elif declared.sql:
                    found, note = self._through_query(origin, table, read)
                    upstream, notes = [*upstream, *found], [*notes, note]
                elif spec.is_table(origin, table):
                    upstream += self._in_parent(origin, table, read)
            except (DataError, PassingFault) as error:
                notes.append(str(error))
        # The rows of a query have no place in a file.
        derived = Origin(" or ".join(declared.origins))
        rows = [
            replace(row, origin=derived) if 0 in path and (declared.sql or row.origin == Origin()) else row
            for row, path in zip(rows, paths, strict=True)
        ]
        return Explanation(table, {}, rows, upstream, notes)

    def _through_query(self, origin: str, table: str, read: Sequence[int]) -> tuple[list[Explanation], str]:
        """The rows of an input that have the same key as rows of the query, and a note on how they were found."""
        first = self.checkpoints(table)[0]
        key = first.key if set(first.key) <= first.rows.types.keys() else []
        if not (pairs := self._queries.identifying(table, origin, first.rows.data_columns, key)):
            return (
                [],
                f"The trace stops at the query of {table}: no key comes through unchanged from {origin}.",
            )
        is_table = self.published.spec.is_table(origin, table)
        theirs = self.checkpoints(origin)[-1].rows if is_table else self.published.source(origin).rows
        columns = {theirs.column(there).name: name(here) for there, here in pairs.items()}
        ours = first.rows.where(sql("_order IN ({read})", read=read)).project(columns)
        same = among(theirs, ours, list(columns)).store()
        count, verb = same.count(), "has" if is_table else "now has"
        note = f"The query of {table} reads {origin}, which {verb} {counted(count, 'row')} with this {listing(columns)}"
        if not is_table:
            places = cells(same.select([FILE, ROW]), MOST_ROWS)
            return [], f"{note}{': ' * bool(places)}{'; '.join(str(origin_of(place)) for place in places)}."
        found = orders(same, MOST_ROWS + 1)
        # Several queries may lead to the same rows.
        if not found or (origin, tuple(found)) in self._followed:
            return [], f"{note}."
        self._followed.add((origin, tuple(found)))
        last = len(self.checkpoints(origin)) - 1
        doubt = " It may have used only some of them." if count > 1 else ""
        return [self._explained(origin, [(last, order) for order in found])], f"{note}.{doubt}"

    def _in_parent(self, parent: str, table: str, rows: Sequence[int]) -> list[Explanation]:
        """Stacking renumbers rows, so they are found in the parent by their file, line, and key or values."""
        checkpoints = self.checkpoints(parent)
        theirs, ours = (
            checkpoints[-1],
            self.checkpoints(table)[0].rows.where(sql("_order IN ({rows})", rows=rows)),
        )
        identifying = [SOURCE, FILE, ROW, *(theirs.key or theirs.rows.data_columns)]
        by = [
            c
            for c in dict.fromkeys(identifying)
            if c in ours.types and ours.types[c] == theirs.rows.types.get(c)
        ]
        seeds = [(len(checkpoints) - 1, order) for order in orders(among(theirs.rows, ours, by), MOST_ROWS)]
        return [self._explained(parent, seeds)] if seeds else []

    def _never_transformed(self, table: str, wanted: Wanted) -> Iterator[RowTrace]:
        """Rows that could not be read, and versions that a later one has replaced."""
        current = self.checkpoints(table)[0].rows
        if quarantine := self.release.find(Address("quarantine", table)):
            for row in cells(_having(quarantine.where(sql("_order IS NULL")), wanted), MOST_ROWS):
                read = {column: value for column, value in row.items() if value is not None}
                yield RowTrace(origin_of(row), shown(read, own=False), fate="quarantined", reason=row[REASON])
        kept = (self.release.find(state_address(table, title)) for title in ("versions", "shadowed"))
        if versions := next(filter(None, kept), None):
            columns = [c for c in current.data_columns if versions.types.get(c) == current.types[c]]
            earlier = among(_having(versions, wanted), _having(current, wanted), columns, absent=True)
            places = [column for column in (SOURCE, FILE, ROW) if column in versions.types]
            different = earlier.query(
                "SELECT DISTINCT {x} FROM {rows}", x=[name(c) for c in (*places, *columns)]
            )
            for row in cells(different, MOST_ROWS):
                reason = "a later load brought a newer version, or deleted the key"
                yield RowTrace(origin_of(row), shown(row, own=False), fate="replaced", reason=reason)

    def _is_published(self, table: str, tracer: RowTracer, path: Path) -> bool:
        last = len(tracer.checkpoints) - 1
        key, stored = tracer.checkpoints[last].key, self.release.table(self.published.spec.address(table))
        if last not in path or not key or not set(key) <= stored.types.keys():
            return True
        row = only(tracer.checkpoints[last].rows, path[last])
        return any(_agree(cells(row)[0], other) for other in cells(among(stored, row, key)))


def _agree(ours: Cells, theirs: Cells) -> bool:
    pairs = (
        (value, theirs[column]) for column, value in ours.items() if column in theirs and column != ORDER
    )
    return all(
        a == b or (isinstance(a, float) and isinstance(b, float) and math.isclose(a, b)) for a, b in pairs
    )


def _having(rows: Relation, wanted: Wanted) -> Relation:
    """By value, so `007` finds the number 7 and `1.5` does not find 2."""
    tests = []
    for spelling, value in wanted.items():
        if (found := find(spelling, rows.types)) is None:
            return rows.where(FALSE)
        column = Column(found, rows.types[found])
        given, own = comparable(Column(_WANTED, "VARCHAR"), column) or (
            name(_WANTED),
            cast(column.sql, "VARCHAR"),
        )
        template = "{own} = (SELECT {given} FROM (SELECT {value} AS _wanted))"
        tests.append(sql(template, own=own, given=given, value=value))
    return rows.where(all_of(tests))


def _key_by_checkpoint(wanted: Wanted, checkpoints: Sequence[Checkpoint]) -> dict[int, Wanted]:
    """The values under the key's names at each checkpoint, back to the step that made the key."""
    spellings, values = {}, list(wanted.values())
    for place, checkpoint in reversed(list(enumerate(checkpoints))):
        spellings[place] = dict(zip(checkpoint.key, values, strict=True))
        if (
            place
            and checkpoint.key != checkpoints[place - 1].key
            and (checkpoint.step and checkpoint.step.reshapes)
        ):
            break
    return spellings


def _wanted(key: Any, table: str, checkpoints: Sequence[Checkpoint]) -> tuple[Wanted, bool]:
    """The values by column, and whether those are the table's key."""
    known, columns = (
        {column for checkpoint in checkpoints for column in checkpoint.rows.types} | OWN,
        checkpoints[-1].key,
    )
    parts = list(key) if isinstance(key, list | tuple) else [key]
    if len(parts) == 1 and isinstance(parts[0], str):
        listed = next(csv.reader([parts[0].replace("\n", " ")]), [])
        parts = listed if len(columns) > 1 or _by_name(listed, known) else parts
    if named := key if isinstance(key, Mapping) else _by_name(parts, known):
        for column in named:
            if not find(column, known):
                raise UsageError(f"table {table} has no column {column!r}.")
        return {find(column, known) or column: _text(value) for column, value in named.items()}, False
    if not columns:
        raise UsageError(
            f"table {table} has no `key`. Name the row as column=value, or by its line as _row=17."
        )
    if len(parts) != len(columns):
        raise UsageError(
            f"the key of {table} is {listing(columns)}. Give one value for each, or column=value."
        )
    return dict(zip(columns, map(_text, parts), strict=True)), True


def _by_name(parts: Sequence[Any], known: set[str]) -> Wanted:
    """Nothing, unless each part is `column=value`."""
    pairs = [str(part).partition("=") for part in parts]
    is_named = all(equals and find(column.strip(), known) for column, equals, _ in pairs)
    return {column.strip(): value for column, _, value in pairs} if is_named else {}


def _text(value: Any) -> str:
    return str(plain(value))
