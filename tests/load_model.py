"""The rules of docs/loads.md in plain Python: which rows a table holds after a night. It uses no prepline."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


class Row(NamedTuple):
    id: int | None
    v: int | None
    at: int
    """The cursor, as a day of the month."""
    part: int | None = None


@dataclass
class File:
    content: str
    """Its text or, for Parquet, something that is equal where the bytes are."""
    rows: list
    modified: int
    part: int | None = None
    value_column: str = "v"
    last_line_is_open: bool = False
    """The last of `rows` comes from a line without a line end."""


@dataclass(eq=False)
class Loaded:
    row: Row
    number: int
    """Later rows have greater ones."""
    skipped: bool = False


@dataclass(eq=False)
class Known:
    name: str
    file: File
    gone: bool = False
    rewritten: bool = False
    loaded: list = field(default_factory=list)
    open_row: Loaded | None = None


class Refused(Exception):
    """Its arguments are words that the run's message must have."""


@dataclass
class Rules:
    load: str
    keyed: bool
    cursor: bool = False
    deletes: bool = False
    overlap: str | None = None
    renames: bool = False
    """The source's `rename` joins the two names of the value column."""


@dataclass
class Model:
    known: list = field(default_factory=list)
    count: int = 0
    snapshot: list = field(default_factory=list)

    def night(self, files, rules):
        """Loads the files, which are given by name. After `Refused`, this model is of no more use."""
        first_new, news = self.count, []
        if rules.deletes or rules.load == "replace":
            if rules.deletes:
                _refuse_a_renamed_column(files.items(), rules)
            self.snapshot = [self._numbered(row) for name in sorted(files) for row in files[name].rows]
        else:
            news = self._recognise(files)
            _refuse_a_renamed_column([(known.name, known.file) for known, _ in news], rules)
        for known, how in news:
            (self._append if rules.load == "append" else self._merge)(known, how, rules)
        if rules.load == "append" and rules.overlap != "keep":
            (self._skip_identical if rules.keyed else self._skip_overlaps)(first_new, rules)
        ids = [row.id for row in self.table(rules)]
        if rules.keyed and (None in ids or len(set(ids)) < len(ids)):
            raise Refused("the key (id)")

    def rows(self):
        """All that were loaded, as they came."""
        loaded = self.snapshot + [each for known in self.known for each in known.loaded]
        return [each.row for each in sorted(loaded, key=lambda each: each.number) if not each.skipped]

    def table(self, rules):
        return self.rows() if rules.load in ("append", "replace") else [*_latest(self.rows(), rules).values()]

    def _numbered(self, row):
        self.count += 1
        return Loaded(row, self.count - 1)

    def _recognise(self, files):
        """The files that bring something, in order of name, each as `new`, `grown` or `rewritten`."""
        before = {known: known.file for known in self.known}
        by_name = {known.name: known for known in sorted(self.known, key=lambda known: not known.gone)}
        found = {}
        for name, file in files.items():
            known = by_name.get(name)
            if known and known.gone and _looks(known.file) == _looks(file):
                found[name] = known, None
            elif known and not known.gone and file.content.startswith(known.file.content):
                found[name] = known, "grown" if file.content != known.file.content else None
        free = [k for k in self.known if not k.gone and k not in [known for known, _ in found.values()]]
        for name in sorted(files.keys() - found.keys()):
            if known := next((known for known in free if _looks(known.file) == _looks(files[name])), None):
                found[name] = known, None
                free.remove(known)
        for name in sorted(files.keys() - found.keys()):
            if by_name.get(name) in free:
                found[name] = by_name[name], "rewritten"
            else:
                self.known.append(Known(name, files[name]))
                found[name] = self.known[-1], "new"
        for known in self.known:
            known.gone = True
        for name, (known, _) in found.items():
            known.name, known.file, known.gone = name, files[name], False
        self._before = before
        return [found[name] for name in sorted(found) if found[name][1]]

    def _rest_of(self, known):
        """The rows that a grown file has gained. A row that was cut off gives way to the whole one."""
        had, rows = self._before[known].rows, known.file.rows
        if had and had[-1] != rows[len(had) - 1]:
            if cut := known.open_row:
                known.loaded.remove(cut)
                self._restore_equal_of(cut)
            return rows[len(had) - 1 :]
        return rows[len(had) :]

    def _restore_equal_of(self, cut):
        equal = [each for known in self.known for each in known.loaded if each.row == cut.row]
        if equal and all(each.skipped for each in equal):
            max(equal, key=lambda each: each.number).skipped = False

    def _add(self, known, rows):
        known.loaded += [self._numbered(row) for row in rows]
        if rows:
            known.open_row = known.loaded[-1]

    def _merge(self, known, how, rules):
        was_open = how == "grown" and not self._before[known].content.endswith("\n")
        rows = self._rest_of(known) if how == "grown" else known.file.rows
        if how == "rewritten" or (was_open and known.rewritten):
            known.rewritten, known.open_row = True, None
            said, says = (_latest(r, rules) for r in ([each.row for each in known.loaded], known.file.rows))
            rows = [row for row in known.file.rows if row.id is not None and said.get(row.id) != says[row.id]]
            self._add(known, rows)
            if rows[-1:] != known.file.rows[-1:]:
                known.open_row = None
        else:
            self._add(known, rows)

    def _append(self, known, how, rules):
        if how != "rewritten":
            return self._add(known, self._rest_of(known) if how == "grown" else known.file.rows)
        unmatched, now = sorted(known.loaded, key=lambda each: each.number), []
        for row in known.file.rows:
            now.append(next((each for each in unmatched if each.row == row), None))
            unmatched = [each for each in unmatched if each is not now[-1]]
        rows = list(zip(known.file.rows, now))
        if unmatched:
            fresh = {row.id for row, had in rows if not had}
            moved_on = rules.keyed and fresh and not fresh & {each.row.id for each in unmatched}
            if any(now) and not (rules.overlap or moved_on):
                raise Refused(known.name, "rewritten in part", "overlap")
            self.known.append(Known(known.name, known.file))
            known.file, known.gone, known = self._before[known], True, self.known[-1]
            self._add(known, known.file.rows)
            for each, (_, had) in zip(known.loaded, rows):
                each.skipped = bool(had) and rules.overlap != "keep"
        else:
            known.loaded = [had or self._numbered(row) for row, had in rows]
            known.open_row = known.loaded[-1] if rows else None
        return None

    def _skip_identical(self, first_new, rules):
        first_in = {}
        loaded = [(each, known) for known in self.known for each in known.loaded]
        for each, known in sorted(loaded, key=lambda pair: pair[0].number):
            if first_in.setdefault(each.row, known) is not known and each.number >= first_new:
                each.skipped = True

    def _skip_overlaps(self, first_new, rules):
        for known in self.known:
            longest = [
                min(found, key=_rank) for end in (0, 1) if (found := self._overlaps(known, end, first_new))
            ]
            if longest and not rules.overlap:
                raise Refused(known.name, "overlap: skip", "overlap: keep")
            used = []
            for ours, theirs in sorted(longest, key=lambda pair: -len(pair[0])):
                for pair in zip(ours, theirs):
                    if pair[1] not in used:
                        max(pair, key=lambda each: each.number).skipped = True
                used = theirs

    def _overlaps(self, known, end, first_new):
        """Pairs of equal rows: at that end of this file, and at either end of one that had them earlier."""
        found = []
        for other in self.known:
            for size in range(1, min(len(known.loaded), len(other.loaded)) + 1) if other is not known else ():
                ours = known.loaded[-size:] if end else known.loaded[:size]
                if size < 3 and size not in (len(known.loaded), len(other.loaded)):
                    continue
                for theirs in (other.loaded[:size], other.loaded[-size:]):
                    equal = [each.row for each in ours] == [each.row for each in theirs]
                    if equal and _arrived(ours) > _arrived(theirs) and _arrived(ours) >= first_new:
                        found.append((ours, theirs))
        return found


def multiset(rows):
    return Counter(map(tuple, rows))


def _arrived(loaded):
    return max(each.number for each in loaded)


def _rank(overlap):
    return -len(overlap[0]), _arrived(overlap[1])


def _looks(file):
    return file.content, file.part, file.modified


def _latest(rows, rules):
    ranked = sorted(rows, key=lambda row: row.at) if rules.cursor else rows
    return {row.id: row for row in ranked if row.id is not None}


def _refuse_a_renamed_column(files, rules):
    if not rules.renames and any(file.rows and file.value_column != "v" for _, file in files):
        raise Refused("'v'", "'w'", "rename")
