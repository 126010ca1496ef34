"""The job as a bare Polars script: no gates, no ledger, no orchestration. Run it in the data's folder."""

import duckdb
import polars as pl

col, train = pl.col, pl.col("_split") == "train"
rank = pl.int_range(pl.len()).shuffle(0).over("returned")
sales = (
    pl.scan_csv("orders.csv", try_parse_dates=True)
    .unique("order_id", keep="first")
    .join(pl.scan_parquet("customers.parquet"), on="customer_id", how="left")
    .with_columns(
        _split=pl.when(rank < pl.len().over("returned") * 0.3)
        .then(pl.lit("test"))
        .otherwise(pl.lit("train")),
        channel=col("channel").str.strip_chars().str.to_lowercase(),
    )
    .with_columns(
        col("channel").fill_null(col("channel").filter(train).drop_nulls().mode().first()),
        col("price").fill_null(col("price").filter(train).mean().over("category")),
        col("quantity").fill_null(col("quantity").filter(train).median()),
    )
    .collect()
)
first, third = sales.filter(train).select(a=col("price").quantile(0.25), b=col("price").quantile(0.75)).row(0)
sales = sales.with_columns(col("price").clip(first - 1.5 * (third - first), third + 1.5 * (third - first)))
sales = sales.with_columns(
    amount=col("price") * col("quantity") * (1 - col("discount")),
    year=col("order_date").dt.year(),
    quarter=col("order_date").dt.quarter(),
)
training = sales.select("price", "amount", "age", "channel", "_split").filter(train)
amounts, ages = training["amount"].sort(), training["age"]
cuts = [amounts[len(amounts) * tenth // 10] for tenth in range(1, 10)]
sales = sales.with_columns(
    *(((col(c) - training[c].mean()) / training[c].std(ddof=0)).alias(f"{c}_z") for c in ("price", "amount")),
    *(
        (col("channel") == value).cast(pl.Int8).alias(f"channel_is_{value}")
        for value in training["channel"].unique()
    ),
    age_scaled=(col("age") - ages.min()) / (ages.max() - ages.min()),
    amount_bin=pl.sum_horizontal((col("amount") >= cut).cast(pl.Int8) for cut in cuts),
)
with duckdb.connect("polars.duckdb") as connection:
    connection.register("frame", sales.to_arrow())
    connection.execute("CREATE TABLE sales AS FROM frame")
    connection.execute(
        """CREATE TABLE sales_cube AS
        SELECT year, quarter, category, country, sum(amount) AS revenue, count(*) AS orders
        FROM sales GROUP BY ROLLUP (year, quarter), CUBE (category, country)"""
    )
