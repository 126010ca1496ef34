WITH calendar AS (
    SELECT unnest(generate_series(min(order_date), max(order_date), INTERVAL 1 DAY))::DATE AS day
    FROM sales
)
SELECT day, date_trunc('month', day)::DATE AS month, dayname(day) AS weekday
FROM calendar
