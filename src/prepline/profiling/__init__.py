"""What a table holds: its columns' distributions and problems, and how the columns are related."""

from dataclasses import replace

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.errors import counted
from prepline.profiling.findings import ColumnProfile, Profile
from prepline.profiling.keys import count_duplicates, find_hierarchies, find_keys, with_dependencies
from prepline.profiling.measures import describe_measures
from prepline.profiling.redundancy import with_redundancy
from prepline.profiling.tallies import batches
from prepline.profiling.texts import Speller, describe_texts
from prepline.stats.sampling import bernoulli_sample

__all__ = ["ColumnProfile", "Profile", "profile_rows"]

_SAMPLE = 10_000
_MOST_SAMPLED_CELLS = 2_000_000
_WIDE = 50


def profile_rows(rows: Relation, name: str, rejected: Relation | None = None) -> Profile:
    """`rows` and `rejected` are as a source gives them."""
    columns = [ColumnProfile(column, rows.types[column]) for column in rows.data_columns]
    profile = Profile(name, rows.count(), columns, unreadable=rejected.count() if rejected else 0)
    if not (profile.rows and columns):
        return profile
    # Each query would plan a source's projection of all columns again.
    rows = rows.store() if len(columns) > _WIDE else rows
    profile = _with_columns(rows, profile)
    sample = bounded_sample(rows, profile.rows, _SAMPLE)
    duplicates = count_duplicates(rows, profile.columns, profile.rows)
    keys = find_keys(rows, sample, profile.columns, profile.rows, duplicates)
    if duplicates:
        profile = replace(profile, duplicates=duplicates, keys_without_duplicates=keys)
    else:
        profile = replace(profile, keys=keys)
    profile = with_redundancy(rows, sample, with_dependencies(rows, sample, profile))
    return replace(profile, hierarchies=find_hierarchies(profile))


def bounded_sample(rows: Relation, count: int, size: int) -> Relation:
    """Rows in which to find candidates, which are then checked on the whole table. Wide rows lower the size."""
    size = min(size, _MOST_SAMPLED_CELLS // len(rows.types))
    return bernoulli_sample(rows, size, count, "profile").store() if count > size else rows


def _with_columns(rows: Relation, profile: Profile) -> Profile:
    on_an_axis, speller, described = (Kind.NUMBER, Kind.TIME), Speller(), []
    for batch in batches([one for one in profile.columns if one.kind in on_an_axis], profile.rows):
        described += describe_measures(rows, batch)
    for batch in batches([one for one in profile.columns if one.kind not in on_an_axis], profile.rows):
        described += describe_texts(rows, batch, speller)
    by_name = {one.name: replace(one, missing=profile.rows - one.present) for one in described}
    skipped = f"Spellings were not compared in {counted(speller.skipped, 'later column')}."
    columns = [by_name[one.name] for one in profile.columns]
    return replace(profile, columns=columns, notes=[skipped] if speller.skipped else [])
