"""What column names say: their words, with abbreviations and synonyms resolved."""

import re
from collections.abc import Collection, Iterable
from enum import Enum
from functools import cache

from prepline.names import normalise

# Each line's first word stands for the others. Two words in a row are written as one.
_SYNONYMS = """
id identifier no nr num number key ref reference
customer cust client buyer
product prod item article
employee emp staff
supplier vendor
company organisation organization org firm business
account acct acc
order ord
invoice inv
transaction txn trx
phone tel telephone phoneid telid telephoneid
mobile cell cellphone mobilephone
email mail emailaddress mailaddress
address addr street streetaddress
city town
state province
country nation ctry
zip zipcode postcode postalcode postal plz
first given fore
last family sur
name nm fullname
birth born dob birthday birthdate datebirth
gender sex
date dt day on at time timestamp ts datetime
created creation
updated modified changed
signup signedup registered registration joined
quantity qty
amount amt
price
total
average avg mean
description desc descr
category cat
type kind
code cd
percent pct percentage
latitude lat
longitude lon lng
year yr
salary wage pay
comment comments note notes remark remarks
url website homepage
department dept
"""
_MEANINGS = {word: line.split()[0] for line in _SYNONYMS.strip().splitlines() for word in line.split()}
_PHRASES = {"fname": ("first", "name"), "lname": ("last", "name"), "sku": ("product", "id")}
_FILLERS = {"of", "the", "is", "in"}
# These say what form a value has, but not what it is about.
_GENERAL = frozenset({"id", "name", "code", "date", "type", "value", "text", "column", "col", "field"})
_SHORTEST_WORD = 3
_LONGEST_COMPOUND = 40

Words = frozenset[str]


class Naming(Enum):
    """How two names relate, each with its weight as evidence."""

    SAME = 1.0
    NEAR = 0.85
    """One adds only a general word: `county` and `county_name`."""
    WITHIN = 0.6
    """One says more than the other: `owner` and `hospital_owner`."""
    UNRELATED = 0.2
    OPPOSED = 0.0
    """They share a word and differ in another: `billing_city` and `shipping_city`."""


def words_of(columns: Iterable[str]) -> dict[str, Words]:
    """Names that run their words together are parted by the words of the other names."""
    written = {column: _written(column) for column in columns}
    seen = (word for words in written.values() for word in words)
    vocabulary = {word for word in (*seen, *_MEANINGS, *_GENERAL) if len(word) >= _SHORTEST_WORD} | {
        "id",
        "no",
    }
    return {
        column: _meanings([part for word in words for part in _parted(word, vocabulary)])
        for column, words in written.items()
    }


def naming(one: Words, other: Words) -> Naming:
    only_one, only_other = set(one - other), set(other - one)
    for word in sorted(only_one):
        if twin := next((found for found in sorted(only_other) if _is_short_for(word, found)), None):
            only_one.remove(word)
            only_other.remove(twin)
    shared = one - only_one
    specific = {word for word in shared - _GENERAL if not word.isdigit()}
    if only_one and only_other:
        if specific and only_one | only_other == {"id", "code"}:
            return Naming.WITHIN
        both_specific = only_one - _GENERAL and only_other - _GENERAL
        return Naming.OPPOSED if specific or (shared and both_specific) else Naming.UNRELATED
    if not shared:
        return Naming.UNRELATED
    if not specific:
        return Naming.WITHIN
    extra = only_one | only_other
    return Naming.SAME if not extra else Naming.NEAR if extra <= _GENERAL else Naming.WITHIN


def _written(column: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\D)(?=\d)|(?<=\d)(?=\D)", "_", column)
    return [word for word in normalise(spaced).split("_") if word not in _FILLERS]


def _parted(word: str, vocabulary: Collection[str]) -> list[str]:
    if word in _MEANINGS or word.isdigit() or len(word) > _LONGEST_COMPOUND:
        return [word]
    cuts = [(word[:cut], word[cut:]) for cut in range(len(word) - 2, 1, -1)]
    if both := next((cut for cut in cuts if cut[0] in vocabulary and cut[1] in vocabulary), None):
        return [part for half in both for part in _parted(half, vocabulary)]
    # One known half will do if both are too long to be a coincidence: `hospital|owner`, but not `pa|id`.
    for head, tail in reversed(cuts):
        long_enough = len(head) >= 4 and (len(tail) >= 4 or (tail == "id" and len(head) >= 5))
        if long_enough and (tail in vocabulary or head in vocabulary):
            return [*_parted(head, vocabulary), *_parted(tail, vocabulary)]
    return [word]


def _meanings(words: list[str]) -> Words:
    found: list[str] = []
    for word in words:
        for meaning in _PHRASES.get(word) or [_meaning(word)]:
            together = found and (_MEANINGS.get(found[-1] + word) or _MEANINGS.get(found[-1] + meaning))
            found[len(found) - bool(together) :] = [together or meaning]
    return frozenset(found)


def _meaning(word: str) -> str:
    singular = word.removesuffix("s") if len(word) > _SHORTEST_WORD and not word.endswith("ss") else word
    return _MEANINGS.get(word) or _MEANINGS.get(singular, singular)


@cache
def _is_short_for(one: str, other: str) -> bool:
    """`manuf` or `mfr` for `manufacturer`. Words of known meaning, such as `count(r)y`, are what they are."""
    short, long = sorted((one, other), key=len)
    if len(short) < _SHORTEST_WORD or short in _MEANINGS or short[0] != long[0] or not short.isalpha():
        return False
    if long.startswith(short):
        return len(long) - len(short) > 2
    letters = iter(long)
    return not set(short[1:]) & set("aeiouy") and all(letter in letters for letter in short)
