"""What a table's run takes from the last release's memory, and leaves for the next."""

from collections.abc import Mapping, Sequence
from typing import Any

from prepline.engines import Relation
from prepline.execution import LearnedStep
from prepline.execution.batch import Difference
from prepline.execution.learned import dump_steps, with_steps
from prepline.execution.stages import Stages
from prepline.model import variables_of
from prepline.names import find
from prepline.plain import fingerprint
from prepline.privacy import sensitive_columns
from prepline.report import LEDGER, TableReport
from prepline.salting import digests_of
from prepline.sources import AllOptions
from prepline.state import fingerprints
from prepline.state.context import BuiltTable
from prepline.state.inputs import Inputs
from prepline.state.migration import migrated_state, redact_snapshot
from prepline.state.tables import TableState


class Recall:
    def __init__(self, name: str, inputs: Inputs) -> None:
        self.name, self.inputs, self.context = name, inputs, inputs.context
        self.table, self.owner = inputs.spec.tables[name], f"table:{name}"
        stored = self.context.draft.earlier_document(self.owner, "memory") or {}
        self.earlier = migrated_state(stored, inputs.spec)
        self.memory = TableState(version=self.context.report.run_id)

    def same_setting(self) -> bool:
        """Whether all but the rows of `from` is as it was for the last release."""
        spec, memory = self.context.spec, self.memory
        memory.definition = fingerprints.definition(spec, self.name)
        joined = [self.inputs.version(name, self.name) for name in self.table.joined()]
        memory.circumstances = fingerprints.setting(spec, self.name, joined, self.context.draft.storage)
        return self.context.may_reuse(self.earlier.circumstances, memory.circumstances)

    def same_origins(self) -> bool:
        self.memory.origins = fingerprint([self.inputs.version(name, self.name) for name in self.table.from_])
        return self.memory.origins == self.earlier.origins

    def kept_learning(self) -> list[LearnedStep] | None:
        same = self.earlier.definition == self.memory.definition and self.earlier.learned_from
        if self.table.load == "replace" or self.context.refit or not same:
            return None
        return with_steps(self.context.draft.earlier_document(self.owner, "learned"), self.table.steps())

    def leave_unchanged(self, report: TableReport) -> None:
        earlier, run = self.earlier, self.context.report
        for entry, count in earlier.ledger.items():
            setattr(report, entry, count)
        report.details |= {"unchanged": True, "built_by": earlier.version}
        run.sensitive = sorted({*run.sensitive, *earlier.sensitive})
        self.context.tables[self.name] = BuiltTable(
            earlier.version, earlier.key, earlier.target, earlier.joins, from_target=earlier.from_target
        )
        remembered = earlier.model_copy(update={"load": self.memory.load})
        self.context.draft.put(self.owner, "memory", remembered.model_dump())
        if variables_of(self.context.spec):
            # The same values may have been stored as plain text, or under other variables' names.
            stored = self.context.draft.earlier_document(self.owner, "learned")
            self._put_learned(with_steps(stored, self.table.steps()), stored)
            if stored["format"] == 1:
                redact_snapshot(self.context.draft, self.owner)

    def first_target(self) -> tuple[str | None, list[str]]:
        """The target and what was made of it so far. A table that names none takes its `from` table's.

        Otherwise the label would be one more feature there, and gaps would be filled from it.
        """
        origins = (name for name in self.table.from_ if self.context.spec.is_table(name, self.name))
        parents = [self.context.tables[name] for name in origins]
        target = self.table.target or next((parent.target for parent in parents if parent.target), None)
        sharing = (parent for parent in parents if target and parent.target and find(target, [parent.target]))
        return target, list(dict.fromkeys(column for parent in sharing for column in parent.from_target))

    def remember(self, stages: Stages, as_read: Relation, difference: Difference | None) -> None:
        """`difference` is among the published rows."""
        memory, plan, report, draft = self.memory, stages.plan, stages.report, self.context.draft
        memory.ledger = {entry: getattr(report, entry) for entry in LEDGER}
        memory.key, memory.target, memory.sensitive = list(plan.key), plan.target, sorted(sensitive_columns())
        memory.from_target = plan.from_target
        target, from_target = self.first_target()
        memory.joins = [step for stage in report.stages for step in stage.steps if step.step == "join"]
        memory.learned_from = report.kept if stages.earlier is None else self.earlier.learned_from
        draft.put(self.owner, "memory", memory.model_dump())
        about = {
            "table": self.name,
            "from": self.table.from_,
            "key": self.table.key,
            "target": target,
            "from_target": from_target,
            "columns": {column: as_read.types[column] for column in as_read.data_columns},
        }
        self._put_learned(plan.learned, about)
        self.context.tables[self.name] = BuiltTable(
            memory.version,
            plan.key,
            plan.target,
            memory.joins,
            difference,
            self.earlier.version,
            plan.from_target,
        )

    def _put_learned(self, learned: Sequence[LearnedStep], about: Mapping[str, Any]) -> None:
        spec, steps = self.context.spec, dump_steps(learned)
        # `apply` reads new rows with these options, and joins them as the release did.
        texts = [
            text
            for name in (*self.table.from_, *self.table.joined())
            if not spec.is_table(name, self.name)
            for text in variables_of(spec.sources[name], *_options_for_apply(name in self.table.joined()))
        ]
        rest = {key: value for key, value in about.items() if key not in (*steps, "variables")}
        digests = {"variables": digests_of(texts)} if texts else {}
        self.context.draft.put(self.owner, "learned", steps | rest | digests)


def _options_for_apply(joined: bool) -> set[str]:
    options = AllOptions.model_fields.keys() - fingerprints.NOT_SHAPING_ROWS - {"cursor"}
    return options if joined else options - {"table", "query"}
