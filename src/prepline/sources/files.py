"""Which files a source means."""

import glob
from pathlib import Path

from prepline.errors import DataError, suggest
from prepline.spec.source import Source


def source_files(source: Source, root: Path) -> list[Path]:
    """The files in order of name. A glob may match none; a database or frame has none."""
    if source.path is None:
        return []
    path = root / Path(source.path).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        raise DataError(f"{source.path} is a folder. Name its files with a glob, such as {source.path}/*.csv")
    if not glob.has_magic(source.path):
        beside = [other.name for other in path.parent.glob("*") if other.is_file()]
        raise DataError(f"there is no file {path}. {suggest(path.name, beside) if beside else ''}".strip())
    # Unlike Path.glob, this takes absolute patterns and leaves out hidden files.
    matches = glob.glob(str(Path(source.path).expanduser()), root_dir=root, recursive=True)  # noqa: PTH207
    paths = (root / match for match in sorted(matches))
    # Excel keeps `~$name.xlsx` beside a workbook while it is open.
    return [path for path in paths if path.is_file() and not path.name.startswith("~$")]
