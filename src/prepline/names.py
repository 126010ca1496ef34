"""Column names: the ones that prepline adds, and how people's spellings are found."""

import re
import unicodedata
import zlib
from collections.abc import Collection, Iterable
from functools import lru_cache

from prepline.errors import UnknownColumn

SOURCE = "_source"
SPLIT = "_split"
FOLD = "_fold"
ENTITY = "_entity"
REASON = "_reason"

# These travel with every row while a table is built, and are not published with it.
ORDER = "_order"  # a unique BIGINT that sorts rows as they were read
FILE = "_file"
ROW = "_row"
TRAINS = "_trains"  # `_split` as a boolean, which is four times as quick to filter by
TRACKING = (ORDER, FILE, ROW, TRAINS)

PARTITION = "_unit"  # for kept rows, the file or database that they came from

# A history has these after the table's own columns.
VALID_FROM = "_valid_from"
VALID_TO = "_valid_to"
VERSION_ID = "_version_id"

OWN = frozenset({SOURCE, SPLIT, FOLD, ENTITY, REASON, PARTITION, *TRACKING})


def normalise(name: str) -> str:
    """`Body Mass (g)` becomes `body_mass_g`. Marks count as letters: many scripts write vowels so."""
    lowered = unicodedata.normalize("NFC", name).lower()
    spaced = "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in lowered)
    return "_".join(spaced.split())


def symbols_in(name: str) -> str:
    """Those that `normalise` drops although they carry meaning, as in `Margin %` and `A-`."""
    symbols = "".join(char for char in name if char in "%‰#" or unicodedata.category(char)[0] == "S")
    return symbols + "-" * name.endswith("-")


@lru_cache(maxsize=10_000)
def comparable_name(name: str) -> str:
    """The same for all spellings of a column. A leading `_` stays, and so does the end of a glob like `city_*`."""
    if glob := re.search(r"(\[0-9\])?\*$", name):
        return comparable_name(f"{name[: glob.start()]}x")[:-1] + glob[0]
    return "_" * name.startswith("_") + normalise(name)


def distinct_names(wanted: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """The names in order, each repeat with a suffix that no other has. Letter case does not tell apart."""
    names = list(wanted)
    used = {name.lower() for name in taken}
    reserved = used | {name.lower() for name in names}
    last_suffix: dict[str, int] = {}
    result = []
    for name in names:
        chosen = name
        if name.lower() in used:
            while chosen.lower() in reserved:
                last_suffix[name] = last_suffix.get(name, 1) + 1
                chosen = f"{name}_{last_suffix[name]}"
        used.add(chosen.lower())
        reserved.add(chosen.lower())
        result.append(chosen)
    return result


def stand_in(name: str) -> str:
    """For a frame's column that engines would confuse with another, as `A` with `a`. `find` knows it."""
    return f"{name.replace(chr(0), ' ')}‹{zlib.crc32(name.encode(errors='replace'))}›"


def without_stand_ins(text: str) -> str:
    return re.sub(r"‹\d+›", "", text)


def find(name: str, known: Collection[str]) -> str | None:
    """The column that `name` means, in the file's spelling or in the normalised one."""
    for spelling in (stand_in(name), name):
        if spelling in known:
            return spelling
    plain = normalise(name)
    if plain in known and not name.startswith("_"):
        return plain
    alike = [other for other in known if other not in OWN and normalise(other) == plain]
    # Reading takes the `_` off a header's `_id`, but nothing puts one on: `valid_from` is not `_valid_from`.
    alike = [other for other in alike if name.startswith("_") or not other.startswith("_")]
    return alike[0] if len(alike) == 1 and name not in OWN else None


def written_as(name: str, known: Collection[str], reads: Collection[str]) -> str:
    """The column that a step writes under `name`, with a value that `reads` columns by these spellings.

    It is a new one, unless a column has that name, or the name is that column's header in its file.
    """
    found = find(name, known)
    if found is None or found == stand_in(name) or found.lower() == name.lower():
        return found or name
    # `margin %`, `margin_` and `_margin` are more likely meant to stand beside `margin` than to be its header.
    differs = name != name.strip("_") or bool(symbols_in(name))
    return found if name in reads or (found == normalise(name) and not differs) else name


def resolve(name: str, known: Collection[str]) -> str:
    if (found := find(name, known)) is None:
        raise UnknownColumn(name, [other for other in known if other not in TRACKING])
    return found
