"""The profile of one table."""

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.errors import counted
from prepline.names import ORDER
from prepline.profiling.findings import ColumnProfile, Profile
from prepline.profiling.keys import count_duplicates, find_dependencies, find_hierarchies, find_keys
from prepline.profiling.measures import describe_measures
from prepline.profiling.redundancy import find_redundancy
from prepline.profiling.tallies import batches
from prepline.profiling.texts import Speller, describe_texts
from prepline.stats.random import RANDOM, bernoulli_sample

_SAMPLE = 10_000
_MOST_SAMPLED_CELLS = 2_000_000
_WIDE = 50


def profile_rows(rows: Relation, name: str, rejected: Relation | None = None) -> Profile:
    """`rows` and `rejected` are as a source gives them."""
    columns = [ColumnProfile(column, rows.types[column]) for column in rows.data_columns]
    profile = Profile(name, rows.count(), columns, unreadable=rejected.count() if rejected else 0)
    if not (profile.rows and columns):
        return profile
    # Each query would plan a source's projection of all columns anew.
    rows = rows.store() if len(columns) > _WIDE else rows
    _describe_columns(rows, profile)
    sample = bounded_sample(rows, profile.rows, _SAMPLE)
    profile.duplicates = count_duplicates(rows, columns, profile.rows)
    keys = find_keys(rows, sample, columns, profile.rows, profile.duplicates)
    (profile.keys_without_duplicates if profile.duplicates else profile.keys).extend(keys)
    find_dependencies(rows, sample, profile)
    find_redundancy(rows, sample, profile)
    profile.hierarchies = find_hierarchies(profile)
    return profile


def bounded_sample(rows: Relation, count: int, size: int) -> Relation:
    """Rows in which to find candidates, which are then checked on the whole table. Wide rows lower the size."""
    size = min(size, _MOST_SAMPLED_CELLS // len(rows.types))
    return (
        bernoulli_sample(rows, ORDER, size, count, "profile").drop([RANDOM]).store() if count > size else rows
    )


def _describe_columns(rows: Relation, profile: Profile) -> None:
    on_an_axis, speller = (Kind.NUMBER, Kind.TIME), Speller()
    for batch in batches([one for one in profile.columns if one.kind in on_an_axis], profile.rows):
        describe_measures(rows, batch)
    for batch in batches([one for one in profile.columns if one.kind not in on_an_axis], profile.rows):
        describe_texts(rows, batch, speller)
    for one in profile.columns:
        one.missing = profile.rows - one.present
    if speller.skipped:
        profile.notes.append(f"Spellings were not compared in {counted(speller.skipped, 'later column')}.")
