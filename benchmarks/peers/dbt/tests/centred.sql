select 1 from {{ ref('sales') }} having abs(avg(price_z)) > 0.2
