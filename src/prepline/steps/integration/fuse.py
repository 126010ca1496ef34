"""Data fusion: one golden record for each entity."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from prepline.columns import Column
from prepline.engines import Relation
from prepline.errors import DataError, counted, listing, suggest
from prepline.model import SomeNames
from prepline.names import ENTITY, FOLD, ORDER, SOURCE, SPLIT
from prepline.privacy import examples, is_sensitive
from prepline.sql import Sql, aliased, all_of, any_of, case, count_where, joined, name, names, same, sql
from prepline.steps import effects
from prepline.steps.base import Learned, Outcome, TableStep
from prepline.steps.scope import Scope

Rule = Literal["most_common", "latest", "longest", "priority"]
MEMBERS = "members"

_BEST_FIRST = {
    "most_common": "votes DESC",
    "priority": "priority",
    "latest": "age",
    "longest": "length(CAST(value AS VARCHAR)) DESC",
}
_COLUMNS_PER_JOIN = 16
_COLUMNS_WITH_EXAMPLES = 20


class Fuse(TableStep):
    """Merge the rows of each entity into one, and publish `<table>_members` to trace them.

    A null never wins over a value. Where a rule leaves a tie, the more common value wins, then `priority`,
    then `order_by`, then the least value.

    ```yaml
    step: {fuse: {by: [email], rules: {name: longest}}}
    rows: {email: [a, a, a, b], name: [J. Roe, Jane Roe, null, Tom], city: [Bonn, Köln, Köln, null]}
    gives: {email: [a, b], name: [Jane Roe, Tom], city: [Köln, null]}
    ```
    """

    by: SomeNames | None = None
    """What identifies an entity. Default: `_entity`, which `match` adds."""
    rules: dict[str, Rule] | Rule = "most_common"
    """By column or glob, how its value is chosen; others take `most_common`. Or one rule for all columns."""
    order_by: SomeNames | None = None
    """The columns that say which row is the latest."""
    priority: SomeNames | None = None
    """Sources, the most trusted first."""

    @model_validator(mode="after")
    def _rules_have_their_fields(self) -> Self:
        used = [self.rules] if isinstance(self.rules, str) else list(self.rules.values())
        if "latest" in used and not self.order_by:
            raise ValueError("the rule `latest` needs `order_by`")
        if "priority" in used and not self.priority:
            raise ValueError("the rule `priority` needs `priority: [sources]`")
        return self

    reshapes: ClassVar[bool] = True

    def column_lineage(self) -> list[effects.Effect]:
        return []

    def publishes(self) -> list[str]:
        return [MEMBERS]

    def merges_by(self, rows: Relation, scope: Scope) -> list[Sql]:
        return [column.value for column in scope.pick(self.by or [ENTITY])]

    def run(self, rows: Relation, scope: Scope, learned: Learned) -> Outcome:
        if not (by := scope.pick(self.by or [column for column in [ENTITY] if column in rows.types])):
            raise DataError(
                "there is no column to fuse by. Put `match` before this step, or name one in `by`."
            )
        rows = rows.store() if rows.costly else rows
        identity = [column.name for column in by]
        rules = self._rules(rows, identity, scope)
        shared = self._shared(rows, by, scope)
        agreed = _agreed(shared, list(rules))
        counts = agreed.aggregate([count_where(name(f"differs_{place}")) for place in range(len(rules))])
        conflicts = {column: count for column, count in zip(rules, counts, strict=True) if count}
        disputed = rules if scope.any_rows else conflicts
        winners = {column: _winners(shared, column, rules[column]) for column in disputed}
        golden = _golden(rows, shared, agreed, list(rules), winners).store()

        [blank] = golden.aggregate([count_where(all_of(column.is_missing for column in by))])
        if blank:
            scope.warn(f"{counted(blank, 'row')} without {listing(identity)} could not be fused, and stay.")
        report = {c.name: {"rule": rules[c], "entities": count} for c, count in conflicts.items()}
        for column in sorted(conflicts, key=lambda column: -conflicts[column])[:_COLUMNS_WITH_EXAMPLES]:
            report[column.name]["examples"] = _examples(shared, winners[column], column, identity)
        return Outcome(
            golden,
            merged=shared.count() - agreed.count(),
            key=None if _identifies(golden, scope.key) else identity,
            unique=identity if blank < 2 else (),
            details={"entities": golden.count(), "fused": agreed.count(), "conflicts": report},
            beside={MEMBERS: _members(rows, identity, scope.key)},
        )

    def _rules(self, rows: Relation, by: Sequence[str], scope: Scope) -> dict[Column, Rule]:
        """Key columns get no rule unless named, so that the key and `_source` come from one real row."""
        default, named = (self.rules, {}) if isinstance(self.rules, str) else ("most_common", self.rules)
        rules: dict[Column, Rule] = {rows.column(c): default for c in rows.data_columns if c not in scope.key}
        # A name outranks a glob.
        for selector in sorted(named, key=lambda selector: selector in rows.types):
            rules |= dict.fromkeys(scope.pick([selector]), named[selector])
        return {column: rule for column, rule in rules.items() if column.name not in by}

    def _shared(self, rows: Relation, by: Sequence[Column], scope: Scope) -> Relation:
        """The rows of entities that have several. `_lead` is the `_order` of the one that becomes golden."""
        newest = [sql("{x} DESC NULLS LAST", x=column.value) for column in scope.pick(self.order_by or ())]
        keys = {f"_entity_{place}": column.value for place, column in enumerate(by)}
        keyed = rows.where(any_of(column.is_present for column in by))
        keyed = keyed.with_columns({**keys, "_priority": self._trust(rows, scope)})
        most_trusted = "struct_extract(min(struct_pack(p := _priority, o := _order)), 'o')"
        entities = keyed.query(
            "SELECT {keys}, {lead} AS _lead, {mixed} AS mixed FROM {rows} GROUP BY {keys} HAVING count(*) > 1",
            keys=names(keys),
            lead=Sql(most_trusted if self.priority else "min(_order)"),
            mixed=any_of(sql("min({x}) <> max({x})", x=name(x)) for x in (SPLIT, FOLD) if x in rows.types),
        ).store()
        if entities.aggregate([count_where(name("mixed"))])[0]:
            raise DataError("it would mix training and test rows. Move it to `integrate`, before the split.")
        members = keyed.query(
            "SELECT {columns}, r._priority, e._lead FROM {rows} AS r JOIN {entities} AS e ON {same}",
            columns=[name("r", column) for column in rows.types],
            entities=entities.sql,
            same=same("r", "e", keys),
        )
        age = sql("rank() OVER (PARTITION BY _lead ORDER BY {x})", x=newest) if newest else sql("1")
        return members.query("SELECT *, {age} AS _age FROM {rows}", age=age).store()

    def _trust(self, rows: Relation, scope: Scope) -> Sql:
        """The place of a row's source in `priority`."""
        if not self.priority:
            return sql("0")
        source = scope.column(SOURCE).sql
        present = [found for (found,) in rows.fetch("SELECT DISTINCT {x} FROM {rows} ORDER BY 1", x=source)]
        for listed in self.priority:
            if present and listed not in present:
                scope.warn(
                    f"no row comes from {listed!r}, which is in `priority`. {suggest(listed, present)}"
                )
        places = [(sql("{x} = {one}", x=source, one=one), place) for place, one in enumerate(self.priority)]
        return case(places, len(places))


