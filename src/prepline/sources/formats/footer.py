"""Where a table ends: its totals, the notes below it, and the next table."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from prepline.sources.cells import is_value, is_word, kind_of_cell
from prepline.sources.formats.layout import Layout, adjoining_header, style_of, two_tables
from prepline.sources.formats.shapes import Row, Shape
from prepline.sources.parts import FileJob

TAIL_ROWS = 50
NEXT_TABLE_ROWS = 12
"""As many rows hold the titles of a table, its header and its first rows."""
# The sums decide whether a row is a total. Its label counts only where they might agree by chance, or are not known.
_TOTAL = re.compile(
    r"(grand |sub-? ?|overall )?(totals?|sum|summe|summa|suma|(ins)?gesamt(summe|ergebnis)?|totaal|total[et]|"
    r"total général|razem|celkem|yhteensä|toplam|итого|всего|[合总總]计|[合總]計|합계)\s*:?",
    re.IGNORECASE,
)
_SUMMARY = re.compile(rf"^({_TOTAL.pattern}|average|mean|median)(?!\w)| totals?:?$", re.IGNORECASE)
_NOTE_MARK = re.compile(r"[*†‡©※]|#(?!\w)|--|[\W_]{3,}$|\(.*\)$|\(?\w\) \D|[^:：]{1,40}(: |:$|：)")
# Nothing else tells `Source: Eurostat` from the film `Alien: Covenant`.
_CREDIT = re.compile(
    r"(sources?|not[ae]s?|quellen?|stand|fuente|font[ei]|bron|källa|kilde|lähde|źródło|zdroj|kaynak|источник) ?:",
    re.IGNORECASE,
)
_NON_DIGITS = {".": re.compile(r"[^-\d.]"), ",": re.compile(r"[^-\d,]")}
_LONGEST_LABEL, _LONGEST_WORD, _SUMMED_COLUMNS = 40, 12, 8


def data_end(
    job: FileJob, file: int, layout: Layout, tail: Sequence[Row], body: Callable[[], Iterable[Row]] | None
) -> int:
    """How many of the last rows are data. The others are set aside.

    Unless these are all rows, `body` reads the table again from its first one.
    """
    if header := adjoining_header(layout, tail, job.source, job.knows_types):
        leave_out(job, file, layout, NextTable(header, header))
        tail = tail[: tail.index(header)]
    footer = find_footer(layout, tail, whole=body is None)
    rows = tail[: len(tail) - len(footer)]
    doubt = doubt_about_last(layout, rows)
    if body and doubt == "total" and _is_total_of_all(layout.shape, rows, body()):
        footer, rows, doubt = [(rows[-1], "total"), *footer], rows[:-1], None
    for row, kind in footer:
        job.set_aside(file, row.number, kind, row.cells)
    if not name_doubts(job, file, layout, rows) and doubt:
        _warn(job, file, rows[-1], doubt)
    return len(rows)


def find_footer(layout: Layout, tail: Sequence[Row], *, whole: bool) -> list[tuple[Row, str]]:
    end = _notes_start(layout, tail)
    footer = [(row, "note") for row in tail[end:]]
    if end > 1 and len(layout.headers) > 1 and _is_total(layout.shape, tail[end - 1], tail[: end - 1], whole):
        footer.insert(0, (tail[end - 1], "total"))
    return footer


def name_doubts(job: FileJob, file: int, layout: Layout, rows: Sequence[Row]) -> bool:
    """Warns of rows that stay data but may be a header or a total, and says whether one may be a total."""
    after_blank = [] if layout.shape.typed else [row for row in rows[1:-1] if row.apart]
    if len(after_blank) == 1 and after_blank[0].filled == layout.named_width > 1:
        job.warn(
            f"{job.labels[file]}, row {after_blank[0].number:,} follows a blank row, and is read as data. If it starts "
            "another table, name the rows of one with `range`."
        )
    if row := next(filter(says_total, rows), None):
        _warn(job, file, row, "total")
    return bool(row)


def says_total(row: Row) -> bool:
    return row.filled > 1 and bool(_TOTAL.fullmatch(_label(row)))


def doubt_about_last(layout: Layout, rows: Sequence[Row]) -> str | None:
    """What else the last row may be, if it is unlike all others."""
    if len(rows) < 3 or len(layout.headers) < 2:
        return None
    shape, (*above, row) = layout.shape, rows
    numbers = _number_columns(shape, row)
    if (_SUMMARY.search if numbers else _TOTAL.fullmatch)(_label(row)):
        return None if all(_SUMMARY.search(_label(other)) for other in above) else "total"
    large = (bool(_summed_columns(row, above, [index], whole=False)) for index in numbers)
    if (
        any(large)
        if _lacks_label(shape, row, above)
        else numbers and len(above) >= TAIL_ROWS // 2 and all(large)
    ):
        return "total"
    # Where amounts have both signs, the total need not be large.
    if numbers and row.cell(0) and row.filled < shape.filled and _lacks_label(shape, row, above):
        return "total"
    lone = row.filled == 1 and is_word(_label(row)) and len(row.cells) >= layout.named_width
    return "note" if lone and shape.typed and all(map(shape.values, above)) else None


def _warn(job: FileJob, file: int, row: Row, kind: str) -> None:
    job.warn(
        f"{job.labels[file]}, row {row.number:,} may be a {kind}, and is read as data. "
        "If it is one, remove it with a `filter` step."
    )


def _label(row: Row) -> str:
    return next(filter(None, row.cells), "")


def _note_text(shape: Shape, row: Row) -> str:
    """A footnote may have its number in a cell of its own."""
    numbered = _label(row).isdecimal() and row.filled == 2 and not shape.values(row)
    return next(iter(shape.words(row)), _label(row)) if numbered else _label(row)


def _notes_start(layout: Layout, tail: Sequence[Row]) -> int:
    """Notes are the last rows that lack the table's shape, from the first that cannot be a sparse row."""
    start = len(tail)
    while start and _lacks_shape(layout, tail[start - 1]):
        start -= 1
    if start == len(tail) or not (data := tail[:start]):
        return len(tail)
    first = next((n for n in range(start, len(tail)) if _is_note(layout, tail[n], data)), len(tail))
    # Rows that lead into unmarked notes belong to them, unless the table has such rows too.
    leading = len(tail) - first > 1 and not _NOTE_MARK.match(_label(tail[first]))
    adjoining = not any(row.apart for row in tail[start + 1 : first + 1])
    sparse_table = any(_lacks_shape(layout, row) for row in data)
    lead_in = tail[start:first]
    if leading and adjoining and not sparse_table and not any(map(layout.shape.values, lead_in)):
        return start
    # So do all that stand between a blank row and the notes, unless the table has both blank rows and such rows.
    if first < len(tail) and not (sparse_table and any(row.apart for row in data[1:])):
        return next((n for n in range(start, first) if tail[n].apart), first)
    return first


