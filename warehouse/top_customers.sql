-- The ten largest customers, across both lists.
SELECT customers.name, customers.city, count(*) AS orders, sum(sales.amount) AS revenue
FROM sales
JOIN customers ON customers._entity = sales.customer_entity
GROUP BY ALL
ORDER BY revenue DESC, name
LIMIT 10