def _agreed(shared: Relation, columns: Sequence[Column]) -> Relation:
    """For each entity and column, one of its values and whether there are others."""
    values = {f"value_{place}": sql("min({x})", x=column.value) for place, column in enumerate(columns)}
    differs = {
        f"differs_{i}": sql("min({x}) <> max({x})", x=column.value) for i, column in enumerate(columns)
    }
    items = aliased({"_lead": name("_lead"), **values, **differs})
    return shared.query("SELECT {items} FROM {rows} GROUP BY _lead", items=items).store()


def _winners(shared: Relation, column: Column, rule: Rule) -> Relation:
    """The chosen value for each entity whose rows disagree."""
    ranking = dict.fromkeys(_BEST_FIRST[one] for one in (rule, "most_common", "priority", "latest"))
    return shared.query(
        """SELECT _lead, value FROM (
            SELECT _lead, value, count(*) OVER (PARTITION BY _lead) AS rivals,
                row_number() OVER (PARTITION BY _lead ORDER BY {ranking}, value) AS place
            FROM (
                SELECT _lead, {x} AS value, count(*) AS votes, min(_priority) AS priority, min(_age) AS age
                FROM {rows} WHERE {x} IS NOT NULL GROUP BY 1, 2
            )
        ) WHERE place = 1 AND rivals > 1""",
        x=column.value,
        ranking=[Sql(term) for term in ranking],
    ).store()


