"""What a step may know about the table that it works on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from prepline import user_sql
from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.errors import DataError, PreplineError, UsageError
from prepline.names import find, resolve
from prepline.sql import TRUE, Sql, cast, literal, name, names, sql
from prepline.steps.review_files import ReviewFile, read_review_file, review_file_of

_BY_KIND = {"numeric": Kind.NUMBER, "text": Kind.TEXT}
_SMALL_TYPES = ("TINYINT", "SMALLINT")


class WrongKind(DataError):
    """The executor adds a few of the offending values, or gives a column that is all null the wanted type."""

    def __init__(self, column: Column, wanted: Sequence[Kind], message: str | None = None) -> None:
        super().__init__(
            message or f"{column.name!r} is {column.type}, but the step needs a {' or '.join(wanted)} column"
        )
        self.column = column
        self.wanted = wanted

    def explain(self, examples: str | None) -> None:
        self.message += f". It holds {examples}" if examples else ""
        self.message += ". Declare its type in the source's `types`, or `cast` it first."


class Catalog:
    """What a step can read outside its table. This one is empty, as for a `Recipe`; a pipeline has its own."""

    def rows_of(self, name: str) -> Relation:
        """A source or another table of the pipeline."""
        raise UsageError(f"{name!r} cannot be read here. Use this step in a pipeline.")

    def file(self, path: str) -> Relation:
        """A file that a person keeps, read as a source is."""
        raise UsageError(f"{path} cannot be read here. Use this step in a pipeline.")

    def bind(self, read: user_sql.Input) -> Sql:
        """The SQL that replaces a table's or file's name in a user's subquery."""
        if read.kind != "table":
            return literal(str(self.path(read.name)))
        return sql("(SELECT * FROM {rows})", rows=self.rows_of(read.name).published().sql)

    def review_file(self, path: str) -> ReviewFile | None:
        """The cells of a file that a person marks; None if there is none yet. CSV is read as it was typed."""
        place = self.path(path)
        if place.suffix.lower() == ".csv" and place.exists():
            return read_review_file(place)
        try:
            return review_file_of(self.file(path))
        except PreplineError:
            if place.exists():
                raise
            return None

    def ask_review(self, path: str, rows: Sequence[Mapping[str, str]]) -> None:
        """Add rows to a review file. Only a real run writes it."""

    def path(self, path: str) -> Path:
        """Where a path of the pipeline file points."""
        return Path(path)

    def state(self, name: str) -> Relation | None:
        """What a step of this table left under that name in `Outcome.state`, in the last release."""
        return None

    def feeds_a_split(self) -> bool:
        """Whether the table's values may reach a training set, so that none may come from a row's future."""
        return False

    def tracked_in(self, name: str) -> Sequence[str] | None:
        """For a history with `track`: the columns that cannot change within a version."""
        return None


@dataclass(frozen=True)
class _Spread(Column):
    """A target that is spread over several columns, as after one-hot encoding. Each combination is a class."""

    parts: tuple[str, ...]

    @property
    def sql(self) -> Sql:
        return sql("nullif(concat_ws('/', {parts}), '')", parts=names(self.parts))


@dataclass(frozen=True)
class Scope:
    types: Mapping[str, str]
    key: Sequence[str] = ()
    target: str | None = None
    seed: int = 0
    may_use_target: Sql = TRUE
    """True for the rows whose features may depend on their own target: training rows, and no others."""
    new_data: bool = False
    """Learned steps are being applied to rows outside a load. The target may be absent."""
    any_rows: bool = False
    """The SQL will be run on other rows than these, so it may take no shortcut from them."""
    some_rows: bool = False
    """The rows are only those that a load has changed, and not the whole table."""
    warn: Callable[[str], None] = lambda message: None
    outside: Catalog = field(default_factory=Catalog)
    from_target: Sequence[str] = ()
    """Columns that earlier steps made from the target. They would leak it, so they are not features."""

    def column(self, spelling: str, *kinds: Kind) -> Column:
        """One column by name, which must be of one of the `kinds` if any are given."""
        found = resolve(spelling, self.types)
        column = Column(found, self.types[found])
        if kinds and column.kind not in kinds:
            raise WrongKind(column, kinds)
        return column

    def pick(self, selectors: Sequence[str], *kinds: Kind) -> list[Column]:
        """The columns that names, globs, `numeric` and `text` select, each once."""
        picked = dict.fromkeys(found for selector in selectors for found in self._selected(selector))
        return [self.column(found, *kinds) for found in picked]

    def features(self) -> list[Column]:
        """All columns but the key, the target, those made from it and those that start with `_`."""
        spared = {*self.key, self.target, *self.from_target}
        return [Column(*item) for item in self.types.items() if item[0] not in spared and item[0][:1] != "_"]

    def target_column(self) -> Column:
        if self.target is None:
            raise UsageError("this step needs a target. Give the table a `target`.")
        parts = [column for column in self.from_target if column in self.types]
        if self.target in self.types or not parts:
            return self.column(self.target)
        return _Spread(self.target, "VARCHAR", tuple(parts)) if parts[1:] else self.column(parts[0])

    def tells_target(self, column: str) -> bool:
        return column == self.target or column in self.from_target

    def lacks_target(self, spelling: str) -> bool:
        """Whether the name is the target's or made from it, on new data that came without it."""
        absent = self.new_data and self.target is not None and self.target not in self.types
        lacking = [self.target or "", *(column for column in self.from_target if column not in self.types)]
        return absent and find(spelling, lacking) is not None

    def expression(self, text: str, made: Mapping[str, Sql] | None = None) -> Sql:
        """`made` has columns that the step has computed so far."""
        # Bin numbers and flags are stored small, and in their own type `bin * 100` would overflow.
        small = {c: cast(name(c), "INTEGER") for c, kind in self.types.items() if kind.endswith(_SMALL_TYPES)}
        return user_sql.expression(
            text, [*self.types, *(made or ())], {**small, **(made or {})}, self.outside.bind
        )

    def _selected(self, selector: str) -> list[str]:
        if selector in self.types or not is_pattern(selector):
            return [resolve(selector, self.types)]
        if selector in _BY_KIND:
            matches = [column.name for column in self.features() if column.kind is _BY_KIND[selector]]
            if not matches:
                self.warn(f"`{selector}` selects no column.")
            return matches
        features = [column.name for column in self.features()]
        made = [column for column in self.from_target if column in self.types]
        matches = _matching(features, selector) or _matching(made, selector)
        # A header such as `Paid?` or `Mass [g]` looks like a glob.
        return matches or [resolve(selector, self.types)]


def _matching(columns: Sequence[str], glob: str) -> list[str]:
    return [column for column in columns if fnmatchcase(column.lower(), glob.lower())]


def is_pattern(selector: str) -> bool:
    return selector in _BY_KIND or any(char in selector for char in "*?[")
