# A warehouse load: two customer lists become one, and orders from two systems become sales and a star schema.
root: ..
warehouse: warehouse/retail.duckdb
plugins: [tasks/currency.py]
include: [warehouse/models/*.yaml]
vars: {since: 2025-01-01}
schedule: {cron: "0 2 * * *", timezone: Europe/Berlin}
sensitive: [email, e_mail, phone, telephone]

sources:
  web: {path: data/web/*.csv, types: {returned: boolean}}
  store: {path: data/store.xlsx, sheet: Orders, header: 3, rename: {order_no: order_id}}
  crm: {url: "sqlite:///data/crm.sqlite", table: customers}
  shop: {path: data/shop_accounts.json, records: accounts}
  catalogue: data/products.csv

tables:
  customers:
    from: [crm, shop]
    key: [customer_id]
    integrate:
      - align: {}
      - match: {columns: [name, email, phone, city]}
      - fuse: {rules: priority, priority: [crm, shop]}

  products:
    from: [catalogue]
    key: [sku]
    load: history
    track: [category]
    reduce:
      - drop_redundant: {columns: [weight_*]}

  sales:
    from: [web, store]
    key: [order_id]
    target: returned
    integrate:
      - dedupe: {by: [order_id]}
      # Orders carry the ids of either list. The members table leads from those to the golden customer.
      - join: {with: customers_members, using: [customer_id], columns: [_entity], prefix: customer_}
      - join: {with: customers, on: {customer_entity: _entity}, columns: [city, state, country, segment]}
      - join: {with: products, using: [sku], columns: [category], unmatched: quarantine}
      - to_euros: {columns: [price], rates: {EUR: 1, GBP: 1.17, USD: 0.92}}
      - drop: {columns: [currency]}
    split: {test: 0.3}
    clean:
      - tidy_text: {columns: [channel], case: lower}
      - impute: {columns: [price], method: mean, by: [category]}
      - outliers: {columns: [quantity], method: iqr, threshold: 3, action: quarantine}
    transform:
      - derive: {amount: "round(price * quantity, 2)::DECIMAL(12, 2)"}
      - scale: {columns: [price], method: zscore, suffix: _z}
      - discretize: {columns: [amount], method: depth, bins: 4, suffix: _band}
    expect:
      extract:
        - expect_column_values_to_be_between: {column: price, min_value: 0, on_fail: quarantine}
        - expect_column_values_to_not_be_null: {column: price, mostly: 0.9}
      clean:
        - suite: expectations/sales.clean.json
      transform:
        - check: {where: amount > 0}

cubes:
  sales_cube:
    from: sales
    dimensions:
      time: {date: order_date, levels: [month, quarter, year]}
      place: [city, state, country]
      product: [category]
    measures: {revenue: sum(amount), orders: count(*), return_rate: avg(returned::INTEGER)}

samples:
  audit: {from: sales, method: stratified, by: [category], fraction: 0.05}

summaries:
  price_histogram: {from: sales, histogram: {column: price, method: v_optimal, buckets: 8}}
