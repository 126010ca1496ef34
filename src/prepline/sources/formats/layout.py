"""Finds the table among the rows of a file or sheet.

The longest block of rows of one shape says what a row of the table looks like: how many cells it has, and which
of them hold values (numbers, dates or booleans) rather than words. The header is the fullest row above that has
words in place of those values. `footer` holds the rows below against the same shape.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, islice, pairwise, takewhile

from prepline.errors import DataError
from prepline.names import normalise
from prepline.sources.cells import is_value, is_word, kind_of_cell
from prepline.sources.formats.shapes import HEADER_ROWS, SAMPLE_ROWS, Row, Shape
from prepline.sources.options import FileSource
from prepline.sources.parts import FileJob, check_columns

HEAD_ROWS = 200
_SAMPLE_COLUMNS = 40
_LONGEST_UNIT = 30
_DASHES = re.compile(r"(:?[-–—=][-–—=+: ]*)?")
_BRACKETED = re.compile(r"[(\[（].*[)\]）]")
_SYMBOL = re.compile(r"[^\W\d]{1,4}[23]?|.{0,3}[%$€£¥°‰].{0,3}|\w{1,5}/\w{1,5}")


def style_of(cell: str) -> tuple[bool, ...]:
    return cell[:1].islower(), cell.isupper(), "@" in cell, any(map(str.isdigit, cell))


def _longest_block(rows: Sequence[Row]) -> list[Row]:
    """A block ends where the number of cells changes, or where a row trades all its values for words."""
    blocks, shared = [[rows[0]]], 0
    for above, row in pairwise(rows):
        continues = len(row.cells) == len(above.cells)
        # One column in which both have a value settles it, and is mostly the same as for the rows before.
        if continues and not (is_value(above.cell(shared)) and is_value(row.cell(shared))):
            upper, lower = _value_columns(above), _value_columns(row)
            continues = not (_has_words_at(row, upper) or _has_words_at(above, lower))
            shared = min(set(upper) & set(lower), default=shared)
        if not continues:
            blocks.append([])
        blocks[-1].append(row)

    if len(blocks) > 1 and len(blocks[0]) == 1 and blocks[1][0].filled >= rows[0].filled:
        # The values of a lone first row are names, such as years over columns of text.
        del blocks[0]
    # Most files have one long block, which outweighs the others long before its end.
    *others, longest = sorted(blocks, key=len)
    rival = max(reversed(others), key=lambda block: (sum(_weights(block)), len(block)), default=None)
    to_match = sum(_weights(rival or []))
    return longest if not rival or any(size >= to_match for size in accumulate(_weights(longest))) else rival


def _weights(block: Sequence[Row]) -> Iterator[int]:
    """In cells. Values count most, so that a few rows of data outweigh a deep header or many notes."""
    for row in block:
        weight = 3 if len(block) > 1 or row.filled > 2 else 0
        counts = len(row.cells) > 1 and not row.is_remark
        yield min(row.filled, _SAMPLE_COLUMNS) - 1 + weight * len(_value_columns(row)) if counts else 0


def _value_columns(row: Row) -> list[int]:
    """Of a wide row, only the first cells that are filled."""
    filled = islice((index for index, cell in enumerate(row.cells) if cell), _SAMPLE_COLUMNS)
    return [index for index in filled if is_value(row.cells[index])]


def _has_words_at(row: Row, columns: Sequence[int]) -> bool:
    """Whether it has words there, and no values."""
    cells = [row.cell(index) for index in columns]
    return not any(map(is_value, cells)) and any(map(is_word, cells))


@dataclass
class Layout:
    shape: Shape
    headers: list[str]
    header: Row | None
    """The row that names most columns."""
    first_row: int
    """The number of the row from which on there is data."""
    header_rows: list[Row] = field(default_factory=list)
    """With the rows of units and dashes."""
    set_aside: list[tuple[Row, str]] = field(default_factory=list)
    """Those of the header's rows that are worth a warning."""
    titles: list[Row] = field(default_factory=list)
    doubt: str | None = None
    first_rows: list[Row] = field(default_factory=list)
    """Some rows of data, from above any blank row."""
    next_header: Row | None = None
    """That of a table which follows without a blank row. Its words count as `names`, so that readers stop at it."""

    @property
    def named_width(self) -> int:
        return (
            len(self.headers) if all(self.headers[-1:]) else Row(0, self.headers).extent or len(self.headers)
        )

    @cached_property
    def names(self) -> set[str]:
        """The words of the header that are not also values, as they would be if the file had no header."""
        cells = set(filter(is_word, self.header.cells)) if self.header else set()
        reordered = (row for row in self.shape.sample if not cells <= set(row.cells) and not row.apart)
        following = set(filter(None, self.next_header.cells)) if self.next_header else set()
        return (cells - {cell for row in reordered for cell in row.cells}) | following

    @cached_property
    def top_rows(self) -> list[Row]:
        """What each page of a report repeats. In a single column of text, the name may also be a value."""
        return (
            [*self.titles[-HEADER_ROWS:], *self.header_rows]
            if self.shape.typed or len(self.headers) > 1
            else []
        )

    @cached_property
    def first_cells(self) -> set[str]:
        """What a row starts with if it repeats the top of the table, or has its names in another order."""
        return self.names | {row.cell(0) for row in self.top_rows}

    def repeats_top(self, row: Row) -> bool:
        return row.cell(0) in self.first_cells and any(
            row.cells[: row.extent] == other.cells[: other.extent] for other in self.top_rows
        )

    def report(self, job: FileJob, file: int) -> None:
        top = [row.cells for row in self.top_rows if len(row.cells) == len(self.headers)]
        job.note_header_rows(self.headers, top)
        for row in self.titles:
            job.set_aside(file, row.number, "comment" if row.is_comment else "title", row.cells)
        for row, kind in self.set_aside:
            job.set_aside(file, row.number, kind, row.cells)
        if self.doubt:
            job.warn(f"{job.labels[file]} {self.doubt}")


