"""Steps that scale, encode and discretize."""

STEPS = {
    "scale": "scale",
}
