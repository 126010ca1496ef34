"""Steps that leave fewer columns."""

from typing import Any

STEPS = {
    "select_features": "select_features",
    "pca": "projections",
    "wavelet": "projections",
}


def size_and_error(unit: str, before: int, after: int, measure: str, error: float | None) -> dict[str, Any]:
    """What every reduction reports. `saved` is a share of the size before, and negative if the result is larger."""
    return {
        "size": {
            "unit": unit,
            "before": before,
            "after": after,
            "saved": 1 - after / before if before else 0.0,
        },
        "error": {"measure": measure, "value": error},
    }
