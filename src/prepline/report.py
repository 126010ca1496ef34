"""The record of a run: what `run --json` prints, what is kept on disk and what the dashboard reads."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from secrets import token_hex
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from prepline.redaction import redactor

RECORD_FORMAT = 2
LEDGER = ("read", "added", "kept", "quarantined", "merged", "filtered")

Status = Literal["running", "published", "partial", "unchanged", "passed", "blocked", "failed", "rolled_back"]
Verdict = Literal["pass", "warn", "fail", "error", "not_run"]
OnFail = Literal["block", "quarantine", "warn"]


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True)


class CheckReport(Record):
    name: str
    """The expectation's type, or the name of an implied check."""
    description: str
    """What is expected, in plain words. It identifies the check from run to run."""
    verdict: Verdict
    """`fail` with `on_fail: quarantine` means that rows left, and that the run went on."""
    on_fail: OnFail = "block"
    columns: list[str] = []
    observed: str = ""
    failing_rows: int | None = None
    sample: list[dict[str, Any]] = []
    result: dict[str, Any] | None = None
    """Great Expectations' own result object, as JSON."""

    @property
    def blocks(self) -> bool:
        if self.verdict == "error":
            return self.on_fail != "warn"
        return self.verdict == "fail" and self.on_fail == "block"


class StepReport(Record):
    step: str
    added: int = 0
    quarantined: int = 0
    merged: int = 0
    filtered: int = 0
    counts: dict[str, dict[str, int]] = {}
    """Cells by column and by what happened to them: `changed`, `unseen`, `out_of_range`, …"""
    details: dict[str, Any] = {}


class StageReport(Record):
    name: str
    rows: int = 0
    """The rows that left the stage and its gate."""
    seconds: float = 0
    steps: list[StepReport] = []
    checks: list[CheckReport] = []


def expected_rows(ledger: Any) -> int:
    """The number of rows that should be left. `ledger` has an attribute for each entry of `LEDGER`."""
    return ledger.read + ledger.added - ledger.quarantined - ledger.merged - ledger.filtered


class TableReport(Record):
    read: int = 0
    added: int = 0
    kept: int = 0
    quarantined: int = 0
    merged: int = 0
    filtered: int = 0
    sources: dict[str, int] = {}
    """Rows read from each name in `from`."""
    stages: list[StageReport] = []
    details: dict[str, Any] = {}

    @property
    def expected(self) -> int:
        return expected_rows(self)


class OutputReport(Record):
    """A cube, a sample or a summary."""

    kind: Literal["cube", "sample", "summary"]
    name: str
    table: str
    rows: int = 0
    seconds: float = 0
    checks: list[CheckReport] = []
    details: dict[str, Any] = {}


class DeliveryReport(Record):
    status: Literal["pending", "delivered", "unchanged", "failed"] = "pending"
    place: str = ""
    sent: dict[str, int] = {}
    """The rows of each table that was sent."""
    unchanged: list[str] = []
    """The tables that the destination had already."""
    seconds: float = 0
    error: str | None = None


def run_id_at(start: datetime) -> str:
    """Ids sort by time."""
    return f"{start:%Y%m%d-%H%M%S-%f}-{token_hex(2)}"


class RunReport(Record):
    format: int = RECORD_FORMAT
    run_id: str
    status: Status = "running"
    pipeline: str = ""
    identity: str = Field(default_factory=lambda fields: fields["pipeline"])
    """Distinguishes the pipeline from others in its warehouse. Format 1 knew only the file's stem."""
    warehouse: str = ""
    started_at: datetime
    seconds: float = 0
    error: str | None = None
    failed: list[str] = []
    """The tables and outputs that had an error of their own."""
    skipped: list[str] = []
    """Those that were held back because of others."""
    stale: list[str] = []
    """Those that the release has as they were built from an earlier version of a table."""
    unselected: list[str] = []
    """Those that `--select` left out."""
    nothing_new: bool = False
    """Whether a `partial` run made no release, because all that passed was unchanged."""
    deliveries: dict[str, DeliveryReport] = {}
    prefect_url: str | None = None
    sensitive: list[str] = []
    """The columns listed as `sensitive`, and those derived from them."""
    warnings: list[str] = []
    """`RunLog.heads` reads a record only up to here."""
    sources: dict[str, dict[str, Any]] = {}
    """What reading found: dialect, types, renamed columns."""
    tables: dict[str, TableReport] = {}
    outputs: dict[str, OutputReport] = {}
    """By kind and name, such as `cube:sales_cube`."""

    @property
    def ok(self) -> bool:
        return self.is_complete and not self.undelivered

    @property
    def is_complete(self) -> bool:
        """Whether every table passed, whatever became of the deliveries."""
        return self.status in ("published", "unchanged", "passed")

    @property
    def undelivered(self) -> list[str]:
        return [
            name for name, delivery in self.deliveries.items() if delivery.status in ("pending", "failed")
        ]

    def left_out(self) -> dict[str, list[str]]:
        """The names that are `failed`, `skipped` and `stale`, under those words."""
        return {"failed": self.failed, "skipped": self.skipped, "stale": self.stale}

    def warn(self, message: str) -> None:
        if (message := redactor().message(message)) not in self.warnings:
            self.warnings.append(message)

    def link_to_prefect(self, url: str | None) -> None:
        self.prefect_url = url

    def add_sensitive(self, columns: Iterable[str]) -> None:
        self.sensitive = sorted({*self.sensitive, *columns})

    def record_source(self, name: str, details: dict[str, Any]) -> None:
        self.sources[name] = details

    def record_table(self, name: str, table: TableReport) -> None:
        self.tables[name] = table

    def record_check(self, table: str, gate: str, check: CheckReport) -> None:
        """For a check that ran after the table was finished. An unchanged table has only its first stage."""
        stages = self.tables[table].stages
        next((stage for stage in stages if stage.name == gate), stages[-1]).checks.append(check)

    def record_left_out(self, failed: Iterable[str], skipped: Iterable[str], error: str | None) -> None:
        self.failed, self.skipped, self.error = list(failed), list(skipped), error

    def record_unselected(self, unselected: Iterable[str]) -> None:
        self.unselected = list(unselected)

    def record_nothing_new(self) -> None:
        self.nothing_new = True

    def record_stale(self, stale: Iterable[str]) -> None:
        self.stale = list(stale)

    def record_output(self, output: OutputReport) -> None:
        self.outputs[f"{output.kind}:{output.name}"] = output

    def record_delivery(self, name: str, delivery: DeliveryReport) -> None:
        self.deliveries[name] = delivery

    def restart_clock(self) -> None:
        """The id holds the start time, so it changes too."""
        self.started_at = datetime.now(UTC)
        self.run_id = run_id_at(self.started_at)

    def stop_clock(self) -> None:
        self.seconds = (datetime.now(UTC) - self.started_at).total_seconds()

    def end(self, status: Status, error: str | None = None) -> None:
        self.status, self.error = status, error

    def checks(self) -> Iterator[tuple[str, str, CheckReport]]:
        """Every check, after the name of its table or output and of its gate."""
        for name, table in self.tables.items():
            for stage in table.stages:
                yield from ((name, stage.name, check) for check in stage.checks)
        for output in self.outputs.values():
            yield from ((output.name, output.kind, check) for check in output.checks)
