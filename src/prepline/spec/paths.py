"""Paths that prepline writes to."""

import re
from os import PathLike
from pathlib import Path

from prepline.errors import UsageError

# A path turns `s3://bucket` into the folder `s3:`. One letter is a Windows drive. DuckDB's own URLs have no slash.
_SCHEME = re.compile(r"(?i)[a-z][\w+.:-]+:$|(md|motherduck|ducklake):")


def local_path(path: str | PathLike[str]) -> Path:
    """Refuses a URL. Only its scheme is quoted, because the rest may hold a password."""
    for part in Path(path).parts:
        if scheme := _SCHEME.match(part):
            raise UsageError(
                f"`{scheme[0]}…` is a URL, and prepline writes only to local paths. "
                "Name a local path, and upload the result from there."
            )
    return Path(path)
