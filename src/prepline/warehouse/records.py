"""The record of every run. Runs that do not publish may not touch the release, so records lie beside it."""

import json
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from prepline.report import LEDGER, RECORD_FORMAT, RunReport
from prepline.sql import sql
from prepline.warehouse.draft import Draft
from prepline.warehouse.folder import Warehouse, WarehouseError
from prepline.warehouse.release import OWN_SCHEMA, Address

DIED = "the process ended before the run did."
_HEAD_BYTES = 32_768
# Within a JSON string the quotes would be escaped, so no value can pass for this.
_END_OF_HEAD = re.compile(rb',\s*"warnings":')
_TABLES = """
    CREATE TABLE IF NOT EXISTS {own}.runs (
        run_id VARCHAR, pipeline VARCHAR, status VARCHAR, started_at TIMESTAMPTZ, seconds DOUBLE,
        error VARCHAR, warnings VARCHAR, prefect_url VARCHAR
    );
    CREATE TABLE IF NOT EXISTS {own}.ledgers (
        run_id VARCHAR, table_name VARCHAR,
        read BIGINT, added BIGINT, kept BIGINT, quarantined BIGINT, merged BIGINT, filtered BIGINT
    );
    CREATE TABLE IF NOT EXISTS {own}.checks (
        run_id VARCHAR, table_name VARCHAR, gate VARCHAR, name VARCHAR, description VARCHAR,
        verdict VARCHAR, on_fail VARCHAR, observed VARCHAR, failing_rows BIGINT
    )"""


def new_report(warehouse: Warehouse, pipeline: str) -> RunReport:
    """Ids sort by time."""
    now = datetime.now(UTC)
    run_id = f"{now:%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}"
    return RunReport(run_id=run_id, started_at=now, pipeline=pipeline, warehouse=str(warehouse.path))


class RunLog:
    def __init__(self, warehouse: Warehouse) -> None:
        self.folder = warehouse.folder / "runs"

    def ids(self) -> list[str]:
        """Oldest first."""
        return sorted(path.stem for path in self.folder.glob("*.json"))

    def path(self, run_id: str) -> Path:
        return self.folder / f"{run_id}.json"

    def read(self, run_ids: Iterable[str]) -> Iterator[RunReport]:
        """A record that was pruned meanwhile, or cut off by a power failure, is passed over."""
        for run_id in run_ids:
            with suppress(FileNotFoundError, ValueError):
                record = json.loads(self.path(run_id).read_bytes())
                if record["format"] > RECORD_FORMAT:
                    raise WarehouseError(
                        f"{self.path(run_id)} was written by a newer prepline. Upgrade prepline."
                    )
                yield RunReport.model_validate(record)

    def heads(self, most: int) -> Iterator[RunReport]:
        """The latest runs, oldest first, with only the fields before `warnings`: cheap at any size."""
        for run_id in self.ids()[-most:]:
            with suppress(FileNotFoundError, ValueError), self.path(run_id).open("rb") as file:
                start = file.read(_HEAD_BYTES)
                if end := _END_OF_HEAD.search(start):
                    yield RunReport.model_validate_json(start[: end.start()] + b"}")
                else:
                    yield from self.read([run_id])

    def newest_first(self) -> Iterator[RunReport]:
        return self.read(reversed(self.ids()))

    def save(self, report: RunReport) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        aside = self.folder / "writing"
        aside.write_text(report.model_dump_json(), encoding="utf-8")
        aside.replace(self.path(report.run_id))

    def close_killed(self, but: str, published: str | None) -> Iterator[RunReport]:
        """Under the lock, another run that still says `running` is dead. Yields those that had not published."""
        for report in self.read(run_id for run_id in reversed(self.ids()) if run_id != but):
            if report.status != "running":
                return
            if report.run_id == published:
                report.status = "published"
            else:
                report.status, report.error = "failed", DIED
                yield report
            self.save(report)

    def prune(self, keep: int) -> None:
        for run_id in self.ids()[:-keep]:
            self.path(run_id).unlink()

    def copy_into(self, draft: Draft, current: RunReport, keep: int) -> None:
        """Bring the tables that BI tools read up to date, with `current` as it will be once published."""
        draft.execute(_TABLES)
        runs = draft.sql(Address(OWN_SCHEMA, "runs"))
        known = {run_id for (run_id,) in draft.engine.fetch(sql("SELECT run_id FROM {runs}", runs=runs))}
        kept = sorted({*known, *self.ids(), current.run_id})[-keep:]
        reports = [*self.read(i for i in kept if i not in known and i != current.run_id), current]
        for table, rows in {"runs": _run_rows, "ledgers": _ledger_rows, "checks": _check_rows}.items():
            draft.insert(table, [(report.run_id, *row) for report in reports for row in rows(report)])
            stale = "DELETE FROM {table} WHERE run_id < {oldest}"
            draft.execute(stale, table=draft.sql(Address(OWN_SCHEMA, table)), oldest=kept[0])


def _run_rows(run: RunReport) -> list[tuple[object, ...]]:
    warnings = "\n".join(run.warnings) or None
    return [(run.pipeline, run.status, run.started_at, run.seconds, run.error, warnings, run.prefect_url)]


def _ledger_rows(run: RunReport) -> list[tuple[object, ...]]:
    return [(name, *(getattr(table, entry) for entry in LEDGER)) for name, table in run.tables.items()]


def _check_rows(run: RunReport) -> list[tuple[object, ...]]:
    return [
        (table, gate, c.name, c.description, c.verdict, c.on_fail, c.observed, c.failing_rows)
        for table, gate, c in run.checks()
    ]