def _golden(
    rows: Relation,
    shared: Relation,
    agreed: Relation,
    columns: Sequence[Column],
    winners: Mapping[Column, Relation],
) -> Relation:
    chosen = {column: [name("a", f"value_{place}")] for place, column in enumerate(columns)}
    disputed, joins = list(winners), []
    # In two tiers, as planning takes far longer for one join of a thousand tables.
    for start in range(0, len(disputed), _COLUMNS_PER_JOIN):
        batch = {
            f"w{i}": column for i, column in enumerate(disputed[start : start + _COLUMNS_PER_JOIN], start)
        }
        values = agreed.query(
            "SELECT a._lead, {values} FROM {rows} AS a {joins}",
            values=aliased({alias: name(alias, "value") for alias in batch}),
            joins=joined(" ", [_by_lead(winners[column], alias) for alias, column in batch.items()]),
        )
        joins.append(_by_lead(values.store(), f"b{start}"))
        for alias, column in batch.items():
            chosen[column].insert(0, name(f"b{start}", alias))
    fused = {c.name: sql("coalesce({values})", values=[*v, name("r", c.name)]) for c, v in chosen.items()}
    return rows.query(
        """SELECT {columns} FROM {rows} AS r LEFT JOIN {agreed} AS a ON a._lead = r._order {joins}
        WHERE NOT EXISTS (SELECT 1 FROM {shared} AS s WHERE s._order = r._order AND s._order <> s._lead)""",
        columns=aliased({column: name("r", column) for column in rows.types} | fused),
        agreed=agreed.sql,
        joins=joined(" ", joins),
        shared=shared.sql,
    )


def _by_lead(values: Relation, alias: str) -> Sql:
    return sql(
        "LEFT JOIN {values} AS {alias} ON {alias}._lead = a._lead", values=values.sql, alias=name(alias)
    )


def _examples(shared: Relation, winners: Relation, column: Column, by: Sequence[str]) -> list[dict[str, Any]]:
    found = []
    for lead, value in winners.fetch("SELECT _lead, value FROM {rows} ORDER BY _lead LIMIT 3"):
        members = shared.where(sql("_lead = {lead} AND NOT {null}", lead=lead, null=column.is_missing))
        found.append(
            {
                "entity": examples(by, members.few(by, 1)),
                "values": examples(column.name, members.few([column.name], 5), 5),
                "chosen": examples(column.name, [value]),
            }
        )
    return found


def _identifies(rows: Relation, key: Sequence[str]) -> bool:
    """Sources may use the same ids for different things. Then the entity becomes the table's key."""
    if not key or not set(key) <= rows.types.keys():
        return True
    odd = "SELECT 1 FROM {rows} GROUP BY {key} HAVING count(*) > 1 OR {null} LIMIT 1"
    return not rows.fetch(odd, key=names(key), null=_has_null(key))


def _members(rows: Relation, by: Sequence[str], key: Sequence[str]) -> Relation:
    """The rows that each entity came from. Without a complete key, all columns are kept to identify them."""
    ids = [column for column in key if column in rows.data_columns and column not in by]
    if not ids or rows.aggregate([count_where(_has_null(ids))])[0]:
        ids += [column for column in rows.data_columns if not is_sensitive(column)]
    return rows.select(c for c in dict.fromkeys([SOURCE, *ids, *by, ORDER]) if c in rows.types)


def _has_null(columns: Sequence[str]) -> Sql:
    return any_of(sql("{x} IS NULL", x=x) for x in names(columns))
