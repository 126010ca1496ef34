"""Samples and summaries, as the pipeline file declares them."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from prepline.model import Model, Names, SomeNames
from prepline.names import normalise

MOST_BUCKETS = 10_000
MOST_OPTIMAL_BUCKETS = 1_000
MOST_CLUSTERS = 1_000
MOST_LEVELS = 12


class Histogram(Model):
    """Counts of one column's values, in buckets."""

    column: str
    """Numbers, dates or timestamps. `singleton` also takes text and booleans."""
    method: Literal["width", "depth", "singleton", "v_optimal", "maxdiff"] = "width"
    """Equal ranges, equal counts, a bucket for each value, least variance, or cuts at the greatest jumps."""
    buckets: int = Field(default=10, ge=1)
    """The most buckets; with `levels`, the most below each node."""
    levels: int = Field(default=1, ge=1, le=MOST_LEVELS)
    """Above 1, an index tree: each bucket is cut again, and every node has its aggregates."""

    @model_validator(mode="after")
    def _fields_fit(self) -> Self:
        if self.method == "singleton" and (self.levels > 1 or self.buckets != 10):
            raise ValueError("`method: singleton` has a bucket for each value, so no `buckets` or `levels`")
        most = MOST_OPTIMAL_BUCKETS if self.method == "v_optimal" else MOST_BUCKETS
        if self.buckets**self.levels > most:
            raise ValueError(
                f"`buckets` to the power of `levels` can be at most {most:,} for `{self.method}`"
            )
        return self

    def columns_read(self) -> list[str]:
        return [self.column]


class Regression(Model):
    """A least-squares line or plane, and the rows that lie far from it."""

    y: str
    """The number to estimate."""
    x: SomeNames
    """The predictors: names or globs, or `numeric`."""
    threshold: float = Field(default=3, gt=0, allow_inf_nan=False)
    """A row is an outlier if its residual passes this many standard deviations of the residuals."""

    def columns_read(self) -> list[str]:
        return [self.y, *self.x]


class Loglinear(Model):
    """Counts over a few columns at a time, from which the counts over all of them are estimated."""

    margins: Annotated[list[SomeNames], Field(min_length=1)]
    """The sets of columns whose counts the model keeps exactly."""

    @model_validator(mode="after")
    def _no_repeats(self) -> Self:
        sets = [
            frozenset(column if column[:1] == "_" else normalise(column) for column in m)
            for m in self.margins
        ]
        if len(set(sets)) < len(sets) or list(map(len, sets)) != list(map(len, self.margins)):
            raise ValueError("`margins` repeats a margin, or a column within one")
        return self

    def columns_read(self) -> list[str]:
        return list(dict.fromkeys(column for margin in self.margins for column in margin))


class Clusters(Model):
    """The centroids of k-means clusters."""

    columns: SomeNames
    """Names or globs, or `numeric`."""
    k: int = Field(default=8, ge=1)
    """The most clusters; with `levels`, the most within each cluster of the level above."""
    levels: int = Field(default=1, ge=1, le=MOST_LEVELS)
    """Above 1, a tree: each cluster is clustered again."""
    standardize: bool = False
    """Measure distances in standard deviations of each column, so that units do not matter."""

    @model_validator(mode="after")
    def _size_fits(self) -> Self:
        if self.k**self.levels > MOST_CLUSTERS:
            raise ValueError(f"`k` to the power of `levels` can be at most {MOST_CLUSTERS:,}")
        return self

    def columns_read(self) -> list[str]:
        return list(self.columns)


class Summary(Model):
    """A small table that stands for a large one. Give one of the four kinds."""

    from_: str = Field(alias="from")
    """The table to summarize."""
    histogram: Histogram | None = None
    """Counts of one column's values, in buckets."""
    regression: Regression | None = None
    """Coefficients, with the outliers in `<name>_outliers`."""
    loglinear: Loglinear | None = None
    """Margins, with the estimated cells in the view `<name>_cells`."""
    clusters: Clusters | None = None
    """Centroids, counts and diameters."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self._given()) != 1:
            raise ValueError("give exactly one of `histogram`, `regression`, `loglinear` and `clusters`")
        return self

    @property
    def kind(self) -> Histogram | Regression | Loglinear | Clusters:
        return self._given()[0]

    def columns_read(self) -> list[str]:
        """Names, and selectors as `Scope.pick` takes them."""
        return self.kind.columns_read()

    def publishes(self) -> list[str]:
        """What stands beside the summary, as `<name>_<this>`."""
        return ["outliers"] if self.regression else ["cells"] if self.loglinear else []

    def _given(self) -> list[Histogram | Regression | Loglinear | Clusters]:
        return [kind for kind in (self.histogram, self.regression, self.loglinear, self.clusters) if kind]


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
