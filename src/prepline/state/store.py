"""Reads a table's state and learned values from the last release, and writes them for the next run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from prepline.engines import Relation
from prepline.execution import LearnedStep
from prepline.execution.batch import Difference
from prepline.execution.learned import dump_steps, with_steps
from prepline.model import variables_of
from prepline.names import find
from prepline.outputs.snapshots import query_as_written
from prepline.sources import Source
from prepline.state import fingerprints
from prepline.state.context import BuiltTable
from prepline.state.inputs import Inputs
from prepline.state.secrets import redact_snapshot
from prepline.state.tables import TableState, migrated_state
from prepline.variables import digests_of


class StateStore:
    def __init__(self, name: str, inputs: Inputs) -> None:
        self.name, self.inputs, self.context = name, inputs, inputs.context
        self.table, self.owner = inputs.spec.tables[name], f"table:{name}"
        stored = self.context.draft.documents.earlier(self.owner, "memory") or {}
        self.earlier = migrated_state(stored, inputs.spec)

    def declared(self) -> TableState:
        """The part of the next state that is known before the rows of `from` are read."""
        spec = self.context.spec
        definition = fingerprints.definition(spec, self.name)
        joined = {name: self.inputs.version(name, self.name) for name in spec.dag.tables[self.name].joined()}
        return TableState(
            version=self.context.report.run_id,
            definition=definition,
            circumstances=self._circumstances(joined),
            joined=joined,
        )

    def _circumstances(self, joined: Mapping[str, str]) -> str:
        context, versions = self.context, list(joined.values())
        sensitive = context.lineage.declared_sensitive
        return fingerprints.of_table(context.spec, self.name, versions, sensitive)

    def may_reuse(self, state: TableState) -> bool:
        """Whether nothing has changed since the last release, except perhaps the rows of `from`."""
        return self.context.may_reuse(self.earlier.circumstances, state.circumstances)

    def may_patch(self, state: TableState) -> bool:
        """Whether rows can be patched in, and only the rows of `from` and of joined inputs have changed."""
        earlier = self.earlier
        if not (earlier.row_by_row and earlier.learned_from):
            return False
        if self.may_reuse(state):
            return True
        if earlier.joined.keys() != state.joined.keys():
            return False
        as_before = self._circumstances({name: earlier.joined[name] for name in state.joined})
        return self.context.may_reuse(earlier.circumstances, as_before)

    def reusable_learned(self, state: TableState) -> list[LearnedStep] | None:
        same = self.earlier.definition == state.definition and self.earlier.learned_from
        if self.table.load == "replace" or self.context.refit or not same:
            return None
        return self.earlier_learned()

    def earlier_learned(self) -> list[LearnedStep]:
        return with_steps(self.context.draft.documents.earlier(self.owner, "learned"), self.table.steps())

    def initial_target(self, as_read: Relation) -> tuple[str | None, list[str]]:
        """The target and the columns derived from it, before the first step.

        A table without a target inherits that of the table in its `from`. Otherwise the label would be
        one more feature, and missing values would be filled from it.
        """
        spec, node = self.context.spec, self.context.spec.dag.tables[self.name]
        parents = [
            self.context.tables[name]
            for name in (*self.table.from_, *node.queried())
            if name in spec.tables and name != self.name
        ]
        inherited = (parent.target for parent in parents if parent.target)
        # A query may leave the target out.
        kept = (target for target in inherited if self.table.sql is None or find(target, as_read.types))
        target = self.table.target or next(kept, None)
        sharing = (parent for parent in parents if target and parent.target and find(target, [parent.target]))
        made = [column for parent in sharing for column in parent.from_target]
        # A table that does not know the target may still have computed columns from it.
        made += self.context.lineage.leaks.from_target.get(self.name, ())
        return target, list(dict.fromkeys(made))

    def save(
        self,
        state: TableState,
        learned: Sequence[LearnedStep],
        as_read: Relation,
        difference: Difference | None,
        history_difference: Difference | None,
    ) -> None:
        """The differences hold the rows that a patch added and removed."""
        self._put_state(state)
        built = replace(
            _as_built(state),
            earlier_version=self.earlier.version,
            difference=difference,
            history_difference=history_difference,
        )
        self.context.add_table(self.name, built)
        target, from_target = self.initial_target(as_read)
        about = {
            "table": self.name,
            "from": self.table.from_,
            "key": self.table.key,
            "target": target,
            "from_target": from_target,
            "columns": {column: as_read.types[column] for column in as_read.data_columns},
        }
        self._put_learned(learned, about)

    def save_unchanged(self, state: TableState) -> None:
        """For a table that stays as the last release has it."""
        self.context.lineage.leave_unchanged(self.name, state.sensitive, state.subquery_columns)
        self.context.report.add_sensitive(self.context.lineage.sensitive)
        self._put_state(state)
        self.context.add_table(self.name, _as_built(state))
        if variables_of(self.context.spec):
            # The same values may have been stored as plain text, or under other variables' names.
            stored = self.context.draft.documents.earlier(self.owner, "learned")
            self._put_learned(with_steps(stored, self.table.steps()), stored)
            documents = self.context.draft.documents
            if self.table.sql and (snapshot := documents.earlier(self.owner, "snapshot")):
                documents.put(self.owner, "snapshot", snapshot | {"query": query_as_written(self.table)})
            if stored["format"] == 1:
                redact_snapshot(self.context.draft, self.owner)

    def keep(self) -> None:
        """For a table that is not selected or is held back. Later tables read it as the last release has it."""
        self.context.lineage.leave_unchanged(self.name, self.earlier.sensitive, self.earlier.subquery_columns)
        self.context.report.add_sensitive(self.context.lineage.sensitive)
        self.context.add_table(self.name, _as_built(self.earlier))

    def _put_state(self, state: TableState) -> None:
        state = state.having(parents=self.context.versions_read_by(self.context.spec.dag.tables[self.name]))
        self.context.draft.documents.put(self.owner, "memory", state.model_dump())
        self.context.draft.comment(
            self.owner, self.context.spec.address(self.name), self.table.description, self.table.columns
        )

    def _put_learned(self, learned: Sequence[LearnedStep], about: Mapping[str, Any]) -> None:
        spec, steps = self.context.spec, dump_steps(learned)
        node = spec.dag.tables[self.name]
        # `apply` reads new rows with these options, and joins them as the release did.
        texts = [
            text
            for name in node.inputs()
            if not spec.is_table(name, self.name)
            for text in variables_of(
                spec.sources[name], *_options_for_apply(spec.sources[name], name in node.joined())
            )
        ]
        rest = {key: value for key, value in about.items() if key not in (*steps, "variables")}
        digests = {"variables": digests_of(texts)} if texts else {}
        self.context.draft.documents.put(self.owner, "learned", steps | rest | digests)


def _as_built(state: TableState) -> BuiltTable:
    return BuiltTable(
        state.version,
        state.key,
        state.target,
        state.joins,
        from_target=state.from_target,
        patchable=state.row_by_row,
    )


def _options_for_apply(source: Source, joined: bool) -> set[str]:
    """A joined source is read itself. New data stands in for any other, and takes only its formats and layout."""
    options = set(type(source).model_fields) if joined else {*Source.model_fields, *source.layout_options}
    return options - fingerprints.NOT_SHAPING_ROWS - {"cursor"}
