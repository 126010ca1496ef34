"""An expectation's `row_condition` in text, which is a pandas query or SQL."""

import ast
import re
from contextlib import suppress
from typing import Self

NULL_TESTS = {"isnull": True, "isna": True, "notnull": False, "notna": False}
_TOKENS = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|`([^`]+)`|([&|])""")


class PandasQuery:
    """A condition as `DataFrame.query` takes it."""

    def __init__(self, text: str) -> None:
        self._quoted: dict[str, str] = {}
        self.text = _TOKENS.sub(self._as_python, text).strip()
        self.tree = ast.parse(self.text, mode="eval").body
        called = {node.func for node in ast.walk(self.tree) if isinstance(node, ast.Call)}
        found = [node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name) and node not in called]
        self.columns = {word: self._quoted.get(word, word) for word in found}
        """The spelling of the column that each name in the text stands for."""

    @classmethod
    def read(cls, text: str, parser: object) -> Self | None:
        """None if the text is SQL, as it is in suites that were written for Spark."""
        if parser != "spark":
            with suppress(SyntaxError, ValueError, RecursionError):
                query = cls(text)
                if not {"null", "true", "false"} & {w.lower() for w in query.columns}:
                    return query
        return None

    def _as_python(self, token: re.Match[str]) -> str:
        if token[2]:
            word = f"quoted_column_{len(self._quoted)}"
            self._quoted[word] = token[2]
            return word
        return token[1] or (" and " if token[3] == "&" else " or ")


def as_sql(text: str) -> str:
    return _TOKENS.sub(lambda token: f'"{token[2]}"' if token[2] else token[0], text)
