"""The record of every run. Records are files beside the warehouse, as a failed run must not change it."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from prepline.report import LEDGER, RECORD_FORMAT, RunReport, run_id_at
from prepline.sql import sql
from prepline.warehouse.draft_file import DraftFile
from prepline.warehouse.folder import Warehouse, WarehouseError
from prepline.warehouse.history import RunFilter
from prepline.warehouse.objects import Address, PipelineId
from prepline.warehouse.release import OWN_SCHEMA

DIED = "the process ended before the run did."
_HEAD_BYTES = 32_768
# Within a JSON string the quotes would be escaped, so no value can pass for this.
_END_OF_HEAD = re.compile(rb',\s*"warnings":')
_TABLES = """
    CREATE TABLE IF NOT EXISTS {own}.runs (
        run_id VARCHAR, pipeline VARCHAR, status VARCHAR, started_at TIMESTAMPTZ, seconds DOUBLE,
        error VARCHAR, warnings VARCHAR, prefect_url VARCHAR
    );
    ALTER TABLE {own}.runs ADD COLUMN IF NOT EXISTS identity VARCHAR;
    CREATE TABLE IF NOT EXISTS {own}.ledgers (
        run_id VARCHAR, table_name VARCHAR,
        read BIGINT, added BIGINT, kept BIGINT, quarantined BIGINT, merged BIGINT, filtered BIGINT
    );
    CREATE TABLE IF NOT EXISTS {own}.checks (
        run_id VARCHAR, table_name VARCHAR, gate VARCHAR, name VARCHAR, description VARCHAR,
        verdict VARCHAR, on_fail VARCHAR, observed VARCHAR, failing_rows BIGINT
    )"""


def new_report(warehouse: Warehouse, pipeline: PipelineId) -> RunReport:
    now = datetime.now(UTC)
    return RunReport(
        run_id=run_id_at(now),
        started_at=now,
        pipeline=pipeline.name,
        identity=pipeline.identity,
        warehouse=str(warehouse.path),
    )


class RunLog:
    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse, self.folder = warehouse, warehouse.folder / "runs"

    def ids(self) -> list[str]:
        """Oldest first."""
        return sorted(path.stem for path in self.folder.glob("*.json"))

    def path(self, run_id: str) -> Path:
        return self.folder / f"{run_id}.json"

    def read(self, run_ids: Iterable[str]) -> Iterator[RunReport]:
        """A record that was pruned meanwhile, or cut off by a power failure, is skipped."""
        for run_id in run_ids:
            with suppress(FileNotFoundError, ValueError):
                record = json.loads(self.path(run_id).read_bytes())
                if record["format"] > RECORD_FORMAT:
                    raise WarehouseError(
                        f"{self.path(run_id)} was written by a newer prepline. Upgrade prepline."
                    )
                yield RunReport.model_validate(record)

    def heads(self, most: int | None = None, own: RunFilter | None = None) -> list[RunReport]:
        """The latest runs, oldest first, with only the fields before `warnings`: cheap at any size."""
        heads = self._heads(reversed(self.ids()))
        wanted = (head for head in heads if own is None or own.matches(head.run_id, head.identity))
        return list(islice(wanted, most))[::-1]

    def _heads(self, run_ids: Iterable[str]) -> Iterator[RunReport]:
        for run_id in run_ids:
            with suppress(FileNotFoundError, ValueError), self.path(run_id).open("rb") as file:
                start = file.read(_HEAD_BYTES)
                if end := _END_OF_HEAD.search(start):
                    yield RunReport.model_validate_json(start[: end.start()] + b"}")
                else:
                    yield from self.read([run_id])

    def save(self, report: RunReport) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._warehouse.write(self.path(report.run_id), report.model_dump_json())

    def close_killed(self, current: str, published: str | None) -> None:
        """Call it under the lock, where any other run that still says `running` must have been killed."""
        for report in self.read(run_id for run_id in reversed(self.ids()) if run_id != current):
            if report.status != "running":
                return
            if report.run_id == published:
                report.end("published")
            else:
                report.end("failed", DIED)
            self.save(report)

    def prune(self, keep: int, own: RunFilter) -> None:
        """Each pipeline has its own number of records. One that cannot be read counts as anyone's."""
        if len(ids := self.ids()) > keep:
            others = {head.run_id for head in self._heads(ids) if not own.matches(head.run_id, head.identity)}
            for run_id in [run_id for run_id in ids if run_id not in others][:-keep]:
                self.path(run_id).unlink()

    def copy_into(self, draft: DraftFile, current: RunReport, keep: int, own: RunFilter) -> None:
        """Bring the tables that BI tools read up to date, with `current` as it will be once published."""
        draft.execute(_TABLES)
        runs = draft.sql(Address(OWN_SCHEMA, "runs"))
        known = dict(
            draft.engine.fetch(sql("SELECT run_id, coalesce(identity, pipeline) FROM {runs}", runs=runs))
        )
        reports = [*self.read(i for i in self.ids() if i not in known and i != current.run_id), current]
        known |= {report.run_id: report.identity for report in reports}
        stale = sorted(run_id for run_id, identity in known.items() if own.matches(run_id, identity))[:-keep]
        for table, rows in {"runs": _run_rows, "ledgers": _ledger_rows, "checks": _check_rows}.items():
            draft.insert(table, [(report.run_id, *row) for report in reports for row in rows(report)])
            if stale:
                template = "DELETE FROM {table} WHERE run_id IN ({stale})"
                draft.execute(template, table=draft.sql(Address(OWN_SCHEMA, table)), stale=stale)


def _run_rows(run: RunReport) -> list[tuple[object, ...]]:
    warnings = "\n".join(run.warnings) or None
    outcome = run.status, run.started_at, run.seconds, run.error, warnings
    return [(run.pipeline, *outcome, run.prefect_url, run.identity)]


def _ledger_rows(run: RunReport) -> list[tuple[object, ...]]:
    return [(name, *(getattr(table, entry) for entry in LEDGER)) for name, table in run.tables.items()]


def _check_rows(run: RunReport) -> list[tuple[object, ...]]:
    return [
        (table, gate, c.name, c.description, c.verdict, c.on_fail, c.observed, c.failing_rows)
        for table, gate, c in run.checks()
    ]
