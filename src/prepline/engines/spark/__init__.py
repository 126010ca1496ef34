"""The Spark engine. It takes the same SQL as DuckDB, and must give the same rows.

Spark computes what it is known to compute alike (`expressions`, `aggregates`, `queries`). Any other expression
is handed, batch by batch, to a DuckDB inside each executor (`embedded`). So nothing differs silently.
"""
