"""Steps that leave fewer columns."""

STEPS = {
    "select_features": "select_features",
    "pca": "projections",
    "wavelet": "projections",
}
