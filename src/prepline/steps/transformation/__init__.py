"""Steps that scale, encode and discretize."""

STEPS = {
    "scale": "scale",
    "encode": "encode",
    "cyclic": "cyclic",
    "discretize": "discretize",
    "generalize": "generalize",
}
