{{ config(materialized='incremental', unique_key=['l_orderkey', 'l_linenumber'], incremental_strategy='delete+insert') }}
-- The joins are outer ones, so that the tests see a line without a match.
select items.*, o_custkey, o_orderdate, c_nationkey, c_mktsegment, p_brand, l_extendedprice * (1 - l_discount) as revenue
from {{ new_files('lineitem') }} as items
left join {{ ref('orders') }} on l_orderkey = o_orderkey
left join {{ ref('customer') }} on o_custkey = c_custkey
left join {{ ref('part') }} on l_partkey = p_partkey
