"""Schema matching among stacked sources."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import DataError, listing
from prepline.model import SomeNames
from prepline.names import SOURCE
from prepline.sql import Sql, any_of, cast, count_where, name, sql
from prepline.steps import effects
from prepline.steps.base import Learned, Outcome, TableStep
from prepline.steps.integration.schemas import Candidate, pair_columns
from prepline.steps.integration.schemas.contents import Contents
from prepline.steps.scope import Scope

_MOST_ROWS = 20_000
_MOST_CELLS = 500_000
_LONGEST_VALUE = 200
_DOUBTS_IN_REPORT = 50


class Align(TableStep):
    """Make one column of those that mean the same in different sources, under the first source's name.

    Names, types and values are the evidence. Doubtful pairs are reported and stay apart. What is learned
    for each source can be pasted as its `rename`.

    ```yaml
    step: {align: {}}
    rows: {_source: [crm, crm, shop], customer_id: [1, 2, null], cust_no: [null, null, 7]}
    gives: {customer_id: [1, 2, 7]}
    ```
    """

    ignore: SomeNames | None = None
    """Columns that stay as they are."""

    learns_before_split = True
    learns: ClassVar[bool] = True
    row_wise: ClassVar[bool] = True

    def run(self, rows: Relation, scope: Scope, learned: Learned) -> Outcome:
        if learned is None:
            rows = rows.store() if rows.costly else rows
            learned = self._learned(rows, scope)
        renames = {old: new for own in learned["rename"].values() for old, new in own.items()}
        for doubt in learned["doubtful"][:5]:
            first, second = doubt["columns"]
            scope.warn(
                f"{second!r} may mean {first!r}, but stays apart. If it does, `rename` it in its source."
            )
        return Outcome(
            _merged(rows, renames, learned["as_text"]),
            learned=learned,
            key=[renames.get(column, column) for column in scope.key],
            details=learned,
            lineage=[effects.Equates(old, new) for old, new in renames.items()],
        )

    def _learned(self, rows: Relation, scope: Scope) -> dict[str, Any]:
        order, sources = _sources_by_column(rows)
        if len(order) < 2:
            scope.warn("the rows come from fewer than two sources, so there is nothing to align.")
        ignored = {column.name for column in scope.pick(self.ignore or ())}
        lacking = [c for c, own in sources.items() if len(own) < len(order) and c not in ignored]
        merged, doubtful = pair_columns(_contents(rows, lacking, sources, order), sources)
        renames = _renames(merged, list(sources))
        groups = _groups(rows, renames)
        as_text = []
        for new, group in groups.items():
            types = sorted({rows.types[column] for column in group})
            if len(types) > 1 and _common_type(rows, group) == "VARCHAR":
                as_text.append(new)
                scope.warn(f"{listing(group)} are {' and '.join(types)}, so {new!r} becomes text.")
        by_source = {s: {old: new for old, new in renames.items() if s in sources[old]} for s in order}
        return {
            "rename": {source: own for source, own in by_source.items() if own},
            "as_text": as_text,
            "evidence": [candidate.plain() for candidate in merged],
            "doubtful": [candidate.plain() for candidate in doubtful[:_DOUBTS_IN_REPORT]],
        }


def _sources_by_column(rows: Relation) -> tuple[list[str], dict[str, frozenset[str]]]:
    """The sources in order, and the sources that fill each column, with the first source's columns first."""
    if SOURCE not in rows.types or not (columns := rows.data_columns):
        return [], {}
    found = rows.fetch(
        "SELECT _source, {counts} FROM {rows} GROUP BY _source ORDER BY min(_order)",
        counts=[sql("count({x})", x=rows.column(column).value) for column in columns],
    )
    filled = {
        column: [i for i, row in enumerate(found) if row[place]] for place, column in enumerate(columns, 1)
    }
    ordered = sorted((column for column in columns if filled[column]), key=lambda column: filled[column][0])
    return [row[0] for row in found], {c: frozenset(found[i][0] for i in filled[c]) for c in ordered}


def _contents(
    rows: Relation, columns: Sequence[str], sources: Mapping[str, frozenset[str]], order: Sequence[str]
) -> dict[str, Contents]:
    """From the first rows of each source, which overlap more than random samples would."""
    columns = [column for column in columns if rows.column(column).kind is not Kind.OTHER]
    counts: dict[str, Counter[str]] = {column: Counter() for column in columns}
    most = min(_MOST_ROWS, max(200, _MOST_CELLS // max(1, sum(len(sources[c]) for c in columns))))
    texts = {
        c: sql("left({x}, {n})", x=cast(rows.column(c).value, "VARCHAR"), n=_LONGEST_VALUE) for c in columns
    }
    first = "SELECT {texts} FROM {rows} ORDER BY _order LIMIT {most}"
    for source in order:
        if own := [column for column in columns if source in sources[column]]:
            part = rows.where(sql("_source = {source}", source=source))
            values = zip(*part.fetch(first, texts=[texts[column] for column in own], most=most), strict=True)
            for column, found in zip(own, values, strict=True):
                counts[column].update(value for value in found if value is not None)
    for column in [column for column in columns if not counts[column]]:
        late = rows.where(sql("{x} IS NOT NULL", x=texts[column]))
        counts[column].update(value for (value,) in late.fetch(first, texts=texts[column], most=most))
    return {column: Contents.of(rows.column(column).kind, counts[column].items()) for column in columns}


def _renames(merged: Sequence[Candidate], columns: Sequence[str]) -> dict[str, str]:
    """Each column takes the earliest name among those that it was merged with."""
    groups = {column: {column} for column in columns}
    for candidate in merged:
        together = groups[candidate.columns[0]] | groups[candidate.columns[1]]
        groups |= dict.fromkeys(together, together)
    places = {column: place for place, column in enumerate(columns)}
    earliest = {column: min(groups[column], key=places.__getitem__) for column in columns}
    return {old: new for old, new in earliest.items() if old != new}


def _groups(rows: Relation, renames: Mapping[str, str]) -> dict[str, list[str]]:
    """For each new name, the columns at hand that go into it. New data may have any of them."""
    groups: dict[str, list[str]] = {}
    for old, new in {**{new: new for new in renames.values()}, **renames}.items():
        if old in rows.types:
            groups.setdefault(new, []).append(old)
    return groups


def _common_type(rows: Relation, group: Sequence[str]) -> str:
    if len(types := {rows.types[column] for column in group}) == 1:
        return types.pop()
    return stack([rows.project({"value": name(column)}) for column in group]).types["value"]


def _merged(rows: Relation, renames: Mapping[str, str], as_text: Sequence[str]) -> Relation:
    groups = _groups(rows, renames)
    values: dict[str, Sql] = {}
    clashes = []
    for new, group in groups.items():
        common = "VARCHAR" if new in as_text else _common_type(rows, group)
        parts = [cast(rows.column(column).value, common) for column in group]
        values[new] = sql("coalesce({parts})", parts=parts)
        clashes.append(count_where(any_of(sql("{a} <> {b}", a=values[new], b=part) for part in parts[1:])))
    for group, count in zip(groups.values(), rows.aggregate(clashes), strict=True):
        if count:
            raise DataError(
                f"{listing(group)} were learned to be one column, but some rows now have another value in "
                "each. Learn again with --refit, or list one under `ignore`."
            )
    layout = dict.fromkeys(renames.get(column, column) for column in rows.types)
    return rows.project({column: values.get(column, name(column)) for column in layout})