def find_layout(rows: Sequence[Row], source: FileSource, *, types_known: bool) -> Layout:
    """`rows` are the first ones that are not blank."""
    check_columns(max(len(row.cells) for row in rows[:2]))
    stated = 0 if isinstance(source.header, bool) else source.header
    layout = _at_stated_row(rows, stated) if stated else _around_longest_block(rows, source)
    below = [row for row in rows if row.number >= layout.first_row]
    if not source.last_row and (other := adjoining_header(layout, below, source, types_known)):
        if not stated:
            raise two_tables(layout.header or below[0], other)
        rows = rows[: rows.index(other)]
        layout = replace(_at_stated_row(rows, stated), next_header=other)
    body = [row for row in rows if row.number >= layout.first_row]
    layout.first_rows = [*body[:1], *takewhile(lambda row: not row.apart, body[1:SAMPLE_ROWS])]
    if source.names:
        _rename(layout, source.names, body)
    return layout


def two_tables(first: Row, second: Row) -> DataError:
    return DataError(
        f"there are two tables, from row {first.number:,} and from row {second.number:,}. Choose one with "
        f"`header: {first.number}` or `header: {second.number}`, or name its rows with `range`."
    )


def adjoining_header(
    layout: Layout, rows: Sequence[Row], source: FileSource, types_known: bool
) -> Row | None:
    """The header of a table of the same width that starts among these rows, with no blank row above it.

    Words in place of values may also be remarks, so it takes other types below the row. A row that is only written
    as a header is could be either. It is refused, unless `range` or the columns' known types decide about it.
    """
    for index, row in enumerate(rows[2:-1] if layout.shape.typed else (), 2):
        if any(map(is_value, row.cells)) or row.apart or row.is_remark or layout.repeats_top(row):
            continue
        names = row.cells[: row.extent]
        above = [other for other in rows[max(0, index - SAMPLE_ROWS) : index] if _has_values(other)]
        below = list(takewhile(_has_values, rows[index + 1 : index + 1 + SAMPLE_ROWS]))
        fits = len(set(filter(is_word, names))) == len(names) >= max(2, layout.named_width)
        if not (fits and len(above) > 1 and below and not below[0].apart and _are_tables(above, row, below)):
            continue
        if _types_differ(above, below):
            return row
        # A header that shares names with the first, or stands under a title, is found by those signs.
        undecided = _has_values(rows[index - 1]) and layout.names.isdisjoint(names) and not types_known
        if undecided and not source.range and _is_written_as_header(layout, above, row, below):
            first = layout.header.number if layout.header else layout.first_row
            raise DataError(
                f"row {row.number:,} may be the header of a second table. Name the rows with `range`: "
                f"`{first}:{row.number - 1}` or `{row.number}:` for either table, or `{first}:` if they are one."
            )
    return None


