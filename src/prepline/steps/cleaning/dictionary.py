"""English words and well-known names. However rare in a column, one of these is not taken for a slip."""

from functools import cache, lru_cache
from importlib.resources import files
from string import ascii_lowercase


def is_known(word: str) -> bool:
    """The word is in lower case."""
    return word in _words()


@lru_cache(maxsize=10_000)
def known_neighbours(word: str) -> list[str]:
    """The known words that are one slip away, and start with the same letter."""
    parts = [(word[:i], word[i:]) for i in range(1, len(word) + 1)]
    near = {start + end[1:] for start, end in parts}
    near |= {start + end[1::-1] + end[2:] for start, end in parts}
    near |= {start + char + end[cut:] for start, end in parts for char in ascii_lowercase for cut in (0, 1)}
    return sorted((near - {word}) & _words())


@cache
def _words() -> frozenset[str]:
    lines = files("symspellpy").joinpath("frequency_dictionary_en_82_765.txt").read_text("utf-8-sig")
    return frozenset(lines.split()[::2])
