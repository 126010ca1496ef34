"""Recipes against scikit-learn's pipelines, on pandas frames that are long, small, wide or of many categories."""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from harness import best_of, print_table
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)

from prepline.recipe import Recipe
from prepline.steps import Discretize, Encode, Impute, Scale


def customers(rows):
    generator = np.random.default_rng(0)

    def with_gaps(values):
        return pd.Series(values).mask(generator.random(rows) < 0.04)

    def words(choices):
        return pd.Series(choices).take(generator.integers(len(choices), size=rows)).reset_index(drop=True)

    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "age": with_gaps(generator.integers(18, 90, rows)),
            "income": with_gaps(generator.lognormal(10, 0.6, rows).round(2)),
            "visits": generator.poisson(4, rows),
            "spend": generator.gamma(2, 50, rows),
            "channel": with_gaps(words(["web", "web", "store", "phone", "partner"])),
            "region": words([f"region {letter}" for letter in "abcdefgh"]),
        }
    )


def ours():
    return Recipe(
        [
            Impute(columns=["age", "income"], method="median"),
            Impute(columns=["channel"], method="mode"),
            Scale(columns=["age", "income"], method="zscore"),
            Scale(columns=["visits"], method="minmax"),
            Encode(columns=["channel", "region"]),
            Discretize(columns=["spend"], method="depth", bins=10),
        ]
    )


def theirs():
    one_hot = {"handle_unknown": "ignore", "sparse_output": False, "dtype": np.int8}
    bins = KBinsDiscretizer(10, encode="ordinal", quantile_method="linear", random_state=0)
    return make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ["age", "income"]),
        (MinMaxScaler(), ["visits"]),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(**one_hot)), ["channel"]),
        (OneHotEncoder(**one_hot), ["region"]),
        (bins, ["spend"]),
        remainder="passthrough",
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")


def mixed(rows):
    return customers(rows), ours(), theirs()


def wide(columns):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(1000, columns))).add_prefix("x")
    recipe = Recipe([Impute(columns="numeric"), Scale(columns="numeric", method="zscore")])
    pipeline = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    return frame.mask(generator.random(frame.shape) < 0.04), recipe, pipeline.set_output(transform="pandas")


def varied(categories):
    shops = pd.Series(np.random.default_rng(0).integers(categories, size=5 * categories)).astype(str)
    recipe = Recipe([Encode(columns="shop", method="ordinal")])
    return pd.DataFrame({"shop": shops}), recipe, OrdinalEncoder().set_output(transform="pandas")


def measure(transformer, frame, repeats):
    calls = {"fit_transform": transformer.fit_transform, "transform": transformer.transform}
    return {label: best_of(repeats, partial(call, frame)) for label, call in calls.items()}


def check(frame, recipe, pipeline):
    some = frame[:200_000]
    got, expected = recipe.transform(some), pipeline.transform(some)
    if "spend" in got:
        # scikit-learn takes its bin edges from a sample of the rows, and prepline from all.
        assert (got.pop("spend") == expected.pop("spend")).mean() > 0.97
    pd.testing.assert_frame_equal(got, expected, check_dtype=False, check_like=True, atol=1e-9)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[150, 5_000_000])
    parser.add_argument("--columns", type=int, nargs="*", default=[1000], help="at 1,000 rows")
    parser.add_argument("--categories", type=int, nargs="*", default=[200_000], help="of five rows each")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()

    lines = []
    for unit, make in (("rows", mixed), ("columns", wide), ("categories", varied)):
        for size in getattr(options, unit):
            frame, recipe, pipeline = make(size)
            own, peer = (measure(transformer, frame, options.repeats) for transformer in (recipe, pipeline))
            check(frame, recipe, pipeline)
            lines += [
                [f"{size:,} {unit}", call, own[call], peer[call], peer[call] / own[call]] for call in own
            ]
    print_table(["Frame", "Call", "Recipe (s)", "scikit-learn (s)", "Ratio"], lines)


if __name__ == "__main__":
    main()
