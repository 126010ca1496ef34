"""The last task of a run: checks `references` on the tables as the release will have them, and publishes."""

from collections.abc import Iterator

from prepline.errors import Blocked, DataError, PreplineError, at, counted, listing
from prepline.execution.checks import enforce
from prepline.expectations import run_gate
from prepline.expectations.references import orphans
from prepline.report import CheckReport
from prepline.runner import lint
from prepline.runner.declaration import record_valid_checks
from prepline.runner.partial import LeftOut
from prepline.spec.gate import Reference
from prepline.spec.nodes import TableNode
from prepline.state import ownership
from prepline.state.catalog import JoinedSources, catalog_of_run
from prepline.state.inputs import Inputs
from prepline.warehouse.session import Session


class References:
    def __init__(self, inputs: Inputs, left_out: LeftOut) -> None:
        self._context, self._graph, self._left_out = inputs.context, inputs.spec.dag, left_out
        self._catalog = catalog_of_run(JoinedSources(inputs))
        self._reports: dict[str, list[tuple[str, CheckReport]]] = {}

    def check_once(self) -> None:
        """For a run that has failed already, so that it reports these failures too."""
        for node in self._built():
            self._check(node, among_built=True)
        self._record()

    def enforce(self, *, keep_going: bool) -> None:
        """Holds back each table that fails, and each that would break the references of one that is left out."""
        held = None
        while held != len(self._left_out.errors) and (keep_going or not self._left_out.errors):
            held = len(self._left_out.errors)
            self._left_out.restore()
            # Each failure changes the release, so the other tables are then checked again.
            for node in self._built():
                self._check(node, among_built=len(self._left_out.errors) != held)
            if held == len(self._left_out.errors):
                self._protect_left_out()
        self._record()

    def _built(self) -> Iterator[TableNode]:
        return (node for node in self._graph.tables.values() if node not in self._left_out)

    def _check(self, node: TableNode, *, among_built: bool) -> None:
        """`among_built` passes over the tables that are held back, whose rows in the draft may be incomplete."""
        due = [
            (str(place[-2]), check)
            for place, check, reference in node.references()
            if check.awaits_the_release and self._is_due(node, reference, among_built)
        ]
        if not due:
            return
        absent = [r.table for _, c in due if (r := c.references) and not self._is_there(r.table)]
        if absent:
            error = DataError(f"table {node.name} refers to {absent[0]!r}, which was never published.")
            self._left_out.hold_back(node, error, at_fault=False)
            return
        try:
            with at(f"table {node.name}"), self._context.lineage.hiding(node.name):
                rows, checks = self._catalog.rows_of(node.name), [check for _, check in due]
                found = run_gate(
                    rows,
                    checks,
                    root=self._catalog.path("."),
                    bind=self._catalog.bind,
                    unique=self._context.tables[node.name].key,
                ).reports
                self._reports[node.name] = list(zip((gate for gate, _ in due), found, strict=True))
                enforce(found, "references", self._context.warner(f"table {node.name}"))
        except DataError as error:
            self._left_out.hold_back(node, error)

    def _is_due(self, node: TableNode, reference: Reference, among_built: bool) -> bool:
        if (maker := self._graph.maker(reference.table)) is None:
            return self._is_new(node.name)
        target = self._graph.tables[maker]
        if among_built and target in self._left_out and target not in self._left_out.unselected:
            return False
        return self._is_new(node.name) or self._is_new(maker)

    def _is_there(self, name: str) -> bool:
        spec = self._context.spec
        return not spec.is_table(name) or spec.address(name) in self._context.draft.objects

    def _is_new(self, table: str) -> bool:
        return self._context.tables[table].version == self._context.report.run_id

    def _protect_left_out(self) -> None:
        for node in (node for node in self._graph.tables.values() if node in self._left_out):
            for _, check, reference in node.references():
                maker = self._graph.maker(reference.table)
                if check.action == "warn" or not maker or self._graph.tables[maker] in self._left_out:
                    continue
                if self._is_new(maker) and (count := self._newly_orphaned(node.name, reference)):
                    error = Blocked(
                        f"table {maker} would leave {counted(count, 'row')} of {node.name!r} without a match for "
                        f"{listing(reference.column)}, and {node.name!r} stays as it is released. "
                        "Load both in one run, or keep those keys."
                    )
                    self._left_out.hold_back(self._graph.tables[maker], error, at_fault=False)

    def _newly_orphaned(self, table: str, reference: Reference) -> int:
        draft, spec = self._context.draft, self._context.spec
        rows, before = draft.earlier(spec.address(table)), draft.earlier(spec.address(reference.table))
        if rows is None or before is None:
            return 0
        try:
            lacking = orphans(rows, reference, before).count()
        except PreplineError:
            # The reference was declared after that release, and does not fit it.
            return 0
        try:
            now = orphans(rows, reference, draft.table(spec.address(reference.table)))
        except DataError:
            return rows.count() - lacking
        return now.count() - orphans(now, reference, before).count()

    def _record(self) -> None:
        for table, reports in self._reports.items():
            for gate, report in reports:
                self._context.report.record_check(table, gate, report)


def publish(inputs: Inputs, session: Session, left_out: LeftOut, *, keep_going: bool) -> None:
    context, draft, report = inputs.context, inputs.context.draft, session.report
    References(inputs, left_out).enforce(keep_going=keep_going)
    if left_out.errors and (left_out.is_everything or context.dry_run or not keep_going):
        raise left_out.error()
    if not left_out:
        # A table that was renamed must not vanish while its successor is held back.
        ownership.drop_undeclared(context)
        record_valid_checks(context.spec)
    draft.take_over_tables()
    for warning in lint.of_pipeline(context):
        report.warn(warning)
    if stale := [node.name for node in left_out.stale()]:
        report.record_stale(stale)
        report.warn(f"stale until a run builds them, as what they read has changed: {listing(stale, 25)}.")
    if left_out.errors:
        built = (node for node in context.spec.dag.nodes() if node not in left_out)
        if any(draft.objects.touched(node.owner) for node in built):
            session.publish(draft, draft.previous_id, "partial")
        else:
            report.record_nothing_new()
            report.end("partial", report.error)
    elif context.dry_run:
        report.end("passed")
    elif not draft.file.started:
        draft.documents.save_as_notes()
        report.end("unchanged")
    else:
        session.publish(draft, draft.previous_id)
