"""The leak guards that need a step's SQL or its rows, and so run right after the step."""

from collections.abc import Collection, Sequence

from prepline import user_sql
from prepline.engines import Relation
from prepline.errors import DataError, UsageError
from prepline.names import FOLD, OWN, SPLIT, TRAINS, find
from prepline.privacy import EVERY_COLUMN, add_sensitive, is_known_sensitive, sensitive_columns
from prepline.spec.leaks import TimeOrder
from prepline.spec.sql_lineage import trace
from prepline.sql import count_where, name
from prepline.steps.base import Change, Outcome, Step
from prepline.steps.effects import Drops, Effect, Filters, Renames, Writes
from prepline.steps.scope import Scope


def effects_of_change(step: Step, change: Change) -> Sequence[Effect] | None:
    """Traced from its SQL, for a project's own step that does not declare them. None for any other step."""
    if step.declares_lineage():
        return None
    stays = change.remove and f"({change.remove.text}) IS NOT TRUE"
    effects: list[Effect] = [Filters(stays)] if stays and _parses(stays) else []
    effects += [
        Writes(column, sql=value.text) if _parses(value.text) else Writes(column, ["*"])
        for column, value in change.columns.items()
        if value != name(column)
    ]
    return [*effects, Drops([c for c in change.drop if c not in change.columns]), Renames(change.renames)]


def effects_of_outcome(step: Step, outcome: Outcome, scope: Scope) -> Sequence[Effect] | None:
    """For a table step that does not declare them. One that cannot tell counts as reading every column."""
    if step.declares_lineage():
        return None
    if outcome.lineage is not None:
        return outcome.lineage
    if sensitive_columns() and (step.inputs() or any(map(is_known_sensitive, scope.types))):
        # It may have put a sensitive value in any column.
        add_sensitive([EVERY_COLUMN])
    new = [column for column in outcome.rows.types if column not in scope.types and column not in OWN]
    if new and not step.row_wise and scope.target in scope.types and scope.types.keys() & {SPLIT, FOLD}:
        scope.warn(
            "it does not declare what it reads, so its new columns may carry test rows' labels. "
            "Give it a `column_lineage` method."
        )
    return [Writes(column, ["*"]) for column in new]


def made_from_target(
    effects: Sequence[Effect], change: Change, origins: Sequence[str], present: Collection[str]
) -> list[str]:
    """The columns that the change makes from `origins`, which are the target and what was made from it."""
    made = [column for column, source in change.beside.items() if source in origins and column not in present]
    for effect in effects:
        if isinstance(effect, Writes) and effect.sql and (column := find(effect.column, change.columns)):
            uses = [use.column for use in trace(effect.sql).uses]
            read = {find(use, [*present, *made]) for use in uses if use} | set(
                present if None in uses else ()
            )
            # A feature that is only corrected with the target's help stays a feature.
            if read & {*origins, *made} and column not in read:
                made.append(column)
    # The executor follows the renaming of the target itself.
    made += [change.renames[column] for column in origins[1:] if column in change.renames]
    return [column for column in dict.fromkeys(made) if column not in origins]


def warn_of_mixed_sets(step: Step, effects: Sequence[Effect], scope: Scope) -> None:
    """Windows in the pipeline file are checked before the run. Those of a plugin step are known only now."""
    if step.row_wise or step.learns or scope.new_data or not scope.types.keys() & {SPLIT, FOLD}:
        return
    texts = [effect.sql for effect in effects if isinstance(effect, Writes | Filters) and effect.sql]
    if not any(use.column in (SPLIT, FOLD, TRAINS) for text in texts for use in trace(text).uses):
        scope.warn(
            "it looks across training and test rows, so values may leak between them. "
            "Partition it by `_split`, or let it learn."
        )


def require_time_order(violated: str, message: str, rows: Relation) -> None:
    flags = rows.project({"violated": user_sql.expression(violated, rows.types)})
    if flags.aggregate([count_where(name("violated"))])[0]:
        raise DataError(message)


def require_time_orders(orders: Sequence[TimeOrder], result: Relation) -> None:
    """For the windows of a query, which only its result can be asked about."""
    for violated, message in orders:
        # A column of a joined table is known as `alias.name`.
        named = {column: column.rpartition(".")[2] for column in user_sql.columns_in(violated)}
        if absent := [column for column in named.values() if not find(column, result.types)]:
            raise DataError(
                f"its query has a window over earlier labels, which cannot be checked without {absent[0]!r}. "
                "Select that column too, under its own name."
            )
        require_time_order(
            violated, message, result.project({c: result.column(n).sql for c, n in named.items()})
        )


def _parses(text: str) -> bool:
    try:
        user_sql.parse(text)
    except UsageError:
        return False
    return True
