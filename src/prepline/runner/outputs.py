"""Cubes, samples and summaries, from the finished tables."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from prepline.engines import Relation
from prepline.execution.checks import enforce
from prepline.plain import plain
from prepline.report import CheckReport, OutputReport
from prepline.state.catalog import JoinedSources, catalog_of_run
from prepline.state.context import BuiltTable
from prepline.state.fingerprints import of_output
from prepline.state.inputs import Inputs
from prepline.steps.scope import Scope
from prepline.warehouse.release import Address

OutputKind = Literal["cube", "sample", "summary"]


@dataclass(frozen=True)
class OutputResult:
    addresses: Sequence[Address] = ()
    rows: int = 0
    details: dict[str, Any] = field(default_factory=dict)
    checks: Sequence[CheckReport] = ()


class OutputBuild:
    def __init__(self, kind: OutputKind, name: str, inputs: Inputs) -> None:
        self.kind, self.name, self.context, self.inputs = kind, name, inputs.context, inputs
        self.owner, self.declared = f"{kind}:{name}", inputs.spec.outputs(kind)[name]
        self.table = self.context.tables.get(self.declared.from_) or BuiltTable("", (), None)
        self.earlier = self.context.draft.documents.earlier(self.owner, "memory") or {}

    def perform(self) -> None:
        started, context = time.perf_counter(), self.context
        # A run that fails here still shows which output it had reached.
        self._report(OutputResult())
        signature = of_output(context.spec, self.kind, self.name, self.inputs.version)
        if context.may_reuse(self.earlier.get("signature"), signature):
            details = {**self.earlier["details"], "unchanged": True}
            self._report(OutputResult(rows=self.earlier["rows"], details=details))
            context.draft.documents.put(self.owner, "memory", self.earlier | self._parents())
            return
        catalog = catalog_of_run(JoinedSources(self.inputs))
        rows = catalog.rows_of(self.declared.from_).published()
        warn = context.warner(f"{self.kind} {self.name}")
        scope = Scope(
            rows.types, self.table.key, self.table.target, context.spec.seed, warn=warn, outside=catalog
        )
        result = self._cube(rows, scope) if self.kind == "cube" else self._table(rows, scope)
        self._report(result, time.perf_counter() - started)
        enforce(result.checks, "its gate", warn)
        context.draft.objects.drop(
            address
            for address in context.draft.objects.owned_by(self.owner)
            if address not in result.addresses
        )
        state = {"signature": signature, "version": self.table.version, "rows": result.rows} | self._parents()
        context.draft.documents.put(
            self.owner,
            "memory",
            {**state, "details": result.details, "sensitive": sorted(context.lineage.sensitive)},
        )

    def _parents(self) -> dict[str, Any]:
        return {"parents": self.context.versions_read_by(self.context.spec.dag.outputs[self.kind, self.name])}

    def _report(self, result: OutputResult, seconds: float = 0) -> None:
        report = OutputReport(
            kind=self.kind,
            name=self.name,
            table=self.declared.from_,
            rows=result.rows,
            seconds=seconds,
            checks=list(result.checks),
            details=result.details,
        )
        self.context.report.record_output(report)

    def _cube(self, rows: Relation, scope: Scope) -> OutputResult:
        from prepline.outputs.cubes.build import build_cube, update_cube

        draft, table, arguments = self.context.draft, self.table, (self.name, self.declared)
        volatile = self.context.spec.dag.outputs[self.kind, self.name].is_volatile
        follows = self.earlier.get("version") == table.earlier_version and not volatile
        if table.difference and follows and draft.previous:
            built = update_cube(
                *arguments,
                draft.documents.earlier(self.owner, "definition"),
                lambda stored: (
                    draft.earlier(Address(self.name, stored)) or draft.table(Address(self.name, stored))
                ),
                table.difference.added.published(),
                table.difference.removed and table.difference.removed.published(),
                rows,
                scope,
                table.steps,
            )
        else:
            built = build_cube(*arguments, rows, scope, table.steps)
        draft.documents.put(self.owner, "definition", built.definition)
        return replace(self._write(self.name, built.tables, built.details), checks=built.checks)

    def _table(self, rows: Relation, scope: Scope) -> OutputResult:
        from prepline.outputs.samples import draw_sample
        from prepline.outputs.summaries import summarize

        output = (draw_sample if self.kind == "sample" else summarize)(self.name, self.declared, rows, scope)
        written = self._write("main", output.tables, output.details)
        for view, query in output.views.items():
            self.context.draft.objects.create_view(self.owner, Address("main", view), query)
        return replace(
            written, addresses=[*written.addresses, *(Address("main", view) for view in output.views)]
        )

    def _write(self, schema: str, tables: dict[str, Relation], details: Any) -> OutputResult:
        addresses = {Address(schema, table): rows for table, rows in tables.items()}
        count = 0
        for address, rows in addresses.items():
            written = self.context.draft.write(self.owner, address, rows)
            count += written.count() if rows.size is None else rows.size
        return OutputResult(list(addresses), count, plain(details))
