select year(o_orderdate) as year, quarter(o_orderdate) as quarter, c_mktsegment, p_brand,
    sum(revenue) as revenue, count(*) as lines
from {{ ref('lineitem') }}
group by rollup (year, quarter), cube (c_mktsegment, p_brand)
