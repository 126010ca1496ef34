"""A flow wired by hand: the retail load, and then a report for each query in warehouse/.

Run it with `python flows/nightly.py`.
"""

import sys
from pathlib import Path

# Importing this before Prefect switches Prefect's telemetry off.
from prepline.flows import open_run, prefect_server  # isort: split

from prefect import flow

from prepline import Pipeline
from prepline.errors import PreplineError
from prepline.tasks import perform

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tasks.reports import write_report  # noqa: E402


@flow
def nightly() -> list[Path]:
    retail = Pipeline.from_file(ROOT / "flows" / "retail.yaml")
    # `retail.run()` would do the same as a subflow. This way your own tasks can stand between the stages.
    with open_run(retail) as run:
        for unit in run.units():
            perform(unit)
    folder = ROOT / "warehouse"
    queries = sorted(folder.glob("*.sql"))
    return [write_report(retail.warehouse_path, query, folder / "reports") for query in queries]


if __name__ == "__main__":
    try:
        with prefect_server():
            print(*nightly(), sep="\n")
    except PreplineError as error:
        sys.exit(str(error))
