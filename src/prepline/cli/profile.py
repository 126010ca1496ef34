from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prepline.cli.options import Data, Report, ReportFormat, Settings, written_path

if TYPE_CHECKING:
    from prepline.profiling import Profile


def profile(
    data: Data,
    form: ReportFormat = Report.TABLE,
    out: Annotated[
        Path | None,
        typer.Option(metavar="PAGE", callback=written_path, help="Write it as a page, such as report.html."),
    ] = None,
    settings: Settings = None,
) -> None:
    """Describe a table: distributions, gaps, outliers, spellings, keys, dependencies and redundancy."""
    from prepline.errors import UsageError

    if out and out.suffix.lower() not in (".html", ".htm"):
        raise UsageError("--out writes a page, so name it like report.html. For JSON, say `--format json`.")
    profiles = _profiles(data, settings or [])
    if out:
        from prepline.dashboard.profile import profile_page

        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(profile_page(profiles))
    if form is Report.JSON:
        from dataclasses import asdict

        from prepline.cli.output import compact_json
        from prepline.plain import plain

        records = [plain(asdict(one)) for one in profiles]
        print(compact_json(records if len(records) > 1 else records[0]))
    elif out:
        print(f"Wrote {out}")
    else:
        from prepline.cli.profile_text import profile_text

        print("\n\n\n".join(map(profile_text, profiles)))


def _profiles(data: str, settings: list[str]) -> list["Profile"]:
    from prepline.cli.output import warn
    from prepline.engines.duck import DuckEngine
    from prepline.profiling import profile_rows
    from prepline.sources.discovery import read_tables, root_for, source_options

    with DuckEngine() as engine:
        tables = read_tables(source_options(data, settings), engine, root_for(data), warn)
        return [profile_rows(table.reading.rows, table.title, table.reading.rejected) for table in tables]
