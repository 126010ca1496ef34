"""Gates: Great Expectations' suites, verdicts and results, over metrics that the engine computes.

Great Expectations is slow to import. Only the package `gx` needs it, so that is imported on first use.
"""

from collections.abc import Sequence
from pathlib import Path

from prepline.expectations.gate import GateResult, run_gate
from prepline.expectations.gx import warm_up, warming_up
from prepline.expectations.items import columns_of, errors_in
from prepline.report import RunReport

__all__ = ["GateResult", "build_data_docs", "columns_of", "errors_in", "run_gate", "warm_up", "warming_up"]


def build_data_docs(reports: Sequence[RunReport], folder: Path) -> Path:
    """Build Great Expectations' Data Docs, with a page for each gate of each run. Returns the index's path."""
    warm_up()
    from prepline.expectations.gx.data_docs import build_site

    return build_site(reports, folder)
