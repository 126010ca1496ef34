"""How much a source may bring. Past these, reading stops at once instead of exhausting the machine."""

from prepline.errors import DataError

MOST_COLUMNS = 10_000
LONGEST_RECORD = 16 * 2**20
DEEPEST_JSON = 100
LARGEST_WORKBOOK = 2 * 2**30
MOST_CELLS = 100_000_000


def check_columns(count: int, remedy: str = "Check `delimiter`, or reshape the data first.") -> None:
    if count > MOST_COLUMNS:
        raise DataError(f"there are more than {MOST_COLUMNS:,} columns, which is the limit. {remedy}")


def too_long(line: int, remedy: str) -> DataError:
    return DataError(
        f"line {line:,} is longer than {LONGEST_RECORD // 2**20} MB, which is the limit. {remedy}"
    )
