"""A sample, as the pipeline file declares it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from prepline.model import Model, Names


class Sample(Model):
    """Rows of a table drawn at random: exact in number, and the same for the same rows and seed."""

    from_: str = Field(alias="from")
    """The table to draw from."""
    method: Literal["srswor", "srswr", "stratified", "cluster"] = "srswor"
    """Simple random without or with replacement, in proportion from each stratum, or whole clusters."""
    size: int | None = Field(default=None, ge=1)
    """How many rows to draw; for `cluster`, how many clusters."""
    fraction: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """The size as a share of the table's rows or clusters, rounded to the nearest and at least 1."""
    by: Names = Field(default_factory=list)
    """The columns whose values make a stratum or a cluster."""

    @model_validator(mode="after")
    def _fields_fit(self) -> Self:
        if (self.size is None) == (self.fraction is None):
            raise ValueError("give either `size` or `fraction`")
        if self.fraction is not None and self.fraction > 1 and self.method != "srswr":
            raise ValueError("`fraction` is a share, such as 0.1 for 10%; only `method: srswr` can pass 1")
        grouped = self.method in ("stratified", "cluster")
        if grouped and not self.by:
            raise ValueError(f"`method: {self.method}` needs `by`, the columns that group the rows")
        if self.by and not grouped:
            raise ValueError("`by` belongs to `method: stratified` or `method: cluster`")
        return self

    def columns_read(self) -> list[str]:
        return list(self.by)
