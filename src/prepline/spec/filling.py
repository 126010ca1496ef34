"""Turns a parsed pipeline file into plain values, with its variables and query files filled in."""

import math
from collections.abc import Iterator, Mapping
from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeGuard

from pydantic import FiniteFloat, TypeAdapter
from ruamel.yaml.scalarbool import ScalarBoolean
from ruamel.yaml.scalarint import ScalarInt
from ruamel.yaml.scalarstring import FoldedScalarString

from prepline.errors import UsageError, suggest
from prepline.user_sql import NO_JINJA, has_comment_before, lines_with_quoted_jinja
from prepline.variables import Value, VariableError, fill, names_in, references_in

Place = tuple[str | int, ...]
PlacedError = tuple[Place, str]

SECTIONS = ("sources", "tables", "cubes", "samples", "summaries")
MOST_VALUES = 500_000


class Line(int):
    """Ends a place that lies within a query."""


def is_query_file(setting: object) -> TypeGuard[str | Path]:
    return isinstance(setting, Path) or (
        isinstance(setting, str) and "\n" not in setting and setting.lower().endswith(".sql")
    )


def with_queries(tables: Any, root: Path, filler: "Filler | None" = None) -> Any:
    """The tables, with each file that `sql` names replaced by its text."""
    if not isinstance(tables, dict):
        return tables
    tables = dict(tables)
    for name, table in tables.items():
        file = table.get("sql") if isinstance(table, dict) else getattr(table, "sql", None)
        if is_query_file(file):
            place = ("tables", name, "sql")
            try:
                text = (root / file).read_text(encoding="utf-8-sig")
            except (OSError, UnicodeError) as error:
                cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
                message = f"{file} cannot be read: {cause}. Name a UTF-8 file with one query, by its path from {root}."
                if filler is None:
                    raise UsageError(f"tables.{name}.sql: {message}") from None
                filler.errors.append((place, message))
                continue
            query = {"sql": filler.filled(text, place) if filler else text}
            tables[name] = table | query if isinstance(table, dict) else table.model_copy(update=query)
    return tables


def without_extensions(node: Mapping[Any, Any]) -> dict[Any, Any]:
    """A key that starts with `x-` is the user's own, as for anchors."""
    return {key: value for key, value in node.items() if not str(key).startswith("x-")}