def _lacks_shape(layout: Layout, row: Row) -> bool:
    shape, label, width = layout.shape, _note_text(layout.shape, row), layout.named_width
    if not is_word(label) or says_total(row):
        return False
    if width == 1:
        return bool(shape.typed)
    marked = bool(_NOTE_MARK.match(label)) or label != _label(row)
    if shape.values(row):
        return row.cells.index(label) in shape.typed or (marked and _is_thin(shape, row))
    uneven = row.filled < shape.filled or not width <= len(row.cells) <= len(layout.headers)
    prose = bool(shape.words(row)) and (marked or uneven)
    return row.filled * 2 <= width or prose or (len(row.cells) < width and (marked or row.apart))


def _is_thin(shape: Shape, row: Row) -> bool:
    return row.filled < shape.filled or len(row.cells) != shape.width


def _is_note(layout: Layout, row: Row, data: Sequence[Row]) -> bool:
    """It takes two signs: the row lacks the table's shape, and its text is like none in that column."""
    shape, label = layout.shape, _note_text(layout.shape, row)
    index = row.cells.index(label)
    column = [other.cell(index) for other in data]
    marked = bool(_NOTE_MARK.match(label)) and not any(map(_NOTE_MARK.match, column))
    phrase = bool(re.search(r"[^\W\d].* | .*[^\W\d]", label)) or len(label.encode()) > _LONGEST_WORD
    if layout.named_width == 1:
        return row.apart and (marked or phrase)
    short = len(row.cells) < layout.named_width
    if (index in shape.typed or (short and phrase)) and not any(map(is_word, column)):
        if shape.values(row) and not _is_thin(shape, row):
            return row.apart and sum(map(is_word, row.cells)) == 1 and not any(map(str.isdigit, label))
        # Sums and taxes stand at the right, beside their labels.
        indented = bool(shape.values(row)) and index > 0 and row.filled * 2 <= layout.named_width
        summing = shape.is_balance(row) or (indented and all(other.filled > row.filled for other in data))
        return marked or row.apart or summing or (phrase and len(row.cells) <= len(layout.headers))
    if shape.values(row):
        return marked and row.apart
    thinnest = all(other.filled > row.filled for other in data)
    if row.apart and thinnest:
        return marked or (phrase and index == 0) or short
    name = label.istitle() and label[0].isalpha() and not short
    name &= not _CREDIT.match(label)
    lone = index == 0 and row.filled == 1 and sum(map(bool, column)) > 1
    long = len(label.encode()) > max(_LONGEST_LABEL, *(2 * len(cell.encode()) for cell in column))
    return (marked and not name and (thinnest or index == 0)) or (lone and long and thinnest)


