"""Steps for missing values, noise and inconsistency."""

STEPS = {
    "tidy_text": "text",
    "drop_missing": "drop_missing",
    "impute": "impute",
    "outliers": "outliers",
}
