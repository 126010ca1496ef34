"""Steps for missing values, noise and inconsistency."""

STEPS: dict[str, str] = {}
