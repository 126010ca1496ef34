"""The pipeline file as text: YAML 1.2, `${NAME}` from the environment, and the line of each value."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean
from ruamel.yaml.scalarint import ScalarInt

from prepline.errors import UsageError, counted
from prepline.variables import VariableError, fill, references_in

# A path turns `s3://bucket` into the folder `s3:`. One letter is a Windows drive. DuckDB's own URLs have no slash.
_SCHEME = re.compile(r"(?i)[a-z][\w+.:-]+:$|(md|motherduck|ducklake):")
Place = tuple[str | int, ...]
PlacedError = tuple[Place, str]

MOST_BYTES = 5_000_000
MOST_VALUES = 500_000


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

    @classmethod
    def read(cls, path: Path) -> "Document":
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
        if not isinstance(tree, Mapping):
            raise SpecError(
                str(path), [f"{path}:1: a pipeline file is a mapping with `sources` and `tables`."]
            )
        return cls(path, tree)

    def values(self, keys: Iterable[str] | None = None) -> tuple[dict[str, Any], list[PlacedError]]:
        """Plain values with the environment filled in and `root` made absolute, and the faulty variables."""
        filler = _Filler()
        data = filler.filled(
            self.tree if keys is None else {k: self.tree[k] for k in keys if k in self.tree}, ()
        )
        if isinstance(root := data.get("root") or "", str):
            data["root"] = (self.path.parent / Path(root).expanduser()).resolve()
        return data, filler.errors

    def error(self, errors: Iterable[PlacedError]) -> SpecError:
        located = sorted(((*self._locate(place), message) for place, message in errors), key=lambda f: f[0])
        lines = (f"{self.path}:{line}: {described(place, message)}" for line, place, message in located)
        return SpecError(str(self.path), list(dict.fromkeys(lines)))

    def _locate(self, place: Place) -> tuple[int, Place]:
        """The line, and the parts of the place that the file has: pydantic adds the names of types."""
        node, line, found = self.tree, 0, []
        for part in place:
            if isinstance(node, Mapping) and part in node:
                # A key that was merged in with `<<` has no position here.
                line = (node.lc.data or {}).get(part, [line])[0]  # type: ignore[attr-defined]
            elif isinstance(node, list) and isinstance(part, int) and part < len(node):
                line = node.lc.item(part)[0]  # type: ignore[attr-defined]
            else:
                continue
            node = node[part]
            found.append(part)
        return line + 1, tuple(found)


def described(place: Place, message: str) -> str:
    path = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    return f"{path}: {message}" if path else message


def warehouse_in(root: Path, warehouse: Path | None, name: str) -> Path:
    return (root / (warehouse or Path(f"{name}.duckdb")).expanduser()).resolve()


def warehouse_of(file: Path) -> Path:
    """Where a pipeline file publishes. Reading a release needs neither its secrets nor its plugins."""
    return warehouse_named_in(Document.read(file))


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


class _Filler:
    def __init__(self) -> None:
        self.errors: list[PlacedError] = []
        self._seen = 0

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
        if isinstance(node, str):
            return self._text(str(node), place)
        return _scalar(node)

    def _entries(self, node: Mapping[Any, Any], place: Place) -> Iterator[tuple[Any, Any]]:
        """In `{a: round(x, 2)}` the comma ends the value, and the rest is a name without one."""
        cut = None
        for key, value in node.items():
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
        errors = []
        for reference in references_in(template):
            try:
                fill(reference)
            except VariableError as error:
                errors.append((place, error.message))
        self.errors += errors
        return template if errors else fill(template)


def _scalar(value: Any) -> Any:
    """The parser's own subclasses, which remember spellings, as plain values."""
    if isinstance(value, bool | ScalarBoolean):
        return bool(value)
    width = vars(value)["_width"] if type(value) is ScalarInt and value >= 0 else None
    if width and width > len(str(value)):
        # `007` is text in a source too. An option that wants a number still takes it for one.
        return str(value).zfill(width)
    return next((kind(value) for kind in (int, float, str) if isinstance(value, kind)), value)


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
