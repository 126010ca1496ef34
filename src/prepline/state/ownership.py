"""What a run takes over, keeps and drops of a warehouse that several pipelines may share."""

from contextlib import suppress

from prepline.errors import Blocked, UsageError, listing
from prepline.spec.document import described
from prepline.spec.references import ambiguous_schemas
from prepline.state.context import Context
from prepline.state.inputs import inherit_schemas
from prepline.warehouse.objects import Address, Owned, folded


def claim_declared(context: Context) -> None:
    draft, claim = context.draft, context.draft.claim
    for error in ambiguous_schemas(context.spec):
        raise UsageError(described(*error))
    for owned in draft.objects.foreign.values():
        if owned.owner in claim.owners and not owned.of_source:
            raise Blocked(_clash(owned))
    for address, owned in draft.objects.claimed.items():
        given_up = owned.owner not in claim.owners and _has_staged_rows(context, owned.owner)
        draft.objects.set_declared(address, not given_up)
    _free_quarantine_names(context)
    inherit_schemas(draft, context.spec)
    for predecessor in () if context.dry_run else draft.objects.predecessors:
        # The next successful run must still send the recovery notice.
        with suppress(FileNotFoundError):
            draft.warehouse.own_file(predecessor, "alarm").replace(context.spec.own_file("alarm"))


def drop_undeclared(context: Context) -> None:
    draft, warn = context.draft, context.report.warn
    for owner in sorted({owned.owner for owned in draft.objects.claimed.values()} - draft.claim.owners):
        if _has_staged_rows(context, owner):
            warn(
                f"{_title(owner)} is no longer declared. It was kept, because its rows cannot be reloaded. "
                "Another pipeline that declares it takes it over; to drop it, run it once with `load: replace`."
            )
        else:
            draft.objects.drop_owner(owner)
    _warn_of_leftovers(context)
    if any(draft.objects.get(address) != owned for address, owned in draft.objects.claimed.items()):
        # Other pipelines and the file's readers must see a change of ownership, so it makes a release.
        draft.file.start()


def quarantine_of_source(context: Context, source: str) -> Address:
    """Named after the source, unless a table or another pipeline's source has that name."""
    tables = (Address("quarantine", table) for table in context.spec.tables)
    given_up = (address for address, owned in context.draft.objects.items() if not owned.declared)
    taken = set(map(folded, (*tables, *given_up, *context.draft.objects.foreign)))
    names = (source, f"{source} (source)", f"{source} ({context.spec.identity})")
    return next(address for name in names if folded(address := Address("quarantine", name)) not in taken)


def _free_quarantine_names(context: Context) -> None:
    """A table has the first right to `quarantine.<its name>`, ahead of another pipeline's source."""
    draft = context.draft
    wanted = {folded(Address("quarantine", table)) for table in context.spec.tables}
    for address, owned in list(draft.objects.foreign.items()):
        if owned.of_source and folded(address) in wanted:
            renamed = Address("quarantine", f"{address.name} ({owned.pipeline.identity})")
            draft.write(owned.owner, renamed, draft.table(address))
            draft.objects.replace_foreign(address, renamed)
            # In format 1 the source may have overwritten the table's own quarantine.
            draft.history.distrust()


def _has_staged_rows(context: Context, owner: str) -> bool:
    return bool((context.draft.documents.earlier(owner, "memory") or {}).get("load"))


def _warn_of_leftovers(context: Context) -> None:
    draft = context.draft
    related = {pipeline.identity for pipeline in (draft.pipeline, *draft.objects.predecessors)}
    left = [o for o in draft.objects.foreign.values() if o.pipeline.identity in related and not o.of_source]
    if left:
        context.report.warn(
            f"{left[0].pipeline} also published {listing(sorted({_title(o.owner) for o in left}))}, which "
            "this pipeline does not declare. That was kept, because it may be another pipeline's. If it is "
            "not, give this pipeline a `name` of its own, declare it for one run, and remove it again."
        )


def _clash(owned: Owned) -> str:
    other = owned.pipeline
    if other.identity.startswith("file:"):
        same = f"delete {other}, or give both files the same `name` and run that one first"
    else:
        same = f"set `name: {other.name}`"
    return (
        f"{_title(owned.owner)} belongs to {other}, which publishes to the same warehouse. Rename one of the "
        f"two. To move it here with its rows, remove it there, run that pipeline once, and keep its sources' "
        f"names here. If both are the same pipeline, {same}."
    )


def _title(owner: str) -> str:
    return owner.replace(":", " ", 1)
