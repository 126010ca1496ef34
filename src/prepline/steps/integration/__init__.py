"""Steps that merge sources and resolve their redundancy."""

STEPS = {
    "join": "join",
    "dedupe": "dedupe",
    "match": "match",
}
