"""The two things that every reduction reports, in one shape: the size saved and the error made."""

from typing import Any


def savings(unit: str, before: int, after: int, measure: str, error: float | None) -> dict[str, Any]:
    """`saved` is a share of the size before. It is negative where the result is the larger."""
    return {
        "size": {
            "unit": unit,
            "before": before,
            "after": after,
            "saved": 1 - after / before if before else 0.0,
        },
        "error": {"measure": measure, "value": error},
    }