def _has_values(row: Row) -> bool:
    return bool(_value_columns(row))


def _are_tables(above: Sequence[Row], row: Row, below: Sequence[Row]) -> bool:
    upper, lower = Shape(above), Shape(below)
    clean = not (any(map(upper.words, above)) or any(map(lower.words, below)))
    return bool(clean and upper.typed and lower.typed and len(row.cells) == upper.width == lower.width)


def _types_differ(above: Sequence[Row], below: Sequence[Row]) -> bool:
    for column in range(Shape(above).width if len(below) > 1 else 0):
        before, after = ({kind_of_cell(r.cell(column)) for r in rows} - {"null"} for rows in (above, below))
        if before and after and before.isdisjoint(after):
            return True
    return False


def _is_written_as_header(layout: Layout, above: Sequence[Row], row: Row, below: Sequence[Row]) -> bool:
    lower = Shape(below)
    header, columns = layout.header, range(row.extent)
    if not header or any(style_of(row.cell(n))[:2] != style_of(header.cell(n))[:2] for n in columns):
        return False
    # One word among values is mostly a remark, unless the row's labels are unlike the others too.
    return len(lower.words(row)) > 1 or any(
        all(style_of(row.cell(n)) != style_of(other.cell(n)) for other in (*above, *below))
        for n in columns
        if n not in lower.typed and above[-1].cell(n)
    )


def _at_stated_row(rows: Sequence[Row], number: int) -> Layout:
    """The user has said where the table starts, so what stands above needs no warning."""
    header, *below = [row for row in rows if row.number >= number] or rows
    if header.number != number:
        raise DataError(f"`header` names row {number}, which is empty or past the end. Rows count from 1.")
    # A longer table may follow.
    near = below[:1] + list(takewhile(lambda row: not row.apart, below[1:]))
    return _under(Shape(_longest_block([header, *near])), [header, *below], 0, joining=False)


def _around_longest_block(rows: Sequence[Row], source: FileSource) -> Layout:
    block = _longest_block(rows)
    shape = Shape(_under_preamble(rows, block) or block)
    top = 0 if source.header is False else _top_row(shape, rows)
    while top + 1 < len(rows) and _is_title(shape, rows[top], rows[top + 1], source):
        top += 1
    first = rows[top]
    if _is_header(shape, first, source):
        layout = _under(shape, rows, top, joining=True)
        first = layout.header_rows[0]
        if (
            shape.typed
            and len(first.cells) == shape.width
            and not any(layout.headers[n] for n in shape.typed)
        ):
            layout.doubt = (
                f"names few columns in row {first.number}. If that row is data, set `header: false`."
            )
    else:
        layout = Layout(shape, [""] * shape.width, None, first.number)
        if source.header is None and not source.names:
            layout.doubt = (
                f"seems to have no header, so its columns are numbered. Give `names` or `header: false`, or "
                f"`header: {first.number}` if that row does hold the names."
            )
    layout.titles = list(rows[: rows.index(first)])
    if other := _table_among(layout.titles, shape):
        raise two_tables(other, rows[top])
    return layout


def _under_preamble(rows: Sequence[Row], longest: Sequence[Row]) -> list[Row] | None:
    """The first row of a wider table, if the longest block is only lines of a name and a value above that."""
    names = [row.cell(0) for row in longest]
    if Shape(longest).filled > 2 or len(set(filter(is_word, names))) < len(names):
        return None
    for index, (header, row) in enumerate(pairwise(rows[:SAMPLE_ROWS])):
        below = header.number > longest[-1].number and not row.apart and len(_value_columns(row)) > 1
        if below and header.filled >= row.filled > 2 and all(map(is_word, filter(None, header.cells))):
            shape = Shape([row])
            return [row] if shape.fits(header) and not _table_among(rows[:index], shape) else None
    return None


