"""Great Expectations' own site of results, built from the records of runs."""

from collections.abc import Sequence
from pathlib import Path

from prepline.expectations.startup import load_everything
from prepline.report import RunReport


def build_data_docs(reports: Sequence[RunReport], folder: Path) -> Path:
    """A page for each gate of each run. Gives the path of the index."""
    load_everything()
    from prepline.expectations.gx.site import build_site

    return build_site(reports, folder)
