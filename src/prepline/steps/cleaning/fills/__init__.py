"""The ways in which `impute` finds a value from other rows or other columns."""
