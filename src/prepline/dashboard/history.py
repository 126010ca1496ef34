"""The runs: all of them in brief, and the latest in detail."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from prepline.dashboard.limits import Budget
from prepline.dashboard.project import Project
from prepline.dashboard.reports import CheckKeys, Presenter
from prepline.dashboard.veil import Veil
from prepline.report import RunReport
from prepline.warehouse.history import RunFilter
from prepline.warehouse.records import RunLog

MOST_LISTED = 2000
MOST_DETAILED = 45
_LATEST_OF_ANY_KIND = 10
_BYTES_READ = 8_000_000
_BYTES_SHOWN = 2_500_000


class History:
    def __init__(self, project: Project) -> None:
        self.project, self._log = project, RunLog(project.warehouse)
        # Another pipeline file may publish to the same warehouse.
        self.heads = self._log.heads(MOST_LISTED, RunFilter.read(project.claim))

    def veil(self, report: RunReport) -> Veil:
        # A rollback reads no data, and so records no sensitive columns.
        return Veil.of(() if report.status == "rolled_back" else self.project.sensitive, report.sensitive)

    def listed(self) -> list[dict[str, Any]]:
        """Oldest first."""
        recent = len(self.heads) - MOST_DETAILED
        return [
            {
                "id": head.run_id,
                "status": head.status,
                "started_at": head.started_at.isoformat(),
                "seconds": round(head.seconds, 3),
                "error": head.error and self.veil(head).text(head.error, 2000 if place >= recent else 200),
            }
            for place, head in enumerate(self.heads)
        ]

    def detailed(self, keys: CheckKeys) -> dict[str, Any]:
        """By id. The latest that has ended is always among them."""
        shown: dict[str, Any] = {}
        budget = Budget(_BYTES_SHOWN)
        for report in self.latest():
            run = Presenter(self.veil(report), keys, in_full=not shown).run(report)
            if not budget.takes(run) and shown:
                break
            shown[report.run_id] = run
        return shown

    def latest(self) -> Iterator[RunReport]:
        """Newest first. Where most runs find nothing new, those that did something reach further back."""
        ended = [head for head in reversed(self.heads) if head.status != "running"]
        telling = [
            head.run_id
            for place, head in enumerate(ended)
            if place < _LATEST_OF_ANY_KIND or head.status != "unchanged"
        ]
        return self._log.read(self._affordable(telling[:MOST_DETAILED]))

    def _affordable(self, run_ids: Sequence[str]) -> Iterator[str]:
        """Two at least, to tell what is new."""
        read = 0
        for place, run_id in enumerate(run_ids):
            with suppress(FileNotFoundError):
                read += self._log.path(run_id).stat().st_size
            if read > _BYTES_READ and place > 1:
                return
            yield run_id
