"""Where a table's rows are matched with those of another table or source: in joins and in `references`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from prepline import user_sql
from prepline.columns import Kind
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.execution import Execution
from prepline.execution.batch import Difference
from prepline.execution.stages import STAGES
from prepline.names import ORDER, VALID_FROM, VALID_TO, distinct_names
from prepline.spec.table import Table
from prepline.sql import all_of, cast, literal, name, names, sql
from prepline.steps.base import RowStep
from prepline.steps.effects import sql_of
from prepline.steps.integration.dedupe import Dedupe
from prepline.steps.integration.join import Join, comparable
from prepline.steps.scope import Scope


@dataclass(frozen=True, eq=False)
class Lookup:
    other: str
    """The table or source in which rows are looked up."""
    here: Sequence[str]
    there: Sequence[str]
    stage: str
    position: int
    """How many of the stage's steps come before it."""
    join: Join | None = None

    def columns_used(self, other: Relation) -> list[str]:
        """The columns of the other table that decide what becomes of a row."""
        scope, join = Scope(other.types), self.join
        used = [scope.column(column) for column in self.there]
        if join:
            times = [VALID_FROM, VALID_TO] if isinstance(join.as_of, str) else (join.as_of or {}).values()
            used += [scope.column(column) for column in times]
            used += scope.pick(join.columns) if join.columns else scope.features()
        wanted = {column.name for column in used}
        return [column for column in other.types if column in wanted]

    def changed_keys(self, difference: Difference) -> Relation:
        """The other table's keys whose rows differ in the columns that are used. A key may be repeated."""
        added, removed = difference.added, difference.removed
        keys = [added.column(column) for column in self.there]
        present = all_of(column.is_present for column in keys)
        key_names = list(dict.fromkeys(column.name for column in keys))
        if removed is None:
            return added.where(present).select(key_names).store()
        # An engine cannot group by every type, and takes an interval of a month for one of 30 days.
        values = {
            column.name: cast(column.sql, "VARCHAR")
            if column.kind is Kind.OTHER and column not in keys
            else column.sql
            for column in map(added.column, self.columns_used(added))
        }
        [sign] = distinct_names(["_sign"], values)
        signed = stack(
            [
                rows.where(present).project(values | {sign: literal(n)})
                for rows, n in ((added, 1), (removed, -1))
            ]
        )
        template = "SELECT {keys} FROM {rows} GROUP BY {values} HAVING sum({sign}) <> 0"
        return signed.query(template, keys=names(key_names), values=names(values), sign=name(sign)).store()

    def matching(self, rows: Relation, keys: Relation) -> Relation | None:
        """The `_order` of the rows that meet one of the other table's keys. None if the types do not compare."""
        pairs = []
        for here, there in zip(self.here, self.there, strict=True):
            if (pair := comparable(rows.column(here), keys.column(there))) is None:
                return None
            pairs.append(pair)
        compared = dict(zip(distinct_names(["_key"] * len(pairs), rows.types), pairs, strict=True))
        return rows.query(
            "SELECT {order} FROM {rows} AS l SEMI JOIN {keys} AS r ON {matches}",
            order=name("l", ORDER),
            keys=keys.project({key: theirs for key, (_, theirs) in compared.items()}).sql,
            matches=all_of(sql("{x} = {key}", x=x, key=name("r", key)) for key, (x, _) in compared.items()),
        )


def lookups_of(table: Table) -> Iterator[Lookup]:
    """In the order in which rows meet them."""
    for stage in STAGES:
        steps = table.steps_of(stage)
        for position, step in enumerate(steps):
            if type(step) is Join:
                pairs = step.on or {column: column for column in step.using or ()}
                yield Lookup(step.with_, list(pairs), list(pairs.values()), stage, position, step)
        for check in table.checks_of(stage):
            if reference := check.references:
                yield Lookup(reference.table, reference.column, reference.columns_there, stage, len(steps))


def read_without_keys(table: Table) -> set[str]:
    """The inputs, in lower case, in which any change may alter any row: those of subqueries and of plugins."""
    texts = (text for step in table.steps() for text in sql_of(step.column_lineage()))
    queried = (read.name for text in texts for read in user_sql.inputs_of(user_sql.parse(text)))
    named = (other for step in table.steps() if type(step) is not Join for other in step.inputs())
    return {other.lower() for other in (*queried, *named)}


def keys_as_read(table: Table, execution: Execution, as_read: Collection[str]) -> list[str]:
    """The key columns of the lookups that no step changes, so that they can be searched in the staged rows."""
    # Other table steps do not say what they write.
    if not all(isinstance(step, RowStep) or type(step) in (Join, Dedupe) for step in table.steps()):
        return []
    keys = {column for lookup in lookups_of(table) for column in lookup.here}
    return sorted(keys.intersection(as_read) - execution.written)