def _top_row(shape: Shape, rows: Sequence[Row]) -> int:
    """The position of the header, if there is one. A row gives way only to a later one that is a better header."""

    def rank(row: Row) -> tuple[bool, bool, int]:
        # The column of row labels often has no name.
        names = row.filled - bool(row.cell(0))
        return not row.is_remark and names > 0, shape.fits(row) and names * 2 >= shape.filled - 1, names

    top, apart, data_seen = 0, False, False
    for index, (above, row) in enumerate(pairwise(rows[: rows.index(shape.sample[0]) + 1]), 1):
        apart |= row.apart
        data_seen |= shape.holds_data(above) and above.filled >= shape.filled
        current, leads = rows[top], index + 1 < len(rows) and not rows[index + 1].apart
        if row.cells == current.cells:
            break
        if not shape.typed:
            # Any row of text could be data, so only a thin row gives way, and only to a usual one.
            thin = current.filled == 1 or current.filled * 2 < row.filled or not rank(current)[0]
            unlike = apart or len(current.cells) < shape.width
            wanting = (thin or unlike) and (current.filled < shape.filled or not rank(current)[0])
            better = rank(row) > rank(current) and (wanting or not shape.fits(current))
            better |= (
                row.apart
                and leads
                and _has_words_at(row, _value_columns(current))
                and not _value_columns(row)
            )
        elif shape.is_named_by(row):
            opens = row.apart or (len(above.cells) == 1 < shape.width and not data_seen)
            heads_block = opens and leads and row.filled > 1 and rank(row)[:2] >= rank(current)[:2]
            # A logger's first line, of model and serial numbers, may be as long as its header.
            plainer = shape.holds_data(current) and len(set(shape.words(row))) == shape.width
            better = rank(row) > rank(current) or (
                (heads_block or plainer) and _stands_out(shape, row, rows[index + 1 :])
            )
        else:
            better = (
                rank(row) > rank(current) and not data_seen and row.filled > 1 and _is_unusual(shape, row)
            )
        if better:
            top, apart = index, False
    return top


def _is_unusual(shape: Shape, row: Row) -> bool:
    return bool(shape.values(row)) and shape.may_be_headed_by(row)


def _stands_out(shape: Shape, row: Row, below: Sequence[Row]) -> bool:
    """Unlike a row with remarks in place of values, a header has different words, and the rows under it have none."""
    words, block = shape.words(row), takewhile(lambda other: not other.apart, below[:SAMPLE_ROWS])
    dirty = sum(bool(shape.words(other)) for other in block if other.filled >= shape.filled)
    return len(set(words)) > min(1, len(words) - 1) and dirty < 2


def _is_title(shape: Shape, row: Row, below: Row, source: FileSource) -> bool:
    """For a row right above the data, with no better header between."""
    if row.is_comment:
        names = len(row.cells) == shape.width and shape.holds_data(below) and source.header is not False
        return not names and not shape.holds_data(row) and (shape.width > 1 or bool(shape.typed))
    lone = row.filled == 1 < shape.filled and not shape.values(row)
    if source.header is False:
        return lone and len(row.cells) == 1
    if shape.filled == 1:
        # In one column, only the values below can tell a title from the name.
        return below.apart and shape.is_named_by(below)
    return lone and bool(shape.typed) and (len(row.cells) == 1 or below.apart)


def _is_header(shape: Shape, row: Row, source: FileSource) -> bool:
    if source.header is not None:
        return bool(source.header)
    if source.names:
        repeated = {normalise(cell) for cell in row.cells} & {normalise(name) for name in source.names}
        return bool(repeated) or shape.is_named_by(row)
    return shape.may_be_headed_by(row)


