"""A table, and a use of every step and method on it. The contract suite and the benchmark both run these."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from ruamel.yaml import YAML

from prepline.steps.registry import step_class
from prepline.steps.scope import Catalog

KEY, TARGET = ["id"], "label"
CITIES = ["Urbana", "Chicago", "Champaign", "Madison", "Milwaukee", "Chicgao"]
STATES = ["Illinois", "Illinois", "Illinois", "Wisconsin", "Wisconsin", "Illinois"]

CASES = YAML(typ="safe").load("""
- select: {columns: [amount, city]}
- drop: {columns: [amount]}
- filter: {where: amount > 40}
- rename: {amount: sum}
- cast: {amount: float}
- derive: {twice: amount * 2}
- aggregate: {by: [city], measures: {most: max(amount)}}
- unpivot: {columns: [amount, weight], names_to: measure, values_to: reading}
- unnest: {column: tags}

- join: {with: regions, on: {state: name}}
- align: {}
- dedupe: {by: [city, hour], order_by: [id]}
- match: {columns: [city, amount, weight]}
- fuse: {by: [city]}
- drop_redundant: {columns: [amount, weight, city, state], threshold: 0.8}

- tidy_text: {columns: [city], case: lower}
- replace: {columns: [city], values: {Chicgao: Chicago}}
- replace: {columns: [city], pattern: "a+", with: o}
- fix_spelling: {columns: [city]}
- repair: {determinant: [city], dependent: [state]}
- correct: {path: corrections.csv}
- drop_missing: {columns: [amount]}
- impute: {columns: [amount], method: median, indicator: true}
- impute: {columns: [amount], method: mean, by: [city]}
- impute: {columns: [amount], method: median, by: [label]}
- impute: {columns: [city], method: mode}
- impute: {columns: [amount], method: min}
- impute: {columns: [amount], method: max}
- impute: {columns: [amount], method: constant, value: 0}
- impute: {columns: [amount], method: nearest, using: [weight, state]}
- impute: {columns: [amount], method: regression, using: [weight, state]}
- impute: {columns: [amount], method: tree, using: [weight, state]}
- impute: {columns: [city], method: bayes, using: [weight, state]}
- impute: {columns: [amount], method: previous, order_by: [id]}
- impute: {columns: [amount], method: interpolate, order_by: [id]}
- outliers: {columns: [amount], method: iqr, action: clip}
- outliers: {columns: [amount], method: zscore, action: flag}
- outliers: {columns: [amount], method: mad, action: blank}
- outliers: {columns: [amount, weight], method: cluster, action: quarantine}
- outliers: {columns: [amount], method: regression, using: [weight], action: review}
- smooth: {columns: [amount], method: bin_means, bins: 4}
- smooth: {columns: [amount], method: bin_medians, bins: 4, binning: width}
- smooth: {columns: [amount], method: bin_boundaries, bins: 4}
- smooth: {columns: [amount], method: regression, using: [weight]}
- smooth: {columns: [amount], method: cluster, bins: 4}

- scale: {columns: [amount], method: minmax}
- scale: {columns: [amount], method: zscore}
- scale: {columns: [amount], method: decimal}
- scale: {columns: [amount], method: robust}
- encode: {columns: [city], method: onehot}
- encode: {columns: [city], method: ordinal}
- encode: {columns: [state], method: map, codes: {Illinois: [1, 0], Wisconsin: [0.5, 1]}}
- cyclic: {columns: [amount], method: sincos, period: 24}
- cyclic: {columns: [amount], method: fuzzy, period: 24, peaks: {night: 0, morning: 8, evening: 18}}
- discretize: {columns: [amount], method: width}
- discretize: {columns: [amount], method: depth}
- discretize: {columns: [amount], method: entropy}
- discretize: {columns: [amount], method: cluster}
- discretize: {columns: [amount], method: v_optimal}
- discretize: {columns: [amount], method: natural, levels: 2}
- discretize: {columns: [amount], method: edges, edges: [0, 30, 60, 100]}
- generalize: {columns: [city], groups: {south: [Urbana, Champaign]}, other: north}

- select_features: {columns: [amount, hour, city], method: forward}
- select_features: {columns: [amount, hour, city], method: backward}
- select_features: {columns: [amount, hour, city], method: stepwise}
- select_features: {columns: [amount, hour, city], method: tree}
- pca: {columns: [amount, weight], components: 1}
- wavelet: {columns: [amount, weight, hour], keep: 2}
""")


def title(case):
    [(name, fields)] = case.items()
    return "-".join([name, *([fields["method"]] if "method" in fields else [])])


def step_of(case):
    [(name, fields)] = case.items()
    return step_class(name).model_validate(fields)


def orders(count, seed=0):
    """With gaps, outliers, a misspelling, a broken dependency and a label that depends on the numbers."""
    generator = np.random.default_rng(seed)
    weight = generator.normal(25, 6, count)
    amount = 2 * weight + generator.normal(0, 4, count) + 300 * (np.arange(count) % 97 == 5)
    city = generator.choice(len(CITIES), count, p=[0.2, 0.4, 0.15, 0.12, 0.12, 0.01])
    state = np.where(np.arange(count) % 89 == 7, 3, city)
    return pa.table(
        {
            "id": np.arange(count),
            "amount": pa.array(amount.round(4), mask=generator.random(count) < 0.08),
            "weight": weight.round(2),
            "hour": generator.integers(24, size=count),
            "city": pc.take(CITIES, pa.array(city, mask=generator.random(count) < 0.05)),
            "state": pc.take(STATES, state),
            "tags": pc.take([["gift"], ["gift", "rush"], []], np.arange(count) % 3),
            "label": pc.take(["small", "large"], (weight + generator.normal(0, 2, count) > 25).astype(int)),
        }
    )


class Lent(Catalog):
    """Other tables and files, by name. `load` makes rows of a dict of columns."""

    def __init__(self, load, tables):
        self.load, self.tables = load, tables

    def rows_of(self, name):
        return self.load(self.tables[name]) if name in self.tables else super().rows_of(name)

    file = rows_of


def other_tables(key="id", column="amount"):
    return {
        "regions": {"name": ["Illinois", "Wisconsin"], "capital": ["Springfield", "Madison"]},
        "corrections.csv": {key: [0], "column": [column], "value": ["12.5"]},
    }
