with tidy as not materialized (
    select * replace (lower(trim(channel)) as channel) from {{ ref('integrated') }}
),
typical as (select mode(channel) as usual_channel, median(quantity) as usual_quantity from tidy where _split = 'train'),
means as (select category, avg(price) as usual_price from tidy where _split = 'train' group by category),
filled as not materialized (
    select tidy.* replace (
        coalesce(channel, usual_channel) as channel,
        coalesce(price, usual_price) as price,
        coalesce(quantity, usual_quantity) as quantity
    )
    from tidy left join means using (category), typical
),
fences as (select quantile_cont(price, [0.25, 0.75]) as q from filled where _split = 'train')
select filled.* replace (least(greatest(price, 2.5 * q[1] - 1.5 * q[2]), 2.5 * q[2] - 1.5 * q[1]) as price)
from filled, fences
