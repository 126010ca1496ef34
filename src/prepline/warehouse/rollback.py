"""Returning to an earlier release. What users made in the file since then stays."""

from prepline.errors import listing
from prepline.sql import Sql
from prepline.warehouse.draft import Draft
from prepline.warehouse.folder import WarehouseError
from prepline.warehouse.release import Release, view_title
from prepline.warehouse.session import Session


def roll_back(session: Session, *, to: str | None = None, undo: bool = False) -> str:
    """Publish an earlier release's tables and state again, and give its id. `undo` reverses a rollback."""
    with session.open() as draft:
        current = draft.previous
        if current is None or current.run_id is None:
            raise WarehouseError(f"nothing has been published to {session.warehouse.path} yet.")
        kept = session.warehouse.kept_releases()
        kept.pop(current.run_id, None)
        left = (current.document("release", "rollback") or {}).get(current.run_id)
        if undo and left is None:
            raise WarehouseError("the release was not made by a rollback, so there is nothing to undo.")
        wanted = to or (left if undo else current.parent)
        if wanted not in kept:
            cause = f"release {wanted} is not kept" if wanted else "there is no release before this one"
            others = f" `--to` takes one of: {listing(kept)}." if kept else ""
            raise WarehouseError(f"{cause}.{others}")
        earlier = Release(draft.engine, kept[wanted], "_earlier")
        _restore(draft, earlier)
        draft.put("release", "rollback", {session.report.run_id: current.run_id})
        session.report.warn(f"returned from release {current.run_id} to {wanted}.")
        session.publish(draft, earlier.parent, "rolled_back")
    return wanted


def _restore(draft: Draft, earlier: Release) -> None:
    for owner in {owned.owner for owned in draft.objects.values()}:
        draft.forget(owner)
    # Views come last, as they rest on tables.
    for address, owned in sorted(earlier.objects.items(), key=lambda item: item[1].kind):
        if owned.kind == "TABLE":
            draft.write(owned.owner, address, earlier.table(address))
        else:
            draft.write_view(owned.owner, address, Sql(earlier.document(owned.owner, view_title(address))))
        draft.objects[address] = owned
    draft.take_documents(earlier)
