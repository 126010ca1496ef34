"""A profile for the terminal."""

from collections.abc import Iterable
from itertools import groupby

from prepline.cli.output import printable, table_text
from prepline.errors import counted, listing
from prepline.profiling import ColumnProfile, Profile
from prepline.profiling.findings import figure, frequencies, remarks, share

_BARS = "▁▂▃▄▅▆▇█"
_WIDEST = 56
_MOST_LINES = 12


def profile_text(profile: Profile) -> str:
    columns = [
        [
            one.name,
            one.type,
            share(one.missing, profile.rows) if one.missing else "",
            one.distinct,
            *_shape(one),
        ]
        for one in profile.columns
    ]
    header = ["column", "type", "gaps", "distinct", "values (least, median, greatest)", "shape"]
    parts = [
        f"{profile.name}: {counted(profile.rows, 'row')}, {counted(len(profile.columns), 'column')}",
        table_text(header, columns, [False, False, True, True, False, False]),
    ]
    for topic, found in groupby(remarks(profile), key=lambda remark: remark.topic):
        # The table above shows the gaps.
        lines = (f"{one.column}: {one.text}" if one.column else one.text for one in found if topic != "gaps")
        parts.append(_section(topic.capitalize(), lines))
    return printable("\n\n".join(filter(None, [*parts, *_structure(profile), *profile.notes])))


def _structure(profile: Profile) -> list[str]:
    by_determinant = groupby(profile.dependencies, key=lambda each: each.determinant)
    near = sorted(profile.near_dependencies, key=lambda each: each.violations)
    return [
        _section("Keys", map(" + ".join, profile.keys)),
        _section("Keys, once the duplicates are gone", map(" + ".join, profile.keys_without_duplicates)),
        _section(
            "Dependencies", (f"{a} → {listing(each.dependent for each in own)}" for a, own in by_determinant)
        ),
        _section(
            "Near dependencies",
            (
                f"{one.determinant} → {one.dependent}, but for {counted(one.violations, 'row')}"
                for one in near
            ),
        ),
        _section("Hierarchies", map(" < ".join, profile.hierarchies)),
        _section(
            "Correlations",
            (f"{one.value:5.2f}  {' and '.join(one.columns)} ({one.method})" for one in profile.correlations),
        ),
    ]


def _section(title: str, found: Iterable[str]) -> str:
    lines = list(found)
    if len(lines) > _MOST_LINES + 1:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES:,} more; `--out` and `--format json` have all"]
    return "\n  ".join([title, *lines]) if lines else ""


def _shape(one: ColumnProfile) -> tuple[str, str]:
    if one.quantiles:
        values = "  ".join(map(figure, (one.min, one.quantiles["p50"], one.max)))
    else:
        values = frequencies(one.name, one.top[:3])
    counts = one.histogram.counts if one.histogram else []
    bars = "".join(_BARS[count * (len(_BARS) - 1) // max(counts)] if count else " " for count in counts)
    return values if len(values) <= _WIDEST or one.quantiles else values[: _WIDEST - 1] + "…", bars
