"""Which variables of a pipeline stay out of messages, and the salt of a warehouse's fingerprints."""

from collections.abc import Iterator
from contextlib import contextmanager

from prepline.model import variables_of
from prepline.redaction import redacting, redactor
from prepline.spec.pipeline import PipelineSpec
from prepline.state.fingerprints import format_1_place_of
from prepline.steps.base import Step
from prepline.variables import Filled, map_texts, new_salt, salting
from prepline.warehouse.draft import Draft

SALT = ("release", "salt")
"""The owner and title of its document."""


def secrets_of(spec: PipelineSpec) -> list[Filled]:
    """Variables that name a file, a table or a column are left out, since messages must name those."""
    texts: list[Filled] = []
    for table in spec.tables.values():
        texts += [text for step in table.steps() for text in secrets_of_step(step)]
        texts += [text for check in table.checks() for text in variables_of(check) if text != check.suite]
        texts += variables_of(table, "sql")
        texts += variables_of(table.split, "test_where") if table.split else []
    texts += [text for source in spec.sources.values() for text in variables_of(source, "query", "args")]
    texts += [text for cube in spec.cubes.values() for text in variables_of(cube, "measures")]
    return [*texts, *variables_of(spec, "engine", "notify")]


def secrets_of_step(step: Step) -> list[Filled]:
    names = [*step.files(), *step.inputs()]
    columns = [] if step.expressions() else variables_of(step, "columns")
    return [text for text in variables_of(step) if text not in (*names, *columns)]


@contextmanager
def keeping_secrets(spec: PipelineSpec, draft: Draft) -> Iterator[None]:
    """Redacts variables and salts fingerprints during a run.

    A warehouse gets its salt from the first pipeline that has variables, and keeps it.
    """
    salt = draft.documents.earlier(*SALT)
    if salt is None and variables_of(spec):
        draft.documents.put(*SALT, salt := new_salt())
    with salting(salt), redacting(secrets_of(spec)):
        _drop_unsalted_titles(draft, spec)
        yield


def _drop_unsalted_titles(draft: Draft, spec: PipelineSpec) -> None:
    """Format 1 also stored each inferred schema under the fingerprint of its source's place."""
    for name, source in spec.sources.items():
        owner, title = f"source:{name}", f"settled for {format_1_place_of(source)}"
        if variables_of(spec) and draft.documents.earlier(owner, title):
            draft.documents.put(owner, title, None)


def redact_snapshot(draft: Draft, owner: str) -> None:
    """A snapshot has the report of the run that built the table, whose checks quote their settings."""
    if snapshot := draft.documents.earlier(owner, "snapshot"):
        for stage in snapshot["report"]["stages"]:
            stage["checks"] = map_texts(stage["checks"], redactor().sql)
        draft.documents.put(owner, "snapshot", snapshot)
