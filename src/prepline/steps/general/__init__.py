"""Steps for any stage."""

STEPS = {
    "select": "choosing",
    "drop": "choosing",
    "filter": "choosing",
    "rename": "mapping",
    "cast": "mapping",
    "derive": "mapping",
    "aggregate": "reshaping",
    "unpivot": "reshaping",
    "unnest": "reshaping",
}
