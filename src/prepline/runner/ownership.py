"""Which of a warehouse's tables belong to this pipeline. Several pipelines may share one warehouse."""

from prepline.runner.context import Context
from prepline.spec.pipeline import OUTPUT_SECTIONS


def claim_declared(context: Context) -> None:
    for name in context.spec.tables:
        if other := context.draft.adopt(f"table:{name}"):
            warn = context.warner(f"table {name}")
            warn(f"the pipeline {other!r} published it last. Only one file should declare it.")


def drop_undeclared(context: Context) -> None:
    draft, spec = context.draft, context.spec
    declared = {f"table:{name}" for name in spec.tables} | {f"source:{name}" for name in spec.sources}
    declared |= {f"{kind}:{name}" for kind in OUTPUT_SECTIONS for name in spec.outputs(kind)}
    for owner in sorted({o.owner for o in draft.objects.values() if o.pipeline == spec.name} - declared):
        if (draft.earlier_document(owner, "memory") or {}).get("load"):
            context.report.warn(
                f"{owner.replace(':', ' ', 1)} is no longer declared. It stays, as its rows may not be had "
                "again; to be rid of it, run it once with `load: replace`."
            )
        else:
            draft.forget(owner)
