"""What stands below a table: totals and notes."""

import math
import re
from collections.abc import Sequence

from prepline.sources.cells import is_value, is_word, kind_of_cell
from prepline.sources.formats.layout import Layout, Row
from prepline.sources.parts import FileJob

TAIL_ROWS = 50
_TOTAL = re.compile(
    r"(grand |sub-? ?|overall )?(totals?|sum|summe|gesamt(summe|ergebnis)?|totaal|totale|total général)\s*:?",
    re.IGNORECASE,
)
_SUMMARY = re.compile(
    rf"^({_TOTAL.pattern}|average|avg|mean|median|mittelwert|durchschnitt)(?!\w)| totals?:?$", re.IGNORECASE
)
_SURE_NOTE = re.compile(
    r"[*†] |©|\(?\d+ (rows?|records?)\b|(data )?(sources?|notes?|quelle) ?:|"
    r"(generated|exported|printed|created|copyright)(:| on| by| at| from| \d)|end of (report|file|data)|page \d",
    re.IGNORECASE,
)
# Titles of films and books look like this too.
_NOTE = re.compile(rf"{_SURE_NOTE.pattern}|[#*†]|--|[^:]{{1,40}}: \S", re.IGNORECASE)


def data_end(job: FileJob, file: int, layout: Layout, tail: Sequence[Row], *, whole: bool) -> int:
    """How many of the last rows are data. The others are set aside. `whole` says that these are all rows."""
    footer = find_footer(layout, tail, whole=whole)
    for row, kind in footer:
        job.set_aside(file, row.number, kind, row.cells)
    end = len(tail) - len(footer)
    name_totals(job, file, tail[:end], last=bool(end) and _may_sum_up(layout, tail[:end]))
    return end


def find_footer(layout: Layout, tail: Sequence[Row], *, whole: bool) -> list[tuple[Row, str]]:
    if len(layout.headers) < 2:
        return []
    end = _notes_start(layout, tail)
    footer = [(row, "note") for row in tail[end:]]
    if end > 1 and _is_total(layout, tail[end - 1], tail[: end - 1], whole):
        footer.insert(0, (tail[end - 1], "total"))
    return footer


def name_totals(job: FileJob, file: int, rows: Sequence[Row], *, last: bool = False) -> None:
    """Rows that say they are totals, but might be data, stay and are named. So is the `last`, if asked."""
    if row := next((row for row in rows if says_total(row)), rows[-1] if last else None):
        job.warn(
            f"{job.labels[file]}, row {row.number:,} may be a total, and is read as data. "
            "If it is one, remove it with a `filter` step."
        )


def _may_sum_up(layout: Layout, tail: Sequence[Row]) -> bool:
    """Whether the last row, unlike the others, has a label such as `Average`, or has none and large numbers."""
    *above, row = tail
    numbers = [index for index in layout.typed if kind_of_cell(row.cell(index)) == "number"]
    if len(above) < 2:
        return False
    if (_SUMMARY.search if numbers else _TOTAL.fullmatch)(_label(row)):
        return not all(_SUMMARY.search(_label(other)) for other in above)
    unlabelled = (
        not any(map(is_word, row.cells)) and not row.cell(0) and all(other.cell(0) for other in above)
    )
    columns = ((row.cell(index), [other.cell(index) for other in above]) for index in numbers)
    return unlabelled and any(_adds_up(*column, True) or _adds_up(*column, False) for column in columns)


def says_total(row: Row) -> bool:
    return row.filled > 1 and bool(_TOTAL.fullmatch(_label(row)))


def _label(row: Row) -> str:
    return next(filter(None, row.cells), "")


def _notes_start(layout: Layout, tail: Sequence[Row]) -> int:
    start = len(tail)
    while start and _could_be_note(layout, tail[start - 1]):
        start -= 1
    first = next((n for n in range(start, len(tail)) if _is_note(layout, tail, n)), None)
    if first is None or not start:
        return len(tail) if first is None or not first else first
    # Lines that lead into a note belong to it, unless the table has such rows too or a blank line parts them.
    adjoining = tail[first].number - tail[start].number == first - start
    like_data = any(_could_be_note(layout, row) for row in tail[:start]) or _NOTE.match(_label(tail[first]))
    return start if adjoining and not like_data and len(tail) - first > 1 else first


def _could_be_note(layout: Layout, row: Row) -> bool:
    if len(row.cells) < layout.named_width and _NOTE.match(_label(row)):
        return True
    sparse = row.filled * 2 <= layout.named_width
    return sparse and any(map(is_word, row.cells)) and not any(is_value(row.cell(n)) for n in layout.typed)


def _is_note(layout: Layout, tail: Sequence[Row], index: int) -> bool:
    row, label = tail[index], _label(tail[index])
    apart = index > 0 and row.number > tail[index - 1].number + 1
    out_of_place = not row.cell(0) or 0 in layout.typed
    if _SURE_NOTE.match(label) or (
        _NOTE.match(label) and (out_of_place or len(row.cells) < layout.named_width)
    ):
        return apart or not any(_NOTE.match(_label(above)) and above.filled > 1 for above in tail[:index])
    if out_of_place and any(is_word(row.cell(n)) for n in layout.typed):
        return apart or " " in label
    return (len(label.split()) > 2 or bool(_NOTE.match(label))) and (
        apart or (len(row.cells) == 1 and out_of_place)
    )


def _is_total(layout: Layout, row: Row, above: Sequence[Row], whole: bool) -> bool:
    words = [index for index, cell in enumerate(row.cells) if is_word(cell)]
    if len(words) > 1 or not any(map(is_value, row.cells)):
        return False
    if words and not _TOTAL.fullmatch(row.cells[words[0]]):
        return False
    numbers = [index for index in layout.typed if kind_of_cell(row.cell(index)) == "number"]
    sums = (_adds_up(row.cell(index), [other.cell(index) for other in above], whole) for index in numbers)
    if not words:
        return whole and len(above) > 2 and not row.cell(0) and bool(numbers) and all(sums)
    # A firm may be called Total.
    return words[0] in layout.typed or any(sums)


def _adds_up(total: str, cells: Sequence[str], whole: bool) -> bool:
    for non_digits in (r"[^-\d.]", r"[^-\d,]"):
        try:
            value, *parts = (
                float(re.sub(non_digits, "", cell).replace(",", "."))
                for cell in (total, *cells)
                if kind_of_cell(cell) == "number"
            )
        except ValueError:
            continue
        if value and (math.isclose(value, sum(parts), rel_tol=1e-4) if whole else value > sum(parts) > 0):
            return True
    return False
