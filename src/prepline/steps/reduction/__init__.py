"""Steps that leave fewer columns."""

STEPS: dict[str, str] = {}
