"""Invented people with known duplicates, for tests and for benchmarks/matching.py.

Names are skewed, a postcode fixes its town, a third of the people share a home, and mailboxes are made from
names: all the ways in which strangers agree more than independent columns would.
"""

import random
from datetime import date, timedelta
from functools import cache
from itertools import accumulate

COLUMNS = ["first_name", "last_name", "birth_date", "street", "city", "postcode", "email"]
_SYLLABLES = [c + v + end for c in "bdfghjklmnprstvz" for v in "aeiou" for end in ("", "n", "r", "l", "s")]


def people(count, seed=0, duplicated=0.3):
    """Yields `count` rows: `id`, `person` (the answer) and the `COLUMNS`."""
    chance = random.Random(seed)
    first, last = _skewed(chance, 3_000, 2), _skewed(chance, 60_000, 3)
    road, town = _skewed(chance, 20_000, 2), _skewed(chance, 1_500, 3)
    places = [(town(), str(10_000 + 7 * n)) for n in range(max(20, min(count // 50, 12_000)))]
    made, person, home = 0, 0, None
    while made < count:
        person += 1
        if home is None or chance.random() > 0.35:
            street = f"{chance.randint(1, 200)} {road()} {chance.choice(['Street', 'Road', 'Lane'])}"
            home = (last(), street, *chance.choice(places))
        given, born = first(), date(1935, 1, 1) + timedelta(chance.randrange(26_000))
        email = f"{given}.{home[0]}{chance.randint(1, 999)}@{chance.choice(['post', 'mail', 'web'])}.example"
        row = dict(zip(COLUMNS, [given, home[0], born.isoformat(), *home[1:], email.lower()], strict=True))
        copies = chance.choice([1, 1, 1, 2, 3]) if chance.random() < duplicated else 0
        for version in [row, *(_damaged(row, chance) for _ in range(copies))][: count - made]:
            made += 1
            yield {"id": made, "person": person, **version}


@cache
def _vocabulary(size, syllables):
    chance = random.Random(size)
    words = ["".join(chance.choices(_SYLLABLES, k=syllables)).title() for _ in range(size)]
    return words, list(accumulate(1 / (rank + 20) for rank in range(size)))


def _skewed(chance, size, syllables):
    words, weights = _vocabulary(size, syllables)
    return lambda: chance.choices(words, cum_weights=weights)[0]


def _damaged(row, chance):
    copy = {}
    for column, value in row.items():
        fate, at = chance.random(), chance.randrange(len(value))
        if fate < 0.08:
            value = None
        elif fate < 0.2 and value[at].isalnum():
            value = (
                value[:at]
                + chance.choice("0123456789" if value[at].isdigit() else "aenrst")
                + value[at + 1 :]
            )
        elif fate < 0.3:
            value = value.upper()
        copy[column] = value
    return copy
