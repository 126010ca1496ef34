"""The pipeline file as text: YAML 1.2, the files that it includes, and the line of each value."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from glob import escape, glob
from os import PathLike
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarstring import FoldedScalarString, LiteralScalarString

from prepline.errors import UsageError, counted, listing
from prepline.spec.filling import (
    SECTIONS,
    Filler,
    Line,
    Place,
    PlacedError,
    is_query_file,
    with_queries,
    without_extensions,
)

# A path turns `s3://bucket` into the folder `s3:`. One letter is a Windows drive. DuckDB's own URLs have no slash.
_SCHEME = re.compile(r"(?i)[a-z][\w+.:-]+:$|(md|motherduck|ducklake):")

MOST_BYTES = 5_000_000


class SpecError(UsageError):
    """Everything that is wrong with a pipeline."""

    def __init__(self, title: str, errors: Sequence[str]) -> None:
        super().__init__(
            "\n".join([f"{title} has {counted(len(errors), 'error')}:", *(f"  {f}" for f in errors)])
        )
        self.faults = list(errors)


@dataclass
class Document:
    path: Path
    tree: Any
    """As parsed, with positions."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Values for its variables, as `--var` gives them."""

    @classmethod
    def read(
        cls, path: Path, overrides: Mapping[str, Any] | None = None, *, included: bool = False
    ) -> "Document":
        try:
            if path.stat().st_size > MOST_BYTES:
                raise UsageError(f"{path} is larger than {MOST_BYTES:,} bytes, so it is not a pipeline file.")
            tree = YAML().load(path.read_bytes())
        except OSError as error:
            raise UsageError(f"{path} cannot be read: {error.strerror}. Name a pipeline file.") from None
        except MarkedYAMLError as error:
            raise SpecError(str(path), [_syntax_error(path, error)]) from None
        except (YAMLError, ValueError, RecursionError) as error:
            cause = str(error).splitlines()[0]
            raise SpecError(str(path), [f"{path}: {cause}. Save it as YAML, in UTF-8."]) from None
        if included and tree is None:
            tree = {}
        if not isinstance(tree, Mapping):
            raise SpecError(
                str(path), [f"{path}:1: a pipeline file is a mapping with `sources` and `tables`."]
            )
        return cls(path, tree, overrides or {})

    def values(self, keys: Collection[str] | None = None) -> tuple[dict[str, Any], list[PlacedError]]:
        """Plain values with all that is included and filled in, and `root` made absolute; and what is faulty."""
        filler, tree = Filler(self.tree.get("vars"), self.overrides), without_extensions(self.tree)
        data = filler.filled(
            {k: v for k, v in tree.items() if k != "vars" and (keys is None or k in keys)}, ()
        )
        if isinstance(data.get("root") or "", str | Path):
            data["root"] = self._root
        errors: list[PlacedError] = []
        if keys is None or not set(keys).isdisjoint(SECTIONS):
            included, errors = self._included
            for (section, name), part in included.items():
                if (keys is None or section in keys) and isinstance(data.get(section), dict | None):
                    entry = filler.filled(part.tree[section][name], (section, name))
                    data[section] = {**(data.get(section) or {}), name: entry}
        if keys is None:
            data |= {"tables": with_queries(data["tables"], self._root, filler)} if "tables" in data else {}
            data["vars"] = filler.variables
            filler.check_variables()
        else:
            filler.check_used_variables()
        return data, [*filler.errors, *errors]

    def globs(self) -> list[str]:
        """Match the included files and the query files, also those that do not exist yet."""
        includes, parts = self._setting(self.tree.get("include")) or [], [self]
        with suppress(UsageError):
            parts += {part.path: part for part in self._included[0].values()}.values()
        sections = [tables for part in parts if isinstance(tables := part.tree.get("tables"), Mapping)]
        queries = [
            table.get("sql") for tables in sections for table in tables.values() if isinstance(table, Mapping)
        ]
        files = [escape(str(file)) for file in self._setting(queries) if is_query_file(file)]
        patterns = [*(includes if isinstance(includes, list) else [includes]), *files]
        return [str(Path(escape(str(self._root)), str(pattern))) for pattern in patterns]

    def error(self, errors: Iterable[PlacedError]) -> SpecError:
        located = sorted(
            ((*self._position(place), message) for place, message in errors), key=lambda f: f[:2]
        )
        lines = (f"{path}:{line}: {described(place, message)}" for path, line, place, message in located)
        return SpecError(str(self.path), list(dict.fromkeys(lines)))

    @cached_property
    def _root(self) -> Path:
        root = self._setting(self.tree.get("root"))
        return (self.path.parent / Path(root if isinstance(root, str | Path) else "").expanduser()).resolve()

    def _setting(self, node: Any) -> Any:
        return Filler(self.tree.get("vars"), self.overrides).filled(node, ())

    @cached_property
    def _included(self) -> tuple[dict[Place, "Document"], list[PlacedError]]:
        """The file of each entry that an included file declares."""
        paths, errors = self._included_paths()
        found: dict[Place, Document] = {}
        for path, place in paths.items():
            part = Document.read(self._shown(path), included=True)
            for section, entries in without_extensions(part.tree).items():
                if section not in SECTIONS or not isinstance(entries, Mapping | None):
                    rule = f"an included file holds only {listing(SECTIONS)}, each by name."
                    errors.append((place, f"{part._at((section,))}: {rule}"))
                    continue
                for name in entries or ():
                    own = self.tree.get(section)
                    if (
                        first := self
                        if isinstance(own, Mapping) and name in own
                        else found.get((section, name))
                    ):
                        both = f"{first._at((section, name))} and {part._at((section, name))}"
                        errors.append((place, f"{section}.{name} is declared twice: {both}. Rename one."))
                    else:
                        found[section, name] = part
        return found, errors

    def _included_paths(self) -> tuple[dict[Path, Place], list[PlacedError]]:
        patterns = self._setting(self.tree.get("include")) or []
        paths: dict[Path, Place] = {}
        errors: list[PlacedError] = []
        for index, pattern in enumerate(patterns if isinstance(patterns, list) else [patterns]):
            if not (matches := sorted(glob(str(pattern), root_dir=self._root, recursive=True))):  # noqa: PTH207 - it may be absolute
                errors.append((("include", index), f"no file in {self._root} matches {pattern!r}."))
            for match in matches:
                if is_query_file(match) or (self._root / match).is_dir():
                    remedy = "Write a pattern such as models/*.yaml. A table's `sql` names a query's file."
                    errors.append((("include", index), f"{match} is no YAML file. {remedy}"))
                    break
                paths[(self._root / match).resolve()] = ("include", index)
        paths.pop(self.path.resolve(), None)
        return paths, errors

    def _shown(self, path: Path) -> Path:
        """From where the pipeline file was named, so that a message's `file:line` can be opened."""
        return path if self.path.is_absolute() else Path(os.path.relpath(path))

    def _at(self, place: Place) -> str:
        return f"{self.path}:{self._locate(place)[0]}"

    def _position(self, place: Place) -> tuple[Path, int, Place]:
        part = self._included[0].get(place[:2], self) if place and place[0] in SECTIONS else self
        if not (place and isinstance(place[-1], Line)):
            return part.path, *part._locate(place)
        line, found = part._locate(place[:-1])
        text = part.tree["tables"].get(place[1], {}).get("sql")
        if is_query_file(file := self._setting(text)):
            return self._shown(self._root / file), place[-1], found
        starts_below = isinstance(text, LiteralScalarString | FoldedScalarString)
        return part.path, line + starts_below + place[-1] - 1, found

    def _locate(self, place: Place) -> tuple[int, Place]:
        """The line, and the parts of the place that the file has: pydantic adds the names of types."""
        node, line, found = self.tree, 0, []
        for part in place:
            if isinstance(node, Mapping) and part in node:
                # A key that was merged in with `<<` has no position here.
                line = (node.lc.data or {}).get(part, [line])[0] if hasattr(node, "lc") else line
            elif isinstance(node, list) and isinstance(part, int) and part < len(node):
                line = node.lc.item(part)[0]  # type: ignore[attr-defined]
            else:
                continue
            node = node[part]
            found.append(part)
        return line + 1, tuple(found)


