"""What a release stores about a table for the next run."""

from typing import Any, Self

from pydantic import ConfigDict

from prepline.report import Record, StepReport

REMEMBERED_RUNS = 20


class TableState(Record):
    model_config = ConfigDict(frozen=True)

    version: str = ""
    definition: str = ""
    circumstances: str = ""
    """Also covers the rows of the sources and tables that are joined."""
    origins: str = ""
    """The rows of `from`, for a table that is replaced."""
    ledger: dict[str, int] = {}
    duplicates: int = 0
    """The part of `merged` that steps account for."""
    input_rows: dict[str, int] = {}
    volumes: list[int] = []
    key: list[str] = []
    target: str | None = None
    from_target: list[str] = []
    sensitive: list[str] = []
    joins: list[StepReport] = []
    """The reports of the steps that read other tables."""
    split: str = ""
    classes: bool = False
    """Whether the target holds classes."""
    trained: list[str] = []
    """Digests of the strata that have had training rows."""
    learned_from: int = 0
    """How many rows there were when the steps last learned."""
    row_by_row: bool = False
    """Each published row follows from the kept rows of its key alone, and can be found by it."""
    load: dict[str, Any] = {}
    """Files, cursors and counts of an incremental load."""

    def having(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)
