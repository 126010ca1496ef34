"""Steps that merge sources and resolve their redundancy."""

STEPS: dict[str, str] = {}
