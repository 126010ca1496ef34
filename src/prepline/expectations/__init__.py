"""Gates: Great Expectations' suites, verdicts and results, over metrics that the engine computes.

Great Expectations is slow to import. Only the package `gx` needs it, and is imported after `warm_up`.
"""

from prepline.expectations.data_docs import build_data_docs
from prepline.expectations.gate import GateResult, run_gate
from prepline.expectations.items import columns_of, faults
from prepline.expectations.startup import warm_up, warming_up

__all__ = ["GateResult", "build_data_docs", "columns_of", "faults", "run_gate", "warm_up", "warming_up"]
