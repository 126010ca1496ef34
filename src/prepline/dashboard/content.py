"""Collects the dashboard's data, and renders its page."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prepline.dashboard.history import CheckKeys, History, timetable
from prepline.dashboard.page import render_page
from prepline.dashboard.project import Project
from prepline.dashboard.published import read_release
from prepline.errors import QueryError
from prepline.privacy import hiding
from prepline.warehouse.folder import WarehouseError

_VIEWS = Path(__file__).parent / "views"


def gather(project: Project) -> dict[str, Any]:
    now, keys = datetime.now(UTC), CheckKeys()
    # The release is read first, so that the history always includes the run that published it.
    try:
        with hiding(project.sensitive):
            release, problem = read_release(project, keys), None
    except (WarehouseError, QueryError) as error:
        release, problem = None, str(error)
    history = History(project)
    return {
        "name": project.name,
        "file": str(project.file),
        "written_at": now,
        "schedule": project.schedule and timetable(project.schedule, history.heads, now),
        "runs": history.listed(),
        "reports": history.detailed(keys),
        "release": release,
        "release_error": problem,
    }


def dashboard_page(content: dict[str, Any], *, served: bool = False) -> bytes:
    last = _VIEWS / "main.js"
    files = [*sorted(set(_VIEWS.iterdir()) - {last}), last]
    return render_page(
        f"{content['name']} · data quality", {**content, "served": served}, files, served=served
    )


def write_data_docs(project: Project, folder: Path) -> Path:
    """Data Docs for the page's detailed runs, except those recorded before a column became sensitive."""
    from prepline.expectations import build_data_docs

    history = History(project)
    return build_data_docs(
        [run for run in history.latest() if not history.redactor(run).withholds_all], folder
    )
