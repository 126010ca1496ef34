"""Returning one pipeline to an earlier release. What users and other pipelines have in the file stays."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from prepline.errors import listing
from prepline.report import RunReport
from prepline.warehouse.draft import Draft
from prepline.warehouse.folder import WarehouseError
from prepline.warehouse.history import History
from prepline.warehouse.objects import Address, Owned, folded, schema_title
from prepline.warehouse.release import Release
from prepline.warehouse.session import Session


def roll_back(
    session: Session,
    *,
    to: str | None = None,
    undo: bool = False,
    deliver: Callable[[RunReport], None] = lambda report: None,
) -> str:
    """Publish an earlier release's tables and state again, and give its id. `undo` reverses a rollback.

    `deliver` is called while the lock is still held.
    """
    with session.open() as draft:
        if not draft.objects.claimed:
            raise WarehouseError(
                f"nothing has been published to {session.warehouse.path} by {draft.pipeline} yet."
            )
        wanted, path = _chosen(draft, to, undo)
        earlier = Release(draft.engine, path, "_earlier", draft.warehouse)
        identities = [draft.pipeline.identity, *reversed(draft.history.own.former)]
        if not (objects := _own_objects(draft, earlier, identities)):
            raise WarehouseError(f"release {wanted} has no table of {draft.pipeline}. Choose a later one.")
        for address in objects:
            earlier.check_files(address)
        _restore_objects(draft, earlier, objects)
        owners = {owned.owner for owned in objects.values() if not owned.of_source}
        for owner, title in earlier.titles():
            if owner in owners:
                draft.documents.put(owner, title, earlier.document(owner, title))
        _restore_schemas(draft, earlier, identities)
        session.report.warn(f"returned from release {draft.previous_id} to {wanted}.")
        draft.history.restore_trust(owners, earlier)
        session.publish(draft, History.of(earlier).latest(identities).parent, "rolled_back")
        deliver(session.report)
    return wanted


def _chosen(draft: Draft, to: str | None, undo: bool) -> tuple[str, Path]:
    history, kept = draft.history.own, draft.warehouse.kept_releases()
    kept.pop(draft.previous_id or "", None)
    if undo and history.undo is None:
        raise WarehouseError("the pipeline's last change was no rollback, so there is nothing to undo.")
    wanted = to or (history.undo if undo else history.parent)
    if wanted not in kept:
        cause = f"release {wanted} is not kept" if wanted else "there is no release before this one"
        others = f" `--to` takes one of: {listing(kept)}." if kept else ""
        raise WarehouseError(f"{cause}.{others}")
    return wanted, kept[wanted]


def _own_objects(draft: Draft, earlier: Release, identities: Sequence[str]) -> dict[Address, Owned]:
    """The earlier objects that the pipeline owns now, or that it owned then and has since dropped."""
    own = {owned.owner for owned in draft.objects.claimed.values()}
    others = {owned.owner for owned in draft.objects.foreign.values()}
    taken = set(map(folded, draft.objects.foreign))

    def is_own(address: Address, owned: Owned) -> bool:
        published = owned.pipeline.identity in identities
        if owned.of_source:
            return published and folded(address) not in taken
        return owned.owner in own or (published and owned.owner not in others)

    return {address: owned for address, owned in earlier.objects.items() if is_own(address, owned)}


def _restore_objects(draft: Draft, earlier: Release, objects: Mapping[Address, Owned]) -> None:
    for owner in {owned.owner for owned in (*draft.objects.claimed.values(), *objects.values())}:
        draft.objects.drop_owner(owner)
    draft.copy(earlier, objects)
    for address, owned in objects.items():
        draft.objects.set_declared(address, owned.declared or owned.owner in draft.claim.owners)


def _restore_schemas(draft: Draft, earlier: Release, identities: Sequence[str]) -> None:
    assert draft.previous
    titles = list(map(schema_title, identities))
    # In format 1, files of one stem overwrote each other's, so the present schemas are the safer ones.
    shared = earlier.format == 1 and any(
        owned.pipeline.identity in identities and address in draft.objects.foreign
        for address, owned in earlier.objects.items()
    )
    releases = (draft.previous, earlier) if shared else (earlier,)
    for source in {
        owner for owner, title in (*earlier.titles(), *draft.previous.titles()) if title in titles
    }:
        schemas = (release.document(source, title) for release in releases for title in titles)
        draft.documents.put(source, titles[0], next(filter(None, schemas), None))
