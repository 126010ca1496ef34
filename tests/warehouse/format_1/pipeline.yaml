sources: {orders: orders*.csv}
tables:
  sales:
    from: orders
    key: id
    target: kind
    load: history
    split: {test: 0.3}
    clean: [impute: {columns: price, method: mean}]
    transform: [scale: {columns: price, suffix: _scaled}]
cubes:
  totals: {from: sales, dimensions: {what: [kind]}, measures: {orders: count(*)}}
