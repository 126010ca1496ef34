"""A CSV file's profile as a page, by ydata-profiling. It prints the figures that prepline must agree with."""

import json
import sys

import pandas as pd
from ydata_profiling import ProfileReport

COUNTS = {"missing": "n_missing", "distinct": "n_distinct"}
MEASURES = {"min": "min", "max": "max", "mean": "mean", "p25": "25%", "p50": "50%", "p95": "95%"}

report = ProfileReport(pd.read_csv(sys.argv[1]), minimal=True, progress_bar=False)
report.to_file(sys.argv[2])
figures = {
    name: {
        ours: float(found[theirs])
        for ours, theirs in (COUNTS | (MEASURES if found["type"] == "Numeric" else {})).items()
    }
    for name, found in report.get_description().variables.items()
}
print(json.dumps(figures))
