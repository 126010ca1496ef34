"""`prepline check`: do the sources exist, and do they have the columns that the pipeline names?

The steps are tried on each source's first rows, in memory. Nothing is written.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from prepline import user_sql
from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.errors import DataError, NameClash, PreplineError, QueryError, UnknownColumn, UsageError
from prepline.execution import Plan
from prepline.execution.batch import full_batch
from prepline.expectations import columns_of
from prepline.names import FOLD, SPLIT, normalise, resolve
from prepline.privacy import hiding
from prepline.redaction import redacting, redactor
from prepline.runner.oversights import unknown_sensitive
from prepline.salting import salting
from prepline.sources import Reading, connect
from prepline.spec.document import Fault, Place
from prepline.spec.pipeline import OUTPUT_SECTIONS, PipelineSpec
from prepline.spec.references import ambiguous_schemas
from prepline.spec.split import Split
from prepline.spec.table import GATES
from prepline.sql import literal
from prepline.state.inputs import read_persons_file
from prepline.state.schemas import settled_in
from prepline.state.secrets import SALT, secrets_of
from prepline.steps.base import Step
from prepline.steps.scope import Scope, Surroundings, WrongKind, is_pattern
from prepline.warehouse.release import Release

_FIRST_ROWS = 500


class _Unavailable(Exception):
    """An input has a fault of its own, which is reported where it is."""


def column_faults(spec: PipelineSpec) -> list[Fault]:
    with DuckEngine() as engine, hiding(spec.sensitive_columns()), redacting(secrets_of(spec)):
        trial = _Trial(spec, engine)
        for name in spec.sources:
            trial.try_source(name)
        for name in spec.build_order():
            trial.try_table(name)
        for kind in OUTPUT_SECTIONS:
            for name in spec.outputs(kind):
                trial.try_output(kind, name)
        if not trial.faults:
            trial.faults += [(("sensitive",), fault) for fault in unknown_sensitive(spec, trial.seen)]
        faults = [(place, redactor().message(message)) for place, message in trial.faults]
        return [*ambiguous_schemas(spec), *faults]


@dataclass
class _Trial(Surroundings):
    spec: PipelineSpec
    engine: DuckEngine
    faults: list[Fault] = field(default_factory=list)
    sources: dict[str, Relation] = field(default_factory=dict)
    tables: dict[str, Relation] = field(default_factory=dict)
    targets: dict[str, str | None] = field(default_factory=dict)
    reader: str | None = None
    # Beginnings of names that a step may make from all the rows, although it did not from the first.
    possible: set[str] = field(default_factory=set)
    seen: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        path = self.spec.warehouse_path
        self.release = Release(self.engine, path) if path.exists() else None

    def try_source(self, name: str) -> None:
        with salting(self.release.document(*SALT) if self.release else None):
            settled = settled_in(self.release, self.spec, name)
        try:
            source, root = self.spec.sources[name], self.spec.folder
            reading = connect(source, root).read(
                self.engine, name=name, warn=_quiet, schema=settled, head=_FIRST_ROWS
            )
            self.sources[name] = reading.rows
            self.seen |= reading.rows.types.keys()
        except PreplineError as error:
            self.faults.append((("sources", name), str(error)))
            return
        self._need(("sources", name, "cursor"), reading.rows, [source.cursor] if source.cursor else [])

    def try_table(self, name: str) -> None:
        table, place, self.reader = self.spec.tables[name], ("tables", name), name
        with self._trying(place):
            rows = full_batch({origin: Reading(self.rows_of(origin)) for origin in table.from_}, _quiet).rows
            inherited = (self.targets.get(origin) for origin in table.from_ if origin != name)
            target = table.target or next(filter(None, inherited), None)
            plan = Plan(rows, table.key, target, self.spec.seed, outside=self, counting=False)
            seen = set(rows.types)
            for stage in GATES:
                for index, step in enumerate(table.steps_of(stage)):
                    self._try_step((*place, stage, index), plan, step)
                    seen |= plan.rows.types.keys()
                for index, check in enumerate(table.checks_of(stage)):
                    self._need(
                        (*place, "expect", stage, index), plan.rows, columns_of(check, self.spec.folder)
                    )
                if stage == "integrate":
                    self._need((*place, "key"), plan.rows, plan.key)
                    if table.split:
                        self._try_split((*place, "split"), plan, table.split)
            self.seen |= seen
            self._need((*place, "target"), seen, [table.target] if table.target else [])
            self.targets[name] = plan.target
            self.tables |= {name: plan.rows} | {
                f"{name}_{title}": rows for title, rows in plan.beside.items()
            }

    def try_output(self, kind: str, name: str) -> None:
        from prepline.outputs.cubes.build import draft_of

        output, place, self.reader = self.spec.outputs(kind)[name], (OUTPUT_SECTIONS[kind], name), None
        with self._trying(place):
            rows = self.rows_of(output.from_).published()
            if kind == "cube":
                draft_of(name, output, rows, Scope(rows.types, outside=self))
            else:
                self._need(place, rows, (name for name in output.columns_read() if not is_pattern(name)))

    def rows_of(self, name: str) -> Relation:
        found = self.tables if self.spec.is_table(name, self.reader) else self.sources
        if name not in found:
            raise _Unavailable
        return found[name]

    def file(self, path: str) -> Relation:
        return read_persons_file(path, self.engine, self.spec.folder, _quiet)

    def path(self, path: str) -> Path:
        return self.spec.folder / path

    def _try_step(self, place: Place, plan: Plan, step: Step) -> None:
        before, learned = set(plan.rows.types), len(plan.learned)
        with self._trying(place):
            plan.fit([step])
        if len(plan.learned) == learned:
            # Whatever the step would have made, later faults about it are not the user's.
            self.possible |= {normalise(word) for word in re.findall(r"\w+", str(step.settings()))} | {
                "_entity"
            }
            self.possible |= {""} if step.inputs() else set()
        elif step.learns and before != plan.rows.types.keys():
            stems = {column.rstrip("0123456789") for column in plan.rows.types.keys() - before}
            made_from = {f"{c}_" for c in before if any(stem.startswith(f"{c}_") for stem in stems)}
            self.possible |= stems | made_from | (before - plan.rows.types.keys() if not made_from else set())

    def _try_split(self, place: Place, plan: Plan, split: Split) -> None:
        named = [c for listed in (split.stratify, split.group) if isinstance(listed, list) for c in listed]
        self._need(place, plan.rows, [*named, *user_sql.columns_in(split.test_where or "TRUE")])
        plan.rows = plan.rows.with_columns({FOLD: literal(1)} if split.folds else {SPLIT: literal("train")})

    def _need(self, place: Place, known: Relation | set[str], columns: Iterable[str]) -> None:
        for column in columns:
            with self._trying(place):
                resolve(column, known.types if isinstance(known, Relation) else known)

    @contextmanager
    def _trying(self, place: Place) -> Iterator[None]:
        """Note the faults that more rows would not mend."""
        try:
            yield
        except _Unavailable:
            self.possible.add("")
        except UnknownColumn as error:
            if not error.column.lower().startswith(tuple(self.possible)):
                self.faults.append((place, str(error)))
        except (WrongKind, NameClash, UsageError) as error:
            self.faults.append((place, str(error)))
        except QueryError as error:
            if error.message.startswith(("Binder Error", "Catalog Error", "Parser Error")):
                self.faults.append((place, str(error)))
        except DataError:
            # Such as a join without a match, or too few rows to learn from.
            return


def _quiet(message: str) -> None:
    """Warnings about the first rows would mislead."""
