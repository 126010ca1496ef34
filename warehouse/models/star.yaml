# A star schema over the cleaned tables of flows/retail.yaml: one fact table, and a dimension of days.
tables:
  kept_sales:
    sql: |
      SELECT order_id, order_date, customer_entity, sku, quantity, amount
      FROM sales
      WHERE NOT returned AND order_date >= ${since}
    publish: false

  days:
    sql: warehouse/models/days.sql
    key: [day]
    description: One row for each day from the first order to the last

  order_facts:
    from: kept_sales
    key: [order_id]
    description: Orders that were not returned
    columns: {amount: In euros, product_version_id: The row of products_history that held on the order's day}
    integrate:
      - join: {with: products_history, using: [sku], as_of: order_date, columns: [_version_id], prefix: product_}
    expect:
      integrate:
        - references: {column: order_date, to: days.day}
        - references: {column: customer_entity, to: customers._entity}

  revenue:
    sql: warehouse/models/revenue.sql
    key: [month, category]
    description: Revenue by month, under the category that each product had then
    tests:
      - description: An order keeps the category of its day
        given:
          order_facts:
            - {order_date: 2025-01-05, product_version_id: 1, amount: 5}
            - {order_date: 2025-01-20, product_version_id: 2, amount: 7}
          products_history: [{_version_id: 1, category: tea}, {_version_id: 2, category: coffee}]
          days: [{day: 2025-01-05, month: 2025-01-01}, {day: 2025-01-20, month: 2025-01-01}]
        gives: [{category: tea, amount: 5}, {category: coffee, amount: 7}]
