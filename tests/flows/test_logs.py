from flow_support import project

from prepline import Pipeline
from prepline.runner.run import Run, Task, drive
from prepline.tasks.logs import log_lines


def test_the_files_are_listed_without_the_values_of_sensitive_partitions(tmp_path):
    run = Run(Pipeline.from_file(project(tmp_path, sensitive=["email"])))
    drive(run)
    run.report.sources["orders"] |= {"files": ["in/day=1/Email=ada@example.org/1.csv"], "file_count": 120}
    assert next(log_lines(run, Task("extract", "sales"))) == (
        "orders: read 120 files: in/day=1/Email=(hidden)/1.csv and 119 more"
    )
