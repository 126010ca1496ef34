"""The job with Prefect, pandas, scikit-learn and Great Expectations. Run it in the data's folder."""

import duckdb
import great_expectations as gx
import great_expectations.expectations as gxe
import pandas as pd
from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.utilities.annotations import quote
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import KBinsDiscretizer, MinMaxScaler, OneHotEncoder, StandardScaler

step = task(cache_policy=NO_CACHE, persist_result=False)
context = gx.get_context(mode="ephemeral")
context.variables.progress_bars = {"globally": False}
batches = context.data_sources.add_pandas("frames").add_dataframe_asset("sales")
whole = batches.add_batch_definition_whole_dataframe("whole")


def gate(frame, *expectations):
    needed = list(dict.fromkeys(expectation.column for expectation in expectations))
    suite = gx.ExpectationSuite(name="gate", expectations=list(expectations))
    if not whole.get_batch({"dataframe": frame[needed]}).validate(suite).success:
        raise ValueError("a gate failed")


@step
def integrate():
    types = {"category": "category", "channel": "category", "quantity": "float64"}
    orders = pd.read_csv("orders.csv", engine="pyarrow", dtype=types, parse_dates=["order_date"])
    customers = pd.read_parquet("customers.parquet").astype({"country": "category", "segment": "category"})
    sales = orders.drop_duplicates("order_id").merge(customers, on="customer_id", how="left", validate="m:1")
    _, test = train_test_split(
        sales.index.to_numpy(), test_size=0.3, stratify=sales["returned"], random_state=0
    )
    sales["_split"] = pd.Categorical(["train"], categories=["train", "test"]).repeat(len(sales))
    sales.loc[test, "_split"] = "test"
    gate(
        sales,
        gxe.ExpectColumnValuesToNotBeNull(column="order_id"),
        gxe.ExpectColumnValuesToBeUnique(column="order_id"),
        gxe.ExpectColumnValuesToNotBeNull(column="country"),
        gxe.ExpectColumnValuesToBeInSet(column="returned", value_set=[0, 1]),
    )
    return sales


@step
def clean(sales):
    train = sales["_split"] == "train"
    tidy = {spelling: spelling.strip().lower() for spelling in sales["channel"].cat.categories}
    channel = sales["channel"].map(tidy).astype("category")
    sales["channel"] = channel.fillna(channel[train].mode()[0])
    means = sales.loc[train, ["category", "price"]].groupby("category", observed=True)["price"].mean()
    price = sales["price"].fillna(sales["category"].map(means).astype(float))
    sales["quantity"] = sales["quantity"].fillna(sales.loc[train, "quantity"].median())
    first, third = price[train].quantile([0.25, 0.75])
    sales["price"] = price.clip(first - 1.5 * (third - first), third + 1.5 * (third - first))
    gate(
        sales,
        *(gxe.ExpectColumnValuesToNotBeNull(column=column) for column in ("price", "quantity", "channel")),
        gxe.ExpectColumnValuesToBeInSet(column="channel", value_set=["app", "phone", "store", "web"]),
        gxe.ExpectColumnValuesToBeBetween(column="price", min_value=0, max_value=200),
        gxe.ExpectColumnValuesToBeBetween(column="quantity", min_value=1, max_value=9),
    )
    return sales


@step
def transform(sales):
    train = sales["_split"] == "train"
    sales["amount"] = sales["price"] * sales["quantity"] * (1 - sales["discount"])
    sales["year"], sales["quarter"] = sales["order_date"].dt.year, sales["order_date"].dt.quarter

    def learned(transformer, columns):
        return transformer.fit(sales.loc[train, columns]).transform(sales[columns])

    sales[["price_z", "amount_z"]] = learned(StandardScaler(), ["price", "amount"])
    sales[["age_scaled"]] = learned(MinMaxScaler(), ["age"])
    bins = KBinsDiscretizer(10, encode="ordinal", strategy="quantile", subsample=None)
    sales["amount_bin"] = learned(bins, ["amount"])[:, 0].astype("int8")
    one_hot = OneHotEncoder(sparse_output=False, dtype="int8")
    codes = learned(one_hot, ["channel"])
    sales[[f"channel_is_{value}" for value in one_hot.categories_[0]]] = codes
    gate(
        sales,
        gxe.ExpectColumnMeanToBeBetween(column="price_z", min_value=-0.2, max_value=0.2),
        gxe.ExpectColumnValuesToBeBetween(column="amount_bin", min_value=0, max_value=9),
    )
    return sales


@step
def load(sales):
    with duckdb.connect("pandas.duckdb") as connection:
        connection.register("frame", sales)
        connection.execute("CREATE TABLE sales AS FROM frame")
        connection.execute(
            """CREATE TABLE sales_cube AS
            SELECT year, quarter, category, country, sum(amount) AS revenue, count(*) AS orders
            FROM sales GROUP BY ROLLUP (year, quarter), CUBE (category, country)"""
        )


@flow
def job():
    # Quoting keeps Prefect from walking the frames.
    load(quote(transform(quote(clean(quote(integrate()))))))


if __name__ == "__main__":
    job()
