"""The last task of a run: the checks across tables, and then the release."""

from prepline.errors import listing
from prepline.runner import lint
from prepline.runner.declaration import record_valid_checks
from prepline.runner.partial import LeftOut
from prepline.runner.references import References
from prepline.state import ownership
from prepline.state.inputs import Inputs
from prepline.warehouse.session import Session


def publish(inputs: Inputs, session: Session, left_out: LeftOut, *, keep_going: bool) -> None:
    context, draft, report = inputs.context, inputs.context.draft, session.report
    References(inputs, left_out).enforce(keep_going=keep_going)
    if left_out.errors and (left_out.is_everything or context.dry_run or not keep_going):
        raise left_out.error()
    if not left_out:
        # A table that was renamed must not vanish while its successor is held back.
        ownership.drop_undeclared(context)
        record_valid_checks(context.spec)
    draft.move_tables_into_file()
    for warning in lint.of_pipeline(context):
        report.warn(warning)
    if stale := [node.name for node in left_out.stale()]:
        report.record_stale(stale)
        report.warn(f"stale until a run builds them, as what they read has changed: {listing(stale, 25)}.")
    if left_out.errors:
        built = (node for node in context.spec.graph.nodes() if node not in left_out)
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
