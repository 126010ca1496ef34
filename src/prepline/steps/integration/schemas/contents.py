"""What a sample of a column's values says about it."""

import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import fmean, median

from prepline.columns import Kind
from prepline.stats.distributions import distance

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_SHAPES_FROM = 300
# Any two columns may share these.
_COMMONPLACE = {
    "yes",
    "true",
    "false",
    "none",
    "null",
    "n/a",
    "unknown",
    "other",
    "empty",
    "low",
    "medium",
    "high",
}


@dataclass(frozen=True)
class Contents:
    kind: Kind
    values: Counter[str]

    @classmethod
    def of(cls, kind: Kind, counts: Iterable[tuple[str, int]]) -> "Contents":
        values: Counter[str] = Counter()
        for text, count in counts:
            values[_plain(text)] += count
        return cls(kind, values)

    @cached_property
    def rows(self) -> int:
        return self.values.total()

    @cached_property
    def is_unique(self) -> bool:
        return len(self.values) >= 0.9 * self.rows

    @cached_property
    def is_a_few_categories(self) -> bool:
        return len(self.values) <= min(5, self.rows / 20)

    @cached_property
    def numbers(self) -> list[float]:
        """In order. Empty unless nearly all values are numbers, whatever the column's type."""
        found = sorted(
            float(v) for v, count in self.values.items() if _NUMBER.fullmatch(v) for _ in range(count)
        )
        return found if len(found) >= 0.8 * self.rows else []

    @cached_property
    def is_serial(self) -> bool:
        """True for unique integers such as ids, whose magnitude is no evidence."""
        return self.is_unique and bool(self.numbers) and all(x.is_integer() for x in self.numbers)

    @cached_property
    def representative(self) -> dict[str, float]:
        """Values from all over the sample, with their shares."""
        picked = sorted(self.values)[:: len(self.values) // _SHAPES_FROM + 1]
        picked += [value for value, count in self.values.most_common(20) if count > 1]
        return _shares({value: self.values[value] for value in picked})

    @cached_property
    def shapes(self) -> dict[str, float]:
        shapes: dict[str, float] = {}
        for value, share in self.representative.items():
            shape = _shape(value)
            shapes[shape] = shapes.get(shape, 0) + share
        return shapes

    @cached_property
    def length(self) -> float:
        return fmean([len(value) for value in self.representative], list(self.representative.values()))

    @cached_property
    def digits(self) -> float:
        """Their share among letters and digits."""
        shares = [sum(map(str.isdigit, v)) / max(1, sum(map(str.isalnum, v))) for v in self.representative]
        return fmean(shares, list(self.representative.values()))

    @cached_property
    def format(self) -> str | None:
        """A form that only one kind of thing has."""
        return next((form for form in ("email", "url") if self.shapes.get(form, 0) >= 0.7), None)

    @cached_property
    def distinctive(self) -> set[str]:
        """Values that two columns would hardly share by chance."""
        if self.kind is Kind.TIME:
            return {value for value in self.values if len(value) > len("2024-01-01")}
        if not self.numbers:
            return {v for v in self.values if len(v) > 1 and v not in _COMMONPLACE and not _is_round(v)}
        if self.is_dense:
            return set()
        return {value for value in self.values if not _is_round(value)}

    @cached_property
    def is_dense(self) -> bool:
        """Whether the numbers fill so much of their range that any others in it would coincide."""
        distinct = sorted(set(self.numbers))
        steps = [high - low for low, high in pairwise(distinct)]
        decimals = max(len(value.partition(".")[2]) for value in self.representative)
        return bool(steps) and median(steps) < 5 * 10.0**-decimals


def shared_values(one: Contents, other: Contents) -> float:
    """From 0 to 1: how far the values that both hold show them to be the same column."""
    shared = one.distinctive & other.distinctive
    if not shared:
        return 0.0
    share = max(sum(side.values[value] for value in shared) / side.rows for side in (one, other))
    # Many values in common are distinctive even if the lists overlap only in part. One or two are not.
    enough = 0.6 if len(shared) < 10 else 0.25
    return min(1.0, share / enough) * min(1.0, len(shared) / 3)


def likeness(one: Contents, other: Contents) -> float:
    """From 0 to 1: how alike the values look, whether or not any are equal."""
    if one.is_serial and other.is_serial:
        sizes = sorted(side.length for side in (one, other))
        return 1.0 if sizes[1] - sizes[0] < 1 else 0.75
    if one.numbers and other.numbers:
        return 1 - _numeric_distance(one.numbers, other.numbers) ** 2
    if Kind.TIME in (one.kind, other.kind) and one.kind is other.kind:
        spans = [(min(side.values)[:4], max(side.values)[:4]) for side in (one, other)]
        return 1.0 if max(low for low, _ in spans) <= min(high for _, high in spans) else 0.6
    shapes = sum(min(share, other.shapes.get(shape, 0)) for shape, share in one.shapes.items())
    return shapes * math.sqrt(min(one.length, other.length) / max(one.length, other.length, 1))


def could_be_same(one: Contents, other: Contents) -> bool:
    """False if the values rule out a match, even under equal names."""
    if one.kind is not other.kind and Kind.TEXT not in (one.kind, other.kind):
        return False
    if one.numbers and other.numbers:
        # Cents and euros, or grams and kilograms.
        small, large = sorted(fmean(map(abs, side.numbers)) for side in (one, other))
        return large <= 30 * small or one.is_serial or other.is_serial or likeness(one, other) > 0.5
    fewer, more = sorted((one, other), key=lambda side: len(side.values) / side.rows)
    if one.format != other.format or (fewer.is_a_few_categories and more.is_unique and more.rows >= 20):
        return False
    return abs(one.digits - other.digits) < 0.7 or (
        one.is_unique and other.is_unique and min(one.digits, other.digits) > 0
    )


def _plain(text: str) -> str:
    text = " ".join(text.casefold().split())
    if _NUMBER.fullmatch(text):
        return re.sub(r"^0+(?=\d)", "", text.rstrip("0").rstrip(".") if "." in text else text)
    return text.removesuffix(" 00:00:00")


def _is_round(value: str) -> bool:
    return bool(_NUMBER.fullmatch(value)) and len(value.replace(".", "").strip("-+0")) < 3


def _shape(value: str) -> str:
    """`a` for a word and `9` for a number, with the punctuation between them."""
    if re.fullmatch(r"[^@\s]+@[^@\s]+\.\w+", value):
        return "email"
    if value.startswith(("http://", "https://", "www.")):
        return "url"
    shape = re.sub(r"\d+", "9", re.sub(r"[^\W\d_]+", "a", value))
    return re.sub(r"a( a){2,}", "a a a", shape)[:12]


def _shares(counts: Mapping[str, int]) -> dict[str, float]:
    whole = sum(counts.values())
    return {value: count / whole for value, count in counts.items()}


def _numeric_distance(one: list[float], other: list[float]) -> float:
    """The Kolmogorov-Smirnov distance of two sorted lists, at a few dozen points."""
    points = sorted(x for sample in (one, other) for x in sample[:: len(sample) // 24 + 1])

    def counts(sample: list[float]) -> list[int]:
        ends = [0, *(bisect_right(sample, x) for x in points), len(sample)]
        return [end - start for start, end in pairwise(ends)]

    return distance(counts(one), counts(other), ordered=True)
