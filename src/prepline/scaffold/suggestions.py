"""Steps that a table's profile suggests. Each changes or removes something, so a person switches it on."""

from collections.abc import Iterator, Sequence
from typing import Any

from prepline.columns import Kind
from prepline.errors import counted, listing
from prepline.profiling import ColumnProfile
from prepline.profiling.findings import Redundancy, frequencies, misspelt, share, why_redundant
from prepline.profiling.keys import is_named_as_id
from prepline.scaffold.tables import NewTable
from prepline.scaffold.yaml_text import Item
from prepline.sql import sql

_MOST_OF_A_KIND = 8
_MOST_VARIANTS = 8
_MOST_REPAIRS = 3
_MOST_JOINED = 6
_MOST_MEMBERS = 50


def fixing(table: NewTable) -> Iterator[Item]:
    """Fixed rules, which learn nothing from the rows and so may run before a split."""
    profile, free = table.profile, _free(table)
    if profile.duplicates:
        key = table.meant_as_key(profile.keys_without_duplicates)
        then = f" Then {listing(key)} could be the `key`." if key else ""
        yield Item(
            "integrate", f"{counted(profile.duplicates, 'row')} equal to an earlier one.{then}", "dedupe"
        )
    by_markers: dict[tuple[Any, ...], list[ColumnProfile]] = {}
    for one in free:
        if one.markers and not one.stray_words:
            by_markers.setdefault(tuple(sorted(each.value for each in one.markers)), []).append(one)
    for markers, columns in list(by_markers.items())[:_MOST_OF_A_KIND]:
        why = f"In {columns[0].name}, {frequencies(columns[0].name, columns[0].markers)} may stand for a missing value."
        yield Item("clean", why, {"replace": {"columns": _names(columns), "values": dict.fromkeys(markers)}})
    for one in [one for one in free if one.stray_words][:_MOST_OF_A_KIND]:
        why = f"{one.name} holds numbers, except for {frequencies(one.name, one.stray_words)}. Those become null."
        yield Item(
            "clean", why, {"derive": {one.name: sql("TRY_CAST({x} AS DOUBLE)", x=one.column.sql).text}}
        )
    varied = [one for one in free if not one.stray_words and any(each.is_variant for each in one.spellings)]
    yield from map(_unifying, varied[:_MOST_OF_A_KIND])


def learning(table: NewTable, columns: Sequence[ColumnProfile]) -> Iterator[Item]:
    """Steps on these columns that learn from the rows, and so must follow any split."""
    columns = [one for one in columns if one.name not in table.constrained and not one.stray_words]
    if typos := [one for one in columns if not all(each.is_variant for each in one.spellings)]:
        why = f"Rare spellings stand beside frequent ones, as in {typos[0].name}: {misspelt(typos[0])}."
        yield Item("clean", why, {"fix_spelling": {"columns": _names(typos)}})
    known = set(_names(columns))
    near = [each for each in table.profile.near_dependencies if {each.determinant, each.dependent} <= known]
    likeliest = {each.dependent: each for each in sorted(near, key=lambda each: -each.violations)}
    for each in sorted(likeliest.values(), key=lambda each: each.violations)[:_MOST_REPAIRS]:
        why = f"{each.determinant} determines {each.dependent} in all but {counted(each.violations, 'row')}."
        yield Item(
            "clean", why, {"repair": {"determinant": [each.determinant], "dependent": [each.dependent]}}
        )
    measures = [one for one in columns if one.histogram and not is_named_as_id(one.name)]
    if with_outliers := [one for one in measures if one.outliers and one.outliers.count]:
        why = (
            "These have values far from their quartiles. The `action` may also be flag, blank or quarantine."
        )
        yield Item("clean", why, {"outliers": {"columns": _names(with_outliers), "action": "clip"}})


def filling_and_dropping(table: NewTable) -> Iterator[Item]:
    free, rows = _free(table), table.profile.rows
    fillable = [one for one in free if one.kind is Kind.NUMBER or is_category(one) or one.stray_words]
    nulls = {
        one.name: one.missing + sum(each.count for each in one.stray_words or one.markers)
        for one in fillable
        if not is_named_as_id(one.name)
    }
    if incomplete := [column for column, count in nulls.items() if 0 < count < rows / 2]:
        shares = listing((f"{column} {share(nulls[column], rows)}" for column in incomplete), 4)
        why = f"Missing values, with any suspected above: {shares}. The median or the mode fills them."
        yield Item("clean", why, {"impute": {"columns": incomplete}})
    redundant = droppable(table)
    if 0 < len(redundant) < len(table.columns):
        why = listing((f"{each.column} {why_redundant(each)}" for each in redundant), 4) + "."
        yield Item("reduce", why, {"drop": {"columns": [each.column for each in redundant]}})