def _is_total(shape: Shape, row: Row, above: Sequence[Row], whole: bool) -> bool:
    words = [index for index, cell in enumerate(row.cells) if is_word(cell)]
    # Beside its label, a total may have dashes, or a currency as the rows above do.
    words[1:] = [n for n in words[1:] if row.cells[n].strip("-–—") and row.cells[n] != above[-1].cell(n)]
    numbers = _number_columns(shape, row)
    if len(words) > 1 or not numbers:
        return False
    sums = _summed_columns(row, above, numbers, whole=whole)
    if words and _TOTAL.fullmatch(row.cells[words[0]]):
        # A firm may be called Total.
        return words[0] in shape.typed or bool(sums)
    if not whole or len(sums) * 2 < len(numbers) or len(above) < 2:
        return False
    if _lacks_label(shape, row, above):
        return bool(sums) and (bool(words) or (len(above) > 2 and sums == numbers))
    # Small sums agree by chance, and in a series that doubles each number is the sum of those before.
    digits = sum(len(re.sub(r"\D", "", row.cell(index)).strip("0")) for index in sums)
    terms = sum(bool(re.search("[1-9]", other.cell(index))) for other in above for index in sums) - len(sums)
    doubling = _summed_columns(above[-1], above[:-1], sums, whole=True) == sums
    return bool(words) and digits > 2 and terms > 1 and not doubling


def _is_total_of_all(shape: Shape, tail: Sequence[Row], body: Iterable[Row]) -> bool:
    """For a last row that already stands out from those near it, unless the series doubles."""
    *near, previous, row = tail
    numbers = _number_columns(shape, row)
    if _summed_columns(previous, near, numbers, whole=False) == numbers:
        return False
    above = takewhile(lambda other: other.number < row.number, body)
    return len(_summed_columns(row, above, numbers, whole=True)) * 2 >= len(numbers)


def _lacks_label(shape: Shape, row: Row, above: Sequence[Row]) -> bool:
    """Whether the row's first cell is empty or a word, where every other row has a label or a value."""
    if not row.cell(0):
        return not any(map(is_word, row.cells)) and all(other.cell(0) for other in above)
    return is_word(row.cell(0)) and 0 in shape.typed and all(is_value(other.cell(0)) for other in above)


def _number_columns(shape: Shape, row: Row) -> list[int]:
    """Of a wide table, the first few tell enough."""
    return [index for index in shape.typed if kind_of_cell(row.cell(index)) == "number"][:_SUMMED_COLUMNS]


def _summed_columns(row: Row, above: Iterable[Row], columns: Sequence[int], *, whole: bool) -> list[int]:
    """Those in which the row has the sum, with either decimal separator. Of only the last rows, it has more."""
    sums = {(index, separator): 0.0 for index in columns for separator in _NON_DIGITS}
    for other in above:
        for index, separator in sums:
            sums[index, separator] += _amount(other.cell(index), separator)
    # Published totals are often summed before rounding.
    tolerance = 1e-4 if says_total(row) else 1e-10
    agreeing = {
        index
        for (index, separator), added in sums.items()
        if (total := _amount(row.cell(index), separator))
        and (math.isclose(total, added, rel_tol=tolerance) if whole else total > added > 0)
    }
    return sorted(agreeing)


def _amount(cell: str, separator: str) -> float:
    """Zero for what is no number, and NaN for a number that cannot have this decimal separator."""
    if kind_of_cell(cell) != "number":
        return 0
    try:
        return float(cell if cell.isdecimal() else _NON_DIGITS[separator].sub("", cell).replace(",", "."))
    except ValueError:
        return math.nan


class NextTable(NamedTuple):
    start: Row
    """Its first title, or its header."""
    header: Row


