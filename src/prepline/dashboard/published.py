"""What the page shows of the release. The file is open only while this is read."""

from dataclasses import replace
from typing import Any

from prepline.dashboard.cubes import explorer
from prepline.dashboard.project import Project
from prepline.dashboard.redactor import Budget, PageRedactor
from prepline.dashboard.reports import CheckKeys, Presenter
from prepline.dashboard.tables import learned_values, quarantined, shown_columns
from prepline.report import OutputReport, TableReport
from prepline.warehouse.release import Release, open_release

_BYTES_OF_COLUMNS = 2_000_000
_BYTES_OF_LEARNED = 600_000
_BYTES_OF_QUARANTINE = 2_000_000
_BYTES_OF_CUBES = 1_000_000


def read_release(project: Project, keys: CheckKeys) -> dict[str, Any] | None:
    """None where this pipeline has published nothing."""
    if not project.warehouse.path.exists():
        return None
    with open_release(project.warehouse.path) as release:
        return _Published(project, release, keys).content()


class _Published:
    def __init__(self, project: Project, release: Release, keys: CheckKeys) -> None:
        self.project, self.release, self.keys = project, release, keys
        self.objects = {at: owned.owner for at, owned in project.claim.objects_among(release.objects).items()}
        documents = {name: release.document(f"table:{name}", "snapshot") for name in self._owners("table")}
        self.snapshots = {name: snapshot for name, snapshot in documents.items() if snapshot}
        # Editing `sensitive` rebuilds every table, so together they know what the last run did.
        recorded = {column for snapshot in self.snapshots.values() for column in snapshot["sensitive"]}
        self.redactor = PageRedactor.of(project.sensitive, recorded)
        self._columns, self._learned = Budget(_BYTES_OF_COLUMNS), Budget(_BYTES_OF_LEARNED)

    def content(self) -> dict[str, Any] | None:
        if not self.objects:
            return None
        return {
            "id": self.release.run_id,
            "published_at": self.release.published_at,
            "withheld": self.redactor.withholds_all,
            "tables": [self._table(name, snapshot) for name, snapshot in self.snapshots.items()],
            "quarantine": self._quarantine(),
            "outputs": [
                self._output(kind, n) for kind in ("cube", "sample", "summary") for n in self._owners(kind)
            ],
        }

    def _owners(self, kind: str) -> list[str]:
        return [name for name in self.release.owners(kind) if f"{kind}:{name}" in self.objects.values()]

    def _redactor_of(self, owner: str) -> PageRedactor:
        """A table that is no longer declared was not rebuilt."""
        snapshot = self.snapshots.get(owner.removeprefix("table:")) if owner.startswith("table:") else None
        if snapshot and PageRedactor.of(self.project.sensitive, snapshot["sensitive"]).withholds_all:
            return replace(self.redactor, withholds_all=True)
        return self.redactor

    def _table(self, name: str, snapshot: dict[str, Any]) -> dict[str, Any]:
        redactor, learned = self._redactor_of(f"table:{name}"), self.release.learned(name)
        report = TableReport.model_validate(snapshot["report"])
        names = [column["name"] for column in snapshot["columns"]]
        return {
            **Presenter(redactor, self.keys, in_full=True).table(name, report),
            "built_by": snapshot["run_id"],
            "quarantine": None,
            "whole": snapshot["whole"],
            "sampled": snapshot["sampled"],
            "columns": shown_columns(snapshot["columns"], redactor, self._columns),
            "learned": learned_values(learned, names, redactor, self._learned),
        }

    def _quarantine(self) -> list[dict[str, Any]]:
        tables = {at: self.release.table(at) for at in self.objects if at.schema == "quarantine"}
        filled = {at: count for at, rows in tables.items() if (count := rows.count())}
        return [
            {
                "name": at.name,
                "joined": not self.objects[at].startswith("table:"),
                "count": count,
                **quarantined(
                    tables[at],
                    self._redactor_of(self.objects[at]),
                    Budget(_BYTES_OF_QUARANTINE // len(filled)),
                ),
            }
            for at, count in filled.items()
        ]

    def _output(self, kind: Any, name: str) -> dict[str, Any]:
        memory = self.release.document(f"{kind}:{name}", "memory")
        report = OutputReport(kind=kind, name=name, table="", rows=memory["rows"], details=memory["details"])
        shown = Presenter(self.redactor, self.keys, in_full=True).output(report)
        if kind == "cube":
            budget = Budget(_BYTES_OF_CUBES // len(self._owners(kind)))
            # The cube's own joins may have brought a sensitive column under another name.
            redactor = replace(self.redactor, hidden=self.redactor.hidden.union(memory["sensitive"]))
            shown["cube"] = explorer(self.release, name, redactor, budget)
        return shown