class Filler:
    def __init__(self, declared: Any, overrides: Mapping[str, Any]) -> None:
        self.errors: list[PlacedError] = []
        self.variables: dict[str, Value] = {}
        self._seen, self._used, self._overrides = 0, set[str](), overrides
        if not isinstance(declared := declared or {}, Mapping):
            self.errors.append((("vars",), "expected a mapping, such as {since: 2024-01-01}"))
            declared = {}
        self._declared = list(map(str, declared))
        for name in dict.fromkeys([*self._declared, *overrides]):
            default = _scalar(declared.get(name))
            try:
                given = overrides[name] if name in overrides else self.filled(default, ("vars", name))
                self.variables[name] = _variable(name, given, default)
            except ValueError as error:
                self.errors.append((("vars", name), str(error)))
                self.variables[name] = name
        # Commands that read only a few settings need not know the variables that those do not use.
        self._of_variables, self.errors = self.errors, []

    def check_variables(self) -> None:
        """Once the whole file is filled in."""
        known = [*self._declared, *self._used]
        self.errors += self._of_variables
        for name in (name for name in self._overrides if name not in known):
            self.errors.append((("vars",), f"`--var {name}` sets no variable. {suggest(name, known)}"))

    def check_used_variables(self) -> None:
        """For a caller that has filled in only some settings."""
        self.errors += [error for error in self._of_variables if error[0][-1] in self._used]

    def filled(self, node: Any, place: Place) -> Any:
        # A few lines of aliases can stand for billions of values, or hold themselves.
        self._seen += 1
        if self._seen > MOST_VALUES or len(place) > 50:
            raise UsageError(
                f"the pipeline file has over {MOST_VALUES:,} values or 50 levels. Check its aliases."
            )
        if isinstance(node, Mapping):
            return {
                self._key(key, place): self.filled(value, (*place, key))
                for key, value in self._entries(node, place)
            }
        if isinstance(node, list):
            return [self.filled(value, (*place, index)) for index, value in enumerate(node)]
        if isinstance(node, FoldedScalarString) and "--" in node and _loses_sql(node, place):
            message = "`>` joins the lines, so a `--` comment hides the SQL after it. Write `|` instead."
            self.errors.append((place, message))
        if isinstance(node, str):
            self._used.update(names := names_in(node))
            # A number stays a number where its variable is the whole value.
            alone = self.variables.get(names[0]) if names and node == f"${{{names[0]}}}" else None
            return alone if isinstance(alone, int | float) else self._text(str(node), place)
        return _scalar(node)

    def _entries(self, node: Mapping[Any, Any], place: Place) -> Iterator[tuple[Any, Any]]:
        """In `{a: round(x, 2)}` the comma ends the value, and the rest is a name without one."""
        cut = None
        # Deeper within an entry, such a key could be a column's name.
        own = without_extensions(node) if len(place) == 2 and place[0] in SECTIONS else node
        for key, value in own.items():
            if cut is not None and value is None:
                self.errors.append(((*place, cut), "inside { } a comma ends the value. Put it in quotes."))
                continue
            cut = key if isinstance(value, str) and value.count("(") > value.count(")") else None
            yield key, value

    def _key(self, key: Any, place: Place) -> Any:
        if not isinstance(key, str):
            return _scalar(key)
        if references_in(key):
            remedy = "Put it in a value, or write `$${` for the text `${` itself."
            self.errors.append(((*place, key), f"a key cannot hold a variable. {remedy}"))
            return str(key)
        return fill(str(key))

    def _text(self, template: str, place: Place) -> str:
        # Each variable is tried alone first, so that all that are not set are named at once.
        errors: list[PlacedError] = []
        is_query = len(place) == 3 and place[::2] == ("tables", "sql") and not is_query_file(template)
        for reference in references_in(template):
            try:
                fill(reference, self.variables)
            except VariableError as error:
                near = get_close_matches("".join(names_in(reference)), self._declared, n=1)
                advice = f" Did you mean {near[0]!r}?" if near else ""
                line = [Line(template.partition(reference)[0].count("\n") + 1)] * is_query
                errors.append(((*place, *line), error.message + advice))
        if is_query:
            errors += [((*place, Line(line)), NO_JINJA) for line in lines_with_quoted_jinja(template)[:1]]
        self.errors += errors
        return template if errors else fill(template, self.variables)


def _loses_sql(text: FoldedScalarString, place: Place) -> bool:
    is_sql = place[-1] in ("sql", "query", "where", "filter", "check") or "derive" in place
    return is_sql and has_comment_before(text, getattr(text, "fold_pos", ()))


def _variable(name: str, value: Any, default: Any) -> Value:
    """`--var` gives text, which takes the type of the variable's default."""
    if names_in(f"${{{name}}}") != [name]:
        raise ValueError("a variable's name has only letters, digits and `_`, and starts with no digit.")
    if value is None:
        raise ValueError(f"it has no value. Give it one here, or with `--var {name}=…`.")
    if isinstance(value, date | Path):
        return str(value)
    if not isinstance(value, Value) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("a variable is a text, a date, a number, true or false.")
    if not (isinstance(value, str) and isinstance(default, int | float)):
        return value
    kind: Any = bool if isinstance(default, bool) else int | FiniteFloat
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValueError:
        raise ValueError(
            f"it is {'true or false' if kind is bool else 'a number'}, and {value!r} is not."
        ) from None


def _scalar(value: Any) -> Any:
    """The parser's own subclasses, which remember spellings, as plain values."""
    if isinstance(value, bool | ScalarBoolean):
        return bool(value)
    width = vars(value)["_width"] if type(value) is ScalarInt and value >= 0 else None
    if width and width > len(str(value)):
        # `007` is text in a source too. An option that wants a number still takes it for one.
        return str(value).zfill(width)
    return next((kind(value) for kind in (int, float, str) if isinstance(value, kind)), value)
