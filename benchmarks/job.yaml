sources:
  orders: orders.csv
  customers: customers.parquet

tables:
  sales:
    from: [orders]
    key: [order_id]
    target: returned
    integrate:
      - dedupe: {by: [order_id]}
      - join: {with: customers, using: [customer_id]}
    split: {test: 0.3}
    clean:
      - tidy_text: {columns: [channel], case: lower}
      - impute: {columns: [channel], method: mode}
      - impute: {columns: [price], method: mean, by: [category]}
      - impute: {columns: [quantity], method: median}
      - outliers: {columns: [price], method: iqr, action: clip}
    transform:
      - derive: {amount: price * quantity * (1 - discount), year: year(order_date), quarter: quarter(order_date)}
      - scale: {columns: [price, amount], method: zscore, suffix: _z}
      - scale: {columns: [age], method: minmax, suffix: _scaled}
      - discretize: {columns: [amount], method: depth, bins: 10, suffix: _bin}
      - encode: {columns: [channel], method: onehot, suffix: _is}
    expect:
      integrate:
        - expect_column_values_to_not_be_null: {column: order_id}
        - expect_column_values_to_be_unique: {column: order_id}
        - expect_column_values_to_not_be_null: {column: country}
        - expect_column_values_to_be_in_set: {column: returned, value_set: [0, 1]}
      clean:
        - expect_column_values_to_not_be_null: {column: price}
        - expect_column_values_to_not_be_null: {column: quantity}
        - expect_column_values_to_not_be_null: {column: channel}
        - expect_column_values_to_be_in_set: {column: channel, value_set: [app, phone, store, web]}
        - expect_column_values_to_be_between: {column: price, min_value: 0, max_value: 200}
        - expect_column_values_to_be_between: {column: quantity, min_value: 1, max_value: 9}
      transform:
        - expect_column_mean_to_be_between: {column: price_z, min_value: -0.2, max_value: 0.2}
        - expect_column_values_to_be_between: {column: amount_bin, min_value: 0, max_value: 9}

cubes:
  sales_cube:
    from: sales
    dimensions: {time: [quarter, year], product: [category], place: [country]}
    measures: {revenue: sum(amount), orders: count(*)}