def may_start_table(layout: Layout, row: Row) -> bool:
    """A quick test that rules out most rows."""
    return (
        row.cell(0) in layout.names
        or not layout.shape.holds_data(row)
        or len(row.cells) != layout.shape.width
    )


def is_stray(layout: Layout, row: Row, below: Row) -> bool:
    """A row of another length, after which the table goes on, is neither a title nor a header."""
    unlike = len(row.cells) != len(below.cells) and layout.names.isdisjoint(row.cells)
    return unlike and not may_start_table(layout, below)


def next_table(layout: Layout, rows: Sequence[Row]) -> NextTable | None:
    """Another table that starts among these rows of the body."""
    start = None
    for index, row in enumerate(rows):
        if row.apart or len(row.cells) != layout.shape.width:
            start = start or row
        if layout.repeats_top(row):
            # A new page repeats the header, but only a new table has a title of its own.
            if start and start is not row and row.cells == (layout.header or row).cells and layout.titles:
                return NextTable(start, row)
            start = None
        elif row.filled > 1 and not row.is_comment:
            below = rows[index + 1 : index + NEXT_TABLE_ROWS]
            if _shares_names(layout, row, opens=bool(start)) or (start and _heads_rows(layout, row, below)):
                return NextTable(start or row, row)
            # Only titles and the upper rows of a header stand between a blank row and the names.
            start = start if start and layout.shape.is_named_by(row) else None
        elif layout.shape.values(row):
            start = None
    return None


def _shares_names(layout: Layout, row: Row, *, opens: bool) -> bool:
    shape, cells = layout.shape, set(row.cells) - {""}
    shared = layout.names & cells
    if not shared:
        return False
    if opens and row.cell(0) in shared and (not shape.values(row) or shape.may_be_headed_by(row)):
        return True
    return len(shared) > 1 and len(shared) * 2 >= len(cells) and not shape.holds_data(row)


def _heads_rows(layout: Layout, row: Row, below: Sequence[Row]) -> bool:
    """Whether the row is no row of this table, and a header for those right under it."""
    rows = below[: next((n for n, other in enumerate(below) if other.apart), len(below))]
    names = [cell for cell in row.cells if cell]
    if not rows or len(set(names)) < min(len(names), 3) or _NOTE_MARK.match(names[0]):
        return False
    same_cells = all(len(other.cells) == len(row.cells) for other in rows[:2])
    shape = Shape(rows[:2])
    if not same_cells or (layout.shape.holds_data(row) and len(row.cells) == layout.shape.width):
        return False
    if shape.typed:
        if any(shape.words(other) for other in rows if other.filled >= shape.filled):
            return False
        # In a table of text, a number under a word may be chance.
        sure = bool(layout.shape.typed) or len(rows) > 1 or row.apart
        return sure and shape.is_named_by(row) and row.filled >= shape.filled - 1 and shape.filled > 1
    even = len(rows) > 1 and all(other.filled == row.filled for other in rows)
    foreign = bool(layout.shape.typed) or (row.apart and row.extent != layout.named_width)
    foreign = foreign or _is_other_text(layout, row, rows)
    return even and foreign and row.filled >= min(3, layout.named_width) and not any(map(is_value, row.cells))


def _is_other_text(layout: Layout, row: Row, below: Sequence[Row]) -> bool:
    """Whether the rows share no value with a table of text, and are not written as its own are."""
    sample, columns = layout.first_rows, range(row.extent)
    if len(sample) < 2 or not layout.header:
        return False
    if any({each.cell(n) for each in sample} & {each.cell(n) for each in (row, *below)} for n in columns):
        return False
    usual = [{style_of(each.cell(n)) for each in sample} for n in columns]
    unusual = [n for n in columns if style_of(row.cell(n)) not in usual[n]]
    as_header = len(unusual) > 1 and all(
        style_of(row.cell(n)) == style_of(layout.header.cell(n)) for n in columns
    )
    return as_header or any(usual[n].isdisjoint(style_of(each.cell(n)) for each in below) for n in columns)


def leave_out(job: FileJob, file: int, layout: Layout, other: NextTable) -> None:
    """Refuses a second table, unless `header` has chosen the first."""
    if isinstance(job.source.header, bool) or not job.source.header:
        raise two_tables(layout.header or Row(layout.first_row, []), other.header)
    job.set_aside(file, other.start.number, "another table, with all rows below", other.start.cells)
