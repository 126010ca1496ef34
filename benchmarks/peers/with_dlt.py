"""One table into DuckDB with dlt: `BACKEND URL` from a database, or `records ROWS` from a generator."""

import sys

import dlt

way, given = sys.argv[1:]


def as_arrow(pages):
    """dlt's fastest way, for which its user flattens and types the records."""
    import pyarrow as pa

    for page in pages:
        table = pa.Table.from_pylist(page).flatten()
        place = table.column_names.index("placed_at")
        yield table.set_column(place, "placed_at", table["placed_at"].cast(pa.timestamp("us")))


if way.startswith("records"):
    from generated_orders import orders

    pages = orders(int(given))
    resource = dlt.resource(pages if way == "records" else as_arrow(pages), name="orders")
else:
    from dlt.sources.sql_database import sql_table

    options = {"return_type": "arrow_stream"} if way == "connectorx" else {}
    resource = sql_table(given, "orders", backend=way, chunk_size=100_000, backend_kwargs=options)

pipeline = dlt.pipeline("peer", destination=dlt.destinations.duckdb("out.duckdb"), dataset_name="main")
pipeline.run(resource, loader_file_format="parquet", write_disposition="append")
