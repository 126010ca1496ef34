# A training set for a neural network: inputs from 0 to 1, targets of 0.1 and 0.9, and ten folds.
root: ..
warehouse: warehouse/iris.duckdb

sources:
  measurements: data/iris.csv

tables:
  iris:
    from: [measurements]
    target: species
    split: {folds: 10}
    transform:
      - scale: {columns: numeric, method: minmax}
      - encode: {columns: [species], method: onehot, range: [0.1, 0.9]}
    expect:
      extract:
        - suite: expectations/iris.extract.json
