"""The mathematics of `select_features`, on a sample of rows in NumPy."""
