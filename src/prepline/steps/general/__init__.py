"""Steps for any stage."""

STEPS = {
    "select": "choosing",
    "drop": "choosing",
    "filter": "choosing",
    "rename": "mapping",
    "cast": "mapping",
    "derive": "mapping",
    "aggregate": "aggregate",
    "unpivot": "reshaping",
    "unnest": "reshaping",
}
