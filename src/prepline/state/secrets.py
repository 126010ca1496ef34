"""Which variables of a pipeline stay out of messages, and the salt of a warehouse's fingerprints."""

from collections.abc import Iterator
from contextlib import contextmanager

from prepline.model import variables_of
from prepline.redaction import redacting
from prepline.salting import new_salt, salting
from prepline.spec.pipeline import PipelineSpec
from prepline.state.migration import drop_unsalted_titles
from prepline.steps.base import Step
from prepline.variables import Filled
from prepline.warehouse.draft import Draft

SALT = ("release", "salt")
"""The owner and title of its document."""


def secrets_of(spec: PipelineSpec) -> list[Filled]:
    """Variables that name a file, a table or a column are left out, since messages must name those."""
    texts: list[Filled] = []
    for table in spec.tables.values():
        texts += [text for step in table.steps() for text in secrets_of_step(step)]
        texts += [text for check in table.checks() for text in variables_of(check) if text != check.suite]
        texts += variables_of(table.split, "test_where") if table.split else []
    texts += [text for source in spec.sources.values() for text in variables_of(source, "query")]
    texts += [text for cube in spec.cubes.values() for text in variables_of(cube, "measures")]
    return [*texts, *variables_of(spec, "engine", "notify")]


def secrets_of_step(step: Step) -> list[Filled]:
    names = [*step.files(), *step.inputs()]
    columns = [] if step.expressions() else variables_of(step, "columns")
    return [text for text in variables_of(step) if text not in (*names, *columns)]


@contextmanager
def keeping_secrets(spec: PipelineSpec, draft: Draft) -> Iterator[None]:
    """Around a run. A warehouse gets its salt from the first pipeline that has variables, and keeps it."""
    salt = draft.earlier_document(*SALT)
    if salt is None and variables_of(spec):
        draft.put(*SALT, salt := new_salt())
    with salting(salt), redacting(secrets_of(spec)):
        drop_unsalted_titles(draft, spec)
        yield
