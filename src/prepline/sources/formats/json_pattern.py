"""The pattern that JSON records must match for the engine to read them in place."""

import json
import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

from prepline.sources.cells import Form, widened
from prepline.sources.formats.encoding import TextFile
from prepline.sources.formats.json_records import Document, Key, Keys, decoded_lines
from prepline.sources.formats.prescan import LinePattern, as_text, chunks_of, has, scan

_NOTHING = r"[^\s\S]"
_UNIT = r"\\u(?i:[0-9a-cef][0-9a-f]{3}|d[0-7][0-9a-f]{2})"
_PAIR = r"\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})"
_STRING = rf'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|{_UNIT}|{_PAIR})*"'
# The engine prints a fraction anew from its double, so a long one would lose digits.
_SCALARS: dict[type, str] = {
    str: _STRING,
    bool: "true|false",
    int: r"0|-?[1-9]\d{0,37}",
    float: Form.POINT.pattern,
}
_BARE: dict[Form, list[type]] = {Form.WHOLE: [int], Form.POINT: [int, float]}
# An empty string must become a null, and tidy text is not checked for one.
_FORMS = [form for form in Form if form not in (Form.TIDY, Form.PADDED, Form.TWO_PLACES, Form.UNPADDED)]
# RE2 has no room for the automaton of a longer pattern. Each level of nesting doubles the length.
_LONGEST_PATTERN, _DEEPEST = 20_000, 4
_RECORDS_TO_LEARN_FROM = 1_000


class Records:
    """Its pattern takes only the keys and the kinds of value that it has met. It enters them in `keys` as it goes."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self.forms: dict[Key, Form | None] = {}

    def count_lines(self, text: TextFile) -> int | None:
        """None unless each line is such a record."""

        def learn(lines: list[bytes]) -> LinePattern:
            texts = (line.decode(errors="surrogateescape").rstrip("\r\n") for line in lines)
            return LinePattern(
                self._learn((record for _, record in decoded_lines(1, texts)), " *") + " *\r?\n"
            )

        total = 0
        for chunk in scan(chunks_of(text.path, 0, text.path.stat().st_size, last=True), "\n", learn):
            if chunk.lines is None:
                return None
            total += chunk.lines
        return total

    def fill_array(self, text: TextFile) -> bool:
        """Whether the document is one array of such records."""
        import pyarrow as pa

        space = r"[ \t\r\n]*"
        record = self._learn(islice(Document(text).records([]), _RECORDS_TO_LEARN_FROM), space)
        with pa.memory_map(str(text.path)) as file:
            whole = as_text(file.read_buffer())
            return bool(whole) and has(whole, rf"^{space}\[{space}{_listed(record, space)}\]{space}$")

    def _learn(self, records: Iterable[Any], space: str) -> str:
        rows = [self._keys.flattened(record) for record in records if type(record) is dict]
        for index, key in enumerate(self._keys.columns):
            cells = {str(row[index]) for row in rows if index < len(row) and row[index] is not None}
            self.forms[key] = widened(self.forms.get(key), cells, _FORMS)
        pattern = self._object(self._keys.root, space)
        return pattern if len(pattern) <= _LONGEST_PATTERN else _NOTHING

    def _object(self, parent: Key, space: str) -> str:
        """Its keys come in any order. One that comes twice is for the engine to object to."""
        fields = [
            f"(?:{'|'.join(_key_patterns(label))}){space}:{space}(?:{self._value(key, space)})"
            for label, key in readable(parent).items()
        ]
        return rf"\{{{space}{_listed('|'.join(fields) or _NOTHING, space)}\}}"

    def _value(self, key: Key, space: str) -> str:
        if (key.inner and key.kinds - {type(None)}) or (list in key.kinds and not key.is_list):
            return _NOTHING
        if readable(key):
            return f"null|{self._object(key, space)}"
        if key.is_list:
            item = "|".join([_STRING, Form.POINT.pattern, "true|false|null"])
            return rf"null|\[{space}{_listed(item, space)}\]"
        patterns = _SCALARS
        if (form := self.forms.get(key)) and form.pattern:
            bare = dict.fromkeys(_BARE.get(form, ()), form.pattern)
            patterns = {str: f'"(?:{form.pattern})"', **bare}
            patterns |= {bool: _SCALARS[bool]} if form is Form.TRUTH else {}
        return "|".join(["null", *(text for kind, text in patterns.items() if form and kind in key.kinds)])


def readable(parent: Key) -> dict[str, Key]:
    """The keys within, if the engine can take them for names. It does not tell letter cases apart."""
    labels = {label.lower() for label in parent.inner if label and label.isprintable()}
    return parent.inner if len(labels) == len(parent.inner) and len(parent.path) < _DEEPEST else {}


def _key_patterns(label: str) -> list[str]:
    return sorted({re.escape(json.dumps(label, ensure_ascii=escaped)) for escaped in (False, True)})


def _listed(item: str, space: str) -> str:
    return f"(?:(?:{item}){space}(?:,{space}(?:{item}){space})*)?"
