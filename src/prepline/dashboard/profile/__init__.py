"""The page that `prepline profile --out` writes."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from prepline.dashboard.page import render_page
from prepline.profiling import Profile
from prepline.profiling.findings import remarks

_FILES = ("profile.css", "columns.js", "structure.js", "overview.js", "main.js")


def profile_page(profiles: Sequence[Profile]) -> bytes:
    tables = [{**asdict(one), "remarks": list(map(asdict, remarks(one)))} for one in profiles]
    files = [Path(__file__).with_name(file) for file in _FILES]
    return render_page(f"Profile of {profiles[0].name}", {"tables": tables}, files)
