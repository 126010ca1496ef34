"""A Prefect task of the project's own: it reads the release, as any DuckDB client may."""

from pathlib import Path

import duckdb
from prefect import task
from prefect.cache_policies import NO_CACHE


@task(task_run_name="report {query.stem}", cache_policy=NO_CACHE)
def write_report(warehouse: Path, query: Path, folder: Path) -> Path:
    """Run one SQL file over the release, and save its result as CSV."""
    folder.mkdir(exist_ok=True)
    report = folder / f"{query.stem}.csv"
    # A reader that only reads never holds up a load.
    with duckdb.connect(warehouse, read_only=True) as release:
        release.sql(query.read_text(encoding="utf-8")).write_csv(str(report))
    return report
