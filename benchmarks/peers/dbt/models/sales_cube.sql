select year, quarter, category, country, sum(amount) as revenue, count(*) as orders
from {{ ref('sales') }}
group by rollup (year, quarter), cube (category, country)
