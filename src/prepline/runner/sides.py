"""A table's split, and the sides that its rows keep from load to load."""

from collections.abc import Sequence

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import at
from prepline.execution import Plan
from prepline.execution.splitting import Splitter, balance
from prepline.names import find, resolve
from prepline.plain import fingerprint
from prepline.salting import salted
from prepline.spec.split import Split
from prepline.state.context import Context, state_address
from prepline.state.tables import TableState
from prepline.steps.scope import Scope


class Sides:
    def __init__(self, context: Context, table: str, split: Split, plan: Plan, earlier: TableState) -> None:
        self.context, self.table, self.plan = context, table, plan
        self.address = state_address(table, "sides")
        self.warn = context.warner(f"table {table}, split")
        self.fingerprint = salted(fingerprint([split.model_dump(exclude_defaults=True), plan.seed, plan.key]))
        # A rule gives its sides anew, and rows without a key are known only where they are kept.
        self.lasting = not split.test_where and bool(plan.key or context.spec.tables[table].load != "replace")
        kept = (
            context.draft.earlier(self.address)
            if self.lasting and earlier.split == self.fingerprint
            else None
        )
        declared = context.spec.tables[table].target
        target = plan.target and (resolve if declared else find)(plan.target, plan.rows.types)
        scope = Scope(plan.rows.types, plan.key, target, plan.seed, warn=self.warn)
        self.splitter = Splitter(split, scope)
        if kept is not None and earlier.trained:
            self.splitter = Splitter(split, scope, kept, earlier.trained, earlier.classes)
        self.grouped = self.splitter.is_grouped(plan.rows)

    def mark(self, memory: TableState) -> None:
        with at("split"):
            self.plan.rows = self.splitter.mark(self.plan.rows)
            self.plan.settle()
        memory.split = self.fingerprint
        memory.classes = bool(self.splitter.classes(self.plan.rows))
        if self.lasting:
            memory.trained = self.splitter.trained_strata(self.plan.rows)
            self._keep(self.splitter.sides(self.plan.rows))

    def balance(self, rows: Relation, classes: Sequence[str]) -> dict[str, object]:
        with at("split"):
            return balance(rows, classes, self.warn)

    def _keep(self, sides: Relation) -> None:
        """Also those of rows that are gone, which may come back."""
        draft, earlier = self.context.draft, self.splitter.earlier
        if earlier is not None and not self.grouped and earlier.types == sides.types:
            draft.patch(self.address, self.splitter.unmatched(sides, draft.table(self.address)))
            return
        absent = [] if earlier is None else [self.splitter.unmatched(earlier, sides)]
        draft.write(f"table:{self.table}", self.address, stack([sides, *absent]))
