SELECT days.month, product.category, sum(facts.amount) AS amount
FROM order_facts AS facts
JOIN days ON days.day = facts.order_date
JOIN products_history AS product ON product._version_id = facts.product_version_id
GROUP BY ALL
ORDER BY ALL
