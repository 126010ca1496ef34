"""Cubes, samples and summaries, from the finished tables."""

import time
from typing import Any, Literal

from prepline import __version__
from prepline.engines import Relation
from prepline.execution.stages import enforce
from prepline.plain import fingerprint, plain
from prepline.privacy import hiding
from prepline.report import OutputReport
from prepline.salting import salted
from prepline.state.context import BuiltTable, Context
from prepline.state.fingerprints import moment, source_options
from prepline.state.inputs import Inputs, Lent
from prepline.steps.scope import Scope
from prepline.warehouse.release import Address

OutputKind = Literal["cube", "sample", "summary"]


class OutputBuild:
    def __init__(self, kind: OutputKind, name: str, context: Context, inputs: Inputs) -> None:
        self.kind, self.name, self.context, self.inputs = kind, name, context, inputs
        self.owner, self.declared = f"{kind}:{name}", context.spec.outputs(kind)[name]
        self.report = context.report.outputs[self.owner] = OutputReport(
            kind=kind, name=name, table=self.declared.from_
        )
        self.table = context.tables.get(self.declared.from_) or BuiltTable("", (), None)
        self.earlier = context.draft.earlier_document(self.owner, "memory") or {}

    def perform(self) -> None:
        started, context = time.perf_counter(), self.context
        signature = self._signature()
        if context.may_reuse(self.earlier.get("signature"), signature):
            self.report.rows, self.report.details = (
                self.earlier["rows"],
                {**self.earlier["details"], "unchanged": True},
            )
            return
        lent = Lent(self.inputs)
        rows = lent.rows_of(self.declared.from_).published()
        warn = context.warner(f"{self.kind} {self.name}")
        scope = Scope(
            rows.types, self.table.key, self.table.target, context.spec.seed, warn=warn, outside=lent
        )
        with hiding(context.report.sensitive) as hidden:
            written = self._cube(rows, scope) if self.kind == "cube" else self._table(rows, scope)
        self.report.seconds = time.perf_counter() - started
        enforce(self.report.checks, "its gate", warn)
        context.draft.drop(
            address for address in context.draft.owned_by(self.owner) if address not in written
        )
        memory = {"signature": signature, "version": self.table.version, "rows": self.report.rows}
        context.draft.put(
            self.owner, "memory", {**memory, "details": self.report.details, "sensitive": sorted(hidden)}
        )

    def _signature(self) -> str:
        spec = self.context.spec
        names = self.declared.inputs() if self.kind == "cube" else [self.declared.from_]
        versions = [
            (self.inputs.version(n), None if spec.is_table(n) else source_options(spec, n)) for n in names
        ]
        return salted(
            fingerprint([__version__, self.declared.model_dump(), versions, spec.seed, moment(self.declared)])
        )

    def _cube(self, rows: Relation, scope: Scope) -> list[Address]:
        from prepline.outputs.cubes.build import build_cube
        from prepline.outputs.cubes.update import update_cube

        draft, table, arguments = self.context.draft, self.table, (self.name, self.declared)
        follows = self.earlier.get("version") == table.earlier_version and not moment(self.declared)
        if table.difference and follows and draft.previous:
            built = update_cube(
                *arguments,
                draft.earlier_document(self.owner, "definition"),
                lambda stored: (
                    draft.earlier(Address(self.name, stored)) or draft.table(Address(self.name, stored))
                ),
                table.difference.added,
                table.difference.removed,
                rows,
                scope,
                table.steps,
            )
        else:
            built = build_cube(*arguments, rows, scope, table.steps)
        self.report.checks = built.checks
        draft.put(self.owner, "definition", built.definition)
        return self._write(self.name, built.tables, built.details)

    def _table(self, rows: Relation, scope: Scope) -> list[Address]:
        from prepline.outputs.samples import draw_sample
        from prepline.outputs.summaries import summarize

        output = (draw_sample if self.kind == "sample" else summarize)(self.name, self.declared, rows, scope)
        written = self._write("main", output.tables, output.details)
        for view, query in output.views.items():
            self.context.draft.write_view(self.owner, Address("main", view), query)
        return [*written, *(Address("main", view) for view in output.views)]

    def _write(self, schema: str, tables: dict[str, Relation], details: Any) -> list[Address]:
        self.report.details = plain(details)
        for table, rows in tables.items():
            self.report.rows += self.context.draft.write(self.owner, Address(schema, table), rows).count()
        return [Address(schema, table) for table in tables]
