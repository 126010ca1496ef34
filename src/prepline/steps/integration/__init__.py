"""Steps that merge sources and resolve their redundancy."""

STEPS = {
    "join": "join",
    "align": "align",
    "dedupe": "dedupe",
    "match": "match",
    "fuse": "fuse",
    "drop_redundant": "drop_redundant",
}