def _table_among(rows: Sequence[Row], main: Shape) -> Row | None:
    """The top row of a table that stands above the main one. Lines of a name and a value are none."""
    paragraphs: list[list[Row]] = [[]]
    for row in rows:
        if row.apart:
            paragraphs.append([])
        if row.filled > 1 and not row.is_remark:
            paragraphs[-1].append(row)
    for top, *below in (paragraph for paragraph in paragraphs if len(paragraph) > 1):
        shape = Shape(_longest_block([top, *below]))
        alike = all(
            len({kind_of_cell(row.cell(n)) for row in shape.sample} - {"null"}) == 1 for n in shape.typed
        )
        headed = shape.is_named_by(top) and alike and (shape.filled > 2 or all(map(shape.values, below)))
        # Hardly a preamble does without a date or a number.
        digits = any(re.search(r"\d", cell) for row in (top, *below) for cell in row.cells)
        wide = shape.filled >= min(3, main.filled) or not (main.typed or shape.typed) or not digits
        even = wide and all(row.filled == top.filled for row in below)
        # The narrower it is, the more rows it takes to tell it from a preamble.
        pairs = shape.filled == 2 and 0 not in shape.typed and digits
        fewest = 1 + (shape.filled < main.filled) + pairs + (0 if headed else 1 + pairs)
        if (headed or even) and len(below) >= fewest:
            return top
    return None


def _under(shape: Shape, rows: Sequence[Row], top: int, *, joining: bool) -> Layout:
    """The header around the row at `top`: names that span columns, names under them, units and dashes."""
    header, body = rows[top], rows[top + 1 :]
    named, set_aside = [header], []
    for row in reversed(rows[max(0, top - HEADER_ROWS) : top] if joining else []):
        spans = row.extent > 1 and len(row.cells) == len(header.cells) and not row.is_comment
        deep = len(named) > 1 and not row.cell(0)
        if named[0].apart or not spans or not (deep or _completes(named, [row, *named])):
            break
        named.insert(0, row)
    for index, row in enumerate(body[: 2 * HEADER_ROWS]):
        if _is_rule(shape, row):
            set_aside.append((row, "dashes under the header"))
        elif len(named) > 1 and not set_aside and _names_row_labels(shape, named, row, body[index + 1 :]):
            named.append(row)
        elif shape.is_balance(row):
            set_aside.append((row, "note"))
        elif (
            _continues_units(shape, row, set_aside)
            or _numbers_columns(shape, row, body[index + 1 :])
            or _names_dimension(shape, named[0], row, body[index + 1 :])
        ):
            set_aside.append((row, "units or second header row"))
        elif len(row.cells) > len(header.cells) or not _is_no_data(shape, row, body[index + 1 :]):
            break
        elif joining and not set_aside and _completes(named, [*named, row]):
            named.append(row)
        elif shape.words(row):
            set_aside.append((row, "units or second header row"))
        else:
            break
    header_rows = [*named, *(row for row, _ in set_aside)]
    set_aside[:0] = [(row, "header row, joined to the names") for row in named[1:]]
    return Layout(shape, _joined(named), header, header_rows[-1].number + 1, header_rows, set_aside)


def _is_rule(shape: Shape, row: Row) -> bool:
    """A lone dash is a null in a single column, and may be a value in a table of text."""
    evident = row.filled > 1 or len(row.cell(0)) > 2 or (bool(shape.typed) and not row.cell(0))
    return evident and not row.apart and all(map(_DASHES.fullmatch, row.cells))


def _numbers_columns(shape: Shape, row: Row, below: Sequence[Row]) -> bool:
    """Official tables number their columns, those of text too."""
    counting = [str(number) for number in range(1, shape.width + 1)]
    if row.cells != counting or min(shape.width, len(below)) < 3:
        return False
    return any(all(is_word(other.cell(n)) for other in below[:3]) for n in range(shape.width))


def _names_row_labels(shape: Shape, named: Sequence[Row], row: Row, below: Sequence[Row]) -> bool:
    """Under a deep header, pandas gives them a row of their own. The heading of a section is one of several."""
    unnamed = not any(_joined(named)[: row.extent]) and len(row.cells) == len(named[0].cells)
    alone = not any(other.extent <= row.extent for other in below[:SAMPLE_ROWS])
    return unnamed and alone and bool(shape.typed) and not shape.values(row)


