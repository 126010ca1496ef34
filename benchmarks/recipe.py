"""A Recipe that imputes, scales, one-hot encodes and bins a pandas frame, against scikit-learn's pipeline."""

import argparse
import time

import numpy as np
import pandas as pd
from harness import best_of, print_table
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, MinMaxScaler, OneHotEncoder, StandardScaler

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


def measure(transformer, frame, repeats):
    """Seconds for `fit_transform` and for `transform`, and the CPU seconds of one `fit_transform`."""
    started = time.process_time()
    fitting = best_of(repeats, lambda: transformer.fit_transform(frame))
    cpu = (time.process_time() - started) / repeats
    return fitting, best_of(repeats, lambda: transformer.transform(frame)), cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()

    frame, recipe, pipeline = customers(options.rows), ours(), theirs()
    fast, slow = (measure(transformer, frame, options.repeats) for transformer in (recipe, pipeline))
    some = frame[:200_000]
    got, expected = recipe.transform(some), pipeline.transform(some)
    # scikit-learn takes its bin edges from a sample of the rows, and prepline from all.
    assert (got.pop("spend") == expected.pop("spend")).mean() > 0.97
    pd.testing.assert_frame_equal(got, expected, check_dtype=False, check_like=True, atol=1e-9)
    calls = ["fit_transform", "transform", "fit_transform, CPU"]
    print_table(
        [f"{options.rows:,} rows", "Recipe (s)", "scikit-learn (s)", "Ratio"],
        [[call, a, b, b / a] for call, a, b in zip(calls, fast, slow, strict=True)],
    )


if __name__ == "__main__":
    main()
