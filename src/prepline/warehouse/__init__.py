"""The DuckDB file that users read, and how one release replaces another."""