def _names_dimension(shape: Shape, header: Row, row: Row, below: Sequence[Row]) -> bool:
    """In a cross table, the header's first cell may name the columns' dimension, and the row under it that of
    the rows, as `TIME` and `GEO (Labels)` do. A row of data may lack its values too, so it is not enough that
    this row has none: it is in capitals as that cell is, with a remark in brackets, and no label below is."""

    def is_name(cell: str) -> bool:
        return cell.partition(" ")[0].isupper() and bool(_BRACKETED.search(cell))

    labels, below = row.cells[: row.extent], below[:SAMPLE_ROWS]
    if not (shape.typed and row.extent <= shape.typed[0] and header.cell(0).partition(" ")[0].isupper()):
        return False
    return all(map(is_name, labels)) and not any(is_name(other.cell(0)) for other in below)


def _continues_units(shape: Shape, row: Row, set_aside: Sequence[tuple[Row, str]]) -> bool:
    """Lines such as `Unit,%` and `Released,2024-01-17` describe a series whose own rows start with a date."""
    return (
        bool(set_aside)
        and 0 in shape.typed
        and is_word(row.cell(0))
        and is_word(set_aside[-1][0].cell(0))
        and row.filled <= 2
    )


def _is_no_data(shape: Shape, row: Row, below: Sequence[Row]) -> bool:
    """For a row under the header. Words in place of values may also be remarks, as in `Wick,unknown,unknown`."""
    labels = [cell for index, cell in enumerate(row.cells) if index not in shape.typed and is_word(cell)]
    if not below or not shape.typed:
        return bool(below) and not row.cell(0) and all(other.cell(0) for other in below)
    words = shape.words(row)
    if not shape.is_named_by(row):
        return False
    data = [other for other in below if shape.holds_data(other)]
    if any(set(words) & set(shape.words(other)) for other in data):
        return False
    if all(map(_BRACKETED.fullmatch, words)) and words:
        return True
    # An empty first cell is a sign only where rows of data have one. A group's label is in its first row alone.
    unlabelled = not row.cell(0) and all(other.cell(0) for other in (data if labels else data[:1]))
    if unlabelled and all(len(label) <= _LONGEST_UNIT for label in labels):
        return True
    if not labels or (not row.cell(0) and all(map(_SYMBOL.fullmatch, labels))):
        return shape.width > 1 and (len(words) > 1 or all(map(_SYMBOL.fullmatch, words)))
    names_each = len(words) == len(shape.typed) and len(set(words)) > 1
    return names_each and (len(set(words)) > 2 or all(map(_SYMBOL.fullmatch, words)))


def _completes(rows: Sequence[Row], more: Sequence[Row]) -> bool:
    """Whether more rows name a column that these leave without a name of its own."""
    before, after = _joined(rows), _joined(more)
    spans = any(not row.cell(n) and more[-1].cell(n) for row in more[:-1] for n in range(1, len(after)))
    repeats = any(a == b != "" for a, b in pairwise(more[0].cells)) or len(set(before)) < len(before) - 1
    return (spans or repeats) and len(set(after) - {""}) > len(set(before) - {""})


def _joined(rows: Sequence[Row]) -> list[str]:
    """A name also stands over the empty cells to its right, as far as there are names below them."""
    names, above = [], [""] * len(rows)
    for column in zip(*([row.cell(n) for n in range(len(rows[0].cells))] for row in rows), strict=True):
        first = next((depth for depth, cell in enumerate(column) if cell), 0)
        above = [*above[:first], *column[first:]]
        names.append(" ".join(filter(None, above)))
    return names


def _rename(layout: Layout, names: Sequence[str], body: Sequence[Row]) -> None:
    if body and all(len(row.cells) == len(names) for row in body):
        layout.headers = list(names)
        return
    rows = [*layout.header_rows, *body]
    extent = max((row.extent for row in rows if len(row.cells) == len(layout.headers)), default=0)
    if not extent <= len(names) <= len(layout.headers):
        raise DataError(f"`names` has {len(names)} names, but there are {extent} columns.")
    layout.headers = list(names)
