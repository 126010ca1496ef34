sources:
  orders: orders_*.csv
  shops: {url: "sqlite:///shops.sqlite", query: "SELECT * FROM shops WHERE shop <> '${SALT}'", cursor: shop}
tables:
  sales:
    from: orders
    key: [id]
    load: merge
    split: {test: 0.25}
    clean: [{impute: {columns: [price], method: mean}}]
    transform: [{derive: {token: "md5('${SALT}' || kind)"}}]
  stores: {from: shops, load: append, expect: {extract: [{check: "shop::VARCHAR <> '${SALT}'"}]}}
  late: {from: orders, split: {test_where: "id > 3 AND kind <> '${SALT}'"}}
cubes:
  totals:
    from: sales
    dimensions: {kind: [kind]}
    measures: {orders: "count(*) FILTER (kind <> '${SALT}')"}
