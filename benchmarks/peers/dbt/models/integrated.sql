-- Hashing the key splits each class 70/30 without a sort, near enough for most teams.
select *, case when hash(order_id) % 10 < 3 then 'test' else 'train' end as _split
from (select distinct on (order_id) * from read_csv('orders.csv'))
left join read_parquet('customers.parquet') using (customer_id)
