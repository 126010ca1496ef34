"""Deliveries outside a run: after a rollback, and on request. They need only a part of the pipeline file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from prepline.delivery import deliver
from prepline.errors import PreplineError
from prepline.report import DeliveryReport, RunReport
from prepline.spec.delivery import Delivery
from prepline.spec.document import Document
from prepline.spec.pipeline import PipelineSpec, claim_in
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.history import RunFilter
from prepline.warehouse.objects import Claim
from prepline.warehouse.records import RunLog


@dataclass(frozen=True)
class Deliveries:
    claim: Claim
    root: Path
    sensitive: Sequence[str]
    valid: Mapping[str, Delivery]
    invalid: Mapping[str, str] = field(default_factory=dict)
    """Why each cannot be made, such as a variable that is not set."""

    @classmethod
    def of(cls, spec: PipelineSpec) -> Self:
        return cls(spec.claim, spec.folder, spec.listed_as_sensitive(), spec.deliver)

    @classmethod
    def in_document(cls, document: Document) -> Self:
        values, errors = document.values(["deliver", "sensitive", "tables"])
        valid, invalid = {}, {}
        for name, declared in _mapping(values.get("deliver")).items():
            # Without the whole list of sensitive columns, a table could go where it must not.
            causes = [
                text for place, text in errors if place[:2] == ("deliver", name) or "sensitive" in place
            ]
            try:
                valid[name] = Delivery.model_validate(declared)
            except ValidationError as error:
                causes.append(error.errors()[0]["msg"])
            if causes:
                invalid[name] = causes[0]
        lists = [
            section.get("sensitive")
            for section in (values, *map(_mapping, _mapping(values.get("tables")).values()))
        ]
        sensitive = [
            str(name) for each in lists if each for name in (each if isinstance(each, list) else [each])
        ]
        valid = {name: delivery for name, delivery in valid.items() if name not in invalid}
        return cls(claim_in(document), values["root"], sensitive, valid, invalid)

    def send(self, warn: Callable[[str], None], *, take_over: bool = False) -> dict[str, DeliveryReport]:
        """Under the warehouse's lock. Each is tried once, and stays pending if it fails."""
        reports = {
            name: DeliveryReport(error=f"delivery {name}: {cause}") for name, cause in self.invalid.items()
        }
        sensitive = {*self.sensitive, *self._sensitive_in_last_run()} if self.valid else ()
        for name, delivery in self.valid.items():
            try:
                reports[name] = deliver(
                    name,
                    delivery,
                    self.claim,
                    root=self.root,
                    sensitive=sensitive,
                    warn=warn,
                    take_over=take_over,
                )
            except PreplineError as error:
                reports[name] = DeliveryReport(place=delivery.place, error=str(error))
        return reports

    def send_on_request(self, warn: Callable[[str], None], *, take_over: bool) -> dict[str, DeliveryReport]:
        """Also updates the record of the run that left them undelivered, which the dashboard goes by."""
        reports = self.send(warn, take_over=take_over)
        log = RunLog(Warehouse(self.claim.warehouse))
        delivering = [run.run_id for run in log.heads(own=RunFilter.read(self.claim)) if run.deliveries]
        for run in log.read(delivering[-1:]):
            for name in run.undelivered:
                if name in reports and not reports[name].error:
                    run.record_delivery(name, reports[name])
            log.save(run)
        return reports

    def _sensitive_in_last_run(self) -> list[str]:
        """With the derived columns. A release that is restored may be from before any was declared."""
        runs = RunLog(Warehouse(self.claim.warehouse)).heads(own=RunFilter.read(self.claim))
        return next(
            (run.sensitive for run in reversed(runs) if run.is_complete or run.status == "partial"), []
        )

    def send_after_rollback(self, report: RunReport) -> None:
        for name, sent in self.send(report.warn).items():
            report.record_delivery(name, sent)
            if sent.error:
                report.warn(
                    f"{sent.error.rstrip('.')}. It stays pending until `prepline deliver` or the next run."
                )


def _mapping(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}