def joins(tables: Sequence[NewTable]) -> dict[str, list[Item]]:
    """By table, a join for each column whose values are all keys of another table."""
    found: dict[str, list[Item]] = {table.name: [] for table in tables}
    reaches = {table.name: {table.name} for table in tables}
    for table in tables:
        taken = set(table.columns)
        for other in tables:
            column = None if table.name in reaches[other.name] else _reference(table, other)
            brought = [
                c for c in kept_columns(other) if c not in other.key and f"{other.name}_{c}" not in taken
            ]
            if not (column and brought):
                continue
            taken |= {f"{other.name}_{c}" for c in brought}
            for reached in (reached for reached in reaches.values() if table.name in reached):
                reached |= reaches[other.name]
            step = {"with": other.name, "on": {column: other.key[0]}, "prefix": f"{other.name}_"}
            why = f"Every {column} is a key of {other.name}."
            found[table.name].append(
                Item("integrate", why, {"join": step | {"columns": brought[:_MOST_JOINED]}})
            )
    return found


def cube(table: NewTable) -> dict[str, Any] | None:
    columns = [table.columns[name] for name in kept_columns(table) if not table.columns[name].stray_words]
    dimensions: dict[str, Any] = {}
    if dates := [one.name for one in columns if one.kind is Kind.TIME]:
        dimensions["time"] = {"date": dates[0], "levels": ["month", "quarter", "year"]}
    levels = [
        one.name
        for one in columns
        if is_category(one) and one.name not in ("time", "month", "quarter", "year", "row_count")
    ]
    chain = next((chain for chain in table.profile.hierarchies if set(chain) <= set(levels)), [])
    dimensions |= {chain[-1]: chain} if chain else {}
    dimensions |= {level: [level] for level in [level for level in levels if level not in chain][:2]}
    amounts = [one for one in columns if one.kind is Kind.NUMBER and not is_named_as_id(one.name)]
    means = {f"mean_{one.name}": sql("avg({x})", x=one.column.sql).text for one in amounts[:2]}
    measures = {"row_count": "count(*)"} | {name: text for name, text in means.items() if name not in levels}
    return {"from": table.name, "dimensions": dimensions, "measures": measures} if dimensions else None


def droppable(table: NewTable) -> list[Redundancy]:
    """The redundant columns to drop. A name that matches its id one to one is kept."""
    redundant = (each for each in table.profile.redundant if each.column not in table.constrained)
    return [each for each in redundant if each.reason == "copy" or not is_named_as_id(each.of or "")]


def is_category(one: ColumnProfile) -> bool:
    return one.kind in (Kind.TEXT, Kind.BOOLEAN) and 1 < one.distinct <= min(_MOST_MEMBERS, one.present / 2)


def _unifying(one: ColumnProfile) -> Item:
    variants = {each.value: each.meant for each in one.spellings if each.is_variant}
    why = f"{one.name} spells the same thing in several ways."
    if len(variants) <= _MOST_VARIANTS:
        return Item("clean", why, {"replace": {"columns": [one.name], "values": variants}})
    return Item("clean", why, {"tidy_text": {"columns": [one.name], "case": "lower"}})


def _reference(table: NewTable, other: NewTable) -> str | None:
    if len(other.key) != 1:
        return None
    key = other.columns[other.key[0]]
    thing = other.name.removesuffix("s")
    spellings = [f"{thing}_id", f"{thing}id"] if key.name == "id" else [key.name]
    column = next((table.columns[name] for name in spellings if name in table.columns), None)
    if column is None or column.type != key.type or not column.present:
        return None
    template = "SELECT 1 FROM {rows} WHERE {x} NOT IN (SELECT {key} FROM {other}) LIMIT 1"
    unmatched = table.rows.fetch(template, x=column.column.sql, key=key.column.sql, other=other.rows.sql)
    return None if unmatched else column.name


def _free(table: NewTable) -> list[ColumnProfile]:
    return [one for one in table.profile.columns if one.name not in table.constrained]


def kept_columns(table: NewTable) -> list[str]:
    """The columns that no suggestion drops."""
    redundant = {each.column for each in droppable(table)}
    return [column for column in table.columns if column not in redundant]


def _names(columns: Sequence[ColumnProfile]) -> list[str]:
    return [one.name for one in columns]
