"""What a release remembers about a table, for the run that comes next."""

from typing import Any

from prepline.report import Record, StepReport

REMEMBERED_RUNS = 20


class TableState(Record):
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
