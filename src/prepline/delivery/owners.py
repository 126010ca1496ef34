"""Whether what a destination holds was delivered by this pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from prepline.errors import DataError
from prepline.warehouse.history import History
from prepline.warehouse.objects import Claim
from prepline.warehouse.release import Release


@dataclass(frozen=True)
class Owner:
    """Two projects may have the same layout, so a pipeline without `name` is also known by its warehouse."""

    pipeline: str
    warehouse: str
    former: Sequence[str]
    """The pipeline's identities before it was named or moved."""
    is_named: bool
    takes_over: bool

    @classmethod
    def of(cls, claim: Claim, release: Release, *, take_over: bool) -> Self:
        former = list(History.of(release).hand_over(claim, release).former)
        return cls(
            claim.pipeline.identity, release.warehouse_id or "", former, bool(claim.declared_name), take_over
        )

    def owns(self, pipeline: str | None, warehouse: str | None) -> bool:
        if self.is_named and pipeline == self.pipeline:
            return True
        return warehouse == self.warehouse and pipeline in (self.pipeline, *self.former)

    def check(self, what: str, pipeline: str | None, warehouse: str | None, remedy: str) -> None:
        """`pipeline` is None for what prepline did not make."""
        if pipeline is None:
            raise DataError(f"{what} was not made by prepline, and is left as it is. {remedy}")
        if not (self.takes_over or self.owns(pipeline, warehouse)):
            elsewhere = " of another warehouse" * (warehouse != self.warehouse)
            raise DataError(
                f"{what} was delivered by the pipeline {pipeline.partition(':')[2]}{elsewhere}, and is left as it "
                f"is. {remedy} If this pipeline is to replace that one, use `prepline deliver --take-over`."
            )