def modification_times(globs: Iterable[str]) -> dict[str, int]:
    """Of the files that `Document.globs` match."""
    times = {}
    for file in (file for pattern in globs for file in glob(pattern, recursive=True)):  # noqa: PTH207 - it is absolute
        with suppress(OSError):
            times[file] = Path(file).stat().st_mtime_ns
    return times


def described(place: Place, message: str) -> str:
    if place and isinstance(place[-1], Line):
        return described(place[:-1], f"line {place[-1]}: {message}")
    path = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    return f"{path}: {message}" if path else message


def warehouse_in(root: Path, warehouse: Path | None, name: str) -> Path:
    return (root / (warehouse or Path(f"{name}.duckdb")).expanduser()).resolve()


def warehouse_of(file: Path, overrides: Mapping[str, Any] | None = None) -> Path:
    """Where a pipeline file publishes. Reading a release needs neither its secrets nor its plugins."""
    return warehouse_named_in(Document.read(file, overrides))


def warehouse_named_in(document: Document) -> Path:
    data, errors = document.values(["root", "warehouse"])
    errors += [
        ((key,), "expected a path") for key, value in data.items() if not isinstance(value, str | Path)
    ]
    if errors:
        raise document.error(errors)
    return warehouse_in(
        data["root"], Path(data["warehouse"]) if "warehouse" in data else None, document.path.stem
    )


def _syntax_error(path: Path, error: MarkedYAMLError) -> str:
    # The parser's full message quotes the line, which may hold a password.
    problem = (error.problem or "").split(" with value")[0]
    mark = error.problem_mark or error.context_mark
    # The parser notices a missing space only on the next line.
    near = path.read_bytes().splitlines()[max(mark.line - 1, 0) : mark.line + 1]
    if "'\\t'" in problem:
        remedy = "Indent with spaces, not tabs"
    elif "duplicate key" in problem:
        remedy = "Give each name once"
    elif "escape" in problem:
        remedy = "Put text with backslashes in single quotes"
    elif re.search(rb"(?m)(^ *-?|:)\xc2\xa0", b"\n".join(near)):
        remedy = "This line or the one above has a no-break space, as pasted text may. Type a plain one"
    else:
        remedy = (
            "Check the indentation, the brackets and the space after each colon. Put a whole value in quotes "
            "if it has , : { or * in it, or starts with a quote"
        )
    return f"{path}:{mark.line + 1}: this is not valid YAML: {problem}. {remedy}."


def local_path(path: str | PathLike[str]) -> Path:
    """Refuses a URL. Only its scheme is quoted, because the rest may hold a password."""
    for part in Path(path).parts:
        if scheme := _SCHEME.match(part):
            raise UsageError(
                f"`{scheme[0]}…` is a URL, and prepline writes only to local paths. "
                "Name a local path, and upload the result from there."
            )
    return Path(path)
