"""Steps for missing values, noise and inconsistency."""

STEPS = {
    "tidy_text": "text",
    "replace": "replace",
    "fix_spelling": "fix_spelling",
    "repair": "repair",
    "correct": "correct",
    "drop_missing": "drop_missing",
    "impute": "impute",
    "outliers": "outliers",
    "smooth": "smooth",
}
